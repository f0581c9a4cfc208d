"""Recomputes, from the inputs themselves, the distances that the tensor cores left as NaN.

Where a tile has few, they are done pair by pair. Where it has many, the whole tile is done again.
"""

import torch
import triton
import triton.language as tl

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

LONE_PAIR_COST = tl.constexpr(8)  # it reuses no row, so it costs this many pairs of a tile
PAIR_STEP = tl.constexpr(64)
MOST_EACH = tl.constexpr(16)  # tiles for one program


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
    rows = min(flag_rows, 32)  # as registers allow
    strides, total = (batch_strides(x1), batch_strides(x2)), sum_type(x1.dtype, cdiv(depth, STEP))
    tiles = tile_count(out, rows, flag_cols)
    # An odd number, so that flags down a column of tiles go to different programs.
    programs = max(cdiv(tiles, MOST_EACH.value), min(tiles, 2048)) | 1
    repair_tile[(programs,)](
        x1, x2, out, flags, tiles, n, m, depth, *strides, total, STEP, flag_rows, rows, flag_cols
    )


@triton.jit
def repair_tile(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    out_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    tiles: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    SUM: tl.constexpr,
    STEP: tl.constexpr,
    FLAG_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Most tiles need nothing, so a program looks at several flags before it does anything else."""
    mine = tl.program_id(0) + tl.num_programs(0) * tl.arange(0, MOST_EACH)
    batches, tops, lefts = my_tile(n, m, ROWS, COLS, mine)
    bands = batches * tl.cdiv(n, FLAG_ROWS) + tops // FLAG_ROWS
    flags = tl.load(flags_ptr + bands * tl.cdiv(m, COLS) + lefts // COLS, mine < tiles, other=0)
    tile = -1
    for _ in range(tl.sum(flags)):
        tile = tl.min(tl.where((flags != 0) & (mine > tile), mine, tiles))
        batch, first_row, first_col = my_tile(n, m, ROWS, COLS, tile)
        inputs = x1_ptr, x2_ptr, x1_strides, x2_strides, batch
        rows, cols = first_row + tl.arange(0, ROWS), first_col + tl.arange(0, COLS)
        row_ptr, inside = (
            out_ptr + (batch * n + rows[:, None]) * m,
            (rows[:, None] < n) & (cols < m),
        )
        found = tl.load(row_ptr + cols, mask=inside, other=0.0)
        turns = tl.max(tl.sum((found != found).to(tl.int32), axis=1))
        if turns * LONE_PAIR_COST > COLS:
            squares = squared_distances(*inputs, rows, cols, n, m, depth, SUM, STEP)
            tl.store(row_ptr + cols, tl.sqrt(squares), mask=inside)
        else:
            broken = tl.where(found != found, tl.arange(0, COLS), COLS)
            lane = tl.full((ROWS, 1), -1, tl.int32)
            for _turn in range(turns):  # each turn mends the next broken pair of every row
                lane = tl.min(tl.where(broken > lane, broken, COLS), axis=1, keep_dims=True)
                col, wanted = first_col + lane, lane < COLS
                lone = pair_distances(*inputs, rows[:, None], col, wanted, depth, SUM)
                tl.store(row_ptr + col, lone, mask=wanted)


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
