"""The gradient with respect to x1, by direct differences. For x2's, swap the two and transpose.

Row i's is the sum over its partners j of (x1[i] - x2[j]) times a weight, grad / distance.
"""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import block_indices, cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.tiles import Matrix, Shape, inputs, load, my_tile, tile_count
from kernels.ptx import reciprocal

MAX_SHALLOW = 8  # coordinates, so few that a distance is quicker to work out again than to load
PAIRS, LONG = 1024, 128  # in a tile of such rows, and along its longer side
MIN_STEPS = 4  # in a share
SHARE_COST = 0.03  # of a kernel's time, for writing and adding one more part; MIN_STEPS at least


def launch(out: torch.Tensor, tensors: tuple[torch.Tensor, ...], shape: Shape) -> None:
    n, m, depth = map(power_of_two_from, (shape.n, shape.m, shape.depth))
    if depth <= MAX_SHALLOW:
        _, down, across = shape.strides[3]  # the tile is long in the direction that memory runs
        step = min(m, max(LONG, PAIRS // n) if across <= down else PAIRS // min(LONG, n))
        rows, cols = min(n, PAIRS // step), shape.depth
        kernel, warps, per_sm = pull_in_few_dimensions, 4, 20
    else:  # within one warp, the weights move with no barrier
        step, rows, cols = 8, min(n, 8), min(depth, 128)
        kernel, warps, per_sm = pull_towards_partners, 1, 8
    warps *= 2 if out.dtype == torch.float64 else 1
    tiles = tile_count(shape.batches, shape.n, shape.depth, rows, cols)
    count, share = share_out(tiles, cdiv(shape.m, step), per_sm * card_of(out).sms)
    dtype = torch.promote_types(out.dtype, torch.float32)
    parts = out if count == 1 else out.new_empty(count, *out.shape, dtype=dtype)
    kernel[tiles, count](*tensors, parts, shape, share, step, rows, cols, num_warps=warps)
    if count > 1:
        add_up(parts, out)


def share_out(tiles: int, steps: int, wave: int) -> tuple[int, int]:
    """Too few tiles would leave SMs idle, so several programs each sum a share of the partners."""
    fewest, cost = max(wave // tiles, 1), max(SHARE_COST, MIN_STEPS / max(steps, 1))
    counts = range(fewest, fewest + 4)
    count = min(counts, key=lambda count: cdiv(tiles * count, wave) * (1 / count + cost))
    share = max(cdiv(steps, count), MIN_STEPS)
    return max(cdiv(steps, share), 1), share


@triton.jit
def my_share(share: tl.tensor, steps: tl.tensor, batches: tl.tensor, batch: tl.tensor) -> tl.tuple:
    """Where this program's steps start and end, and which matrix of the parts takes its sums."""
    first = tl.program_id(1) * share
    return first, tl.minimum(first + share, steps), tl.program_id(1) * batches + batch


@triton.jit
def pairs(
    distances_ptr: tl.tensor, grad_ptr: tl.tensor, shape: Shape, batch: tl.tensor
) -> tl.tuple:
    of_distances, of_grad = shape.strides[2], shape.strides[3]
    distances = Matrix(distances_ptr + batch * of_distances[0], shape.n, shape.m, of_distances)
    return distances, Matrix(grad_ptr + batch * of_grad[0], shape.n, shape.m, of_grad)


@triton.jit
def weights_of(grad: tl.tensor, distances: tl.tensor) -> tl.tensor:
    return grad / distances if grad.dtype == tl.float64 else grad * reciprocal(distances)


@quick_launch
@triton.jit
def pull_towards_partners(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    shape: Shape,
    share: tl.tensor,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Subtracting first keeps it accurate for close rows, which a matrix product would not."""
    batch, first_row, first_coordinate = my_tile(shape.n, shape.depth, ROWS, COLS)
    x1, x2 = inputs(x1_ptr, x2_ptr, shape, batch)
    distances, grad = pairs(distances_ptr, grad_ptr, shape, batch)
    rows, d = first_row + tl.arange(0, ROWS), first_coordinate + tl.arange(0, COLS)
    a = load(x1, rows[:, None], d)
    total = tl.zeros_like(a)
    first, last, part = my_share(share, tl.cdiv(shape.m, STEP), shape.batches, batch)
    for step in range(first, last):
        cols = tl.cast(step, tl.int64) * STEP + tl.arange(0, STEP)[:, None]
        lengths, seeds, b = load(distances, rows, cols), load(grad, rows, cols), load(x2, cols, d)
        weights = tl.where(lengths == 0, 0.0, weights_of(seeds, lengths))
        total += tl.sum(weights[:, :, None] * (a[None, :, :] - b[:, None, :]), axis=0)
    inside = (rows[:, None] < shape.n) & (d < shape.depth)
    tl.store(parts_ptr + (part * shape.n + rows[:, None]) * shape.depth + d, total, mask=inside)


@quick_launch
@triton.jit
def pull_in_few_dimensions(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    shape: Shape,
    share: tl.tensor,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Each coordinate has a tile of its own, so that threads exchange nothing until the end."""
    batch, first_row, _ = my_tile(shape.n, 1, ROWS, 1)
    x1, x2 = inputs(x1_ptr, x2_ptr, shape, batch)
    grad = pairs(distances_ptr, grad_ptr, shape, batch)[1]
    rows = first_row + tl.arange(0, ROWS)[:, None]
    a: tl.tuple = ()
    for d in tl.static_range(DEPTH):
        a += (load(x1, rows, d),)
    totals = (tl.zeros((ROWS, STEP), a[0].dtype),) * DEPTH
    first, last, part = my_share(share, tl.cdiv(shape.m, STEP), shape.batches, batch)
    for step in tl.range(first, last, num_stages=4):
        cols = tl.cast(step, tl.int64) * STEP + tl.arange(0, STEP)[None, :]
        seeds, squares = load(grad, rows, cols), tl.zeros_like(totals[0])
        gaps: tl.tuple = ()
        for d in tl.static_range(DEPTH):
            gaps += (a[d] - load(x2, cols, d),)
            squares += gaps[d] * gaps[d]
        least: tl.constexpr = 0.0 if seeds.dtype == tl.float64 else 2.0**-126
        weights = tl.where(squares <= least, 0.0, seeds * tl.rsqrt(squares))
        updated: tl.tuple = ()
        for d in tl.static_range(DEPTH):
            updated += (totals[d] + weights * gaps[d],)
        totals = updated
    for d in tl.static_range(DEPTH):
        total = tl.sum(totals[d], axis=1, keep_dims=True)
        tl.store(parts_ptr + (part * shape.n + rows) * DEPTH + d, total, mask=rows < shape.n)


def add_up(parts: torch.Tensor, out: torch.Tensor, as_norm: bool = False) -> None:
    count, total, step = len(parts), out.numel(), min(power_of_two_from(len(parts)), 256)
    add_parts[(cdiv(total, 2048 // step),)](parts, out, count, total, as_norm, step, 2048 // step)


@quick_launch
@triton.jit
def add_parts(
    parts_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.tensor,
    total: tl.tensor,
    AS_NORM: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = block_indices(tl.program_id(0), BLOCK, True)
    terms = tl.zeros((STEP, BLOCK), tl.float64 if AS_NORM else parts_ptr.dtype.element_ty)
    for start in range(0, count, STEP):
        parts = start + tl.arange(0, STEP)[:, None].to(tl.int64)
        x = tl.load(parts_ptr + parts * total + index, (parts < count) & (index < total), 0.0)
        terms += x.to(tl.float64) * x if AS_NORM else x
    sums = tl.sum(terms, axis=0)
    tl.store(out_ptr + index, tl.sqrt(sums) if AS_NORM else sums, mask=index < total)
