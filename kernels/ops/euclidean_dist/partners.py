"""Readies the rows of x2 for the gradient's products: each becomes an anchor and an offset from it.

The anchors are a few of x2's own rows. Whatever the data, few rows lie nearer to a row than its
nearest anchor does, so an offset is seldom long beside a distance, and little cancels.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.direct_tiles import squared_distances
from kernels.ops.euclidean_dist.tiles import batch_count, batch_strides, load_points, my_tile

ANCHORS = tl.constexpr(16)
AREA = 512  # the rows times the coordinates that a program takes at a time
# How many times a pair's distance an offset may be, before its rounding shows in the gradient.
_MOST_RATIO = {torch.float16: 4, torch.bfloat16: 16, torch.float32: 16, torch.float64: 256}


class Partners(NamedTuple):
    """For each batch, a column for every row of x2, since tensor cores take tf32 no other way."""

    offsets: torch.Tensor  # rounded to tf32, unless they are fp64
    remainders: torch.Tensor | None  # for fp32 input, what that rounding left
    members: torch.Tensor  # 1 at the row's anchor, and 0 at the others
    limits: torch.Tensor  # a pair that is no further apart than this is close


def ready_partners(x2: torch.Tensor, width: int, padded: int) -> Partners:
    """Zeros pad the coordinates to `width`, and the rows to `padded`."""
    (m, depth), batches = x2.shape[-2:], batch_count(x2)
    dtype = torch.promote_types(x2.dtype, torch.float32)
    offsets = x2.new_empty(batches, width, padded, dtype=dtype)
    partners = Partners(
        offsets,
        torch.empty_like(offsets) if x2.dtype == torch.float32 else None,
        x2.new_empty(batches, ANCHORS.value, padded, dtype=dtype),
        x2.new_empty(batches, padded, dtype=dtype),
    )
    rows = min(max(power_of_two_from(batches * padded // card_of(x2).sms), 2), 8)
    sizes = m, depth, width, padded, batch_strides(x2)
    tile = rows, min(power_of_two_from(width), AREA // rows)
    offset_rows[(batches * cdiv(padded, rows),)](
        x2, *partners, *sizes, _MOST_RATIO[x2.dtype], *tile
    )
    return partners


@triton.jit
def anchor_row(anchor: tl.tensor, m: tl.tensor) -> tl.tensor:
    """One from each stretch of rows, in case they are sorted; unevenly, in case they repeat."""
    anchor = tl.cast(anchor, tl.int64)
    return (anchor * m + ((anchor * anchor * 40503 + 9973) % 65536 * m >> 16)) // ANCHORS


@quick_launch
@triton.jit
def offset_rows(
    x2_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    remainders_ptr: tl.tensor,
    members_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    padded: tl.tensor,
    strides: tl.tuple,
    MOST_RATIO: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    batch, first_row, _ = my_tile(padded, 1, ROWS, 1)
    rows, anchors = first_row + tl.arange(0, ROWS), tl.arange(0, ANCHORS)
    x2 = x2_ptr, x2_ptr, strides, strides, batch
    SUM: tl.constexpr = limits_ptr.dtype.element_ty
    squares = squared_distances(*x2, anchor_row(anchors, m), rows, m, m, depth, SUM, STEP)
    least, nearest = tl.min(tl.where(squares == squares, squares, float("inf")), 0, True)
    tl.store(limits_ptr + batch * padded + rows, tl.sqrt(least) / MOST_RATIO)
    members_ptr += (batch * ANCHORS + anchors[:, None]) * padded + rows
    tl.store(members_ptr, tl.where(anchors[:, None] == nearest, 1.0, 0.0))

    for start in range(0, width, STEP):
        d = start + tl.arange(0, STEP)[:, None]
        given, places = (rows < m) & (d < depth), (batch * width + d) * padded + rows
        offsets = load_points(x2_ptr, strides, batch, rows, d, given)
        offsets -= load_points(x2_ptr, strides, batch, anchor_row(nearest, m), d, given)
        high = rounded(offsets)
        tl.store(offsets_ptr + places, high, mask=d < width)
        if remainders_ptr is not None:
            tl.store(remainders_ptr + places, offsets - high, mask=d < width)


@triton.jit
def rounded(x: tl.tensor) -> tl.tensor:
    """fp32 to the 11 bits that a tensor core reads. Scaling adds half a unit, and keeps a NaN."""
    if x.dtype == tl.float32:
        x = ((x * (1 + 2.0**-11)).to(tl.int32, bitcast=True) & -0x2000).to(x.dtype, bitcast=True)
    return x
