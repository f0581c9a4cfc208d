"""The gradient's anchors are a few rows of x1, so the forward pass has measured the way to each.

Whatever the data, few rows of x1 lie nearer to a partner than its nearest anchor does. So a
partner's offset from that anchor is seldom long beside a distance, and little cancels.
"""

import torch
import triton
import triton.language as tl

from kernels.indexing import power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.tiles import (
    batch_count,
    batch_strides,
    load_points,
    my_tile,
    tile_count,
)

ANCHORS = tl.constexpr(16)
ROWS, LANES_PER_WARP = 32, 512


@triton.jit
def anchor_row(anchor: tl.tensor, n: tl.tensor) -> tl.tensor:
    """One from each stretch of rows, in case they are sorted; unevenly, in case they repeat."""
    anchor = tl.cast(anchor, tl.int64)
    return (anchor * n + ((anchor * anchor * 40503 + 9973) % 65536 * n >> 16)) // ANCHORS


@triton.jit
def finite(q: tl.tensor) -> tl.tensor:
    """An anchor's NaN or infinity must spoil no row's gradient but its own."""
    return tl.where(tl.abs(q) < float("inf"), q, 0.0)


def add_anchors(
    out: torch.Tensor, parts: torch.Tensor, lacking: torch.Tensor, x1: torch.Tensor, count: int
) -> None:
    """Add up the `count` parts, each with the pull of the anchors that it is `lacking`."""
    (n, depth), shares = x1.shape[-2:], power_of_two_from(count)
    rows, warps = max(ROWS // shares, 1), 8 if shares > ROWS else 4
    cols = min(power_of_two_from(depth), warps * LANES_PER_WARP // (shares * rows))
    sizes = count, batch_count(x1), n, depth
    pull_of_anchors[(tile_count(x1, rows, cols),)](
        x1, lacking, parts, out, *sizes, batch_strides(x1), shares, rows, cols, num_warps=warps
    )


@quick_launch
@triton.jit
def pull_of_anchors(
    x1_ptr: tl.tensor,
    lacking_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.tensor,
    batches: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    strides: tl.tuple,
    SHARES: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """A launch of its own, since the products leave no registers to hide these loads with."""
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COLS)
    lanes, d = tl.arange(0, SHARES * ROWS)[:, None], first_coordinate + tl.arange(0, COLS)
    shares, rows = lanes // ROWS, first_row + lanes % ROWS
    given, places = (shares < count) & (rows < n), (shares * batches + batch) * n + rows
    a = load_points(x1_ptr, strides, batch, rows, d, given & (d < depth))
    terms = tl.load(parts_ptr + places * depth + d, given & (d < depth), 0.0)
    for anchor in tl.range(ANCHORS, loop_unroll_factor=4):
        q = finite(load_points(x1_ptr, strides, batch, anchor_row(anchor, n), d, d < depth))
        terms += tl.load(lacking_ptr + places * ANCHORS + anchor, given, 0.0) * (q - a)
    total = tl.sum(terms.reshape(SHARES, ROWS, COLS), axis=0)
    rows = first_row + tl.arange(0, ROWS)[:, None]
    tl.store(out_ptr + (batch * n + rows) * depth + d, total, mask=(rows < n) & (d < depth))
