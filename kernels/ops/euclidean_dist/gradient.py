"""The gradient of the distances with respect to x1. For x2's, swap the two and transpose."""

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.shares import Pairs, add_up, my_share, share_out, weights_of
from kernels.ops.euclidean_dist.tiles import (
    batch_strides,
    extents,
    load_points,
    my_tile,
    tile_count,
)

ROWS = 8
STEP = 8  # partners per turn


@quick_launch
@triton.jit
def pull_towards_partners(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    share: tl.tensor,
    strides: tl.tuple,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    COORDINATES: tl.constexpr,
) -> None:
    """out[i] is the sum over j of grad[i, j] * (x1[i] - x2[j]) / distances[i, j].

    Subtracting first keeps it accurate for close rows, which a matrix product would not.
    """
    x1_strides, x2_strides, distances_strides, grad_strides = strides
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COORDINATES)
    rows, d = first_row + tl.arange(0, ROWS), first_coordinate + tl.arange(0, COORDINATES)
    inside = (rows[:, None] < n) & (d < depth)
    a = load_points(x1_ptr, x1_strides, batch, rows[:, None], d, inside)
    total = tl.zeros_like(a)
    first, last, part = my_share(share, tl.cdiv(m, STEP), batch, n, depth, ROWS, COORDINATES)
    for step in range(first, last):
        cols = tl.cast(step, tl.int64) * STEP + tl.arange(0, STEP)[:, None]
        paired = (rows < n) & (cols < m)
        distances = load_points(distances_ptr, distances_strides, batch, rows, cols, paired)
        grad = load_points(grad_ptr, grad_strides, batch, rows, cols, paired)
        weights = tl.where(distances == 0, 0.0, weights_of(grad, distances))
        b = load_points(x2_ptr, x2_strides, batch, cols, d, (cols < m) & (d < depth))
        total += tl.sum(weights[:, :, None] * (a[None, :, :] - b[:, None, :]), axis=0)
    tl.store(parts_ptr + (part * n + rows[:, None]) * depth + d, total, mask=inside)


def launch(out: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, pairs: Pairs) -> None:
    n, m, depth = extents(x1, x2)
    rows, coordinates = min(power_of_two_from(n), ROWS), min(power_of_two_from(depth), 128)
    strides, tiles = (
        (batch_strides(x1), batch_strides(x2), *pairs.strides),
        tile_count(out, rows, coordinates),
    )
    parts, count, share = share_out(out, tiles, cdiv(m, STEP), per_sm=8)
    tensors, tile = (x1, x2, pairs.distances, pairs.grad, parts), (STEP, rows, coordinates)
    warps = 2 if x1.dtype == torch.float64 else 1  # within a warp, the weights move with no barrier
    pull_towards_partners[tiles, count](
        *tensors, n, m, depth, share, strides, *tile, num_warps=warps
    )
    add_up(parts, out)
