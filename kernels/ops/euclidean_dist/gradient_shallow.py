"""The gradient for rows so short that a distance is quicker to work out again than to load."""

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.shares import Pairs, add_up, my_share, share_out
from kernels.ops.euclidean_dist.tiles import (
    batch_count,
    batch_strides,
    extents,
    load_points,
    my_tile,
)

MOST_DEPTH = 8
PAIRS, LONG = 1024, 128  # in a tile, and along its longer side


@quick_launch
@triton.jit
def pull_in_few_dimensions(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    share: tl.tensor,
    strides: tl.tuple,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """Each coordinate has a tile of its own, so that threads exchange nothing until the end."""
    batch, first_row, _ = my_tile(n, 1, ROWS, 1)
    rows = first_row + tl.arange(0, ROWS)[:, None]
    a = coordinates(x1_ptr, strides[0], batch, rows, n, DEPTH)
    totals = (tl.zeros((ROWS, STEP), a[0].dtype),) * DEPTH
    first, last, part = my_share(share, tl.cdiv(m, STEP), batch, n, 1, ROWS, 1)
    for step in tl.range(first, last, num_stages=4):
        cols = tl.cast(step, tl.int64) * STEP + tl.arange(0, STEP)[None, :]
        grad = load_points(grad_ptr, strides[2], batch, rows, cols, (rows < n) & (cols < m))
        b, squares = coordinates(x2_ptr, strides[1], batch, cols, m, DEPTH), tl.zeros_like(grad)
        for d in tl.static_range(DEPTH):
            squares += (a[d] - b[d]) * (a[d] - b[d])
        least: tl.constexpr = 0.0 if grad.dtype == tl.float64 else 2.0**-126
        weights = tl.where(squares <= least, 0.0, grad * tl.rsqrt(squares))
        updated: tl.tuple = ()
        for d in tl.static_range(DEPTH):
            updated += (totals[d] + weights * (a[d] - b[d]),)
        totals = updated
    for d in tl.static_range(DEPTH):
        total = tl.sum(totals[d], axis=1, keep_dims=True)
        tl.store(parts_ptr + (part * n + rows) * DEPTH + d, total, mask=rows < n)


@triton.jit
def coordinates(
    x_ptr: tl.tensor,
    strides: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    count: tl.tensor,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    found: tl.tuple = ()
    for d in tl.static_range(DEPTH):
        found += (load_points(x_ptr, strides, batch, rows, tl.cast(d, tl.int64), rows < count),)
    return found


def launch(out: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, pairs: Pairs) -> None:
    n, m, depth = extents(x1, x2)
    strides = batch_strides(x1), batch_strides(x2), pairs.strides[1]
    if strides[2][2] <= strides[2][1]:  # the tile is long in the direction that memory runs
        step = min(power_of_two_from(m), max(LONG, PAIRS // power_of_two_from(n)))
    else:
        step = min(power_of_two_from(m), PAIRS // min(LONG, power_of_two_from(n)))
    rows = min(power_of_two_from(n), PAIRS // step)
    tiles = batch_count(x1) * cdiv(n, rows)
    parts, count, share = share_out(out, tiles, cdiv(m, step), per_sm=20)
    pull_in_few_dimensions[tiles, count](
        x1, x2, pairs.grad, parts, n, m, share, strides, depth, rows, step
    )
    add_up(parts, out)
