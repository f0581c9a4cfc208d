"""The gradient of the distances with respect to x1. For x2's, swap the two and transpose."""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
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
        weights = tl.where(distances == 0, 0.0, grad / distances)
        b = load_points(x2_ptr, x2_strides, batch, cols, d, (cols < m) & (d < depth))
        total += tl.sum(weights[:, :, None] * (a[None, :, :] - b[:, None, :]), axis=0)
    tl.store(parts_ptr + (part * n + rows[:, None]) * depth + d, total, mask=inside)


def share_out(out: torch.Tensor, tiles: int, steps: int, per_sm: int) -> tuple[torch.Tensor, int]:
    """Too few tiles would leave SMs idle, so several programs each sum a share of the partners.

    Returns room for their sums, which is `out` itself where it can be, and the steps in a share.
    """
    share = max(cdiv(steps, max(per_sm * card_of(out).sms // tiles, 1)), 4)
    if share >= steps and out.element_size() >= 4:
        return out[None], share
    dtype = torch.promote_types(out.dtype, torch.float32)
    return out.new_empty(max(cdiv(steps, share), 1), *out.shape, dtype=dtype), share


@triton.jit
def my_share(
    share: tl.tensor,
    steps: tl.tensor,
    batch: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tuple:
    """Where this program's steps start and end, and which matrix of the parts takes its sums."""
    first, batches = (
        tl.program_id(1) * share,
        tl.num_programs(0) // tl.cdiv(n, ROWS) // tl.cdiv(depth, COLS),
    )
    return first, tl.minimum(first + share, steps), tl.program_id(1) * batches + batch


def add_up(parts: torch.Tensor, out: torch.Tensor) -> None:
    if parts.dtype != out.dtype:
        out.copy_(parts.sum(0))
    elif len(parts) > 1:
        torch.sum(parts, 0, out=out)


def launch(
    out: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    distances: torch.Tensor,
    grad: torch.Tensor,
) -> None:
    n, m, depth = extents(x1, x2)
    rows, coordinates = 32 if depth <= 8 else 16, min(power_of_two_from(depth), 128)
    step = STEP * max(1, 32 // coordinates)
    strides = tuple(map(batch_strides, (x1, x2, distances, grad)))
    tiles = tile_count(out, rows, coordinates)
    parts, share = share_out(out, tiles, cdiv(m, step), per_sm=8)
    pull_towards_partners[tiles, len(parts)](
        x1, x2, distances, grad, parts, n, m, depth, share, strides, step, rows, coordinates
    )
    add_up(parts, out)
