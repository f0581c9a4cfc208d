"""Order n in one pass: the orders in between never leave the registers."""

import torch
import triton
import triton.language as tl

from kernels.indexing import block_indices, cdiv, merge_axes, offsets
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
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Load a window of ORDER + 1 neighbours, and take differences until one value is left."""
    index = block_indices(tl.program_id(0), BLOCK, WIDE)
    inside = index < total
    source_ptr = x_ptr + offsets(index, sizes, strides)
    window = ()
    for _ in tl.static_range(ORDER + 1):
        window += (tl.load(source_ptr, mask=inside),)
        source_ptr += step
    for _ in tl.static_range(ORDER):
        window = differences(window)
    tl.store(out_ptr + index, window[0], mask=inside)


@triton.jit
def differences(window: tl.tuple) -> tl.tuple:
    """Each is rounded to the dtype, just as a pass through memory would round it."""
    shorter = ()
    for k in tl.static_range(len(window) - 1):
        shorter += (window[k + 1] - window[k],)
    return shorter


def launch(
    x: torch.Tensor, out: torch.Tensor, n: int, dim: int, *, BLOCK: int, num_warps: int
) -> None:
    for source, target, order in passes(x, out, n, dim, MOST_FUSED):
        total, step = target.numel(), source.stride(dim)
        sizes, (strides,), wide = merge_axes(target.shape, source.stride())
        diff_fused[(cdiv(total, BLOCK),)](
            source, target, total, sizes, strides, step, order, wide, BLOCK, num_warps=num_warps
        )


RUNG = Variant(
    name="fused_orders",
    idea="Take all n orders in registers, so that the data crosses memory once.",
    launcher=launch,
    kernels=(diff_fused,),
    space={"BLOCK": (64, 128, 256, 512, 1024, 2048), "num_warps": (2, 4, 8)},
    defaults={"BLOCK": 1024, "num_warps": 4},
)
