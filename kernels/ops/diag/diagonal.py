"""Copies from and to a diagonal. Both rungs gather this way: there is nothing to improve."""

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv
from kernels.launches import run


@triton.jit
def gather_diagonal(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    length: tl.tensor,
    first: tl.tensor,
    step: tl.tensor,
    out_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Neighbouring lanes read a whole row apart, so each uses one element of its sector."""
    # 64-bit, because the matrix passes 2^31 elements long before its diagonal does.
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < length
    values = tl.load(x_ptr + first + index * step, mask=inside)
    tl.store(out_ptr + index * out_stride, values, mask=inside)


@triton.jit
def scatter_diagonal(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    length: tl.tensor,
    first: tl.tensor,
    step: tl.tensor,
    x_stride: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Neighbouring lanes write a whole row apart."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < length
    values = tl.load(x_ptr + index * x_stride, mask=inside)
    tl.store(out_ptr + first + index * step, values, mask=inside)


def gather(
    x: torch.Tensor, out: torch.Tensor, first: int, step: int, BLOCK: int = 128, num_warps: int = 4
) -> None:
    length = out.numel()
    scalars = length, first, step, out.stride(0), BLOCK
    run(gather_diagonal, (cdiv(length, BLOCK),), (x, out), scalars, num_warps)


def scatter(
    x: torch.Tensor, out: torch.Tensor, first: int, step: int, BLOCK: int = 128, num_warps: int = 4
) -> None:
    if length := x.numel():
        scalars = length, first, step, x.stride(0), BLOCK
        run(scatter_diagonal, (cdiv(length, BLOCK),), (x, out), scalars, num_warps)
