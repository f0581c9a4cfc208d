"""The gradient of the distances with respect to x1. For x2's, swap the two and transpose."""

import torch
import triton
import triton.language as tl

from kernels.indexing import power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.tiles import (
    batch_strides,
    extents,
    load_points,
    my_tile,
    tile_count,
)

STEP = 8  # partners per turn


@quick_launch
@triton.jit
def pull_towards_partners(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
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
    for start in range(0, m, STEP):
        cols = (start + tl.arange(0, STEP)[:, None]).to(tl.int64)
        paired = (rows < n) & (cols < m)
        distances = load_points(distances_ptr, distances_strides, batch, rows, cols, paired)
        grad = load_points(grad_ptr, grad_strides, batch, rows, cols, paired)
        weights = tl.where(distances == 0, 0.0, grad / distances)
        b = load_points(x2_ptr, x2_strides, batch, cols, d, (cols < m) & (d < depth))
        total += tl.sum(weights[:, :, None] * (a[None, :, :] - b[:, None, :]), axis=0)
    tl.store(out_ptr + (batch * n + rows[:, None]) * depth + d, total, mask=inside)


def launch(
    out: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    distances: torch.Tensor,
    grad: torch.Tensor,
) -> None:
    n, m, depth = extents(x1, x2)
    rows, coordinates = 16, min(power_of_two_from(depth), 128)
    step = STEP * max(1, 32 // coordinates)
    strides = tuple(map(batch_strides, (x1, x2, distances, grad)))
    pull_towards_partners[(tile_count(out, rows, coordinates),)](
        x1, x2, distances, grad, out, n, m, depth, strides, step, rows, coordinates
    )
