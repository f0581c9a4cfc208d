"""The gradient on the tensor cores. With w = grad / distance, and q the anchor of partner b,

    sum(w (a - b)) = sum(w (a - q)) - w @ (b - q)

The anchors are a few rows of x1, so the forward pass has measured the way to each, and few rows lie
nearer to a partner than its anchor does. The first sum has one term for each anchor, once another
product has added up its partners' weights. Close pairs would cancel, so they are added one by one.
"""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist import tiles
from kernels.ops.euclidean_dist.anchors import anchor_rows
from kernels.ops.euclidean_dist.fast.gradient import my_share, pairs, share_out, weights_of
from kernels.ops.euclidean_dist.tiles import BITS, Matrix, Shape, inputs, load, my_tile

ANCHORS, SAMPLES = tl.constexpr(16), tl.constexpr(256)
MIN_FP16, MAX_FP16 = tl.constexpr(2.0**-14), tl.constexpr(65504.0)  # with all 11 bits
MAX_UNKEPT_DEPTH = {2: 128, 4: 256, 8: 128}
# Small tiles' time against large ones', by whether those keep their weights too.
SMALL_TILE_COST, LARGE_TILE_START = {True: 1.15, False: 1.5}, 2**27
# How many times a pair's distance an offset may be, before its rounding shows in the gradient.
MAX_RATIO = {torch.float16: 4, torch.bfloat16: 4, torch.float32: 16, torch.float64: 256}


def launch(out: torch.Tensor, tensors: tuple[torch.Tensor, ...], shape: Shape) -> None:
    (batches, n, m, depth, _), size, card = shape, out.element_size(), card_of(out)
    (rows, cols, keeps), step = _fit(shape, size), max(128 // size, 32)
    width, padded, aligned = cdiv(depth, cols) * cols, cdiv(m, step) * step, cdiv(depth, 16) * 16

    partners = out.new_empty(batches, padded, ANCHORS.value + (2 if size == 4 else 1) * width)
    SUM = torch.promote_types(out.dtype, torch.float32)
    limits = out.new_empty(batches, padded + 16, dtype=SUM)  # and last, the weights' scale
    anchors = limits.new_empty(batches, ANCHORS.value, aligned)
    ratio, tile = MAX_RATIO[out.dtype], (step, min(cols, 64))
    offset_rows[(tiles.tile_count(batches, padded, width, *tile),)](
        *tensors, anchors, partners, limits, shape, width, ratio, *tile
    )

    marks = out.new_empty(batches, n, padded // BITS.value, dtype=torch.int32)
    weighing, kept = (*tensors[2:], limits, marks), None
    if keeps:
        kept, grid = out.new_empty(batches, n, padded), tiles.tile_count(batches, n, padded, 32, 32)
        keep_weights[(grid,)](*weighing, kept, shape, padded, num_warps=2)

    programs = tiles.tile_count(batches, n, depth, rows, cols)
    count, share = share_out(programs, padded // step, 128 // rows * card.sms)
    is_whole = count == 1 and out.dtype == SUM and depth == aligned
    parts = out if is_whole else limits.new_empty(count, batches, n, aligned)
    sums = parts, limits.new_empty(count, batches, n, ANCHORS.value)
    stage_bytes = (100 if size == 8 else 68) * 1024  # the most that one iteration loads
    stages = min(1 + card.shared_bytes_per_program // stage_bytes, 3)
    sizes, options = (share, step, rows, cols), {"num_warps": rows // 16, "num_stages": stages}
    pull_by_dot[programs, count](*weighing, kept, partners, *sums, shape, *sizes, **options)

    shares, words = power_of_two_from(count), share * step // BITS.value
    rows, warps = max(32 // shares, 1), 8 if shares > 32 else 4
    area = (256 if size == 8 else 512) * warps // (shares * rows)  # as the registers allow
    tile = rows, min(power_of_two_from(depth), area)
    sizes = marks.shape[-1], words, min(power_of_two_from(words), area), shares
    grid = tiles.tile_count(batches, n, depth, *tile)
    options = {"num_warps": warps, "maxnreg": 128}  # so that 16 warps fit an SM
    finish_rows[(grid,)](*tensors, anchors, marks, *sums, out, shape, *sizes, *tile, **options)


def _fit(shape: Shape, size: int) -> tuple[int, int, bool]:
    """The product's tile, and whether its weights are kept in memory."""
    batches, n, m, depth, strides = shape
    cols = max(16, min(power_of_two_from(depth), 256 if size == 2 else 128))  # as registers allow
    # For each tile to work them out again pays only with few tiles, and with wide loads.
    are_wide = all(min(each[1:]) == 1 and max(each[1:]) % 16 == 0 for each in strides[2:])
    keeps = not are_wide or depth > MAX_UNKEPT_DEPTH[size]
    large = tiles.tile_count(batches, n, depth, 128, cols) * 128 * cols * m + LARGE_TILE_START
    small = tiles.tile_count(batches, n, depth, 64, 64) * 64 * 64 * m
    if SMALL_TILE_COST[keeps] * small < large:
        return 64, min(cols, 64), True  # large tiles would be few, or mostly padding
    return 128, cols, keeps


@triton.jit
def load_anchors(x1: Matrix, anchors: tl.tensor, d: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """An anchor's NaN or infinity must spoil no row's gradient but its own."""
    q = load(x1, anchor_rows(anchors, x1.rows, ANCHORS), d, wanted)
    return tl.where(tl.abs(q) < float("inf"), q, 0.0)


@triton.jit
def rounded(x: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    """Of fp32, a tensor core reads 11 bits. Scaling adds half a unit, and keeps a NaN."""
    if tl.float32 == TYPE:
        x = ((x * (1 + 2.0**-11)).to(tl.int32, bitcast=True) & -0x2000).to(x.dtype, bitcast=True)
    return x.to(TYPE)


@triton.jit
def scale_for(distances: Matrix, grad: Matrix) -> tl.tensor:
    """What brings sampled weights into fp16, whose products run at twice the rate of tf32's."""
    k = tl.arange(0, SAMPLES).to(tl.int64)
    rows, cols = k * grad.rows // SAMPLES, (k + 1) * 40503 % 65536 * grad.cols >> 16  # off-diagonal
    sizes = tl.abs(weights_of(load(grad, rows, cols), load(distances, rows, cols)))
    largest = tl.max(tl.where(sizes < float("inf"), sizes, 0.0))
    return 4096 / tl.where(largest > 0, largest, 1.0)  # with room for 16 times the largest


@quick_launch
@triton.jit
def offset_rows(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    anchors_ptr: tl.tensor,
    partners_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    shape: Shape,
    width: tl.tensor,
    MAX_RATIO: tl.constexpr,
    STEP: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Write each partner as a column, since tensor cores take tf32 no other way, STEP to a block.

    A column has 1 at its anchor and 0 at the others; then the offset from that anchor, padded to
    `width`; then, for fp32, what rounding the offset to tf32 left.
    """
    TYPE: tl.constexpr = x2_ptr.dtype.element_ty
    padded = tl.cdiv(shape.m, STEP) * STEP
    height = ANCHORS + (2 if tl.float32 == TYPE else 1) * width
    batch, start, first_coordinate = my_tile(padded, width, STEP, COLS)
    x1, x2 = inputs(x1_ptr, x2_ptr, shape, batch)
    distances, grad = pairs(distances_ptr, grad_ptr, shape, batch)
    cols, anchors = start + tl.arange(0, STEP), tl.arange(0, ANCHORS)[:, None]
    column_ptr = partners_ptr + (batch * padded + start) * height + tl.arange(0, STEP)
    limits_ptr += batch * (padded + 16)
    lengths = load(distances, anchor_rows(anchors, shape.n, ANCHORS), cols)
    least, nearest = tl.min(tl.where(lengths == lengths, lengths, float("inf")), 0, True)
    if first_coordinate == 0:
        tl.store(limits_ptr + cols, least / MAX_RATIO)
        tl.store(column_ptr + anchors * STEP, tl.where(anchors == nearest, 1.0, 0.0))

    d = first_coordinate + tl.arange(0, COLS)[:, None]
    if start == 0:  # side by side, so that finish_rows need not find and check each one
        aligned, q = tl.cdiv(shape.depth, 16) * 16, load_anchors(x1, anchors.T, d, True)
        tl.store(anchors_ptr + (batch * ANCHORS + anchors.T) * aligned + d, q, d < aligned)
    offsets = load(x2, cols, d) - load_anchors(x1, nearest, d, cols < shape.m)
    if tl.float16 == TYPE:
        offsets = tl.clamp(offsets, -MAX_FP16, MAX_FP16)  # beyond it, all of its pairs are close
        if start + first_coordinate == 0:
            tl.store(limits_ptr + padded, scale_for(distances, grad))
    high = rounded(offsets, TYPE)
    tl.store(column_ptr + (ANCHORS + d) * STEP, high)
    if tl.float32 == TYPE:
        tl.store(column_ptr + (ANCHORS + width + d) * STEP, offsets - high)


@triton.jit
def far_weights(
    weighing: tl.tuple,
    shape: Shape,
    batch: tl.tensor,
    rows: tl.tensor,
    start: tl.tensor,
    padded: tl.tensor,
    marking: tl.tensor,
    STEP: tl.constexpr,
) -> tl.tensor:
    """For STEP partners from `start`. A close pair gets 0, and a bit in the marks instead."""
    distances_ptr, grad_ptr, limits_ptr, marks_ptr = weighing
    lanes, halves = tl.arange(0, STEP), tl.arange(0, 16)
    # Moving the pointers, not the lanes, leaves a loop only one product to work out for each.
    rest = Shape(1, shape.n, shape.m - start.to(tl.int32), shape.depth, shape.strides)
    distances_ptr += start * shape.strides[2][2]
    distances, grad = pairs(distances_ptr, grad_ptr + start * shape.strides[3][2], rest, batch)
    lengths = load(distances, rows, lanes)
    weights = weights_of(load(grad, rows, lanes), lengths)
    far = lengths > tl.load(limits_ptr + start + lanes)
    if grad_ptr.dtype.element_ty == tl.float16:  # a poor scale costs time, and never accuracy
        weights *= tl.load(limits_ptr + padded)
        far &= (weights == 0) | ((tl.abs(weights) >= MIN_FP16) & (tl.abs(weights) <= MAX_FP16))
    close = ~far & (lengths != 0)
    marks_ptr += (batch * shape.n + rows) * (padded // BITS) + start // BITS
    if marking is None:  # which is otherwise whether this program writes them
        bits = tl.sum(tl.where(close, 1 << lanes, 0), axis=1, keep_dims=True)
        tl.store(marks_ptr, bits, rows < shape.n)
    else:  # beside the products, tl.sum would read the distances from shared memory a second time
        powers = tl.where(lanes[:, None] // 16 == halves, 1 << lanes[:, None] % 16, 0)
        SUM: tl.constexpr = lengths.dtype
        bits = tl.dot(tl.where(close, 1.0, 0.0).to(SUM), powers.to(SUM), out_dtype=SUM)
        wanted = (rows < shape.n) & marking & (halves < STEP // 16)
        tl.store(marks_ptr.to(tl.pointer_type(tl.int16)) + halves, bits.to(tl.int32), wanted)
    return tl.where(far, weights, 0.0)


@quick_launch
@triton.jit
def keep_weights(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    kept_ptr: tl.tensor,
    shape: Shape,
    padded: tl.tensor,
) -> None:
    batch, first_row, start = my_tile(shape.n, padded, BITS, BITS)
    rows, cols = first_row + tl.arange(0, BITS)[:, None], start + tl.arange(0, BITS)
    weighing = distances_ptr, grad_ptr, limits_ptr + batch * (padded + 16), marks_ptr
    weights = far_weights(weighing, shape, batch, rows, start, padded, None, BITS)
    tl.store(kept_ptr + (batch * shape.n + rows) * padded + cols, weights, rows < shape.n)


@quick_launch
@triton.jit
def pull_by_dot(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    limits_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    kept_ptr: tl.tensor,
    partners_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    masses_ptr: tl.tensor,
    shape: Shape,
    share: tl.tensor,
    STEP: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """A part is -w @ (b - q), and a mass an anchor's share of -w. fp32 goes as two tf32 halves."""
    TYPE: tl.constexpr = partners_ptr.dtype.element_ty
    SUM: tl.constexpr = parts_ptr.dtype.element_ty
    n, depth, padded = shape.n, shape.depth, tl.cdiv(shape.m, STEP) * STEP
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COLS)
    rows, d = first_row + tl.arange(0, ROWS)[:, None], first_coordinate + tl.arange(0, COLS)
    lanes, anchors, leads = tl.arange(0, STEP), tl.arange(0, ANCHORS), first_coordinate == 0
    limits_ptr += batch * (padded + 16)
    weighing, width = (distances_ptr, grad_ptr, limits_ptr, marks_ptr), tl.cdiv(depth, COLS) * COLS
    height = ANCHORS + (2 if tl.float32 == TYPE else 1) * width
    partners_ptr += batch * padded * height + lanes[:, None]

    total, masses = tl.zeros((ROWS, COLS), SUM), tl.zeros((ROWS, ANCHORS), SUM)
    first, last, part = my_share(share, padded // STEP, shape.batches, batch)
    for step in range(first, last):
        start = tl.cast(step, tl.int64) * STEP
        if kept_ptr is None:
            weights = far_weights(weighing, shape, batch, rows, start, padded, leads, STEP)
        else:
            weights = tl.load(kept_ptr + (batch * n + rows) * padded + lanes + start, rows < n, 0.0)
        block_ptr = partners_ptr + start * height
        members, b = tl.load(block_ptr + anchors * STEP), tl.load(block_ptr + (ANCHORS + d) * STEP)
        high = rounded(weights, TYPE)
        if tl.float32 == TYPE:
            # Tensor cores round their sums towards zero. Subtracting keeps the totals outside.
            low, b_low = weights - high, tl.load(block_ptr + (ANCHORS + width + d) * STEP)
            masses -= tl.dot(high, members, tl.dot(low, members))
            total -= tl.dot(high, b, tl.dot(high, b_low, tl.dot(low, b)))
        else:  # no need in fp64, which rounds to the nearest, or in 16 bits, which are too coarse
            masses = tl.dot(high, members, masses, out_dtype=SUM)
            total = tl.dot(high, b, total, out_dtype=SUM)
    if tl.float32 != TYPE:
        factor = -1.0 / tl.load(limits_ptr + padded) if tl.float16 == TYPE else -1.0
        total, masses = factor * total, factor * masses

    aligned, slots = tl.cdiv(depth, 16) * 16, part * n + rows
    tl.store(parts_ptr + slots * aligned + d, total, mask=(rows < n) & (d < aligned))
    tl.store(masses_ptr + slots * ANCHORS + anchors, masses, mask=(rows < n) & leads)


@quick_launch
@triton.jit
def finish_rows(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    anchors_ptr: tl.tensor,
    marks_ptr: tl.tensor,
    parts_ptr: tl.tensor,
    masses_ptr: tl.tensor,
    out_ptr: tl.tensor,
    shape: Shape,
    words: tl.tensor,
    share: tl.tensor,
    WORDS: tl.constexpr,
    SHARES: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> None:
    """Add up a row's parts, each with its anchors' terms and its `share` of the marked pairs."""
    n, depth, aligned = shape.n, shape.depth, tl.cdiv(shape.depth, 16) * 16
    batch, first_row, first_coordinate = my_tile(n, depth, ROWS, COLS)
    x1, x2 = inputs(x1_ptr, x2_ptr, shape, batch)
    distances, grad = pairs(distances_ptr, grad_ptr, shape, batch)
    lanes, d = tl.arange(0, SHARES * ROWS)[:, None], first_coordinate + tl.arange(0, COLS)
    shares, rows = lanes // ROWS, first_row + lanes % ROWS
    given = (shares * share < words) & (rows < n)
    slots = (shares * shape.batches + batch) * n + rows
    terms = tl.load(parts_ptr + slots * aligned + d, given & (d < aligned), other=0.0)
    a = load(x1, rows, d)
    for anchor in tl.range(ANCHORS, loop_unroll_factor=4):
        q = tl.load(anchors_ptr + (batch * ANCHORS + anchor) * aligned + d, d < aligned, other=0.0)
        terms += tl.load(masses_ptr + slots * ANCHORS + anchor, given, other=0.0) * (q - a)

    for start in range(0, share, WORDS):
        first, places = shares * share + start, tl.arange(0, WORDS)
        mine = places < tl.where(given, tl.minimum(share - start, words - first), 0)
        marks = tl.load(marks_ptr + (batch * n + rows) * words + first + places, mine, other=0)
        while tl.max((marks != 0).to(tl.int32)) > 0:  # each row of each part takes one pair
            lane, marks = tiles.take_mark(marks)
            cols = first.to(tl.int64) * BITS + lane
            weights = load(grad, rows, cols) / load(distances, rows, cols)
            terms += tl.where(cols < shape.m, weights, 0.0) * (a - load(x2, cols, d))

    rows = first_row + tl.arange(0, ROWS)[:, None]
    total = tl.sum(terms.reshape(SHARES, ROWS, COLS), axis=0)
    tl.store(out_ptr + (batch * n + rows) * depth + d, total, mask=(rows < n) & (d < depth))
