"""Held-out kernels that mostly move memory."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv

from benchmarks.forecasts.study import BF16, Study, grid_of, indices, normal


@triton.jit
def adam_kernel(
    p_ptr: tl.tensor,
    g_ptr: tl.tensor,
    m_ptr: tl.tensor,
    v_ptr: tl.tensor,
    n: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(g_ptr + i, i < n)
    m = 0.9 * tl.load(m_ptr + i, i < n) + 0.1 * g
    v = 0.99 * tl.load(v_ptr + i, i < n) + 0.01 * g * g
    tl.store(p_ptr + i, tl.load(p_ptr + i, i < n) - 1e-3 * m / (tl.sqrt(v) + 1e-8), i < n)
    tl.store(m_ptr + i, m, i < n)
    tl.store(v_ptr + i, v, i < n)


def adam(p: Tensor, g: Tensor, m: Tensor, v: Tensor, BLOCK: int, num_warps: int) -> None:
    adam_kernel[(cdiv(len(p), BLOCK),)](p, g, m, v, len(p), BLOCK, num_warps=num_warps)


@triton.jit
def quantise_kernel(
    x_ptr: tl.tensor, out_ptr: tl.tensor, scale_ptr: tl.tensor, GROUPS: tl.constexpr
) -> None:
    group = tl.program_id(0) * GROUPS + tl.arange(0, GROUPS)
    at = group[:, None] * 128 + tl.arange(0, 128)
    x = tl.load(x_ptr + at).to(tl.float32)
    scale = tl.max(tl.abs(x), 1) / 127
    tl.store(out_ptr + at, (x / scale[:, None]).to(tl.int8))
    tl.store(scale_ptr + group, scale)


def quantise(x: Tensor, GROUPS: int, num_warps: int) -> None:
    out, scales = torch.empty_like(x, dtype=torch.int8), x.new_empty(len(x) // 128)
    quantise_kernel[(len(scales) // GROUPS,)](x, out, scales, GROUPS, num_warps=num_warps)


@triton.jit
def grey_kernel(rgb_ptr: tl.tensor, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    red, green = tl.load(rgb_ptr + 3 * i), tl.load(rgb_ptr + 3 * i + 1)
    grey = 0.3 * red + 0.59 * green + 0.11 * tl.load(rgb_ptr + 3 * i + 2)
    tl.store(out_ptr + i, grey.to(tl.uint8))


def grey(rgb: Tensor, BLOCK: int, num_warps: int) -> None:
    grey_kernel[(len(rgb) // BLOCK,)](rgb, rgb.new_empty(len(rgb)), BLOCK, num_warps=num_warps)


@triton.jit
def pool_kernel(
    x_ptr: tl.tensor, out_ptr: tl.tensor, n: tl.tensor, ROWS: tl.constexpr, COLS: tl.constexpr
) -> None:
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.program_id(0) * COLS + tl.arange(0, COLS)[None, :]
    corner = x_ptr + 2 * row * n + 2 * col
    upper = tl.maximum(tl.load(corner), tl.load(corner + 1))
    lower = tl.maximum(tl.load(corner + n), tl.load(corner + n + 1))
    tl.store(out_ptr + row * (n // 2) + col, tl.maximum(upper, lower))


def pool(x: Tensor, ROWS: int, COLS: int) -> None:
    half = len(x) // 2
    pool_kernel[(half // COLS, half // ROWS)](x, x.new_empty(half, half), len(x), ROWS, COLS)


@triton.jit
def bag_kernel(
    table_ptr: tl.tensor,
    index_ptr: tl.tensor,
    out_ptr: tl.tensor,
    items: tl.tensor,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    bag, col = tl.program_id(0), tl.arange(0, WIDTH)
    total = tl.zeros([STEP, WIDTH], tl.float32)
    for start in range(0, items, STEP):
        rows = tl.load(index_ptr + bag * items + start + tl.arange(0, STEP))
        total += tl.load(table_ptr + rows[:, None] * WIDTH + col)
    tl.store(out_ptr + bag * WIDTH + col, tl.sum(total, 0))


def bag(table: Tensor, index: Tensor, STEP: int, num_warps: int) -> None:
    (bags, items), width = index.shape, table.shape[1]
    out = table.new_empty(bags, width)
    bag_kernel[(bags,)](table, index, out, items, width, STEP, num_warps=num_warps)


@triton.jit
def loss_kernel(
    x_ptr: tl.tensor, target_ptr: tl.tensor, out_ptr: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row, top, total = tl.program_id(0), -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * n + col, col < n, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(x))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher))
    right = tl.load(x_ptr + row * n + tl.load(target_ptr + row))
    tl.store(out_ptr + row, top + tl.log(total) - right)


def loss(x: Tensor, target: Tensor, BLOCK: int, num_warps: int) -> None:
    loss_kernel[(len(x),)](x, target, x.new_empty(len(x)), x.shape[1], BLOCK, num_warps=num_warps)


@triton.jit
def decay_kernel(
    x_ptr: tl.tensor,
    gate_ptr: tl.tensor,
    out_ptr: tl.tensor,
    steps: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    at = tl.program_id(1) * steps * width + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    state = tl.zeros([BLOCK], tl.float32)
    for _ in range(steps):
        state = state * tl.sigmoid(tl.load(gate_ptr + at)) + tl.load(x_ptr + at)
        tl.store(out_ptr + at, state)
        at += width


def decay(x: Tensor, gate: Tensor, BLOCK: int, num_warps: int) -> None:
    (batch, steps, width), out = x.shape, torch.empty_like(x)
    decay_kernel[(width // BLOCK, batch)](x, gate, out, steps, width, BLOCK, num_warps=num_warps)


@triton.jit
def degree_kernel(
    edges_ptr: tl.tensor, weights_ptr: tl.tensor, out_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr + tl.load(edges_ptr + i), tl.load(weights_ptr + i), sem="relaxed")


def degree(edges: Tensor, weights: Tensor, nodes: int, BLOCK: int, num_warps: int) -> None:
    out = weights.new_zeros(nodes)
    degree_kernel[(len(edges) // BLOCK,)](edges, weights, out, BLOCK, num_warps=num_warps)


@triton.jit
def moments_kernel(
    x_ptr: tl.tensor, out_ptr: tl.tensor, n: tl.tensor, ROWS: tl.constexpr, COLS: tl.constexpr
) -> None:
    col = tl.program_id(0) * COLS + tl.arange(0, COLS)
    x = tl.load(x_ptr + (tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]) * n + col)
    tl.atomic_add(out_ptr + col, tl.sum(x, 0))
    tl.atomic_add(out_ptr + n + col, tl.sum(x * x, 0))


def moments(x: Tensor, ROWS: int, COLS: int) -> None:
    m, n = x.shape
    moments_kernel[(n // COLS, m // ROWS)](x, x.new_zeros(2, n), n, ROWS, COLS)


FLAT = grid_of(BLOCK=[128, 1024, 4096], num_warps=[2, 8])
STUDIES = [
    Study("adam", adam, lambda: tuple(torch.rand(4, 10_000_000)), FLAT),
    Study(
        "quantise",
        quantise,
        lambda: (normal(2**25, dtype=BF16),),
        grid_of(GROUPS=[1, 8, 64], num_warps=[1, 4]),
    ),
    Study("grey", grey, lambda: (indices(256, 2**24, 3, dtype=torch.uint8),), FLAT),
    Study(
        "max pool", pool, lambda: (normal(6144, 6144),), grid_of(ROWS=[1, 16], COLS=[16, 128, 512])
    ),
    Study(
        "embedding bag",
        bag,
        lambda: (normal(2**19, 128), indices(2**19, 4096, 64)),
        grid_of(STEP=[1, 8, 64], num_warps=[1, 4]),
    ),
    Study(
        "cross entropy",
        loss,
        lambda: (normal(1024, 32_000, dtype=BF16), indices(32_000, 1024)),
        grid_of(BLOCK=[256, 2048, 16384], num_warps=[2, 8]),
    ),
    Study(
        "gated decay",
        decay,
        lambda: tuple(normal(2, 8, 512, 2048)),
        grid_of(BLOCK=[32, 256, 2048], num_warps=[1, 4]),
    ),
    Study("degrees", degree, lambda: (indices(5000, 2**22), normal(2**22), 5000), FLAT),
    Study(
        "moments",
        moments,
        lambda: (normal(32768, 1024),),
        grid_of(ROWS=[4, 64], COLS=[32, 128, 256]),
    ),
]
