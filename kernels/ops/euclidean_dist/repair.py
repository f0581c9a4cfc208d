"""Recomputes, from the inputs themselves, the distances that the tensor cores left as NaN."""

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv
from kernels.ops.euclidean_dist.direct_tiles import STEP, squared_distances
from kernels.ops.euclidean_dist.tiles import (
    batch_strides,
    load_points,
    my_tile,
    sum_type,
    tile_count,
)

# A lone pair reuses no row, and costs about this many pairs of a whole tile.
LONE_PAIR_COST = tl.constexpr(16)
PAIR_STEP = tl.constexpr(32)


def repair(
    x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor, flags: torch.Tensor, flagged: int
) -> None:
    """`flags` has an entry for each square of `flagged` rows and columns: has it a NaN?"""
    (n, depth), m = x1.shape[-2:], x2.shape[-2]
    strides, total = (batch_strides(x1), batch_strides(x2)), sum_type(x1.dtype, cdiv(depth, STEP))
    rows, cols = min(flagged, 32), min(flagged, 128)
    repair_tile[(tile_count(out, rows, cols),)](
        x1, x2, out, flags, n, m, depth, *strides, total, STEP, flagged, rows, cols, num_warps=4
    )


@triton.jit
def repair_tile(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    out_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    SUM: tl.constexpr,
    STEP: tl.constexpr,
    FLAGGED: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    batch, first_row, first_col = my_tile(n, m, ROWS, COLS)
    band = batch * tl.cdiv(n, FLAGGED) + first_row // FLAGGED
    if tl.load(flags_ptr + band * tl.cdiv(m, FLAGGED) + first_col // FLAGGED) == 0:
        return
    rows, lanes = first_row + tl.arange(0, ROWS), tl.arange(0, COLS)
    cols = first_col + lanes
    row_ptr = out_ptr + (batch * n + rows[:, None]) * m + first_col
    inside = (rows[:, None] < n) & (cols < m)
    found = tl.load(row_ptr + lanes, mask=inside, other=0.0)
    broken = found != found
    turns = tl.max(tl.sum(broken.to(tl.int32), axis=1))

    if turns * LONE_PAIR_COST > COLS:
        squares = squared_distances(
            x1_ptr, x2_ptr, x1_strides, x2_strides, batch, rows, cols, n, m, depth, SUM, STEP
        )
        tl.store(row_ptr + lanes, tl.sqrt(squares), mask=inside)
    else:
        waiting = tl.where(broken, lanes, COLS)
        for _ in range(turns):  # each turn mends the first broken pair of every row
            lane = tl.min(waiting, axis=1, keep_dims=True)
            terms = tl.zeros((ROWS, PAIR_STEP), SUM)
            for start in range(0, depth, PAIR_STEP):
                d = start + tl.arange(0, PAIR_STEP)[None, :]
                wanted = (lane < COLS) & (d < depth)
                a = load_points(x1_ptr, x1_strides, batch, rows[:, None], d, wanted)
                b = load_points(x2_ptr, x2_strides, batch, first_col + lane, d, wanted)
                terms += (a - b) * (a - b)
            distances = tl.sqrt(tl.sum(terms, axis=1, keep_dims=True))
            tl.store(row_ptr + lane, distances, mask=lane < COLS)
            waiting = tl.where(waiting == lane, COLS, waiting)
