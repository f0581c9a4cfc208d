"""Order n in one pass: the orders in between never leave the registers."""

import torch
import triton
import triton.language as tl

from kernels.indexing import block_indices, cdiv, merge_axes, offsets
from kernels.ops.diff.complex_values import complex_difference
from kernels.ops.diff.passes import passes
from kernels.variants import Variant

MOST_FUSED = 8  # the window costs registers, and its subtractions grow as the order squared


@triton.jit
def diff_fused(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    total: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    step: tl.tensor,
    ORDER: tl.constexpr,
    COMPLEX: tl.constexpr,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Only the last block can be ragged. Sparing the others a mask keeps their accesses wide."""
    index = block_indices(tl.program_id(0), BLOCK, WIDE)
    source_ptr = x_ptr + offsets(index, sizes, strides)
    if tl.program_id(0) < total // BLOCK:
        tl.store(out_ptr + index, nth_difference(source_ptr, None, step, ORDER, COMPLEX))
    else:
        inside = index < total
        tl.store(out_ptr + index, nth_difference(source_ptr, inside, step, ORDER, COMPLEX), inside)


@triton.jit
def nth_difference(
    x_ptr: tl.tensor, mask: tl.tensor, step: tl.tensor, ORDER: tl.constexpr, COMPLEX: tl.constexpr
) -> tl.tensor:
    """Load a window of ORDER + 1 neighbours, and take differences until one value is left.

    Each is rounded to the dtype, just as a pass through memory would round it.
    """
    window: tl.tuple = ()
    for _ in tl.static_range(ORDER + 1):
        window += (tl.load(x_ptr, mask=mask),)
        x_ptr += step
    for length in tl.static_range(ORDER, 0, -1):
        shorter: tl.tuple = ()
        for k in tl.static_range(length):
            here, after = window[k], window[k + 1]
            shorter += (complex_difference(after, here) if COMPLEX else after - here,)
        window = shorter
    return window[0]


def launch(
    x: torch.Tensor, out: torch.Tensor, n: int, dim: int, *, BLOCK: int, num_warps: int
) -> None:
    if is_complex := x.is_complex():
        x, out = torch.view_as_real(x), torch.view_as_real(out)
    for source, target, order in passes(x, out, n, dim, MOST_FUSED):
        total, step = target.numel(), source.stride(dim)
        sizes, (strides,), wide = merge_axes(target.shape, source.stride())
        grid, fixed = (cdiv(total, BLOCK),), (order, is_complex, wide, BLOCK)
        diff_fused[grid](source, target, total, sizes, strides, step, *fixed, num_warps=num_warps)


RUNG = Variant(
    name="fused_orders",
    idea="Take all n orders in registers, so that the data crosses memory once.",
    launcher=launch,
    kernels=(diff_fused,),
    space={"BLOCK": (64, 128, 256, 512, 1024, 2048), "num_warps": (2, 4, 8)},
    defaults={"BLOCK": 1024, "num_warps": 4},
)
