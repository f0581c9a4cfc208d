"""The gradient's weights, grad / distance, in the form that the tensor cores take."""

import triton
import triton.language as tl

from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.tiles import LEAST_SQUARE, load_points, my_tile, unit_for

STEP = tl.constexpr(64)  # partners per turn, each with a bit in a word that marks the close ones
FAR = tl.constexpr(2.0**13)  # the products keep 21 bits; a pair that would lose over 6 is close


@triton.jit
def weigh(
    pairs: tl.tuple,
    strides: tl.tuple,
    norms_ptr: tl.tensor,
    units_ptr: tl.tensor,
    close_ptr: tl.tensor,
    batch: tl.tensor,
    rows: tl.tensor,
    step: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
) -> tl.tuple:
    """One step's weights as high and low halves, and each row's unit and sum.

    Close pairs get a weight of 0, and their bit in `close`. So do rows whose norm is NaN.
    """
    cols = tl.cast(step, tl.int64) * STEP + tl.arange(0, STEP)
    paired, b_slots = (rows[:, None] < n) & (cols < m), batch * (n + m) + n + cols
    distances = load_points(pairs[0], strides[0], batch, rows[:, None], cols, paired)
    grad = load_points(pairs[1], strides[1], batch, rows[:, None], cols, paired)
    a_norms = tl.load(norms_ptr + batch * (n + m) + rows, mask=rows < n, other=0.0)
    b_norms = tl.load(norms_ptr + b_slots, mask=cols < m, other=0.0)
    far = distances * distances * FAR > a_norms[:, None] + (b_norms + LEAST_SQUARE)
    bits = tl.where(far | (distances == 0), 0, 1 << (tl.arange(0, STEP) % 32))
    words = 2 * slots_of(batch, rows, step, n, m)[:, None] + tl.arange(0, 2)
    tl.store(close_ptr + words, tl.sum(bits.reshape(rows.shape[0], 2, 32), 2), rows[:, None] < n)

    high = tl.where(far, grad / distances, 0.0)
    sums = tl.sum(high, axis=1)
    if units_ptr is None:  # fp64 is multiplied whole
        low, units = high, sums
    else:
        weights = high * tl.load(units_ptr + b_slots, mask=cols < m, other=0.0)
        units = unit_for(tl.maximum(tl.max(tl.abs(weights), axis=1), 1e-33))
        weights *= 1.0 / units[:, None]
        high = weights.to(tl.float16)
        low = (weights - high.to(tl.float32)).to(tl.float16)
    return high, low, units, sums


@quick_launch
@triton.jit
def keep_weights(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    norms_ptr: tl.tensor,
    units_ptr: tl.tensor,
    close_ptr: tl.tensor,
    halves_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    strides: tl.tuple,
    ROWS: tl.constexpr,
) -> None:
    """Store what `weigh` gives, for rows so long that several programs would each work it out."""
    batch, first_row, first_col = my_tile(n, m, ROWS, STEP)
    rows, step = first_row + tl.arange(0, ROWS), first_col // STEP
    pairs = distances_ptr, grad_ptr
    high, low, units, sums = weigh(
        pairs, strides, norms_ptr, units_ptr, close_ptr, batch, rows, step, n, m
    )
    halves_ptr, totals_ptr = places(halves_ptr, totals_ptr, slots_of(batch, rows, step, n, m))
    tl.store(halves_ptr, high, mask=rows[:, None] < n)
    tl.store(totals_ptr, sums, mask=rows < n)
    if units_ptr is not None:
        tl.store(halves_ptr + STEP, low, mask=rows[:, None] < n)
        tl.store(totals_ptr + 1, units, mask=rows < n)


@triton.jit
def recall(
    halves_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    batch: tl.tensor,
    rows: tl.tensor,
    step: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
) -> tl.tuple:
    """What `keep_weights` stored."""
    halves_ptr, totals_ptr = places(halves_ptr, totals_ptr, slots_of(batch, rows, step, n, m))
    high = tl.load(halves_ptr, mask=rows[:, None] < n, other=0.0)
    sums = tl.load(totals_ptr, mask=rows < n, other=0.0)
    if high.dtype == tl.float64:
        low, units = high, sums
    else:
        low = tl.load(halves_ptr + STEP, mask=rows[:, None] < n, other=0.0)
        units = tl.load(totals_ptr + 1, mask=rows < n, other=0.0)
    return high, low, units, sums


@triton.jit
def slots_of(
    batch: tl.tensor, rows: tl.tensor, step: tl.tensor, n: tl.tensor, m: tl.tensor
) -> tl.tensor:
    """Whatever is kept for each step and row lies in this order."""
    return (batch * tl.cdiv(m, STEP) + step) * n + rows


@triton.jit
def places(halves_ptr: tl.tensor, totals_ptr: tl.tensor, slots: tl.tensor) -> tl.tuple:
    if halves_ptr.dtype.element_ty != tl.float64:
        slots *= 2
    return halves_ptr + slots[:, None] * STEP + tl.arange(0, STEP), totals_ptr + slots
