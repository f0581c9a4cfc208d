"""Gives each row an origin of its own, for data in clusters, where no one origin is near all.

Some rows of x1 are the anchors. If a's nearest is p and b's is q, then

    |a - b|^2 = |a - q|^2 + |b - p|^2 - |p - q|^2 - 2 (a - p).(b - q)

The product is of short vectors, so little cancels, and the other terms are looked up in a table.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.tiles import (
    MOST_SQUARE,
    batch_count,
    batch_strides,
    extents,
    load_points,
    load_stacked,
    my_tile,
)

COUNT = tl.constexpr(64)
ROWS = tl.constexpr(16)  # to a program of `tabulate`
CLOSE = tl.constexpr(0.03)  # of the mean squared distance
LEAST_ROWS, LEAST_WORK = 512, 3 * 2**29  # below this, the GPU would wait for two more launches


class Anchors(NamedTuple):
    """For each batch. The last two are filled only if the first says that anchors are needed."""

    crowding: torch.Tensor | None = None  # for each anchor, how many others are close to it
    nearest: torch.Tensor | None = None  # for each row a, of x1 and then of x2, its anchor p
    table: torch.Tensor | None = None  # [q, a] is |a - q|^2 - |p - q|^2 / 2


def choose_anchors(x1: torch.Tensor, x2: torch.Tensor) -> Anchors:
    (n, m, depth), batches = extents(x1, x2), batch_count(x1)
    is_large = min(n, m) >= max(LEAST_ROWS, depth // 4) and n * m * depth >= LEAST_WORK
    fits = (n + m) * COUNT.value < 2**31  # the table is indexed in 32 bits
    if not (is_large and fits and x1.dtype == torch.float32):
        return Anchors()
    count, strides = COUNT.value, (batch_strides(x1), batch_strides(x2))
    anchors = Anchors(
        x1.new_empty(batches, count, dtype=torch.int32),
        x1.new_empty(batches, n + m, dtype=torch.int32),
        x1.new_empty(batches, count, n + m),
    )
    between, grid = x1.new_empty(batches, count, count, dtype=torch.float64), (batches * count,)
    compare_anchors[grid](x1, between, anchors.crowding, n, depth, strides[0], 128, num_warps=8)
    tabulate[(batches * cdiv(n + m, ROWS.value),)](
        x1, x2, between, *anchors, n, m, depth, *strides, 8
    )
    return anchors


@triton.jit
def anchor_rows(anchors: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Scattered by a prime, since evenly spaced rows of periodic data would all be alike."""
    return anchors.to(tl.int64) * 1_000_000_007 % n


@triton.jit
def are_needed(crowding_ptr: tl.tensor, batch: tl.tensor) -> tl.tensor:
    """Whether more than one pair of anchors in 200 is close, and so, likely, of all rows."""
    return tl.sum(tl.load(crowding_ptr + batch * COUNT + tl.arange(0, COUNT))) * 200 > COUNT * COUNT


@quick_launch
@triton.jit
def compare_anchors(
    x1_ptr: tl.tensor,
    between_ptr: tl.tensor,
    crowding_ptr: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    strides: tl.tuple,
    STEP: tl.constexpr,
) -> None:
    batch, anchor, _ = my_tile(COUNT, 1, 1, 1)
    row, others = anchor_rows(anchor, n), tl.arange(0, COUNT)
    terms = tl.zeros((COUNT, STEP), tl.float64)
    for start in tl.range(0, depth, STEP, num_stages=3):
        d = start + tl.arange(0, STEP)[None, :]
        a = load_points(x1_ptr, strides, batch, row, d, d < depth).to(tl.float64)
        b = load_points(x1_ptr, strides, batch, anchor_rows(others, n)[:, None], d, d < depth)
        terms += (a - b) * (a - b)
    squares = tl.sum(terms, axis=1)
    tl.store(between_ptr + tl.program_id(0).to(tl.int64) * COUNT + others, squares)
    close = (squares <= CLOSE * tl.sum(squares) / COUNT) & (others != anchor)
    tl.store(crowding_ptr + tl.program_id(0), tl.sum(close.to(tl.int32)))


@quick_launch
@triton.jit
def tabulate(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    between_ptr: tl.tensor,
    crowding_ptr: tl.tensor,
    nearest_ptr: tl.tensor,
    table_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    STEP: tl.constexpr,
) -> None:
    """In fp64, so that an entry is rounded only once."""
    batch, first_row, _ = my_tile(n + m, 1, ROWS, 1)
    if not are_needed(crowding_ptr, batch):
        return
    rows, anchors = first_row + tl.arange(0, ROWS), tl.arange(0, COUNT)
    squares = tl.zeros((COUNT, ROWS), tl.float64)
    for start in tl.range(0, depth, STEP, num_stages=3):
        d = start + tl.arange(0, STEP)[:, None]
        q = load_points(x1_ptr, x1_strides, batch, anchor_rows(anchors, n), d, d < depth)
        a = load_stacked(x1_ptr, x2_ptr, x1_strides, x2_strides, batch, rows, d, n, m, depth)
        gaps = q.to(tl.float64)[:, :, None] - a.to(tl.float64)[:, None, :]
        squares += tl.sum(gaps * gaps, axis=0)
    nearest = tl.argmin(tl.where(squares < MOST_SQUARE, squares, MOST_SQUARE), axis=0)
    tl.store(nearest_ptr + batch * (n + m) + rows, nearest, mask=rows < n + m)
    lines = batch * COUNT + anchors[:, None]
    entries = squares - tl.load(between_ptr + lines * COUNT + nearest[None, :]) / 2
    entries = tl.where(tl.abs(entries) < MOST_SQUARE, entries, float("nan"))
    tl.store(table_ptr + lines * (n + m) + rows, entries, mask=rows < n + m)


@triton.jit
def look_up(
    nearest_ptr: tl.tensor,
    table_ptr: tl.tensor,
    batch: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    rows: tl.tensor,
) -> tl.tensor:
    """The first three terms, for each of the rows `a` against each of the rows `b`."""
    nearest_ptr, table_ptr = nearest_ptr + batch * rows, table_ptr + batch * COUNT * rows
    p = tl.load(nearest_ptr + a, mask=a < rows, other=0)
    q = tl.load(nearest_ptr + b, mask=b < rows, other=0)
    of_a = tl.load(table_ptr + q[None, :] * rows + a[:, None], mask=a[:, None] < rows, other=0.0)
    of_b = tl.load(table_ptr + p[:, None] * rows + b[None, :], mask=b[None, :] < rows, other=0.0)
    return of_a + of_b
