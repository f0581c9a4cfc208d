"""Readies both inputs for the tensor cores, in one launch.

Moving the origin to the middle of the data changes no distance, and makes the norms as small as
they can be, so that less cancels. Tensor cores have no fp32 product, so an fp32 row is scaled into
fp16's range and split into a high and a low fp16 half, which keep 22 bits between them.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
from kernels.ops.euclidean_dist.anchors import Anchors, anchor_rows, are_needed
from kernels.ops.euclidean_dist.tiles import (
    LEAST_SQUARE,
    MOST_SQUARE,
    batch_count,
    batch_strides,
    extents,
    load_points,
    load_stacked,
    my_tile,
    unit_for,
)

SAMPLES = tl.constexpr(8)  # rows of x1 whose mean is the centre


class Centred(NamedTuple):
    """The rows of x1 and then those of x2, for each batch, padded with zeros to `width`."""

    points: torch.Tensor  # for fp32 input, each row is its high half and then its low half
    norms: torch.Tensor  # squared; NaN marks a row that the tensor cores cannot be trusted with
    units: torch.Tensor | None  # for fp32 input, what 1 in each row's halves stands for
    width: int


def centre(x1: torch.Tensor, x2: torch.Tensor, multiple: int, anchors: Anchors) -> Centred:
    n, m, depth = extents(x1, x2)
    rows, width = batch_count(x1) * (n + m), cdiv(depth, multiple) * multiple
    norms = x1.new_empty(rows, dtype=torch.promote_types(x1.dtype, torch.float32))
    if x1.dtype == torch.float32:
        points, units = x1.new_empty(rows, 2 * width, dtype=torch.float16), x1.new_empty(rows)
    else:
        points, units = x1.new_empty(rows, width), None
    if width <= 256:  # within one warp, the centre and the norms need no barrier
        each, most, num_warps = 8, 128, 1
    else:  # few, long rows are shared out finely, so that every SM gets some
        each = min(power_of_two_from(rows // card_of(x1).sms), 16)
        most, num_warps = 4096 // max(each, 4), 8
    step = min(power_of_two_from(width), most)
    sizes, strides = (n, m, depth, width), (batch_strides(x1), batch_strides(x2))
    centre_rows[(batch_count(x1) * cdiv(n + m, each),)](
        x1,
        x2,
        points,
        norms,
        units,
        *anchors[:2],
        *sizes,
        *strides,
        step,
        each,
        num_warps=num_warps,
    )
    return Centred(points, norms, units, width)


@triton.jit
def centre_rows(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    points_ptr: tl.tensor,
    norms_ptr: tl.tensor,
    units_ptr: tl.tensor,
    crowding_ptr: tl.tensor,
    nearest_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    STEP: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
) -> None:
    batch, first_row, _ = my_tile(n + m, 1, BLOCK_ROWS, 1)
    rows = first_row + tl.arange(0, BLOCK_ROWS)[:, None]
    inside, slots = rows < n + m, batch * (n + m) + rows
    origins, anchored = None, False
    if nearest_ptr is not None:
        anchored = are_needed(crowding_ptr, batch)
        origins = anchor_rows(tl.load(nearest_ptr + slots, mask=inside & anchored, other=0), n)

    norms = tl.zeros((BLOCK_ROWS, 1), tl.float64)
    for start in range(0, width, STEP):
        d = start + tl.arange(0, STEP)[None, :]
        x = load_centred(
            x1_ptr, x2_ptr, x1_strides, x2_strides, batch, rows, d, n, m, depth, origins, anchored
        )
        if units_ptr is None:
            kept = x.to(points_ptr.dtype.element_ty)
            tl.store(points_ptr + slots * width + d, kept, mask=inside & (d < width))
            x = tl.where(kept.to(x.dtype) == x, x, float("nan"))  # 16 bits have none to lose
        norms += tl.sum(x * x, axis=1, keep_dims=True)
    tl.store(norms_ptr + slots, tl.where(norms < MOST_SQUARE, norms, float("nan")), mask=inside)

    if units_ptr is not None:
        units = unit_for(tl.sqrt(tl.maximum(norms.to(tl.float32), LEAST_SQUARE)))
        tl.store(units_ptr + slots, units, mask=inside)
        for start in range(0, width, STEP):
            d = start + tl.arange(0, STEP)[None, :]
            x = load_centred(
                x1_ptr,
                x2_ptr,
                x1_strides,
                x2_strides,
                batch,
                rows,
                d,
                n,
                m,
                depth,
                origins,
                anchored,
            )
            x *= tl.div_rn(1.0, units)
            high = x.to(tl.float16)
            high_ptr = points_ptr + slots * 2 * width + d
            tl.store(high_ptr, high, mask=inside & (d < width))
            tl.store(high_ptr + width, x - high.to(tl.float32), mask=inside & (d < width))


@triton.jit
def load_centred(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    d: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    origins: tl.tensor,
    anchored: tl.tensor,
) -> tl.tensor:
    """Rows of x1 and x2, stacked, less the centre. Every program works out the same centre.

    If `anchored`, each row has instead the row of x1 that `origins` names.
    """
    sampled = tl.arange(0, SAMPLES)[:, None].to(tl.int64) * n // SAMPLES
    sample = load_points(x1_ptr, x1_strides, batch, sampled, d, d < depth)
    centre = tl.sum(sample, axis=0, keep_dims=True) / SAMPLES
    useful = tl.abs(centre) < float("inf")
    if x1_ptr.dtype.element_ty.primitive_bitwidth == 16:
        # A difference stays exact in 16 bits only between numbers of like size.
        spread = tl.max(tl.abs(sample - centre), axis=0, keep_dims=True)
        useful &= 8 * spread < tl.abs(centre)
        centre = centre.to(x1_ptr.dtype.element_ty).to(tl.float32)
    centre = tl.where(useful, centre, 0.0)
    if origins is not None:
        own = load_points(x1_ptr, x1_strides, batch, origins, d, anchored & (d < depth))
        centre = tl.where(anchored, own, centre)
    return (
        load_stacked(x1_ptr, x2_ptr, x1_strides, x2_strides, batch, rows, d, n, m, depth) - centre
    )
