"""The gradient on the tensor cores: sum(w (a - b)) = a sum(w) - w @ b, with w = grad / distance.

That cancels for close pairs, so the product leaves them out, and a second kernel adds them.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.centring import centre
from kernels.ops.euclidean_dist.gradient import add_up, my_share, share_out
from kernels.ops.euclidean_dist.tiles import (
    batch_count,
    batch_strides,
    extents,
    load_points,
    my_tile,
    tile_count,
)
from kernels.ops.euclidean_dist.weights import STEP, keep_weights, recall, slots_of, weigh

ROWS, COLS = 64, 128
PIPELINE_BYTES = 120 * 1024  # of shared memory, to load one step ahead


def launch(
    out: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    distances: torch.Tensor,
    grad: torch.Tensor,
) -> None:
    (n, m, depth), dtype = extents(x1, x2), torch.promote_types(x1.dtype, torch.float32)
    cols = max(16, min(power_of_two_from(depth), COLS))
    points, norms, units, width = centre(x1.to(dtype), x2.to(dtype), multiple=cols)
    tiles, steps = tile_count(out, ROWS, cols), cdiv(m, STEP.value)
    parts, share = share_out(out, tiles, steps, per_sm=2)
    close = out.new_empty(batch_count(x1) * steps * n, 2, dtype=torch.int32)
    shared, strides = (
        (distances, grad, norms, units, close),
        tuple(map(batch_strides, (distances, grad))),
    )
    halves = totals = None
    if depth > COLS or units is None:  # fp64 leaves no registers for weighing
        totals = norms.new_empty(len(close), points.shape[1] // width)
        halves = points.new_empty(totals.numel(), STEP.value)
        keep_weights[(tile_count(distances, 32, STEP.value),)](
            *shared, halves, totals, n, m, strides, 32
        )
    stages = 2 if card_of(out).shared_bytes_per_program >= PIPELINE_BYTES else 1
    pull_by_dot[tiles, len(parts)](
        *shared,
        halves,
        totals,
        points,
        parts,
        n,
        m,
        depth,
        width,
        share,
        strides,
        ROWS,
        cols,
        num_stages=stages,
    )
    strides, close = (batch_strides(x1), batch_strides(x2), *strides), close.view(torch.int64)
    pull_of_close_pairs[(tile_count(out, 1, cols),)](
        x1, x2, distances, grad, close, parts, n, m, depth, strides, cols, num_warps=1
    )
    add_up(parts, out)


@quick_launch
@triton.jit
def pull_by_dot(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    norms_ptr: tl.tensor,
    units_ptr: tl.tensor,
    close_ptr: tl.tensor,
    halves_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    points_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    width: tl.tensor,
    share: tl.tensor,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COLS)
    rows, d = first_row + tl.arange(0, ROWS), first_coordinate + tl.arange(0, COLS)[None, :]
    stride, pairs = width if units_ptr is None else 2 * width, (distances_ptr, grad_ptr)
    pulled = tl.zeros((ROWS, COLS), norms_ptr.dtype.element_ty)
    weight = tl.zeros((ROWS,), pulled.dtype)
    first, last, part = my_share(share, tl.cdiv(m, STEP), batch, n, depth, ROWS, COLS)
    for step in range(first, last):
        if halves_ptr is None:
            high, low, units, sums = weigh(
                pairs, strides, norms_ptr, units_ptr, close_ptr, batch, rows, step, n, m
            )
        else:
            high, low, units, sums = recall(halves_ptr, totals_ptr, batch, rows, step, n, m)
        cols = tl.cast(step, tl.int64) * STEP + tl.arange(0, STEP)[:, None]
        b_ptr = points_ptr + (batch * (n + m) + n + cols) * stride + d
        b = tl.load(b_ptr, mask=cols < m, other=0.0)
        if units_ptr is None:
            pulled = tl.dot(high, b, pulled, out_dtype=tl.float64)
        else:
            b_low = tl.load(b_ptr + width, mask=cols < m, other=0.0)
            pulled += units[:, None] * tl.dot(high, b, tl.dot(high, b_low, tl.dot(low, b)))
        weight += sums

    rows = rows[:, None]
    a_ptr = points_ptr + (batch * (n + m) + rows) * stride + d
    a = tl.load(a_ptr, mask=rows < n, other=0.0).to(pulled.dtype)
    if units_ptr is not None:
        a += tl.load(a_ptr + width, mask=rows < n, other=0.0)
        a *= tl.load(units_ptr + batch * (n + m) + rows, mask=rows < n, other=0.0)
    total = a * weight[:, None] - pulled
    tl.store(parts_ptr + (part * n + rows) * depth + d, total, mask=(rows < n) & (d < depth))


@quick_launch
@triton.jit
def pull_of_close_pairs(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    close_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    strides: tl.tuple,
    COLS: tl.constexpr,
) -> None:
    """One row to a program. Each turn takes the lowest bit that is left in each of 32 words."""
    batch, row, first_coordinate = my_tile(n, depth, 1, COLS)
    d, steps = first_coordinate + tl.arange(0, COLS), tl.cdiv(m, STEP)
    a = load_points(x1_ptr, strides[0], batch, row, d, d < depth)
    total = tl.zeros_like(a)
    for start in range(0, steps, 32):
        words = start + tl.arange(0, 32).to(tl.int64)
        close = tl.load(close_ptr + slots_of(batch, row, words, n, m), mask=words < steps, other=0)
        for _ in range(tl.max(libdevice.popc(close))):
            cols, found = words * STEP + libdevice.ffs(close) - 1, close != 0
            distances = load_points(distances_ptr, strides[2], batch, row, cols, found)
            grad = load_points(grad_ptr, strides[3], batch, row, cols, found)
            b = load_points(
                x2_ptr, strides[1], batch, cols[:, None], d, found[:, None] & (d < depth)
            )
            total += tl.sum(
                tl.where(found[:, None], (grad / distances)[:, None] * (a - b), 0.0), axis=0
            )
            close &= close - 1
    out_ptr, changed = parts_ptr + (batch * n + row) * depth + d, (d < depth) & (total != 0)
    tl.store(out_ptr, tl.load(out_ptr, mask=changed, other=0.0) + total, mask=changed)
