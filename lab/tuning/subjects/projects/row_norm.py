"""RMS norm of bf16 rows that are longer than a block."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lab.tuning.subjects.projects.project import Project, Steps, normal, step
from lab.tuning.subjects.workloads import Args, Workload

EPS = 1e-6
ABOUT = "16384×4096 bfloat16"


@triton.jit
def row_scale(
    x_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    cols: tl.tensor,
    eps: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros((BLOCK,), WIDE)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0).to(WIDE)
        squares += x * x
    tl.store(scale_ptr + row, 1 / tl.sqrt(tl.sum(squares) / cols + eps))


@triton.jit
def fused_norm(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    cols: tl.tensor,
    eps: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    squares = tl.zeros((BLOCK,), WIDE)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * cols + col, mask=col < cols, other=0.0).to(WIDE)
        squares += x * x
    scale = 1 / tl.sqrt(tl.sum(squares) / cols + eps)
    tl.store(scale_ptr + row, scale)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * cols + col, mask=col < cols).to(WIDE)
        weight = tl.load(weight_ptr + col, mask=col < cols).to(WIDE)
        tl.store(out_ptr + row * cols + col, x * scale * weight, mask=col < cols)


def _scale_in_torch(x: Tensor, weight: Tensor, *, kernel: Any, **config: int) -> Tensor:
    x, (rows, cols) = x.contiguous(), x.shape
    scale = x.new_empty(rows, 1, dtype=torch.float32)
    kernel[(rows,)](x, scale, cols, EPS, WIDE=tl.float32, **config)
    return (x * scale * weight).to(x.dtype)


def _fused(x: Tensor, weight: Tensor, *, kernel: Any, **config: int) -> Tensor:
    x, weight, (rows, cols) = x.contiguous(), weight.contiguous(), x.shape
    out, scale = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
    kernel[(rows,)](x, weight, out, scale, cols, EPS, WIDE=tl.float32, **config)
    return out


def _in_torch(x: Tensor, weight: Tensor) -> Tensor:
    return torch.rms_norm(x, weight.shape, weight, EPS)


def inputs(device: str = "cpu") -> Args:
    rows, cols = (12, 360) if device == "cpu" else (16384, 4096)
    return tuple(normal(torch.bfloat16, device, (rows, cols), (cols,)))


_SPACE = {"BLOCK": (128, 256, 512, 1024, 2048), "num_warps": (2, 4, 8)}
_DEFAULTS = {"BLOCK": 2048, "num_warps": 8}

ROW_NORM = Project(
    name="row_norm",
    steps=Steps(
        step(
            row_scale,
            _scale_in_torch,
            "A kernel sums each row's squares in fp32, and torch does the rest.",
            _SPACE,
            _DEFAULTS,
        ),
        step(
            fused_norm,
            _fused,
            "Scale the row in the same program, while it is still in the cache.",
            _SPACE,
            _DEFAULTS,
        ),
    ),
    reference=_in_torch,
    rtol=None,
    atol=None,
    build_example=inputs,
    workloads=(Workload("long rows", inputs, ABOUT),),
)
