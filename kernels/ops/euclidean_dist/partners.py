"""Readies the rows of x2 for the gradient's products: each is an anchor and an offset from it."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.fp16_range import LARGEST, scale_for_weights
from kernels.ops.euclidean_dist.gradient_anchors import ANCHORS, anchor_row, finite
from kernels.ops.euclidean_dist.shares import Pairs
from kernels.ops.euclidean_dist.tiles import (
    batch_count,
    batch_strides,
    extents,
    load_points,
    my_tile,
    tile_count,
)

MOST_COLS = 64
# How many times a pair's distance an offset may be, before its rounding shows in the gradient.
_MOST_RATIO = {torch.float16: 4, torch.bfloat16: 4, torch.float32: 16, torch.float64: 256}


class Partners(NamedTuple):
    """For each batch, a column for every row of x2, since tensor cores take tf32 no other way."""

    offsets: torch.Tensor  # in blocks of `step` columns; fp32 is rounded to tf32
    remainders: torch.Tensor | None  # for fp32 input, what that rounding left
    members: torch.Tensor  # 1 at the row's anchor, and 0 at the others
    limits: torch.Tensor  # a pair that is no further apart than this is close
    scales: torch.Tensor | None  # for fp16 input, what brings a batch's weights into its range


def ready_partners(
    x1: torch.Tensor, x2: torch.Tensor, pairs: Pairs, cols: int, step: int
) -> Partners:
    """Zeros pad the coordinates to a multiple of `cols`, and the rows to one of `step`."""
    (n, m, depth), batches = extents(x1, x2), batch_count(x2)
    width, padded = cdiv(depth, cols) * cols, cdiv(m, step) * step
    offsets = x2.new_empty(batches, padded // step, width, step)
    partners = Partners(
        offsets,
        torch.empty_like(offsets) if x2.dtype == torch.float32 else None,
        x2.new_empty(batches, ANCHORS.value, padded),
        x2.new_empty(batches, padded, dtype=torch.promote_types(x2.dtype, torch.float32)),
        x2.new_empty(batches, dtype=torch.float32) if x2.dtype == torch.float16 else None,
    )
    strides, cols = (batch_strides(x1), batch_strides(x2), *pairs.strides), min(cols, MOST_COLS)
    sizes, most_ratio = (n, m, depth, width, padded), _MOST_RATIO[x2.dtype]
    offset_rows[(tile_count(offsets, cols, step),)](
        x1, x2, pairs.distances, pairs.grad, *partners, *sizes, strides, most_ratio, step, cols
    )
    return partners


@quick_launch
@triton.jit
def offset_rows(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    remainders_ptr: tl.tensor,
    members_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    padded: tl.tensor,
    strides: tl.tuple,
    MOST_RATIO: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    batch, first_row, first_coordinate = my_tile(padded, width, ROWS, COLS)
    rows, anchors = first_row + tl.arange(0, ROWS), tl.arange(0, ANCHORS)[:, None]
    lengths = load_points(distances_ptr, strides[2], batch, anchor_row(anchors, n), rows, rows < m)
    least, nearest = tl.min(tl.where(lengths == lengths, lengths, float("inf")), 0, True)
    if first_coordinate == 0:
        tl.store(limits_ptr + batch * padded + rows, least / MOST_RATIO)
        is_member = tl.where(anchors == nearest, 1.0, 0.0)
        tl.store(members_ptr + (batch * ANCHORS + anchors) * padded + rows, is_member)

    d = first_coordinate + tl.arange(0, COLS)[:, None]
    given = (rows < m) & (d < depth)
    places = (batch * padded + first_row) * width + d * ROWS + tl.arange(0, ROWS)
    offsets = load_points(x2_ptr, strides[1], batch, rows, d, given)
    offsets -= finite(load_points(x1_ptr, strides[0], batch, anchor_row(nearest, n), d, given))
    if scales_ptr is not None:
        offsets = tl.clamp(offsets, -LARGEST, LARGEST)  # beyond it, all of its pairs are close
        if first_row + first_coordinate == 0:
            scale = scale_for_weights(distances_ptr, grad_ptr, strides[2], strides[3], batch, n, m)
            tl.store(scales_ptr + batch, scale)
    high = rounded(offsets, offsets_ptr.dtype.element_ty)
    tl.store(offsets_ptr + places, high)
    if remainders_ptr is not None:
        tl.store(remainders_ptr + places, offsets - high)


@triton.jit
def rounded(x: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    """Of fp32, a tensor core reads 11 bits. Scaling adds half a unit, and keeps a NaN."""
    if tl.float32 == TYPE:
        x = ((x * (1 + 2.0**-11)).to(tl.int32, bitcast=True) & -0x2000).to(x.dtype, bitcast=True)
    return x.to(TYPE)
