"""The plain algorithm: one atomic add in global memory for every value."""

import torch
import triton
import triton.language as tl

from kernels.indexing import block_indices, cdiv, merge_axes, offsets
from kernels.launches import run
from kernels.ops.histc.binning import bin_of
from kernels.variants import Variant


@triton.jit(do_not_specialize=["lo", "hi"])
def count_globally(
    x_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    total: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    lo: tl.tensor,
    hi: tl.tensor,
    bins: tl.tensor,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Lanes that hit the same bin, anywhere on the GPU, take turns."""
    index = block_indices(tl.program_id(0), BLOCK, WIDE)
    inside = index < total
    x = tl.load(x_ptr + offsets(index, sizes, strides), mask=inside, other=0)
    bin, counted = bin_of(x, lo, hi, bins)
    tl.atomic_add(counts_ptr + bin, 1, mask=inside & counted, sem="relaxed")


def launch(
    x: torch.Tensor, counts: torch.Tensor, lo: float, hi: float, *, BLOCK: int, num_warps: int
) -> None:
    total, bins = x.numel(), counts.numel()
    sizes, (strides,), wide = merge_axes(x.shape, x.stride())
    scalars = total, sizes, strides, lo, hi, bins, wide, BLOCK
    run(count_globally, (cdiv(total, BLOCK),), (x, counts), scalars, num_warps)


RUNG = Variant(
    name="global_atomics",
    idea="Every value adds 1 to its bin's counter in global memory, atomically.",
    launcher=launch,
    kernels=(count_globally,),
    space={"BLOCK": (128, 256, 512, 1024), "num_warps": (2, 4, 8)},
    defaults={"BLOCK": 1024, "num_warps": 4},
)
