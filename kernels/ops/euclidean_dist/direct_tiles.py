"""A tile of results per program, so that each row it loads serves many pairs."""

import functools

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
from kernels.ops.euclidean_dist.tiles import (
    batch_strides,
    extents,
    fit_tile,
    load_points,
    my_tile,
    sum_type,
    tile_count,
)
from kernels.variants import Variant

STEP = 4  # coordinates per turn; a thread holds that many differences for each of its results


@triton.jit
def distance_tile(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    SUM: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLS: tl.constexpr,
) -> None:
    """BLOCK_ROWS + BLOCK_COLS rows are loaded for BLOCK_ROWS * BLOCK_COLS results."""
    batch, first_row, first_col = my_tile(n, m, BLOCK_ROWS, BLOCK_COLS)
    rows, cols = first_row + tl.arange(0, BLOCK_ROWS), first_col + tl.arange(0, BLOCK_COLS)
    squares = squared_distances(
        x1_ptr, x2_ptr, x1_strides, x2_strides, batch, rows, cols, n, m, depth, SUM, STEP
    )
    inside = (rows[:, None] < n) & (cols < m)
    tl.store(out_ptr + (batch * n + rows[:, None]) * m + cols, tl.sqrt(squares), mask=inside)


@triton.jit
def squared_distances(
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
    SUM: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """From every one of `rows` in x1 to every one of `cols` in x2."""
    squares = tl.zeros((rows.shape[0], cols.shape[0]), SUM)
    for start in range(0, depth, STEP):
        # Coordinates go on the first axis, which keeps their sum inside each thread.
        d = start + tl.arange(0, STEP)[:, None]
        a = load_points(x1_ptr, x1_strides, batch, rows, d, (rows < n) & (d < depth))
        b = load_points(x2_ptr, x2_strides, batch, cols, d, (cols < m) & (d < depth))
        gaps = a[:, :, None] - b[:, None, :]
        squares += tl.sum(gaps * gaps, axis=0)
    return squares


def launch(
    x1: torch.Tensor,
    x2: torch.Tensor,
    out: torch.Tensor,
    step: int = STEP,
    *,
    BLOCK_ROWS: int,
    BLOCK_COLS: int,
    num_warps: int,
) -> None:
    n, m, depth = extents(x1, x2)
    strides, total = (batch_strides(x1), batch_strides(x2)), sum_type(x1.dtype, cdiv(depth, step))
    distance_tile[(tile_count(out, BLOCK_ROWS, BLOCK_COLS),)](
        x1, x2, out, n, m, depth, *strides, total, step, BLOCK_ROWS, BLOCK_COLS, num_warps=num_warps
    )


def launch_fitted(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    rows, cols, step, num_warps = _fit(out.shape, x1.shape[-1], out.dtype, card_of(out).sms)
    launch(x1, x2, out, step, BLOCK_ROWS=rows, BLOCK_COLS=cols, num_warps=num_warps)


@functools.lru_cache(maxsize=1024)
def _fit(shape: torch.Size, depth: int, dtype: torch.dtype, sms: int) -> tuple[int, int, int, int]:
    """The rows, columns, step and warps for an output of this shape."""
    per_warp = 512 if dtype == torch.float64 else 2048  # results, as registers allow
    rows, cols = fit_tile(shape, 2 * per_warp, 256, 8, 2 * sms)
    if rows * cols == 2 * per_warp:
        step = 1 if depth <= STEP else STEP
        # In a narrow tile a thread holds the coordinates of many rows, and would spill them.
        return (rows // 4, cols, step, 1) if cols <= rows else (rows, cols, step, 2)
    # A small tile has registers to spare for more coordinates at a time.
    step = min(power_of_two_from(depth), 4 * per_warp // (rows * cols), 2048 // max(rows, cols))
    return rows, cols, step, 4


RUNG = Variant(
    name="direct_tiles",
    idea="One program computes a tile of pairs, reusing each row that it loads.",
    launcher=launch,
    kernels=(distance_tile,),
    space={"BLOCK_ROWS": (8, 16, 32, 64), "BLOCK_COLS": (16, 32, 64, 128), "num_warps": (2, 4, 8)},
    defaults={"BLOCK_ROWS": 32, "BLOCK_COLS": 128, "num_warps": 4},
)
