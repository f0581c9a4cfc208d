"""Attention's forward pass in fp16, over all keys or causal, beside torch's flash attention."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from triton import cdiv

from lab.tuning.subjects.projects.attention_kernels import (
    fused_attention,
    masked_attention,
    online_softmax,
    skipping_attention,
)
from lab.tuning.subjects.projects.project import Project, Steps, normal, step
from lab.tuning.subjects.workloads import Args, Workload


def _with_stored_scores(q: Tensor, k: Tensor, v: Tensor, *, kernel: Any, **config: int) -> Tensor:
    heads, n, depth = q.shape
    scores = (q * depth**-0.5) @ k.mT
    weights = torch.empty_like(scores)
    kernel[(heads * n,)](scores, weights, n, **config)
    return weights @ v


def _fused(q: Tensor, k: Tensor, v: Tensor, *, kernel: Any, **config: int) -> Tensor:
    heads, n, depth = q.shape
    if depth < 16 or depth.bit_count() > 1:
        raise ValueError(f"a head's depth must be a power of two from 16 up, not {depth}; pad it")
    q, k, v = (x.contiguous() for x in (q, k, v))
    out, grid = torch.empty_like(q), (cdiv(n, config["BLOCK_Q"]), heads)
    kernel[grid](q, k, v, out, n, depth**-0.5, depth, **config)
    return out


def _flash(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(q[None], k[None], v[None], is_causal=causal)[0]


def _operations(args: Args, result: Tensor, *, causal: bool) -> int:
    return (2 if causal else 4) * result.numel() * result.shape[1]


def _inputs(device: str = "cpu") -> Args:
    shape = (1, 150, 16) if device == "cpu" else (32, 4096, 128)
    return tuple(normal(torch.float16, device, shape, shape, shape))


def _project(name: str, causal: bool, steps: Steps) -> Project:
    about = "32 heads of 4096×128, float16" + (", causal" if causal else "")
    return Project(
        name=name,
        steps=steps,
        reference=partial(_flash, causal=causal),
        rtol=2e-3,
        atol=1e-3,  # both round the weights to fp16
        operations=partial(_operations, causal=causal),
        build_example=_inputs,
        workloads=(Workload("4096 tokens", _inputs, about),),
    )


_SPACE = {"BLOCK_Q": (32, 64, 128), "BLOCK_K": (32, 64), "num_warps": (4, 8)}
_DEFAULTS = {"BLOCK_Q": 64, "BLOCK_K": 64, "num_warps": 4}

ATTENTION = _project(
    "attention",
    False,
    Steps(
        step(
            online_softmax,
            _with_stored_scores,
            "torch multiplies, and the kernel turns the stored scores into weights in two passes.",
            {"BLOCK": (64, 256, 1024, 2048)},
            {"BLOCK": 2048},
        ),
        step(
            fused_attention,
            _fused,
            "Make a tile of scores, use it and drop it: the scores never reach memory.",
            _SPACE,
            _DEFAULTS,
        ),
    ),
)

CAUSAL_ATTENTION = _project(
    "causal_attention",
    True,
    Steps(
        step(
            masked_attention,
            _fused,
            "Hide later keys from each query, by a score of minus infinity.",
            _SPACE,
            _DEFAULTS,
        ),
        step(
            skipping_attention,
            _fused,
            "Stop at the diagonal, past which every tile is hidden whole.",
            _SPACE,
            _DEFAULTS,
        ),
    ),
)
