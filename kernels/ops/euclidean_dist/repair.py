"""Recomputes, from the inputs themselves, the distances that the tensor cores left as NaN.

How depends on how many there are in a tile. A few are done pair by pair. Many, as in clustered
data, get the same formula again in fp64. If many are still left, the whole tile is done directly.
"""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import cdiv
from kernels.ops.euclidean_dist.direct_tiles import STEP, squared_distances
from kernels.ops.euclidean_dist.tiles import (
    batch_strides,
    extents,
    load_points,
    my_tile,
    sum_type,
    tile_count,
)

LONE_PAIR_COST = tl.constexpr(24)  # it reuses no row, so it costs this many pairs of a tile
PAIR_STEP = tl.constexpr(32)
DOT_STEP = tl.constexpr(16)
FAST_FP64 = (80, 90, 100)  # the A100, H100 and B200; others do fp64 at a 64th of fp32's speed


def repair(
    x1: torch.Tensor,
    x2: torch.Tensor,
    out: torch.Tensor,
    flags: torch.Tensor,
    flag_rows: int,
    flag_cols: int,
) -> None:
    """`flags` says, for each tile of flag_rows by flag_cols, whether it has a NaN."""
    n, m, depth = extents(x1, x2)
    rows = min(flag_rows, 32 if x1.dtype == torch.float64 else 64)  # as registers allow
    in_fp64 = x1.dtype == torch.float32 and card_of(out).capability in FAST_FP64
    strides, total = (batch_strides(x1), batch_strides(x2)), sum_type(x1.dtype, cdiv(depth, STEP))
    repair_tile[(tile_count(out, rows, flag_cols),)](
        x1, x2, out, flags, n, m, depth, *strides, total, STEP, in_fp64, flag_rows, rows, flag_cols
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
    IN_FP64: tl.constexpr,
    FLAG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    batch, first_row, first_col = my_tile(n, m, ROWS, COLS)
    band = batch * tl.cdiv(n, FLAG_ROWS) + first_row // FLAG_ROWS
    if tl.load(flags_ptr + band * tl.cdiv(m, COLS) + first_col // COLS) == 0:
        return

    inputs = x1_ptr, x2_ptr, x1_strides, x2_strides, batch
    rows, cols = first_row + tl.arange(0, ROWS), first_col + tl.arange(0, COLS)
    row_ptr, inside = out_ptr + (batch * n + rows[:, None]) * m, (rows[:, None] < n) & (cols < m)
    found = tl.load(row_ptr + cols, mask=inside, other=0.0)
    turns = most_broken_in_a_row(found)
    if IN_FP64 and turns * LONE_PAIR_COST > COLS:
        found = tl.where(inside, distances_in_fp64(*inputs, rows, cols, n, m, depth), 0.0)
        tl.store(row_ptr + cols, found, mask=inside)
        turns = most_broken_in_a_row(found)
        tl.debug_barrier()  # other threads may write these entries again

    if turns * LONE_PAIR_COST > COLS:
        squares = squared_distances(*inputs, rows, cols, n, m, depth, SUM, STEP)
        tl.store(row_ptr + cols, tl.sqrt(squares), mask=inside)
    else:
        broken = tl.where(found != found, tl.arange(0, COLS), COLS)
        lane = tl.full((ROWS, 1), -1, tl.int32)
        for _ in range(turns):  # each turn mends the next broken pair of every row
            lane = tl.min(tl.where(broken > lane, broken, COLS), axis=1, keep_dims=True)
            col, wanted = first_col + lane, lane < COLS
            lone = pair_distances(*inputs, rows[:, None], col, wanted, depth, SUM)
            tl.store(row_ptr + col, lone, mask=wanted)


@triton.jit
def most_broken_in_a_row(distances: tl.tensor) -> tl.tensor:
    return tl.max(tl.sum((distances != distances).to(tl.int32), axis=1))


@triton.jit
def pair_distances(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    wanted: tl.tensor,
    depth: tl.tensor,
    SUM: tl.constexpr,
) -> tl.tensor:
    """From each of `rows` in x1 to the one of `cols` in x2 that stands beside it."""
    terms = tl.zeros((rows.shape[0], PAIR_STEP), SUM)
    for start in range(0, depth, PAIR_STEP):
        d = start + tl.arange(0, PAIR_STEP)[None, :]
        a = load_points(x1_ptr, x1_strides, batch, rows, d, wanted & (d < depth))
        b = load_points(x2_ptr, x2_strides, batch, cols, d, wanted & (d < depth))
        terms += (a - b) * (a - b)
    return tl.sqrt(tl.sum(terms, axis=1, keep_dims=True))


@triton.jit
def distances_in_fp64(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
) -> tl.tensor:
    """With 29 more bits to lose, only rows that are all but equal still come out as NaN."""
    dots = tl.zeros((rows.shape[0], cols.shape[0]), tl.float64)
    a_squares = tl.zeros((rows.shape[0], DOT_STEP), tl.float64)
    b_squares = tl.zeros((cols.shape[0], DOT_STEP), tl.float64)
    rows, cols = rows[:, None], cols[:, None]
    for start in range(0, depth, DOT_STEP):
        d = start + tl.arange(0, DOT_STEP)[None, :]
        a = load_points(x1_ptr, x1_strides, batch, rows, d, (rows < n) & (d < depth)).to(tl.float64)
        b = load_points(x2_ptr, x2_strides, batch, cols, d, (cols < m) & (d < depth)).to(tl.float64)
        dots = tl.dot(a, b.T, dots, out_dtype=tl.float64)
        a_squares += a * a
        b_squares += b * b
    norms = tl.sum(a_squares, axis=1)[:, None] + tl.sum(b_squares, axis=1)[None, :]
    squares = norms - 2 * dots
    # The worst error of these sums, over what a square may lose.
    trusted = squares >= norms * ((depth + 16) * (2 * 2**-53 / 3e-5))
    return tl.sqrt(tl.where(trusted, squares.to(tl.float32), float("nan")))
