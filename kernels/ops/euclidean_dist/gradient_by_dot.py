"""The gradient on the tensor cores. With w = grad / distance, and q the anchor of partner b,

    sum(w (a - b)) = sum(w (a - q)) - w @ (b - q)

The first sum has only one term for each anchor, once another product has added up its partners'
weights. The two cancel for close pairs, which are left to close_pairs.py.
"""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.close_pairs import BITS, add_close_pairs, far_weights
from kernels.ops.euclidean_dist.partners import ANCHORS, anchor_row, ready_partners, rounded
from kernels.ops.euclidean_dist.shares import Pairs, add_up, my_share, share_out
from kernels.ops.euclidean_dist.tiles import (
    batch_count,
    batch_strides,
    extents,
    load_points,
    my_tile,
    tile_count,
)

ROWS, COLS = 128, 128
MOST_REWEIGHED = 256  # coordinates; beyond them, it is quicker to keep the weights in memory
KEPT_ROWS = 64  # of a tile of those weights


def launch(out: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, pairs: Pairs) -> None:
    (n, m, depth), batches, size = extents(x1, x2), batch_count(x1), x1.element_size()
    cols, step = max(16, min(power_of_two_from(depth), COLS)), max(128 // size, 32)
    padded, tiles = cdiv(m, step) * step, tile_count(out, ROWS, cols)
    partners = ready_partners(x2, cdiv(depth, cols) * cols, padded)
    marks = out.new_empty(batches, n, padded // BITS.value, dtype=torch.int32)
    weighing, kept = (pairs.distances, pairs.grad, partners.limits, marks), None
    if depth > MOST_REWEIGHED:
        kept = partners.limits.new_empty(batches, n, padded)
        keep_weights[(tile_count(kept, KEPT_ROWS, BITS.value),)](
            *weighing, kept, n, m, padded, pairs.strides, KEPT_ROWS, BITS.value
        )
    parts, count, share = share_out(out, tiles, padded // step, per_sm=1, twice=True)
    strides = *pairs.strides, batch_strides(x1), batch_strides(x2)
    stage_bytes = (100 if size == 8 else 68) * 1024  # the tiles that one turn loads
    stages = min(1 + card_of(out).shared_bytes_per_program // stage_bytes, 3)
    tensors, sizes = (*weighing, kept, *partners[:3], x1, x2, parts), (n, m, depth, padded)
    pull_by_dot[tiles, count](
        *tensors, *sizes, share, strides, step, ROWS, cols, num_warps=8, num_stages=stages
    )
    add_close_pairs(parts, x1, x2, pairs, marks, count, share * step)
    add_up(parts, out)


@quick_launch
@triton.jit
def pull_by_dot(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    kept_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    remainders_ptr: tl.tensor,
    members_ptr: tl.tensor,
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    padded: tl.tensor,
    share: tl.tensor,
    strides: tl.tuple,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """fp32 is multiplied as two tf32 halves, which keep 21 bits. One half will do for 16 bits."""
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COLS)
    rows, d = first_row + tl.arange(0, ROWS)[:, None], first_coordinate + tl.arange(0, COLS)
    lanes, anchors = tl.arange(0, STEP), tl.arange(0, ANCHORS)
    weighing, leads = (distances_ptr, grad_ptr, limits_ptr, marks_ptr), first_coordinate == 0
    places = (batch * tl.cdiv(depth, COLS) * COLS + d) * padded + lanes[:, None]
    members_ptr += (batch * ANCHORS + anchors) * padded + lanes[:, None]
    SUM: tl.constexpr = limits_ptr.dtype.element_ty

    # Tensor cores round their sums towards zero. Subtracting keeps the running totals outside.
    total, lacking = tl.zeros((ROWS, COLS), SUM), tl.zeros((ROWS, ANCHORS), SUM)
    first, last, part = my_share(share, padded // STEP, batch, n, depth, ROWS, COLS)
    for step in range(first, last):
        start = tl.cast(step, tl.int64) * STEP
        if kept_ptr is None:
            weights = far_weights(weighing, strides, batch, rows, start, n, m, padded, leads, STEP)
        else:
            weights = tl.load(kept_ptr + (batch * n + rows) * padded + lanes + start, rows < n, 0.0)
        high, members = rounded(weights), tl.load(members_ptr + start)
        b = tl.load(offsets_ptr + start + places)
        if remainders_ptr is not None:
            low, b_low = weights - high, tl.load(remainders_ptr + start + places)
            lacking -= tl.dot(high, members, tl.dot(low, members))
            total -= tl.dot(high, b, tl.dot(high, b_low, tl.dot(low, b)))
        elif tl.float32 == SUM:
            lacking -= tl.dot(high, members)
            total -= tl.dot(high, b)
        else:  # fp64 has no registers for a second tile, and rounds to the nearest
            lacking = tl.dot(-high, members, lacking, out_dtype=SUM)
            total = tl.dot(-high, b, total, out_dtype=SUM)

    inside = (rows < n) & (d < depth)
    # Lanes outside may hold anything. Taking the total's gives `a` its layout, once and for all.
    a = load_points(x1_ptr, strides[2], batch, rows, d, inside)
    a = tl.where(inside, a, total)
    for anchor in tl.range(ANCHORS, num_stages=1, loop_unroll_factor=4):
        q = load_points(x2_ptr, strides[3], batch, anchor_row(anchor, m), d, d < depth)
        total += tl.sum(tl.where(anchors == anchor, lacking, 0.0), 1, keep_dims=True) * (q - a)
    tl.store(parts_ptr + (part * n + rows) * depth + d, total, mask=inside)


@quick_launch
@triton.jit
def keep_weights(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    kept_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    padded: tl.tensor,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    batch, first_row, start = my_tile(n, padded, ROWS, STEP)
    rows = first_row + tl.arange(0, ROWS)[:, None]
    weighing = distances_ptr, grad_ptr, limits_ptr, marks_ptr
    weights = far_weights(weighing, strides, batch, rows, start, n, m, padded, True, STEP, False)
    tl.store(kept_ptr + (batch * n + rows) * padded + start + tl.arange(0, STEP), weights, rows < n)
