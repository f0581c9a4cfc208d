"""An fp16 matrix product, from plain tiles to an autotuned kernel with descriptors."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import triton
from torch import Tensor
from triton import cdiv
from triton.tools.tensor_descriptor import TensorDescriptor

from lab.checks.comparison import Check, close_to
from lab.tuning.subjects.projects.matmul_kernels import (
    descriptor_matmul,
    grouped_matmul,
    pipelined_matmul,
    tiled_matmul,
)
from lab.tuning.subjects.projects.project import Project, Steps, normal, step
from lab.tuning.subjects.workloads import Args, Workload

# BLOCK_M, BLOCK_N, BLOCK_K, num_warps and num_stages
TUNED = ((128, 256, 64, 8, 3), (128, 128, 64, 4, 3), (64, 32, 256, 4, 4))
_FIXED = {"BLOCK_K": 64, "num_warps": 8}


def block_shapes(config: Mapping[str, Any]) -> list[list[int]]:
    """Of the descriptors of a, b and out."""
    m, n, k = (config[f"BLOCK_{axis}"] for axis in "MNK")
    return [[m, k], [k, n], [m, n]]


def tile_count(m: int, n: int, config: Mapping[str, Any]) -> tuple[int]:
    return (cdiv(m, config["BLOCK_M"]) * cdiv(n, config["BLOCK_N"]),)


def _fit_descriptors(args: Mapping[str, Any]) -> None:
    args["a"].block_shape, args["b"].block_shape, args["out"].block_shape = block_shapes(args)


def _config(m: int, n: int, k: int, warps: int, stages: int) -> triton.Config:
    config = {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k, "GROUP": 8}
    return triton.Config(config, num_warps=warps, num_stages=stages, pre_hook=_fit_descriptors)


def _by_pointers(a: Tensor, b: Tensor, *, kernel: Any, **config: int) -> Tensor:
    (m, k), n = a.shape, b.shape[1]
    out, tiles = a.new_empty(m, n), (cdiv(m, config["BLOCK_M"]), cdiv(n, config["BLOCK_N"]))
    grid = tile_count(m, n, config) if "GROUP" in config else tiles
    kernel[grid](a.contiguous(), b.contiguous(), out, m, n, k, **_FIXED, **config)
    return out


def _by_descriptors(a: Tensor, b: Tensor, *, kernel: Any, **config: int) -> Tensor:
    """With no config, the kernel is autotuned and its configs fit the descriptors."""
    (m, k), n = a.shape, b.shape[1]
    out, config = a.new_empty(m, n), config and config | _FIXED | {"GROUP": 8}
    blocks = block_shapes(config) if config else [[1, 1]] * 3
    described = map(TensorDescriptor.from_tensor, (a, b, out), blocks)
    kernel[partial(tile_count, m, n)](*described, m, n, k, **config)
    return out


def _checker(a: Tensor, b: Tensor) -> Check:
    # The entries are about √k in size, and some cancel to almost nothing.
    return close_to((a.double() @ b.double()).half(), rtol=1e-3, atol=2e-4 * len(b) ** 0.5)


def _operations(args: Args, result: Tensor) -> int:
    return 2 * result.numel() * len(args[1])


def _inputs(m: int, n: int, k: int, device: str = "cpu") -> Args:
    m, n, k = (150, 136, 72) if device == "cpu" else (m, n, k)
    return tuple(normal(torch.float16, device, (m, k), (k, n)))


def _workload(name: str, m: int, n: int, k: int) -> Workload:
    return Workload(name, partial(_inputs, m, n, k), f"{m}×{k} times {k}×{n}, float16")


_SIDES = {"BLOCK_M": (32, 64, 128), "BLOCK_N": (32, 64, 128)}
_TILE = {"BLOCK_M": 128, "BLOCK_N": 128}
_autotune = triton.autotune([_config(*each) for each in TUNED], key=["m", "n", "k"])

MATMUL = Project(
    name="matmul",
    steps=Steps(
        step(
            tiled_matmul,
            _by_pointers,
            "A program for each tile of the result, which walks along k with tl.dot.",
            _SIDES | {"num_stages": (1, 2, 3, 4, 8)},
            _TILE | {"num_stages": 1},
        ),
        step(
            pipelined_matmul,
            partial(_by_pointers, num_stages=1),
            "Load the next tiles while the tensor cores work on these.",
            _SIDES,
            _TILE,
        ),
        step(
            grouped_matmul,
            _by_pointers,
            "Programs that run together take neighbouring tiles, and share their loads in L2.",
            _SIDES | {"GROUP": (2, 8, 256)},
            _TILE | {"GROUP": 8},
        ),
        step(
            descriptor_matmul,
            _by_descriptors,
            "The copy engine fetches whole tiles, so threads work out no addresses and no masks.",
            _SIDES,
            _TILE,
        ),
        replace(
            step(
                _autotune(descriptor_matmul),
                _by_descriptors,
                "An autotuner chooses the tile for each shape.",
                {},
                {},
            ),
            name="tuned_matmul",
        ),
    ),
    reference=torch.matmul,
    exact_checker=_checker,
    operations=_operations,
    build_example=partial(_inputs, 0, 0, 0),
    workloads=(
        _workload("tall", 32768, 1024, 2048),
        _workload("square", 4096, 4096, 4096),
        _workload("thin", 128, 512, 16384),
    ),
)
