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
from kernels.ops.euclidean_dist.gradient_anchors import ANCHORS, add_anchors
from kernels.ops.euclidean_dist.partners import ready_partners, rounded
from kernels.ops.euclidean_dist.shares import Pairs, my_share, share_out
from kernels.ops.euclidean_dist.tiles import batch_count, extents, my_tile, tile_count

ROWS, COLS = 128, 128
KEPT_ROWS = 32  # of a tile of the weights, where they are kept in memory
LEAST_KEPT_WORK = 2**30  # below it, keeping them saves less than its launch costs the host


def launch(out: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, pairs: Pairs) -> None:
    (n, m, depth), batches, size = extents(x1, x2), batch_count(x1), x1.element_size()
    widest = 2 * COLS if size == 2 else COLS  # as the registers allow
    cols, step = max(16, min(power_of_two_from(depth), widest)), max(128 // size, 32)
    padded, tiles = cdiv(m, step) * step, tile_count(out, ROWS, cols)
    partners = ready_partners(x1, x2, pairs, cols, step)
    marks = out.new_empty(batches, n, padded // BITS.value, dtype=torch.int32)
    weighing, kept = (pairs.distances, pairs.grad, partners.limits, partners.scales, marks), None
    if are_weights_kept(x1, m, pairs):
        kept = partners.offsets.new_empty(batches, n, padded)
        keep_weights[(tile_count(kept, KEPT_ROWS, BITS.value),)](
            *weighing, kept, n, m, padded, pairs.strides, KEPT_ROWS, BITS.value, num_warps=2
        )
    parts, count, share = share_out(out, tiles, padded // step, per_sm=1, twice=True)
    lacking = partners.limits.new_empty(count * batches, n, ANCHORS.value)
    stage_bytes = (100 if size == 8 else 68) * 1024  # the tiles that one turn loads
    stages = min(1 + card_of(out).shared_bytes_per_program // stage_bytes, 3)
    tensors, sizes = (*weighing, kept, *partners[:3], parts, lacking), (n, m, depth, padded)
    pull_by_dot[tiles, count](
        *tensors, *sizes, share, pairs.strides, step, ROWS, cols, num_warps=8, num_stages=stages
    )
    add_close_pairs(parts, x1, x2, pairs, marks, count, share * step)
    add_anchors(out, parts, lacking, x1, count)


def are_weights_kept(x1: torch.Tensor, m: int, pairs: Pairs) -> bool:
    """Otherwise every tile works them out again, which pays only for a few tiles and wide loads."""
    are_wide = all(min(each[1:]) == 1 and max(each[1:]) % 16 == 0 for each in pairs.strides)
    if x1.element_size() == 2:  # a tile past COLS leaves no room to work them out
        return not are_wide or x1.shape[-1] > COLS
    return not are_wide or (x1.shape[-1] > 2 * COLS and x1.numel() * m > LEAST_KEPT_WORK)


@quick_launch
@triton.jit
def pull_by_dot(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    kept_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    remainders_ptr: tl.tensor,
    members_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    lacking_ptr: tl.tensor,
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
    """fp32 is multiplied as two tf32 halves, which keep 21 bits. 16 bits need only one."""
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COLS)
    rows, d = first_row + tl.arange(0, ROWS)[:, None], first_coordinate + tl.arange(0, COLS)
    lanes, anchors = tl.arange(0, STEP), tl.arange(0, ANCHORS)
    weighing = distances_ptr, grad_ptr, limits_ptr, scales_ptr, marks_ptr
    width, leads = tl.cdiv(depth, COLS) * COLS, first_coordinate == 0
    places = batch * padded * width + d * STEP + lanes[:, None]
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
        members = tl.load(members_ptr + start)
        high = rounded(weights, members.dtype)
        b = tl.load(offsets_ptr + start * width + places)
        if remainders_ptr is not None:
            low, b_low = weights - high, tl.load(remainders_ptr + start * width + places)
            lacking -= tl.dot(high, members, tl.dot(low, members))
            total -= tl.dot(high, b, tl.dot(high, b_low, tl.dot(low, b)))
        else:  # no need in fp64, which rounds to the nearest, or in 16 bits, which are too coarse
            lacking = tl.dot(high, members, lacking, out_dtype=SUM)
            total = tl.dot(high, b, total, out_dtype=SUM)
    if remainders_ptr is None:
        factor = -1.0 if scales_ptr is None else -1.0 / tl.load(scales_ptr + batch)
        total, lacking = factor * total, factor * lacking

    tl.store(parts_ptr + (part * n + rows) * depth + d, total, (rows < n) & (d < depth))
    tl.store(lacking_ptr + (part * n + rows) * ANCHORS + anchors, lacking, (rows < n) & leads)


@quick_launch
@triton.jit
def keep_weights(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    scales_ptr: tl.tensor,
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
    weighing = distances_ptr, grad_ptr, limits_ptr, scales_ptr, marks_ptr
    weights = far_weights(weighing, strides, batch, rows, start, n, m, padded, True, STEP, False)
    tl.store(kept_ptr + (batch * n + rows) * padded + start + tl.arange(0, STEP), weights, rows < n)
