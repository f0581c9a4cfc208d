"""The pairs that the gradient's products leave out: marking them, and adding them one by one."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from kernels.indexing import power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.fp16_range import fits_fp16
from kernels.ops.euclidean_dist.shares import Pairs, my_share, weights_of
from kernels.ops.euclidean_dist.tiles import (
    batch_strides,
    extents,
    load_points,
    my_tile,
    tile_count,
)

BITS = tl.constexpr(32)  # partners to a word of marks
NONE = tl.constexpr(2**31 - 1)
AREA, TEAMS, COLS = 1024, 8, 128  # the most lanes of a program, and of two of its axes


@triton.jit
def far_weights(
    pointers: tl.tuple,
    strides: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    start: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    padded: tl.tensor,
    marking: tl.tensor,
    STEP: tl.constexpr,
    BY_DOT: tl.constexpr = True,
) -> tl.tensor:
    """The weights of STEP partners from `start`. A close pair gets 0, and its bit in the marks."""
    distances_ptr, grad_ptr, limits_ptr, scales_ptr, marks_ptr = pointers
    lanes, halves = tl.arange(0, STEP), tl.arange(0, 16)
    paired = (rows < n) & (lanes < m - start.to(tl.int32))
    # Moving the pointers, not the lanes, leaves a loop only one product to work out for each.
    distances_ptr, grad_ptr = (
        distances_ptr + start * strides[0][2],
        grad_ptr + start * strides[1][2],
    )
    distances = load_points(distances_ptr, strides[0], batch, rows, lanes, paired)
    grad = load_points(grad_ptr, strides[1], batch, rows, lanes, paired)
    far = distances > tl.load(limits_ptr + batch * padded + start + lanes)
    weights = weights_of(grad, distances)
    if scales_ptr is not None:
        weights *= tl.load(scales_ptr + batch)
        far &= fits_fp16(weights)
    close = ~far & (distances != 0)
    marks_ptr += (batch * n + rows) * (padded // BITS) + start // BITS
    if BY_DOT:  # tl.sum would have the distances read from shared memory a second time
        powers = tl.where(lanes[:, None] // 16 == halves, 1 << lanes[:, None] % 16, 0)
        found = tl.dot(
            tl.where(close, 1.0, 0.0).to(grad.dtype), powers.to(grad.dtype), out_dtype=grad.dtype
        )
        kept = (rows < n) & marking & (halves < STEP // 16)
        tl.store(marks_ptr.to(tl.pointer_type(tl.int16)) + halves, found.to(tl.int32), kept)
    else:
        bits = tl.where(close, 1 << lanes % BITS, 0).reshape(rows.shape[0], STEP // BITS, BITS)
        tl.store(marks_ptr + tl.arange(0, STEP // BITS), tl.sum(bits, axis=2), rows < n)
    return tl.where(far, weights, 0.0)


def add_close_pairs(
    parts: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    pairs: Pairs,
    marks: torch.Tensor,
    count: int,
    share: int,
) -> None:
    """Each of the `count` parts takes the marked pairs among its `share` partners."""
    (n, _, depth), words, share = extents(x1, x2), marks.shape[-1], share // BITS.value
    cols, at_once = (
        min(power_of_two_from(depth), COLS),
        min(power_of_two_from(min(share, words)), 128),
    )
    teams = min(max(at_once // 8, 1), TEAMS)
    rows = max(AREA // cols // teams, 1)
    tensors = pairs.distances, pairs.grad, marks, x1, x2, parts
    strides = *pairs.strides, batch_strides(x1), batch_strides(x2)
    pull_of_close_pairs[tile_count(x1, rows, depth), count](
        *tensors, n, depth, words, share, strides, teams, at_once // teams, rows, cols, num_warps=1
    )


# Wide loads of the marks would give each team to many threads, which then repeat its work.
@quick_launch
@triton.jit(do_not_specialize_on_alignment=["marks_ptr"])
def pull_of_close_pairs(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    words: tl.tensor,
    share: tl.tensor,
    strides: tl.tuple,
    TEAMS: tl.constexpr,
    WORDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """A row takes TEAMS partners at a time: the lowest bit that is left in each team's WORDS."""
    batch, first_row, _ = my_tile(n, 1, ROWS, 1)
    teams, rows = tl.arange(0, TEAMS)[:, None, None], first_row + tl.arange(0, ROWS)[None, :, None]
    places = tl.arange(0, WORDS)[None, None, :] * TEAMS + teams
    every = tl.zeros((TEAMS, ROWS, 1), tl.int64)  # loaded at full size, `a` has the layout of `b`
    first, last, part = my_share(share, words, batch, n, 1, ROWS, 1)
    for start in range(first, last, TEAMS * WORDS):
        has_marks = (start + places < last) & (rows < n)
        marks = tl.load(marks_ptr + (batch * n + rows) * words + start + places, has_marks, other=0)
        turns = tl.max(tl.sum(libdevice.popc(marks), axis=2))
        for first_coordinate in range(0, tl.where(turns > 0, depth, 0), COLS):
            d = first_coordinate + tl.arange(0, COLS)[None, None, :]
            inside = (rows < n) & (d < depth)
            a = load_points(x1_ptr, strides[2], batch, rows + every, d, inside)
            terms, left = tl.zeros_like(a), marks
            for _turn in range(turns):
                lowest = tl.where(left != 0, places * BITS + libdevice.ffs(left) - 1, NONE)
                taken = tl.min(lowest, axis=2, keep_dims=True)
                left = tl.where(lowest == taken, left & (left - 1), left)
                cols, found = tl.cast(start, tl.int64) * BITS + taken, taken != NONE
                distances = load_points(distances_ptr, strides[0], batch, rows, cols, found)
                grad = load_points(grad_ptr, strides[1], batch, rows, cols, found)
                b = load_points(x2_ptr, strides[3], batch, cols, d, found & (d < depth))
                terms += tl.where(found, grad / distances, 0.0) * (a - b)
            out_ptr = parts_ptr + (part * n + rows) * depth + d
            tl.store(out_ptr, tl.load(out_ptr, inside) + tl.sum(terms, 0, keep_dims=True), inside)
