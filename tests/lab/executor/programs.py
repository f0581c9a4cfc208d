"""Correct programs from all over triton.language. Each maps a device to (result, torch's answer).

test_programs.py runs them in the executor and on a GPU; the tracing tests demand no findings.
"""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from tests.lab.executor.helpers import floats, ints, kernel_of

PROGRAMS = {}


def program(tolerance=0.0):
    def register(function):
        PROGRAMS[function.__name__] = function, tolerance
        return function

    return register


def on_rows(name, body, x, reference, tolerance=0.0):
    """Each program loads one matrix of x as `x`, and stores the `y` that the body makes."""

    def run(device):
        expected = reference(x)
        rows, cols = x.shape[1:]
        kernel = kernel_of(
            "x_ptr, y_ptr",
            f"i = tl.arange(0, {rows})[:, None] * {cols} + tl.arange(0, {cols})[None, :]\n"
            f"x = tl.load(x_ptr + tl.program_id(0) * {rows * cols} + i)\n{body}\n"
            "tl.store(y_ptr + tl.program_id(0) * y.numel + tl.arange(0, y.numel), tl.ravel(y))",
        )
        kernel.fn.__globals__.update(globals())
        y = torch.empty(expected.shape, dtype=expected.dtype, device=device)
        kernel[(len(x),)](x.to(device), y)
        return y, expected

    PROGRAMS[name] = run, tolerance


@triton.jit
def compose(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def extremes(low1, high1, low2, high2):
    return tl.minimum(low1, low2), tl.maximum(high1, high2)


@triton.jit
def larger_by_branch(a, b):
    if a > b:
        return a
    return b


@triton.jit
def halvings(x):
    count = 0
    while x > 1:
        x, count = x // 2, count + 1
    return count


def recurrence(x, order):
    state, result = torch.zeros_like(x[..., 0]), torch.empty_like(x)
    for i in order:
        result[..., i] = state = state * (x[..., i] % 2) + x[..., i]
    return result


X, K = floats(0, 3, 8, 32), ints(1, 0, 50, 3, 8, 32)
M, SMALL = floats(2, 2, 64, 64), ints(3, -4, 5, 2, 64, 64)
SCAN = "_, y = tl.associative_scan((x % 2, x), 1, compose, reverse={})"
for case in [
    ("sum_down", "y = tl.sum(x, 0)", X, lambda x: x.sum(1), 1e-5),
    ("sum_all", "y = tl.sum(x, keep_dims=True)", K, lambda x: x.sum((1, 2)).int()),
    ("sum_fp16", "y = tl.sum(x, 1)", K.half(), lambda x: x.sum(2)),
    ("sum_of_booleans", "y = tl.sum(x > 9, 1)", K, lambda x: (x > 9).sum(2).int()),
    ("max_bf16", "y = tl.max(x, 1)", X.bfloat16(), lambda x: x.amax(2)),
    (
        "min_unsigned",
        "y = tl.min((x - 9).to(tl.uint32), 1)",
        K,
        lambda x: ((x - 9).long() % 2**32).amin(2),
    ),
    ("argmin", "y = tl.argmin(x, 1)", K, lambda x: x.argmin(2)),
    ("xor_sum", "y = tl.xor_sum(x & 1, 1)", K, lambda x: x.sum(2) % 2),
    ("reduce_or", "y = tl.reduce_or(x == 7, 1)", K, lambda x: (x == 7).any(2)),
    (
        "reduce_tuple",
        "a, b = tl.reduce((x, x), 1, extremes)\ny = b - a",
        K,
        lambda x: x.amax(2) - x.amin(2),
    ),
    ("reduce_branch", "y = tl.reduce(x, 0, larger_by_branch)", K, lambda x: x.amax(1)),
    ("softmax", "y = tl.softmax(x)", X, lambda x: x.softmax(1), 1e-5),
    (
        "cumsum_reversed",
        "y = tl.cumsum(x, 0, reverse=True)",
        K,
        lambda x: x.flip(1).cumsum(1).flip(1),
    ),
    ("cumprod", "y = tl.cumprod(x, 1)", X, lambda x: x.cumprod(2), 1e-5),
    ("scan_tuple", SCAN.format(False), K, lambda x: recurrence(x, range(32))),
    ("scan_tuple_reversed", SCAN.format(True), K, lambda x: recurrence(x, range(31, -1, -1))),
    ("sort", "y = tl.sort(x, descending=True)", X, lambda x: x.sort(descending=True).values),
    ("topk", "y = tl.topk(x, 4)", K, lambda x: x.topk(4).values),
    ("flip", "y = tl.flip(x, 1)", X, lambda x: x.flip(2)),
    ("interleave", "y = tl.interleave(x, -x)", K, lambda x: torch.stack([x, -x], -1)),
    (
        "split",
        "a, b = x.reshape(8, 16, 2).split()\ny = a - b",
        K,
        lambda x: x[..., ::2] - x[..., 1::2],
    ),
    (
        "permute",
        "y = x.reshape(8, 4, 8).permute(2, 0, 1)",
        K,
        lambda x: x.view(3, 8, 4, 8).permute(0, 3, 1, 2),
    ),
    (
        "cat",
        "y = tl.sort(tl.cat(tl.sum(x, 1), tl.max(x, 1), can_reorder=True))",
        K,
        lambda x: torch.cat([x.sum(2), x.amax(2)], 1).sort().values,
    ),
    ("gather", "y = tl.gather(x, x % 8, 0)", K, lambda x: x.gather(1, x.long() % 8)),
    (
        "histogram",
        "y = tl.histogram(tl.ravel(x), 64)",
        K,
        lambda x: torch.stack([m.flatten().bincount(minlength=64) for m in x]),
    ),
    (
        "map_with_a_loop",
        "y = tl.map_elementwise(halvings, x + 1)",
        K,
        lambda x: (x + 1.5).log2().int(),
    ),
    ("item", "y = x + tl.sum(x, keep_dims=True).item()", K, lambda x: x + x.sum((1, 2), True)),
    ("dot_fp16", "y = tl.dot(x, x.T)", M.half(), lambda x: x.float() @ x.float().mT, 1e-4),
    (
        "dot_fp16_out",
        "y = tl.dot(x, x, out_dtype=tl.float16)",
        SMALL.half(),
        lambda x: (x.float() @ x.float()).half(),
    ),
    ("dot_bf16", "y = tl.dot(x, x)", M.bfloat16(), lambda x: x.float() @ x.float(), 1e-4),
    ("dot_ieee", "y = tl.dot(x, x, x, input_precision='ieee')", M, lambda x: x @ x + x, 2e-5),
    (
        "dot_tf32",
        "y = tl.dot(x, x)",
        M,
        lambda x: (t := (x.view(torch.int32) & -8192).view(x.dtype)) @ t,
        1e-4,
    ),
    ("dot_tf32x3", "y = tl.dot(x, x, input_precision='tf32x3')", M, lambda x: x @ x, 5e-5),
    ("dot_bf16x3", "y = tl.dot(x, x, input_precision='bf16x3')", M, lambda x: x @ x, 5e-4),
    ("dot_bf16x6", "y = tl.dot(x, x, input_precision='bf16x6')", M, lambda x: x @ x, 5e-5),
    ("dot_fp64", "y = tl.dot(x, x, out_dtype=tl.float64)", M.double(), lambda x: x @ x, 1e-12),
    (
        "dot_int8",
        "y = tl.dot(x, x, out_dtype=tl.int32)",
        (SMALL * 30).to(torch.int8),
        lambda x: x.int() @ x.int(),
    ),
    (
        "dot_fp8",
        "y = tl.dot(x, x.T)",
        SMALL.to(torch.float8_e4m3fn),
        lambda x: x.float() @ x.float().mT,
    ),
    (
        "dot_batched",
        "b = x.reshape(4, 32, 32)\ny = tl.dot(b, b)",
        SMALL.half(),
        lambda x: (b := x.float().view(8, 32, 32)) @ b,
    ),
]:
    on_rows(*case)


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, out_ptr, n, scale, TILE: tl.constexpr, D: tl.constexpr):
    rows, d = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + rows[:, None] * D + d, rows[:, None] < n, 0.0)
    top, total = tl.full([TILE], -float("inf"), tl.float32), tl.zeros([TILE], tl.float32)
    out = tl.zeros([TILE, D], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, TILE):
        cols = tl.multiple_of(start, TILE) + tl.arange(0, TILE)
        k = tl.load(k_ptr + cols[:, None] * D + d, cols[:, None] < n, 0.0)
        v = tl.load(v_ptr + cols[:, None] * D + d, cols[:, None] < n, 0.0)
        scores = tl.where(rows[:, None] >= cols[None, :], tl.dot(q, k.T) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total, top = total * shrink + tl.sum(weights, 1), new_top
        out = tl.dot(weights.to(v.dtype), v, out * shrink[:, None])
    tl.store(out_ptr + rows[:, None] * D + d, out / total[:, None], rows[:, None] < n)


@program(2e-3)
def causal_attention(device):
    q, k, v = floats(0, 3, 70, 16).half()
    out = torch.empty(70, 16, device=device)
    attend[(5,)](q.to(device), k.to(device), v.to(device), out, 70, 0.25, TILE=16, D=16)
    wide = (x.float() for x in (q, k, v))
    return out, torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True)


@triton.jit
def wander(x_ptr, out_ptr, n):
    me = tl.program_id(0)
    if me >= n:
        return
    x, total = tl.load(x_ptr + me), 0
    while x != 1:
        if x % 2 == 0:
            x //= 2
        else:
            for i in range(x % 5, 0, -1):
                total += i
            x = 3 * x + 1
    tl.store(out_ptr + me, total if me % 3 else -total)


@program()
def programs_that_diverge(device):
    def total(x):
        return 0 if x == 1 else total(3 * x + 1) + sum(range(x % 5 + 1)) if x % 2 else total(x // 2)

    x, out = ints(0, 1, 60, 40), torch.empty(40, dtype=torch.int32, device=device)
    wander[(45,)](x.to(device), out, 40)
    return out, torch.tensor(
        [total(v) * (1 if i % 3 else -1) for i, v in enumerate(x.tolist())]
    ).int()


@triton.jit
def mixed_arguments(pointers, sizes, bias_ptr, scale: tl.float64, flag, big, BLOCK: tl.constexpr):
    rows, cols = tl.arange(0, BLOCK)[:, None], tl.arange(0, BLOCK)[None, :]
    inside = (rows < sizes[0][0]) & (cols < sizes[0][1])
    x = tl.load(pointers[0] + rows * sizes[1][0] + cols * sizes[1][1], inside) * scale
    if bias_ptr is not None:
        x += tl.load(bias_ptr)
    if flag:
        x += big >> 62
    tl.store(pointers[1] + rows * sizes[0][1] + cols, x, inside)


@program(1e-15)
def tuples_none_and_wide_scalars(device):
    x, out = floats(0, 5, 7).double(), torch.empty(7, 5, dtype=torch.float64, device=device)
    view = x.to(device).T
    mixed_arguments[(1,)](
        (view, out), (tuple(view.shape), view.stride()), None, 0.1, True, 2**63 + 1, 8
    )
    return out, x.T * 0.1 + 2


@triton.jit
def gather_tensors(table_ptr, a_ptr, b_ptr, out_ptr):
    me, i = tl.program_id(0), tl.arange(0, 8)
    source = tl.load(table_ptr + me).to(tl.pointer_type(tl.float32))
    either = tl.where(i % 2 == 0, a_ptr + i, b_ptr + i)
    round_trip = (out_ptr.to(tl.int64) + 32 * me).to(out_ptr.dtype)
    tl.store(round_trip + i, tl.load(source + i) + tl.load(either))


@program()
def pointers_from_a_table(device):
    x = floats(0, 5, 8)
    parts = [row.to(device).clone() for row in x]
    table = torch.tensor([part.data_ptr() for part in parts[:3]], device=device)
    out = torch.empty(3, 8, device=device)
    gather_tensors[(3,)](table, parts[3], parts[4], out)
    return out, x[:3] + torch.where(torch.arange(8) % 2 == 0, x[3], x[4])


@program()
def pointers_cast_to_other_sizes(device):
    """Each program writes one byte of every word: no race."""
    kernel = kernel_of(
        "x_ptr, out_ptr",
        """
        i = tl.arange(0, 8)
        words = tl.load(x_ptr.to(tl.pointer_type(tl.int32)) + i)
        byte = (words >> 8 * tl.program_id(0)).to(tl.int8)
        tl.store(out_ptr.to(tl.pointer_type(tl.int8)) + 4 * i + tl.program_id(0), byte)
        """,
    )
    x, out = (
        ints(0, -128, 128, 32, dtype=torch.int8),
        torch.empty(8, dtype=torch.int32, device=device),
    )
    kernel[(4,)](x.to(device), out)
    return out, x.view(torch.int32)


@program()
def reinterpreted_and_expanded_tensors(device):
    kernel = kernel_of(
        "x_ptr, one_ptr, out_ptr",
        "i = tl.arange(0, 16)\n"
        "tl.store(out_ptr + 2 * i, tl.load(x_ptr + i) + tl.load(one_ptr + 0 * i))",
    )
    x, out = floats(0, 16).half(), torch.empty(16, 2, dtype=torch.half, device=device)
    bits, one = x.to(device).view(torch.int16), torch.ones(1, device=device).expand(16)
    for column in out.T:
        kernel[(1,)](triton.reinterpret(bits, tl.float16), one, column)
    return out, (x + 1)[:, None].expand(16, 2)


@program()
def offsets_that_wrap_and_runs_that_overlap(device):
    """Large enough that offsets are kept as start + pattern, with int32 wrapping on the way."""
    kernel = kernel_of(
        "x_ptr, out_ptr, big, n",
        """
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        wrapped = i + big
        window = tl.load(x_ptr + (wrapped - big - tl.program_id(0) * 127), mask=i < n)
        tl.store(out_ptr + i, wrapped.to(tl.int64) + window + (wrapped > 0), mask=i < n)
        """,
    )
    x, i = ints(0, 0, 99, 200), torch.arange(8000, dtype=torch.int32)
    out, wrapped = torch.empty(8000, dtype=torch.int64, device=device), i + (2**31 - 4000)
    kernel[(63,)](x.to(device), out, 2**31 - 4000, 8000)
    return out, wrapped.long() + x[i // 128 + i % 128] + (wrapped > 0)


@program()
def block_pointers(device):
    if tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 9):
        pytest.skip("Triton 3.9 has no block pointers")
    kernel = kernel_of(
        "x_ptr, out_ptr, m, n",
        """
        top = tl.program_id(0) * 8
        source = tl.make_block_ptr(x_ptr, (m, n), (n, 1), (top, 0), (8, 8), (1, 0))
        target = tl.make_block_ptr(out_ptr, (m, n), (1, m), (top, 0), (8, 8), (0, 1))
        for _ in range(0, n, 8):
            tile = tl.load(source, boundary_check=(0, 1), padding_option="zero")
            tl.store(target, tile, boundary_check=(0, 1))
            source, target = tl.advance(source, (0, 8)), tl.advance(target, (0, 8))
        """,
    )
    x, out = floats(0, 13, 21), torch.empty(21, 13, device=device)
    kernel[(2,)](x.to(device), out, 13, 21)
    return out, x.T


@program()
def descriptors(device):
    kernel = kernel_of(
        "source, out_ptr, totals, m, n",
        """
        target = tl.make_tensor_descriptor(out_ptr, [m, n], [n, 1], [8, 16])
        corner = [tl.program_id(0) * 8, tl.program_id(1) * 16]
        tile = source.load(corner)
        target.store(corner, tile + 1)
        totals.atomic_add([0, 0], tile)
        """,
    )
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))
    x, out = ints(0, 0, 9, 13, 20), torch.empty(13, 20, dtype=torch.int32, device=device)
    totals = torch.zeros(8, 16, dtype=torch.int32, device=device)
    source, sums = (TensorDescriptor.from_tensor(t, [8, 16]) for t in (x.to(device), totals))
    kernel[(2, 2)](source, out, sums, 13, 20)
    folded = torch.nn.functional.pad(x, (0, 12, 0, 3)).view(2, 8, 2, 16).sum((0, 2)).int()
    return torch.cat([out.flatten(), totals.flatten()]), torch.cat(
        [x.flatten() + 1, folded.flatten()]
    )


def zero_the_total(arguments):
    arguments["total_ptr"].zero_()


@triton.autotune(
    [triton.Config({"BLOCK": block}, pre_hook=zero_the_total) for block in (8, 16, 32, 64)],
    key=["n"],
    reset_to_zero=["total_ptr"],
    prune_configs_by={"early_config_prune": lambda configs, *_, **__: configs[1:]},
)
@triton.heuristics({"EVEN": lambda arguments: arguments["n"] % arguments["BLOCK"] == 0})
@triton.jit
def tuned_total(x_ptr, total_ptr, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(BLOCK != 16)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total_ptr, tl.sum(tl.load(x_ptr + i) if EVEN else tl.load(x_ptr + i, i < n, 0)))


@program()
def autotuned_with_hooks(device):
    x, total = ints(0, 0, 9, 100), torch.empty((), dtype=torch.int32, device=device)
    tuned_total[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x.to(device), total, 100)
    return total, x.sum().int()


@program()
def empty_grid_and_empty_tensors(device):
    kernel = kernel_of(
        "x_ptr, n", "i = tl.arange(0, 8)\ntl.store(x_ptr + i, tl.load(x_ptr + i, i < n), i < n)"
    )
    x = torch.empty(0, device=device)
    kernel[(0,)](x, 5)
    kernel[(2,)](x, 0)
    return x, torch.empty(0)
