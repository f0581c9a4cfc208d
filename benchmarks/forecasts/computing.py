"""Held-out kernels that mostly compute."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv

from benchmarks.forecasts.study import BF16, HALF, Study, grid_of, indices, normal, rows_of


@triton.jit
def gravity_kernel(
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    MINE: tl.constexpr,
    THEIRS: tl.constexpr,
) -> None:
    i = tl.program_id(0) * MINE + tl.arange(0, MINE)
    x, y = tl.load(x_ptr + i)[:, None], tl.load(y_ptr + i)[:, None]
    total = tl.zeros([MINE, THEIRS], tl.float32)
    for start in range(0, n, THEIRS):
        j = start + tl.arange(0, THEIRS)[None, :]
        dx, dy = tl.load(x_ptr + j) - x, tl.load(y_ptr + j) - y
        total += tl.rsqrt(dx * dx + dy * dy + 0.01)
    tl.store(out_ptr + i, tl.sum(total, 1))


def gravity(x: Tensor, y: Tensor, MINE: int, THEIRS: int) -> None:
    gravity_kernel[(len(x) // MINE,)](x, y, torch.empty_like(x), len(x), MINE, THEIRS)


@triton.jit
def option_kernel(
    spot_ptr: tl.tensor, years_ptr: tl.tensor, out_ptr: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    spot, years = tl.load(spot_ptr + i) + 0.5, tl.load(years_ptr + i) + 0.1
    noise = 0.3 * tl.sqrt(years)
    d = (tl.log(spot) + 0.065 * years) / noise
    gain, cost = 1 + tl.erf(d * 0.7071), 1 + tl.erf((d - noise) * 0.7071)
    tl.store(out_ptr + i, 0.5 * (spot * gain - tl.exp(-0.02 * years) * cost))


def option(spot: Tensor, years: Tensor, BLOCK: int, num_warps: int) -> None:
    out = torch.empty_like(spot)
    option_kernel[(len(spot) // BLOCK,)](spot, years, out, BLOCK, num_warps=num_warps)


@triton.jit
def collatz_kernel(x_ptr: tl.tensor, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, steps = tl.load(x_ptr + i) + 1, tl.zeros([BLOCK], tl.int32)
    while tl.max(x) > 1:
        steps += (x > 1).to(tl.int32)
        x = tl.where(x > 1, tl.where(x % 2 == 0, x >> 1, 3 * x + 1), 1)
    tl.store(out_ptr + i, steps)


def collatz(x: Tensor, BLOCK: int, num_warps: int) -> None:
    collatz_kernel[(len(x) // BLOCK,)](x, torch.empty_like(x), BLOCK, num_warps=num_warps)


@triton.jit
def filter_kernel(
    x_ptr: tl.tensor, taps_ptr: tl.tensor, out_ptr: tl.tensor, taps: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for tap in range(taps):
        total += tl.load(x_ptr + i + tap) * tl.load(taps_ptr + tap)
    tl.store(out_ptr + i, total)


def fir(x: Tensor, taps: Tensor, BLOCK: int, num_warps: int) -> None:
    out = x.new_empty(len(x) - len(taps))
    filter_kernel[(len(out) // BLOCK,)](x, taps, out, len(taps), BLOCK, num_warps=num_warps)


@triton.jit
def sort_kernel(
    x_ptr: tl.tensor, out_ptr: tl.tensor, ROWS: tl.constexpr, COLS: tl.constexpr
) -> None:
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * COLS + tl.arange(0, COLS)
    tl.store(out_ptr + at, tl.sort(tl.load(x_ptr + at)))


def sort(x: Tensor, ROWS: int, num_warps: int) -> None:
    out = torch.empty_like(x)
    sort_kernel[(len(x) // ROWS,)](x, out, ROWS, x.shape[1], num_warps=num_warps)


@triton.jit
def gated_kernel(
    x_ptr: tl.tensor,
    up_ptr: tl.tensor,
    gate_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
) -> None:
    row = tl.program_id(1) * M + tl.arange(0, M)[:, None]
    col = tl.program_id(0) * N + tl.arange(0, N)[None, :]
    up, gate = tl.zeros([M, N], tl.float32), tl.zeros([M, N], tl.float32)
    for start in range(0, k, K):
        depth = start + tl.arange(0, K)
        x = tl.load(x_ptr + row * k + depth[None, :])
        up = tl.dot(x, tl.load(up_ptr + col * k + depth[:, None]), up)
        gate = tl.dot(x, tl.load(gate_ptr + col * k + depth[:, None]), gate)
    tl.store(out_ptr + row * n + col, up * gate * tl.sigmoid(gate))


def gated(x: Tensor, up: Tensor, gate: Tensor, M: int, N: int, K: int, **launch: int) -> None:
    (m, k), n = x.shape, len(up)
    gated_kernel[(n // N, cdiv(m, M))](x, up, gate, x.new_empty(m, n), n, k, M, N, K, **launch)


@triton.jit
def nearest_kernel(
    x_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
) -> None:
    row, depth = tl.program_id(0) * M + tl.arange(0, M), tl.arange(0, D)
    x = tl.load(x_ptr + row[:, None] * D + depth)
    best = tl.full([M], -float("inf"), tl.float32)
    for start in range(0, n, N):
        centres = tl.load(centres_ptr + (start + tl.arange(0, N)) * D + depth[:, None])
        best = tl.maximum(best, tl.max(tl.dot(x, centres), 1))
    tl.store(out_ptr + row, best)


def nearest(x: Tensor, centres: Tensor, M: int, N: int, **launch: int) -> None:
    (m, depth), out = x.shape, x.new_empty(len(x))
    nearest_kernel[(m // M,)](x, centres, out, len(centres), depth, M, N, **launch)


@triton.jit
def decode_kernel(
    q_ptr: tl.tensor,
    k_ptr: tl.tensor,
    v_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    D: tl.constexpr,
    N: tl.constexpr,
) -> None:
    head, depth = tl.program_id(0), tl.arange(0, D)
    q = tl.load(q_ptr + head * D + depth).to(tl.float32)
    total, weight = tl.zeros([D], tl.float32), 0.0
    for start in range(0, n, N):
        at = (head * n + start + tl.arange(0, N)[:, None]) * D + depth
        p = tl.exp(tl.sum(tl.load(k_ptr + at) * q, 1) / D)
        total += tl.sum(p[:, None] * tl.load(v_ptr + at), 0)
        weight += tl.sum(p)
    tl.store(out_ptr + head * D + depth, total / weight)


def decode(q: Tensor, k: Tensor, v: Tensor, N: int, num_warps: int) -> None:
    heads, n, depth = k.shape
    decode_kernel[(heads,)](q, k, v, torch.empty_like(q), n, depth, N, num_warps=num_warps)


@triton.jit
def series_kernel(
    x_ptr: tl.tensor, out_ptr: tl.tensor, terms: tl.tensor, BLOCK: tl.constexpr
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i)
    older, old = tl.full([BLOCK], 1, tl.float64), x
    for _ in range(terms):
        older, old = old, 2 * x * old - older
    tl.store(out_ptr + i, old)


def series(x: Tensor, terms: int, BLOCK: int, num_warps: int) -> None:
    series_kernel[(len(x) // BLOCK,)](x, torch.empty_like(x), terms, BLOCK, num_warps=num_warps)


FLAT = grid_of(BLOCK=[64, 512, 2048], num_warps=[2, 8])
TILES = rows_of(
    "M N K num_warps num_stages",
    (32, 32, 64, 2, 3),
    (64, 64, 64, 4, 1),
    (64, 64, 64, 4, 4),
    (128, 64, 32, 4, 4),
    (128, 128, 32, 8, 2),
    (128, 128, 64, 8, 4),
)
STUDIES = [
    Study(
        "gravity",
        gravity,
        lambda: tuple(normal(2, 16384)),
        grid_of(MINE=[8, 32, 256], THEIRS=[16, 64]),
    ),
    Study("options", option, lambda: tuple(torch.rand(2, 2**24)), FLAT),
    Study("collatz", collatz, lambda: (indices(50_000, 2**20),), FLAT),
    Study("filter", fir, lambda: (normal(2**22 + 64), normal(64)), FLAT),
    Study(
        "sort rows", sort, lambda: (normal(2**17, 64),), grid_of(ROWS=[1, 8, 32], num_warps=[1, 4])
    ),
    Study(
        "gated layer",
        gated,
        lambda: (normal(2048, 2048, dtype=BF16), *normal(2, 5632, 2048, dtype=BF16)),
        TILES,
    ),
    Study(
        "nearest, tf32",
        nearest,
        lambda: (normal(65536, 64), normal(2048, 64)),
        rows_of(
            "M N num_warps num_stages",
            (16, 64, 2, 2),
            (32, 32, 4, 3),
            (64, 64, 4, 1),
            (64, 64, 4, 3),
            (128, 32, 4, 3),
            (128, 128, 8, 2),
        ),
    ),
    Study(
        "decode attention",
        decode,
        lambda: (normal(256, 128, dtype=HALF), *normal(2, 256, 1024, 128, dtype=HALF)),
        grid_of(N=[8, 32, 128], num_warps=[2, 8]),
    ),
    Study("series, fp64", series, lambda: (torch.rand(2**22, dtype=torch.float64), 300), FLAT),
]
