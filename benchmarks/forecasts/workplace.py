"""Kernels of the kinds that people write at work."""

from functools import partial

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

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
def norm_backward_kernel(
    x_ptr: Value,
    dy_ptr: Value,
    w_ptr: Value,
    dx_ptr: Value,
    dw_ptr: Value,
    rows: Value,
    n: Value,
    BLOCK: Const,
) -> None:
    col = tl.arange(0, BLOCK)
    w, dw = tl.load(w_ptr + col, col < n, 0).to(tl.float32), tl.zeros([BLOCK], tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        x = tl.load(x_ptr + row * n + col, col < n, 0).to(tl.float32)
        dy = tl.load(dy_ptr + row * n + col, col < n, 0).to(tl.float32)
        x = tl.where(col < n, x - tl.sum(x) / n, 0)
        scale = tl.rsqrt(tl.sum(x * x) / n + 1e-5)
        x, g = x * scale, dy * w
        tl.store(dx_ptr + row * n + col, (g - (x * tl.sum(g * x) + tl.sum(g)) / n) * scale, col < n)
        dw += dy * x
    tl.store(dw_ptr + tl.program_id(0) * n + col, dw, col < n)


def norm_backward(x: Tensor, dy: Tensor, w: Tensor, programs: int, num_warps: int) -> Tensor:
    dx, dw = torch.empty_like(x), x.new_empty(programs, len(w), dtype=torch.float32)
    norm_backward_kernel[(programs,)](x, dy, w, dx, dw, *x.shape, 4096, num_warps=num_warps)
    dw.sum(0)
    return dx


def norm_gradient(x: Tensor, dy: Tensor, w: Tensor) -> Tensor:
    return torch.func.vjp(lambda x: F.layer_norm(x, w.shape, w), x)[1](dy)[0]


@triton.jit
def rope_kernel(x_ptr: Value, out_ptr: Value, length: Value, HEADS: Const) -> None:
    token, pair = tl.program_id(0), tl.arange(0, 64)
    angle = token % length * tl.exp2(pair * -0.2)
    at = (token * 32 + tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]) * 128 + pair
    low, high, cos, sin = (
        tl.load(x_ptr + at),
        tl.load(x_ptr + at + 64),
        tl.cos(angle),
        tl.sin(angle),
    )
    tl.store(out_ptr + at, low * cos - high * sin)
    tl.store(out_ptr + at + 64, low * sin + high * cos)


def rope(x: Tensor, HEADS: int, num_warps: int) -> Tensor:
    out = torch.empty_like(x)
    rope_kernel[len(x), 32 // HEADS](x, out, 2048, HEADS, num_warps=num_warps)
    return out


def rotated(x: Tensor) -> Tensor:
    angle = (torch.arange(len(x)) % 2048)[:, None, None] * 2 ** (torch.arange(64) * -0.2)
    turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angle)
    return torch.cat([turned.real, turned.imag], -1)


@triton.jit
def logit_gradient_kernel(
    x_ptr: Value, target_ptr: Value, out_ptr: Value, n: Value, BLOCK: Const
) -> None:
    row, top, total = tl.program_id(0).to(tl.int64), -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * n + col, col < n, -float("inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(x))
        top, total = higher, total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher))
    target = tl.load(target_ptr + row)
    for start in range(0, n, BLOCK):
        col = start + tl.arange(0, BLOCK)
        p = tl.exp(tl.load(x_ptr + row * n + col, col < n) - top) / total
        tl.store(out_ptr + row * n + col, tl.where(col == target, p - 1, p), col < n)


def logit_gradient(x: Tensor, target: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out = torch.empty_like(x)
    logit_gradient_kernel[(len(x),)](x, target, out, x.shape[1], BLOCK, num_warps=num_warps)
    return out


@triton.jit
def int4_kernel(
    x_ptr: Value,
    w_ptr: Value,
    scale_ptr: Value,
    out_ptr: Value,
    n: Value,
    k: Value,
    M: Const,
    N: Const,
    K: Const,
) -> None:
    row, col = tl.arange(0, M)[:, None], tl.program_id(0) * N + tl.arange(0, N)
    total = tl.zeros([M, N], tl.float32)
    for start in range(tl.program_id(1) * K, k, K * tl.num_programs(1)):
        depth = start + tl.arange(0, K)
        codes = tl.load(w_ptr + depth[:, None] // 8 * n + col) >> depth[:, None] % 8 * 4 & 15
        w = (codes - 8).to(tl.float16) * tl.load(scale_ptr + start // 128 * n + col)
        total = tl.dot(tl.load(x_ptr + row * k + depth), w, total)
    tl.atomic_add(out_ptr + row * n + col, total, sem="relaxed")


def int4_matmul(
    x: Tensor, w: Tensor, scales: Tensor, N: int, K: int, splits: int, **launch: int
) -> Tensor:
    (m, k), n = x.shape, w.shape[1]
    out = x.new_zeros(m, n, dtype=torch.float32)
    int4_kernel[n // N, splits](x, w, scales, out, n, k, m, N, K, **launch)
    return out


def unpacked_product(x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
    codes = (w[:, None] >> torch.arange(0, 32, 4)[:, None] & 15).flatten(0, 1)
    return x @ ((codes - 8) * scales.repeat_interleave(128, 0))


@triton.jit
def persistent_kernel(
    a_ptr: Value,
    b_ptr: Value,
    c_ptr: Value,
    m: Value,
    n: Value,
    k: Value,
    M: Const,
    N: Const,
    K: Const,
) -> None:
    a = tl.make_tensor_descriptor(a_ptr, [m, k], [k, 1], [M, K])
    b = tl.make_tensor_descriptor(b_ptr, [n, k], [k, 1], [N, K])
    c = tl.make_tensor_descriptor(c_ptr, [m, n], [n, 1], [M, N])
    for tile in tl.range(tl.program_id(0), m // M * (n // N), tl.num_programs(0), flatten=True):
        row, col = (tile // (8 * n // N) * 8 + tile % 8) * M, tile // 8 % (n // N) * N
        total = tl.zeros([M, N], tl.float32)
        for start in range(0, k, K):
            total = tl.dot(a.load([row, start]), b.load([col, start]).T, total)
        c.store([row, col], total.to(c.dtype))


def persistent_matmul(
    a: Tensor, b: Tensor, M: int, N: int, K: int, programs: int, **launch: int
) -> Tensor:
    triton.set_allocator(lambda size, *_: a.new_empty(size, dtype=torch.int8))
    c = a.new_empty(len(a), len(b))
    persistent_kernel[(programs,)](a, b, c, *c.shape, a.shape[1], M, N, K, **launch)
    return c


@triton.jit
def key_gradient_kernel(
    q_ptr: Value,
    k_ptr: Value,
    v_ptr: Value,
    do_ptr: Value,
    rows_ptr: Value,
    out_ptr: Value,
    n: Value,
    D: Const,
    M: Const,
    N: Const,
) -> None:
    head, key = tl.program_id(1) * n, tl.program_id(0) * N + tl.arange(0, N)[:, None]
    mine = (head + key) * D + tl.arange(0, D)
    k, v = tl.load(k_ptr + mine), tl.load(v_ptr + mine)
    dk, dv = tl.zeros([N, D], tl.float32), tl.zeros([N, D], tl.float32)
    for start in range(tl.program_id(0) * N, n, M):
        query = start + tl.arange(0, M)
        theirs = (head + query[:, None]) * D + tl.arange(0, D)
        q, do, top = (
            tl.load(q_ptr + theirs),
            tl.load(do_ptr + theirs),
            tl.load(rows_ptr + head + query),
        )
        p = tl.where(query >= key, tl.exp2(tl.dot(k, q.T) / 8 - top), 0)
        dv = tl.dot(p.to(q.dtype), do, dv)
        dk = tl.dot((p * (tl.dot(v, do.T) - top)).to(q.dtype), q, dk)
    tl.store(out_ptr + mine, dk + dv)


def key_gradient(
    q: Tensor, k: Tensor, v: Tensor, do: Tensor, rows: Tensor, M: int, N: int, **launch: int
) -> Tensor:
    (heads, n, depth), out = q.shape, torch.empty_like(k)
    key_gradient_kernel[n // N, heads](q, k, v, do, rows, out, n, depth, M, N, **launch)
    return out


def summed_gradients(q: Tensor, k: Tensor, v: Tensor, do: Tensor, rows: Tensor) -> Tensor:
    p = torch.exp2(k @ q.mT / 8 - rows[:, None]).triu()
    return p @ do + (p * (v @ do.mT - rows[:, None])) @ q


@triton.jit
def compose(gate: Value, x: Value, next_gate: Value, next_x: Value) -> tuple[Value, Value]:
    return gate * next_gate, x * next_gate + next_x


@triton.jit
def recurrence_kernel(
    x_ptr: Value, gate_ptr: Value, out_ptr: Value, ROWS: Const, STEPS: Const
) -> None:
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]) * STEPS + tl.arange(0, STEPS)
    pairs = tl.sigmoid(tl.load(gate_ptr + at).to(tl.float32)), tl.load(x_ptr + at).to(tl.float32)
    tl.store(out_ptr + at, tl.associative_scan(pairs, 1, compose)[1])


def recurrence(x: Tensor, gate: Tensor, ROWS: int, num_warps: int) -> Tensor:
    out = torch.empty_like(x)
    recurrence_kernel[(len(x) // ROWS,)](x, gate, out, ROWS, x.shape[1], num_warps=num_warps)
    return out


def stepped(x: Tensor, gate: Tensor) -> Tensor:
    for step in range(1, x.shape[1]):
        x[:, step] += x[:, step - 1] * gate[:, step].sigmoid()
    return x


@triton.jit
def router_kernel(x_ptr: Value, weight_ptr: Value, expert_ptr: Value, ROWS: Const) -> None:
    row, expert = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, 128)
    p = tl.exp(tl.load(x_ptr + row[:, None] * 128 + expert))
    p /= tl.sum(p, 1)[:, None]
    for rank in range(8):
        weight, best = tl.max(p, 1, return_indices=True)
        tl.store(weight_ptr + row * 8 + rank, weight)
        tl.store(expert_ptr + row * 8 + rank, best)
        p = tl.where(expert == best[:, None], -1, p)


def router(x: Tensor, ROWS: int, num_warps: int) -> Tensor:
    weights, experts = x.new_empty(len(x), 8), x.new_empty(len(x), 8, dtype=torch.int32)
    router_kernel[(len(x) // ROWS,)](x, weights, experts, ROWS, num_warps=num_warps)
    return weights


@triton.jit
def embedding_gradient_kernel(
    dy_ptr: Value, token_ptr: Value, out_ptr: Value, width: Value, ROWS: Const, COLS: Const
) -> None:
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.program_id(1) * COLS + tl.arange(0, COLS)
    dy = tl.load(dy_ptr + row * width + col).to(tl.float32)
    tl.atomic_add(out_ptr + tl.load(token_ptr + row) * width + col, dy)


def embedding_gradient(dy: Tensor, tokens: Tensor, ROWS: int, COLS: int) -> Tensor:
    (m, width), out = dy.shape, dy.new_zeros(8192, dy.shape[1], dtype=torch.float32)
    embedding_gradient_kernel[m // ROWS, width // COLS](dy, tokens, out, width, ROWS, COLS)
    return out


@triton.jit
def convolution_kernel(
    x_ptr: Value, w_ptr: Value, out_ptr: Value, side: Value, C: Const, M: Const, N: Const, K: Const
) -> None:
    pixel = tl.program_id(0) * M + tl.arange(0, M)[:, None]
    col, total = tl.program_id(1) * N + tl.arange(0, N), tl.zeros([M, N], tl.float32)
    for start in range(0, 9 * C, K):
        down, right = start // C // 3 - 1, start // C % 3 - 1
        y, x, depth = pixel // side % side + down, pixel % side + right, tl.arange(0, K)
        inside = (y >= 0) & (y < side) & (x >= 0) & (x < side)
        patch = tl.load(x_ptr + (pixel + down * side + right) * C + start % C + depth, inside, 0)
        total = tl.dot(patch, tl.load(w_ptr + (start + depth[:, None]) * C + col), total)
    tl.store(out_ptr + pixel * C + col, tl.maximum(total, 0))


def convolution(x: Tensor, w: Tensor, M: int, N: int, K: int, **launch: int) -> Tensor:
    (images, side, _, channels), out = x.shape, torch.empty_like(x)
    grid = images * side * side // M, channels // N
    convolution_kernel[grid](x, w, out, side, channels, M, N, K, **launch)
    return out


def convolved(x: Tensor, w: Tensor) -> Tensor:
    return F.conv2d(x.movedim(3, 1), w.permute(3, 2, 0, 1), padding=1).relu().movedim(1, 3)


@triton.jit
def dropout_kernel(
    x_ptr: Value,
    bias_ptr: Value,
    out_ptr: Value,
    kept_ptr: Value,
    n: Value,
    seed: Value,
    BLOCK: Const,
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i).to(tl.float32) + tl.load(bias_ptr + i % n)
    kept = tl.rand(seed, i) > 1e-4
    tl.store(out_ptr + i, tl.where(kept, x * (1 + tl.erf(x * 0.70711)) / 1.9998, 0))
    tl.store(kept_ptr + i, kept)


def dropout(x: Tensor, bias: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out, kept = torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)
    dropout_kernel[(x.numel() // BLOCK,)](
        x, bias, out, kept, len(bias), 7, BLOCK, num_warps=num_warps
    )
    return out


@triton.jit
def probe_kernel(
    table_ptr: Value, key_ptr: Value, out_ptr: Value, slots: Value, BLOCK: Const
) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    slot = (tl.load(key_ptr + i).to(tl.int64) * 0x9E3779B1 >> 7) % slots
    taken = tl.load(table_ptr + slot)
    while tl.max(taken) > 0:
        slot = (slot + taken) % slots
        taken = tl.load(table_ptr + slot, taken > 0, 0)
    tl.store(out_ptr + i, slot)


def free_slots(table: Tensor, keys: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out = torch.empty_like(keys)
    probe_kernel[(len(keys) // BLOCK,)](table, keys, out, len(table), BLOCK, num_warps=num_warps)
    return out


def probed(table: Tensor, keys: Tensor) -> Tensor:
    slots = (keys.long() * 0x9E3779B1 >> 7) % len(table)
    while table[slots].any():
        slots = (slots + table[slots]) % len(table)
    return slots


@triton.jit
def kepler_kernel(x_ptr: Value, out_ptr: Value, steps: Value, BLOCK: Const) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mean = tl.load(x_ptr + i)
    angle = mean
    for _ in range(steps):
        angle -= (angle - 0.25 * tl.sin(angle) - mean) / (1 - 0.25 * tl.cos(angle))
    tl.store(out_ptr + i, angle - 0.25 * tl.sin(angle))


def kepler(x: Tensor, BLOCK: int, num_warps: int) -> Tensor:
    out = torch.empty_like(x)
    kepler_kernel[(len(x) // BLOCK,)](x, out, 6, BLOCK, num_warps=num_warps)
    return out


@triton.jit
def column_part_kernel(
    x_ptr: Value, out_ptr: Value, m: Value, n: Value, ROWS: Const, COLS: Const
) -> None:
    col, total = tl.program_id(0) * COLS + tl.arange(0, COLS), tl.zeros([COLS], tl.float32)
    for start in range(tl.program_id(1) * ROWS, m, ROWS * tl.num_programs(1)):
        row = start + tl.arange(0, ROWS)[:, None]
        total += tl.sum(tl.load(x_ptr + row * n + col, row < m, 0).to(tl.float32), 0)
    tl.store(out_ptr + tl.program_id(1) * n + col, total)


def bias_gradient(dy: Tensor, ROWS: int, COLS: int, parts: int) -> Tensor:
    for count in parts, 1:
        out = dy.new_empty(count, dy.shape[1], dtype=torch.float32)
        column_part_kernel[dy.shape[1] // COLS, count](dy, out, *dy.shape, ROWS, COLS)
        dy = out
    return dy[0]


@triton.jit
def warp_kernel(image_ptr: Value, out_ptr: Value, n: Value, ROWS: Const, COLS: Const) -> None:
    row = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.program_id(0) * COLS + tl.arange(0, COLS)
    y, x = 0.625 * row + 0.25 * col, 0.25 * (n - row) + 0.625 * col
    corner = image_ptr + y.to(tl.int32) * n + x.to(tl.int32)
    y, x = y - tl.floor(y), x - tl.floor(x)
    upper = tl.load(corner) * (1 - x) + tl.load(corner + 1) * x
    lower = tl.load(corner + n) * (1 - x) + tl.load(corner + n + 1) * x
    tl.store(out_ptr + row * n + col, upper * (1 - y) + lower * y)


def rotate(image: Tensor, ROWS: int, COLS: int) -> Tensor:
    out, n = torch.empty_like(image), len(image)
    warp_kernel[n // COLS, n // ROWS](image, out, n, ROWS, COLS)
    return out


def resampled(image: Tensor) -> Tensor:
    row, col = torch.meshgrid(*[torch.arange(n := len(image))] * 2, indexing="ij")
    places = torch.stack([0.25 * (n - row) + 0.625 * col, 0.625 * row + 0.25 * col], -1)
    return F.grid_sample(image[None, None], places[None] * 2 / (n - 1) - 1, align_corners=True)[
        0, 0
    ]


@triton.jit
def divergence_kernel(p_ptr: Value, q_ptr: Value, out_ptr: Value, n: Value, BLOCK: Const) -> None:
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + col
    p, q = tl.load(p_ptr + at, col < n, -1e4), tl.load(q_ptr + at, col < n, -1e4)
    p, q = p - tl.max(p), q - tl.max(q)
    p, q = p - tl.log(tl.sum(tl.exp(p))), q - tl.log(tl.sum(tl.exp(q)))
    tl.store(out_ptr + tl.program_id(0), tl.sum(tl.exp(p) * (p - q)))


def divergence(p: Tensor, q: Tensor, num_warps: int) -> Tensor:
    out = p.new_empty(len(p))
    divergence_kernel[(len(p),)](p, q, out, p.shape[1], 8192, num_warps=num_warps)
    return out


FLAT = grid_of(BLOCK=[128, 512, 2048], num_warps=[4, 8])
TILES = "M N K num_warps num_stages"
STUDIES = [
    Study(
        "norm backward",
        norm_backward,
        lambda: (*normal(2, 8192, 3072, dtype=BF16), normal(3072, dtype=BF16)),
        grid_of(programs=[132, 1024], num_warps=[2, 4, 16]),
        norm_gradient,
    ),
    Study(
        "rope",
        rope,
        lambda: (normal(8192, 32, 128, dtype=BF16),),
        grid_of(HEADS=[1, 8, 32], num_warps=[1, 4]),
        rotated,
    ),
    Study(
        "logit gradient",
        logit_gradient,
        lambda: (normal(2048, 50257, dtype=BF16), indices(50257, 2048)),
        grid_of(BLOCK=[1024, 4096, 16384], num_warps=[4, 16]),
        lambda x, target: x.softmax(1) - F.one_hot(target.long(), x.shape[1]),
    ),
    Study(
        "int4 matmul",
        int4_matmul,
        lambda: (
            normal(16, 8192, dtype=HALF),
            indices(2**31, 1024, 8192),
            normal(64, 8192, dtype=HALF),
        ),
        grid_of(N=[32, 128], K=[64], splits=[1, 4, 16]),
        unpacked_product,
    ),
    Study(
        "persistent matmul",
        persistent_matmul,
        lambda: (normal(8192, 2048, dtype=BF16), normal(4096, 2048, dtype=BF16)),
        rows_of(
            f"programs {TILES}",
            (132, 128, 256, 64, 8, 3),
            (132, 128, 128, 64, 4, 4),
            (132, 128, 128, 64, 8, 2),
            (132, 64, 64, 64, 4, 4),
            (264, 128, 64, 64, 4, 3),
            (528, 64, 64, 32, 4, 3),
        ),
        lambda a, b: a @ b.T,
    ),
    Study(
        "attention backward",
        key_gradient,
        lambda: (*normal(4, 48, 2048, 64, dtype=BF16), normal(48, 2048)),
        rows_of(
            "M N num_warps num_stages",
            (16, 32, 2, 2),
            (32, 64, 4, 1),
            (32, 128, 4, 3),
            (64, 64, 4, 3),
            (64, 128, 8, 2),
            (128, 128, 4, 2),
        ),
        summed_gradients,
    ),
    Study(
        "recurrence",
        recurrence,
        lambda: tuple(normal(2, 16384, 1024, dtype=BF16)),
        grid_of(ROWS=[1, 4], num_warps=[1, 4, 16]),
        stepped,
    ),
    Study(
        "router",
        router,
        lambda: (normal(65536, 128),),
        grid_of(ROWS=[1, 8, 64], num_warps=[1, 4]),
        lambda x: x.softmax(1).topk(8)[0],
    ),
    Study(
        "embedding gradient",
        embedding_gradient,
        lambda: (normal(16384, 1024, dtype=BF16), (8191 ** torch.rand(16384)).int()),
        grid_of(ROWS=[1, 16], COLS=[64, 256, 1024]),
        lambda dy, tokens: dy.new_zeros(8192, 1024).index_add(0, tokens, dy),
    ),
    Study(
        "convolution",
        convolution,
        lambda: (normal(32, 56, 56, 128, dtype=HALF), normal(3, 3, 128, 128, dtype=HALF)),
        rows_of(
            TILES,
            (32, 32, 32, 2, 2),
            (64, 64, 32, 4, 1),
            (64, 64, 64, 4, 3),
            (128, 64, 32, 4, 4),
            (128, 128, 64, 4, 3),
            (256, 128, 64, 8, 3),
        ),
        convolved,
    ),
    Study(
        "gelu and dropout",
        dropout,
        lambda: (normal(8192, 3072, dtype=BF16), normal(3072)),
        FLAT,
        lambda x, bias: F.gelu(x + bias),
    ),
    Study(
        "hash probes",
        free_slots,
        lambda: (indices(2, 3_000_017), indices(2**31, 2**22)),
        grid_of(BLOCK=[32, 256, 1024], num_warps=[1, 4]),
        probed,
    ),
    Study("kepler, fp64", kepler, lambda: (normal(2**22, dtype=torch.float64),), FLAT, torch.clone),
    Study(
        "bias gradient",
        bias_gradient,
        lambda: (normal(16384, 2048, dtype=BF16),),
        grid_of(ROWS=[4, 32], COLS=[32, 128, 512], parts=[64]),
        partial(torch.sum, dim=0),
    ),
    Study(
        "rotate image",
        rotate,
        lambda: (normal(4096, 4096),),
        grid_of(ROWS=[1, 16], COLS=[16, 128, 256]),
        resampled,
    ),
    Study(
        "divergence",
        divergence,
        lambda: tuple(normal(2, 2048, 8000)),
        grid_of(num_warps=[1, 2, 4, 8, 16, 32]),
        lambda p, q: (p.softmax(1) * (p.log_softmax(1) - q.log_softmax(1))).sum(1),
    ),
]
