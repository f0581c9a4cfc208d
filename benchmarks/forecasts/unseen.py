"""Kernels that the model was not developed on. Do not change it for the sake of one of these."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton import cdiv
from triton.language.extra import libdevice

from benchmarks.forecasts.study import (
    BF16,
    HALF,
    Const,
    Study,
    Value,
    grid_of,
    indices,
    normal,
    rows_of,
)


@triton.jit
def rms_backward_kernel(
    x_ptr: Value,
    dy_ptr: Value,
    w_ptr: Value,
    dx_ptr: Value,
    dw_ptr: Value,
    ROWS: Const,
    COLS: Const,
) -> None:
    col = tl.arange(0, COLS)
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * COLS + col
    x, dy = tl.load(x_ptr + at).to(tl.float32), tl.load(dy_ptr + at).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 1) / COLS + 1e-6)[:, None]
    x, g = x * scale, dy * tl.load(w_ptr + col)
    tl.store(dx_ptr + at, (g - x * tl.sum(g * x, 1)[:, None] / COLS) * scale)
    tl.atomic_add(dw_ptr + col, tl.sum(dy * x, 0), sem="relaxed")


def rms_backward(x: Tensor, dy: Tensor, w: Tensor, ROWS: int, num_warps: int) -> Tensor:
    dx, dw = torch.empty_like(x), torch.zeros_like(w)
    rms_backward_kernel[(len(x) // ROWS,)](x, dy, w, dx, dw, ROWS, len(w), num_warps=num_warps)
    return dx


def rms_gradient(x: Tensor, dy: Tensor, w: Tensor) -> Tensor:
    return torch.func.vjp(lambda x: F.rms_norm(x, w.shape, w), x)[1](dy)[0]


@triton.jit
def swiglu_backward_kernel(
    x_ptr: Value, dy_ptr: Value, dx_ptr: Value, n: Value, BLOCK: Const
) -> None:
    row, col = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, dy = 2 * row * n + col, tl.load(dy_ptr + row * n + col, col < n)
    gate, up = tl.load(x_ptr + at, col < n).to(tl.float32), tl.load(x_ptr + at + n, col < n)
    s = tl.sigmoid(gate)
    tl.store(dx_ptr + at, dy * up * s * (1 + gate * (1 - s)), col < n)
    tl.store(dx_ptr + at + n, dy * gate * s, col < n)


def swiglu_backward(x: Tensor, dy: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    (m, n), dx = dy.shape, torch.empty_like(x)
    swiglu_backward_kernel[m, cdiv(n, BLOCK)](x, dy, dx, n, BLOCK, num_warps=num_warps)
    return dx


@triton.jit
def paged_kernel(
    q_ptr: Value,
    k_ptr: Value,
    v_ptr: Value,
    page_ptr: Value,
    out_ptr: Value,
    pages: Value,
    N: Const,
) -> None:
    at = (tl.program_id(0) * 16 + tl.arange(0, 16)[:, None]) * 128 + tl.arange(0, 128)
    q, weight, total = (
        tl.load(q_ptr + at),
        tl.zeros([16], tl.float32),
        tl.zeros([16, 128], tl.float32),
    )
    for start in range(0, pages * 16, N):
        token = start + tl.arange(0, N)[:, None]
        page = tl.load(page_ptr + tl.program_id(0) * pages + token // 16)
        theirs = (page * 16 + token % 16) * 128 + tl.arange(0, 128)
        p = tl.exp(tl.dot(q, tl.load(k_ptr + theirs).T) / 128**0.5)
        weight += tl.sum(p, 1)
        total = tl.dot(p.to(q.dtype), tl.load(v_ptr + theirs), total)
    tl.store(out_ptr + at, total / weight[:, None])


def paged_attention(
    q: Tensor, k: Tensor, v: Tensor, pages: Tensor, N: int, **launch: int
) -> Tensor:
    out = torch.empty_like(q)
    paged_kernel[(len(q),)](q, k, v, pages, out, pages.shape[1], N, **launch)
    return out


def gathered_attention(q: Tensor, k: Tensor, v: Tensor, pages: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k[pages].flatten(1, 2), v[pages].flatten(1, 2))


@triton.jit
def fp8_kernel(
    a_ptr: Value,
    b_ptr: Value,
    scale_ptr: Value,
    c_ptr: Value,
    n: Value,
    k: Value,
    M: Const,
    N: Const,
) -> None:
    row, col = (
        tl.program_id(1) * M + tl.arange(0, M)[:, None],
        tl.program_id(0) * N + tl.arange(0, N),
    )
    total = tl.zeros([M, N], tl.float32)
    for start in range(0, k, 128):
        depth = start + tl.arange(0, 128)
        part = tl.dot(tl.load(a_ptr + row * k + depth), tl.load(b_ptr + col * k + depth[:, None]))
        total += part * tl.load(scale_ptr + (row * k + start) // 128)
    tl.store(c_ptr + row * n + col, total)


def fp8_matmul(a: Tensor, b: Tensor, scales: Tensor, M: int, N: int, **launch: int) -> Tensor:
    c = scales.new_empty(len(a), len(b), dtype=BF16)
    fp8_kernel[len(b) // N, len(a) // M](a, b, scales, c, *b.shape, M, N, **launch)
    return c


@triton.jit
def weight_gradient_kernel(
    x_ptr: Value,
    dy_ptr: Value,
    out_ptr: Value,
    tokens: Value,
    width: Value,
    M: Const,
    N: Const,
    K: Const,
) -> None:
    row, col = (
        tl.program_id(0) * M + tl.arange(0, M)[:, None],
        tl.program_id(1) * N + tl.arange(0, N),
    )
    share, total = tokens // tl.num_programs(2), tl.zeros([M, N], tl.float32)
    for start in range(0, share, K):
        token = tl.program_id(2) * share + start + tl.arange(0, K)
        x = tl.load(x_ptr + token * width + row)
        total = tl.dot(x, tl.load(dy_ptr + token[:, None] * width + col), total)
    tl.store(out_ptr + (tl.program_id(2) * width + row) * width + col, total)


def weight_gradient(x: Tensor, dy: Tensor, M: int, N: int, splits: int) -> Tensor:
    width = x.shape[1]
    parts = x.new_empty(splits, width, width, dtype=torch.float32)
    weight_gradient_kernel[width // M, width // N, splits](x, dy, parts, *x.shape, M, N, 64)
    return parts.sum(0)


@triton.jit
def window_kernel(
    q_ptr: Value,
    k_ptr: Value,
    v_ptr: Value,
    out_ptr: Value,
    n: Value,
    window: Value,
    D: Const,
    M: Const,
    N: Const,
) -> None:
    head, first = tl.program_id(1) * n * D, tl.program_id(0) * M
    row, earliest = first + tl.arange(0, M)[:, None], tl.maximum(first - window, 0)
    keys = tl.make_block_ptr(k_ptr + head, (D, n), (1, D), (0, earliest), (D, N), (0, 1))
    values = tl.make_block_ptr(v_ptr + head, (n, D), (D, 1), (earliest, 0), (N, D), (1, 0))
    q, total = tl.load(q_ptr + head + row * D + tl.arange(0, D)), tl.zeros([M, D], tl.float32)
    top, weight = tl.full([M], -1e4, tl.float32), tl.zeros([M], tl.float32)
    for start in range(earliest, first + M, N):
        behind = row - start - tl.arange(0, N)
        score = tl.where((behind >= 0) & (behind < window), tl.dot(q, tl.load(keys)) / D**0.5, -1e9)
        higher = tl.maximum(top, tl.max(score, 1))
        p, fade = tl.exp(score - higher[:, None]), tl.exp(top - higher)
        top, weight = higher, weight * fade + tl.sum(p, 1)
        total = tl.dot(p.to(q.dtype), tl.load(values), total * fade[:, None])
        keys, values = keys.advance((0, N)), values.advance((N, 0))
    tl.store(out_ptr + head + row * D + tl.arange(0, D), total / weight[:, None])


def window_attention(q: Tensor, k: Tensor, v: Tensor, M: int, N: int, **launch: int) -> Tensor:
    (heads, n, depth), out = q.shape, torch.empty_like(q)
    window_kernel[n // M, heads](q, k, v, out, n, 512, depth, M, N, **launch)
    return out


def banded_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    band = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).tril().triu(-511)
    return F.scaled_dot_product_attention(q, k, v, band)


@triton.jit
def short_filter_kernel(
    x_ptr: Value, w_ptr: Value, out_ptr: Value, width: Value, ROWS: Const, COLS: Const
) -> None:
    step = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    col, total = tl.program_id(0) * COLS + tl.arange(0, COLS), tl.zeros([ROWS, COLS], tl.float32)
    for back in tl.static_range(4):
        x = tl.load(x_ptr + (step - back) * width + col, step >= back, 0)
        total += x * tl.load(w_ptr + col * 4 + back)
    tl.store(out_ptr + step * width + col, total * tl.sigmoid(total))


def short_filter(x: Tensor, w: Tensor, ROWS: int, COLS: int) -> Tensor:
    out = torch.empty_like(x)
    short_filter_kernel[len(w) // COLS, len(x) // ROWS](x, w, out, len(w), ROWS, COLS)
    return out


def filtered(x: Tensor, w: Tensor) -> Tensor:
    return F.silu((F.pad(x, (0, 0, 3, 0)).unfold(0, 4, 1) * w.flip(1)).sum(2))


@triton.jit
def block_total_kernel(x_ptr: Value, out_ptr: Value, BLOCK: Const) -> None:
    x = tl.load(x_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.store(out_ptr + tl.program_id(0), tl.sum(x))


@triton.jit
def block_scan_kernel(x_ptr: Value, totals_ptr: Value, out_ptr: Value, BLOCK: Const) -> None:
    block = tl.program_id(0)
    i = block * BLOCK + tl.arange(0, BLOCK)
    tl.store(
        out_ptr + i, tl.load(totals_ptr + block - 1, block > 0, 0) + tl.cumsum(tl.load(x_ptr + i))
    )


def long_scan(x: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    totals, out = x.new_empty(len(x) // BLOCK), torch.empty_like(x)
    block_total_kernel[totals.shape](x, totals, BLOCK, num_warps=num_warps)
    block_scan_kernel[totals.shape](x, totals.cumsum(0), out, BLOCK, num_warps=num_warps)
    return out


@triton.jit
def top_kernel(x_ptr: Value, out_ptr: Value, n: Value, BLOCK: Const) -> None:
    best = tl.full([32], -float("inf"), tl.float32)
    for start in range(0, n, BLOCK):
        x = tl.topk(tl.load(x_ptr + tl.program_id(0) * n + start + tl.arange(0, BLOCK)), 32)
        best = tl.topk(tl.interleave(best, x), 32)
    tl.store(out_ptr + tl.program_id(0) * 32 + tl.arange(0, 32), best)


def top(x: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out = x.new_empty(len(x), 32)
    top_kernel[(len(x),)](x, out, x.shape[1], BLOCK, num_warps=num_warps)
    return out


@triton.jit
def combine_kernel(
    x_ptr: Value, place_ptr: Value, weight_ptr: Value, out_ptr: Value, width: Value, BLOCK: Const
) -> None:
    token, col = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for choice in range(token * 4, token * 4 + 4):
        row = tl.load(place_ptr + choice)
        total += tl.load(weight_ptr + choice) * tl.load(x_ptr + row * width + col)
    tl.store(out_ptr + token * width + col, total)


def combine(x: Tensor, places: Tensor, weights: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out, width = x.new_empty(len(places), x.shape[1]), x.shape[1]
    combine_kernel[len(out), width // BLOCK](
        x, places, weights, out, width, BLOCK, num_warps=num_warps
    )
    return out


@triton.jit
def paths_kernel(x_ptr: Value, out_ptr: Value, days: Value, BLOCK: Const) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    price, total = tl.load(x_ptr + i), tl.zeros([BLOCK], tl.float32)
    for day in range(days):
        price *= tl.exp(1e-3 * tl.randn(day, i))
        total += price
    tl.store(out_ptr + i, total / days)


def paths(x: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out = torch.empty_like(x)
    paths_kernel[(len(x) // BLOCK,)](x, out, 50, BLOCK, num_warps=num_warps)
    return out


@triton.jit
def hamming_kernel(
    a_ptr: Value, b_ptr: Value, out_ptr: Value, n: Value, M: Const, N: Const
) -> None:
    row, col = (
        tl.program_id(1) * M + tl.arange(0, M)[:, None],
        tl.program_id(0) * N + tl.arange(0, N),
    )
    total = tl.zeros([M, N], tl.int32)
    for word in range(8):
        total += libdevice.popc(tl.load(a_ptr + row * 8 + word) ^ tl.load(b_ptr + col * 8 + word))
    tl.store(out_ptr + row * n + col, total)


def hamming(a: Tensor, b: Tensor, M: int, N: int) -> Tensor:
    out = a.new_empty(len(a), len(b), dtype=torch.int16)
    hamming_kernel[len(b) // N, len(a) // M](a, b, out, len(b), M, N)
    return out


def differing_bits(a: Tensor, b: Tensor) -> Tensor:
    a, b = ((x[..., None] >> torch.arange(32) & 1).flatten(1) * 1.0 for x in (a, b))
    return torch.cdist(a, b) ** 2


@triton.jit
def root_kernel(parent_ptr: Value, out_ptr: Value, BLOCK: Const) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    node = i
    parent = tl.load(parent_ptr + node)
    while tl.sum((parent != node).to(tl.int32)) > 0:
        node, parent = parent, tl.load(parent_ptr + parent)
    tl.store(out_ptr + i, node)


def roots(parents: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out = torch.empty_like(parents)
    root_kernel[(len(out) // BLOCK,)](parents, out, BLOCK, num_warps=num_warps)
    return out


def forest(nodes: int, trees: int) -> tuple[Tensor]:
    node = torch.arange(nodes)
    return (torch.where(node < trees, node, node * torch.rand(nodes)).int(),)


def jumped(parents: Tensor) -> Tensor:
    for _ in range(7):
        parents = parents[parents]
    return parents


@triton.jit
def heat_kernel(x_ptr: Value, out_ptr: Value, n: Value, ROWS: Const, COLS: Const) -> None:
    row, col = (
        tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None],
        tl.program_id(0) * COLS + tl.arange(0, COLS),
    )
    here = x_ptr + row * n + col
    total = tl.load(here - n, row > 0, 0) + tl.load(here + n, row < n - 1, 0)
    total += tl.load(here - 1, col > 0, 0) + tl.load(here + 1, col < n - 1, 0)
    tl.store(out_ptr + row * n + col, total / 4)


def heat(x: Tensor, ROWS: int, COLS: int) -> Tensor:
    for _ in range(4):
        before, x, n = x, torch.empty_like(x), len(x)
        heat_kernel[n // COLS, n // ROWS](before, x, n, ROWS, COLS)
    return x


def diffused(x: Tensor) -> Tensor:
    for _ in range(4):
        x = F.pad(x, (1, 1, 1, 1))
        x = (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) / 4
    return x


FLAT = grid_of(BLOCK=[128, 512, 2048], num_warps=[2, 8])
TILES = rows_of(
    "M N num_warps num_stages",
    (32, 32, 2, 2),
    (64, 32, 4, 1),
    (64, 64, 4, 3),
    (128, 32, 4, 3),
    (128, 64, 8, 2),
    (128, 128, 8, 3),
)
STUDIES = [
    Study(
        "rms backward",
        rms_backward,
        lambda: (*normal(2, 16384, 1024, dtype=BF16), normal(1024)),
        grid_of(ROWS=[1, 4, 16], num_warps=[4, 8]),
        rms_gradient,
    ),
    Study(
        "swiglu backward",
        swiglu_backward,
        lambda: (normal(2048, 22016, dtype=BF16), normal(2048, 11008, dtype=BF16)),
        FLAT,
        lambda x, dy: torch.func.vjp(lambda x: F.silu(x[:, :11008]) * x[:, 11008:], x)[1](dy)[0],
    ),
    Study(
        "paged attention",
        paged_attention,
        lambda: (
            normal(192, 16, 128, dtype=HALF),
            *normal(2, 192 * 128, 16, 128, dtype=HALF),
            torch.randperm(192 * 128).int().view(192, 128),
        ),
        grid_of(N=[16, 64, 128], num_stages=[1, 3]),
        gathered_attention,
    ),
    Study(
        "fp8 matmul",
        fp8_matmul,
        lambda: (*normal(2, 4096, 4096).to(torch.float8_e4m3fn), normal(4096, 32)),
        TILES,
        lambda a, b, scales: a * scales.repeat_interleave(128, 1) @ b.T,
    ),
    Study(
        "split-K gradient",
        weight_gradient,
        lambda: tuple(normal(2, 32768, 768, dtype=BF16)),
        grid_of(M=[64, 128], N=[128], splits=[1, 4, 32]),
        lambda x, dy: x.T @ dy,
    ),
    Study(
        "window attention",
        window_attention,
        lambda: tuple(normal(3, 32, 4096, 128, dtype=HALF)),
        TILES,
        banded_attention,
    ),
    Study(
        "short filter",
        short_filter,
        lambda: (normal(8192, 4096, dtype=BF16), normal(4096, 4)),
        grid_of(ROWS=[1, 8, 64], COLS=[64, 256]),
        filtered,
    ),
    Study("long scan", long_scan, lambda: (torch.rand(2**24),), FLAT, lambda x: x.cumsum(0)),
    Study(
        "top 32",
        top,
        lambda: (normal(1024, 8192),),
        grid_of(BLOCK=[64, 256, 1024], num_warps=[1, 4]),
        lambda x: x.topk(32)[0],
    ),
    Study(
        "expert combine",
        combine,
        lambda: (
            normal(16384, 2048, dtype=BF16),
            torch.randperm(16384).view(-1, 4),
            normal(4096, 4),
        ),
        FLAT,
        lambda x, places, weights: (x[places] * weights[..., None]).sum(1),
    ),
    Study("price paths", paths, lambda: (torch.rand(2**19),), FLAT, torch.clone),
    Study(
        "hamming",
        hamming,
        lambda: tuple(indices(2**31, 2, 4096, 8)),
        grid_of(M=[4, 32, 128], N=[32, 128]),
        differing_bits,
    ),
    Study("tree roots", roots, lambda: forest(2**22, 1000), FLAT, jumped),
    Study(
        "heat, fp64",
        heat,
        lambda: (normal(1024, 1024, dtype=torch.float64),),
        grid_of(ROWS=[1, 8, 32], COLS=[16, 128]),
        diffused,
    ),
]
