"""The gradient's anchors are a few rows of x1, so the forward pass has measured the way to each.

Whatever the data, few rows of x1 lie nearer to a partner than its nearest anchor does. So a
partner's offset from that anchor is seldom long beside a distance, and little cancels.
"""

import torch
import triton
import triton.language as tl

from kernels.indexing import power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.shares import my_part
from kernels.ops.euclidean_dist.tiles import batch_strides, load_points, my_tile, tile_count

ANCHORS = tl.constexpr(16)
ROWS, MOST_COLS = 32, 64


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
    sums: torch.Tensor, parts: torch.Tensor, lacking: torch.Tensor, x1: torch.Tensor, count: int
) -> None:
    """Each of the `count` parts, with the pull of the anchors that it is `lacking`, into `sums`."""
    n, depth = x1.shape[-2:]
    cols = min(power_of_two_from(depth), MOST_COLS)
    pull_of_anchors[tile_count(x1, ROWS, cols), count](
        x1, lacking, parts, sums, n, depth, batch_strides(x1), ROWS, cols
    )


@quick_launch
@triton.jit
def pull_of_anchors(
    x1_ptr: tl.tensor,
    lacking_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """A launch of its own, since the products leave no registers to hide these loads with."""
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COLS)
    rows, d = first_row + tl.arange(0, ROWS)[:, None], first_coordinate + tl.arange(0, COLS)
    part = my_part(batch, n, depth, ROWS, COLS)
    inside, places = (rows < n) & (d < depth), (part * n + rows) * depth + d
    a = load_points(x1_ptr, strides, batch, rows, d, inside)
    total = tl.load(parts_ptr + places, mask=inside)
    for anchor in tl.range(ANCHORS, loop_unroll_factor=4):
        q = finite(load_points(x1_ptr, strides, batch, anchor_row(anchor, n), d, d < depth))
        total += tl.load(lacking_ptr + (part * n + rows) * ANCHORS + anchor, rows < n) * (q - a)
    tl.store(sums_ptr + places, total, mask=inside)
