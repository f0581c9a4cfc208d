"""Every lane-by-lane operation on seeded inputs: against torch, and against the GPU.

A row is (Triton's expression, torch's or None, units in the last place allowed). Many rows share
one kernel, since compiling is what takes the time.
"""

import itertools
import math
from dataclasses import dataclass
from fractions import Fraction

import pytest
import torch

from kernels import ptx
from lab.executor import executing
from tests.lab.executor.helpers import floats, ints, kernel_of

N = 512
F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64
SIGNED = torch.int8, torch.int16, torch.int32, torch.int64
UNSIGNED = torch.uint8, torch.uint16, torch.uint32, torch.uint64
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, math.inf, -math.inf, math.nan]


def with_edges(dtype):
    x, y, z = (
        floats(seed, N).double() * 3 + floats(seed + 3, N).double() / 1e7 for seed in range(3)
    )
    pairs = torch.tensor(list(itertools.product(EDGES, EDGES)))
    x[: len(pairs)], y[: len(pairs)] = pairs.T
    return x.to(dtype), y.to(dtype), z.to(dtype)


def between(low, high):
    def make(dtype):
        generator = torch.Generator().manual_seed(1)
        return tuple(
            (torch.rand(3, N, generator=generator, dtype=F64) * (high - low) + low).to(dtype)
        )

    return make


def any_bits(dtype):
    x, y, z = (ints(seed, -(2**63), 2**63 - 1, N, dtype=torch.int64) for seed in range(3))
    y >>= ints(3, 0, 63, N)
    x[:8], y[4:8] = torch.tensor([0, 1, -1, 2, 5, 6, 7, 8]), torch.tensor([5, 6, 7, 8])
    y[y & 0xFF == 0] = 3  # torch cannot divide by zero,
    y[y & 0xFF == 0xFF] = 5  # nor the most negative number by -1
    return tuple((v & 1 if dtype == torch.bool else v).to(dtype) for v in (x, y, z))


def cancelling(dtype):
    """Products that nearly cancel z, and sums that land just beside a tie."""
    x, y, _ = between(1, 2)(dtype)
    z, eps = -(x * y), torch.finfo(dtype).eps
    x[:2], y[:2], z[:2] = 1 + eps, (1 - eps) * eps / 2, torch.tensor([1 + eps, 1], dtype=dtype)
    return x, y, z


def same(*expressions):
    return [(expression, expression, 0) for expression in expressions]


def gpu_only(text, ulps=0):
    return [(f"libdevice.{call}", None, ulps) for call in text.split()]


def like_torch(names, arguments="x", ulps=4, module="libdevice"):
    pairs = (name.partition("=")[::2] for name in names.split())
    wide = ", ".join(f"{name}.double()" for name in arguments.split(", "))
    return [
        (f"{module}.{ours}({arguments})", f"torch.{theirs or ours}({wide}).to(x.dtype)", ulps)
        for ours, theirs in pairs
    ]


COMPARISONS = same("x < y", "x <= y", "x > y", "x >= y", "x == y", "x != y")
FLOAT_BASICS = [
    *same("x + y", "x - y", "x * y", "x.abs()"),
    *COMPARISONS,
    ("-x + 0.0", "-x + 0.0", 0),
    ("tl.where(x > 0, y, z)", "torch.where(x > 0, y, z)", 0),
    ("tl.maximum(x, y) + 0.0", "torch.fmax(x, y) + 0.0", 0),
    ("tl.minimum(x, y) + 0.0", "torch.fmin(x, y) + 0.0", 0),
    ("tl.maximum(x, y)", None, 0),
    ("tl.minimum(x, y)", None, 0),
    ("x.to(tl.float16)", None, 0),
    ("x.to(tl.bfloat16)", "x.float().bfloat16()", 0),
    ("x.to(tl.float32)", "x.float()", 0),
    ("x.to(tl.int1)", "x != 0", 0),
]
FP32_ONLY = [
    ("x / y", "x / y", 2),
    ("tl.fdiv(x, y)", "x / y", 2),
    ("tl.div_rn(x, y)", "x / y", 0),
    ("tl.sqrt_rn(x)", "x.double().sqrt().float()", 0),
    ("tl.maximum(x, y, tl.PropagateNan.ALL) + 0.0", "torch.maximum(x, y) + 0.0", 0),
    ("tl.minimum(x, y, tl.PropagateNan.ALL) + 0.0", "torch.minimum(x, y) + 0.0", 0),
    ("tl.clamp(x, -1.0, 2.0)", "x.nan_to_num(-1.0).clamp(-1, 2)", 0),
    ("tl.clamp(x, -1.0, 2.0, tl.PropagateNan.ALL)", "x.clamp(-1, 2)", 0),
    ("x.to(tl.int32, bitcast=True)", "x.view(torch.int32)", 0),
    ("(x * 1e9).to(tl.int32)", "clamped(x * 1e9, torch.int32)", 0),
    ("x.to(tl.float16, 'rtz')", None, 0),
    ("x.to(tl.bfloat16, 'rtz')", "(x.view(torch.int32) & -65536).view(x.dtype)", 0),
    ("(x * 99).to(tl.float8e4nv).to(tl.float32)", "clamped(x * 99, torch.float8_e4m3fn)", 0),
    ("(x / 99).to(tl.float8e4nv).to(tl.float16)", "clamped(x / 99, torch.float8_e4m3fn)", 0),
    ("(x * 9e3).to(tl.float8e5).to(tl.float32)", "clamped(x * 9e3, torch.float8_e5m2)", 0),
    ("x.to(tl.float8e5, fp_downcast_rounding='rtz').to(tl.float32)", None, 0),
    ("ptx.reciprocal(x)", "1 / x", 1),
]
WIDE_FLOATS = [
    *like_torch("floor ceil", ulps=0, module="tl"),
    *like_torch("sqrt rsqrt log log2 erf", module="tl"),
    *like_torch("exp exp2 sigmoid", ulps=16, module="tl"),
    *like_torch("sin cos", module="tl"),
]
LIBDEVICE_FINITE = [
    *like_torch("acos asin atan asinh atanh cosh sinh tan tanh sin cos exp exp2 expm1 log1p"),
    *like_torch("erf erfc erfinv erfcx=special.erfcx normcdf=special.ndtr", ulps=8),
    *like_torch("cyl_bessel_i0=special.i0 cyl_bessel_i1=special.i1", ulps=16),
    *like_torch("atan2 hypot", "x, y"),
    *gpu_only("cbrt(x) rcbrt(x) exp10(x) sinpi(x*9) cospi(x*9) tgamma(x*4) rhypot(x,y)", 16),
    *gpu_only("norm3d(x,y,z) rnorm3d(x,y,z) norm4d(x,y,z,x) rnorm4d(x,y,z,x)", 8),
    *gpu_only("pow(x,(y*5).to(tl.int32))", 8),
]
LIBDEVICE_POSITIVE = [
    *like_torch("log log2 log10 sqrt rsqrt lgamma", ulps=16),
    *like_torch("pow", "x, y", 8),
    *like_torch("normcdfinv=special.ndtri", ulps=16),
    *gpu_only("acosh(x+1) erfcinv(x)", 16),
]
LIBDEVICE_EXACT = [
    *like_torch("floor ceil trunc rint=round nearbyint=round abs isnan isinf", ulps=0),
    *like_torch("fmod copysign", "x, y", 0),
    *gpu_only("round(x) llrint(z*9) llround(z*9) logb(x) ilogb(x) fdim(x,y) remainder(x,y)"),
    *gpu_only("signbit(z)!=0 nextafter(z,y) ldexp(x,z.to(tl.int32)) scalbn(x,z.to(tl.int32))"),
    *gpu_only("add_rn(x,y) sub_rn(x,y) mul_rn(x,y) div_rn(x,y) rcp_rn(x) sqrt_rn(x) fma_rn(x,y,z)"),
]
FAST = gpu_only(
    "fast_expf(x) fast_exp10f(x) fast_sinf(x) fast_cosf(x) fast_tanf(x) fast_logf(x+2) "
    "fast_log2f(x+2) fast_log10f(x+2) fast_powf(x,y) fast_dividef(x,y) rsqrt_rn(x) saturatef(x*2)",
    64,
)


def conversions(source, targets, operand):
    pairs = itertools.product(targets.split(), "nzdu")
    return gpu_only(" ".join(f"{source}2{target}_r{mode}({operand})" for target, mode in pairs))


INTEGER_BASICS = [
    *same("x + y", "x - y", "x * y", "x & y", "x | y", "x ^ y", "~x"),
    *COMPARISONS,
    ("x // y", "torch.div(x, y, rounding_mode='trunc')", 0),
    ("x % y", "torch.fmod(x, y)", 0),
    ("x // 7", "torch.div(x, 7, rounding_mode='trunc')", 0),
    ("x % 7", "torch.fmod(x, 7)", 0),
    *same("x << (z & 7)", "x >> (z & 7)", "x.abs()"),
    ("tl.maximum(x, y)", "torch.maximum(x, y)", 0),
    ("tl.minimum(x, y)", "torch.minimum(x, y)", 0),
    ("x.to(tl.int8)", "x.to(torch.int8)", 0),
    ("x.to(tl.int64)", "x.long()", 0),
    ("x.to(tl.float32)", "x.float()", 0),
    ("x.to(tl.float64)", "x.double()", 0),
    ("x.to(tl.bfloat16)", "x.float().bfloat16()", 0),
    ("y.to(tl.float16)", "y.half()", 0),
]
BOOLEANS = [*same("x & y", "x | y", "x ^ y", "~x"), *COMPARISONS, ("x + y", "x ^ y", 0)]
BOOLEANS += [("x.to(tl.float32)", "x.float()", 0), ("x.to(tl.int16)", "x.short()", 0)]
BITS = [
    ("libdevice.popc(x)", "each(lambda v: bin(v).count('1'), x)", 0),
    ("libdevice.clz(y)", "each(lambda v: bits - v.bit_length(), y)", 0),
    ("libdevice.ffs(x)", "each(lambda v: (v & -v).bit_length(), x)", 0),
    ("libdevice.brev(x)", "each(lambda v: int(f'{v:0{bits}b}'[::-1], 2), x)", 0),
    ("tl.umulhi(x, z)", "each(lambda a, b: a * b >> bits, x, z)", 0),
    *gpu_only("mulhi(x,z) abs(y)"),
]
BITS_32 = gpu_only(
    "mul24(x>>17,z>>17) hadd(x,z) rhadd(x,z) byte_perm(x,y,z&0x7777) sad(x,y,z.to(tl.uint32))"
)
BITS_32 += gpu_only("hiloint2double(x>>4&0x7ffffff,z) int_as_float(x&0x3fffffff|0x800000)")
UNSIGNED_32 = gpu_only("mul24(x>>17,z>>17) hadd(x,z) rhadd(x,z) sad(x,y,z) mulhi(x,z)")
UNSIGNED_WIDE = [
    ("x // y", "each(lambda a, b: a // b, x, y)", 0),
    ("x % y", "each(lambda a, b: a % b, x, y)", 0),
    ("x >> 3", "each(lambda a: a >> 3, x)", 0),
    ("x < z", "each(lambda a, b: a < b, x, z)", 0),
    ("tl.maximum(x, z)", "each(max, x, z)", 0),
]


@dataclass(frozen=True)
class Group:
    name: str
    dtype: torch.dtype
    inputs: object
    rows: list

    def __str__(self):
        return f"{self.name}-{str(self.dtype).removeprefix('torch.')}"


def groups(name, dtypes, inputs, rows):
    return [Group(name, dtype, inputs, rows) for dtype in dtypes]


def without_torch(rows):
    return [(expression, None, ulps) for expression, _, ulps in rows]


TO_INTEGERS = [
    (f"x.to(tl.{t})", "x.long()", 0) for t in ("int8", "uint8", "int16", "uint32", "int64")
]
GROUPS = [
    *groups("basics", (F16, BF16, F32, F64), with_edges, FLOAT_BASICS),
    *groups("fp32", (F32,), with_edges, FP32_ONLY),
    *groups("maths", (F32, F64), with_edges, WIDE_FLOATS),
    *groups("to-integers", (F16, BF16, F32, F64), between(0, 120), TO_INTEGERS),
    *groups("fma", (F16, F32, F64), cancelling, [("tl.fma(x, y, z)", "exact_fma(x, y, z)", 0)]),
    *groups("remainder", (F32, F64), between(1, 9), [("x % y", "torch.fmod(x, y)", 0)]),
    *groups("finite", (F32, F64), between(-0.99, 0.99), LIBDEVICE_FINITE),
    *groups("positive", (F32, F64), between(0.01, 0.45), LIBDEVICE_POSITIVE),
    *groups("exact", (F32, F64), with_edges, LIBDEVICE_EXACT),
    *groups("fast", (F32,), between(0.2, 1.2), FAST),
    *groups(
        "convert",
        (F32,),
        with_edges,
        conversions("float", "int uint ll ull", "x*7e8") + conversions("float", "int", "x"),
    ),
    *groups("convert", (F64,), with_edges, conversions("double", "int uint ll ull float", "x")),
    *groups("convert", (torch.int32,), any_bits, conversions("int", "float", "x")),
    *groups("convert", (torch.uint32,), any_bits, conversions("uint", "float", "x")),
    *groups("convert", (torch.int64,), any_bits, conversions("ll", "float double", "x")),
    *groups("convert", (torch.uint64,), any_bits, conversions("ull", "float double", "x")),
    # Dividing by zero is undefined. For uint8 the optimiser leaves a value that no uint8 can hold.
    # Each has its own kernel, since beside a quotient the remainder is worked out from that.
    *groups("quotient_by_zero", (*SIGNED, *UNSIGNED[1:]), any_bits, [("x // (z & 3)", None, 0)]),
    *groups("remainder_by_zero", (*SIGNED, *UNSIGNED[1:]), any_bits, [("x % (z & 3)", None, 0)]),
    *groups("integers", (*SIGNED, torch.uint8), any_bits, INTEGER_BASICS),
    *groups("integers", UNSIGNED[1:], any_bits, without_torch(INTEGER_BASICS) + UNSIGNED_WIDE),
    *groups("booleans", (torch.bool,), any_bits, BOOLEANS),
    *groups("bits", SIGNED[2:], any_bits, BITS),
    *groups("bits32", (torch.int32,), any_bits, BITS_32),
    *groups("bits32", (torch.uint32,), any_bits, UNSIGNED_32),
]


def evaluate(group, device):
    """Each row's result, as float64 or as int64."""
    lines = ["i = tl.program_id(0) * 128 + tl.arange(0, 128)"]
    lines += [f"{name} = tl.load({name}_ptr + i)" for name in "xyz"]
    for row, (expression, _, _) in enumerate(group.rows):
        lines += [
            f"r{row} = {expression}",
            f"if r{row}.dtype.is_floating():",
            f"    tl.store(floats_ptr + {row * N} + i, r{row})",
            "else:",
            f"    tl.store(ints_ptr + {row * N} + i, r{row})",
        ]
    kernel = kernel_of("x_ptr, y_ptr, z_ptr, floats_ptr, ints_ptr", "\n".join(lines))
    kernel.fn.__globals__["ptx"] = ptx
    as_floats = torch.full((len(group.rows), N), 12345.0, dtype=F64, device=device)
    as_ints = torch.zeros(len(group.rows), N, dtype=torch.int64, device=device)
    inputs = [x.to(device) for x in group.inputs(group.dtype)]
    with executing():
        kernel[(N // 128,)](*inputs, as_floats, as_ints, enable_fp_fusion=False)
    pairs = zip(as_floats.cpu(), as_ints.cpu(), strict=True)
    return [whole if (real == 12345).all() else real for real, whole in pairs]


def by_torch(group, expression):
    x, y, z = group.inputs(group.dtype)
    bits = 8 * x.element_size()

    def each(function, *tensors):
        columns = ([v % 2**bits for v in tensor.tolist()] for tensor in tensors)
        results = [int(v) for v in map(function, *columns)]
        negative_from = 2 ** (bits - 1) if x.dtype.is_signed or bits == 64 else 2**bits
        return torch.tensor([v - 2**bits * (v >= negative_from) for v in results])

    return eval(expression, globals() | locals())


def clamped(x, dtype):
    if dtype.is_floating_point:
        return x.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)
    return x.double().nan_to_num().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max).to(dtype)


def exact_fma(x, y, z):
    """The representable number nearest to the exact result; these inputs have no exact ties."""
    exact = [
        Fraction(a) * Fraction(b) + Fraction(c) for a, b, c in torch.stack([x, y, z], 1).tolist()
    ]
    guess = torch.tensor([float(value) for value in exact], dtype=F64).to(x.dtype)
    nearby = torch.stack(
        [guess, guess.nextafter(guess + 9), guess.nextafter(guess - 9)], 1
    ).tolist()
    best = [
        min(row, key=lambda v, e=e: abs(Fraction(v) - e))
        for row, e in zip(nearby, exact, strict=True)
    ]
    return torch.tensor(best, dtype=F64)


def disagreement(group, row, ours, theirs):
    expression, _, ulps = row
    theirs = theirs.to(ours.dtype)
    if not ours.is_floating_point():
        wrong = ours != theirs
    elif ulps:
        wrong = ~torch.isclose(ours, theirs, ulps * torch.finfo(group.dtype).eps, 0, equal_nan=True)
    else:
        wrong = (ours.view(torch.int64) != theirs.view(torch.int64)) & ~(
            ours.isnan() & theirs.isnan()
        )
    if not wrong.any():
        return []
    lanes = wrong.nonzero()[:4, 0].tolist()
    inputs = [x.tolist() for x in group.inputs(group.dtype)]
    cases = [f"{[x[i] for x in inputs]}: {ours[i].item()}, not {theirs[i].item()}" for i in lanes]
    return [f"{expression} differs in {wrong.sum()} lanes, such as {'; '.join(cases)}"]


@pytest.mark.parametrize("group", [g for g in GROUPS if any(row[1] for row in g.rows)], ids=str)
def test_executor_agrees_with_torch(group):
    results = zip(group.rows, evaluate(group, "cpu"), strict=True)
    checks = [disagreement(group, row, x, by_torch(group, row[1])) for row, x in results if row[1]]
    assert not any(checks), "\n".join(itertools.chain(*checks))


@pytest.mark.gpu
@pytest.mark.parametrize("group", GROUPS, ids=str)
def test_executor_agrees_with_the_gpu(group):
    results = zip(group.rows, evaluate(group, "cpu"), evaluate(group, "cuda"), strict=True)
    checks = [disagreement(group, *result) for result in results]
    assert not any(checks), "\n".join(itertools.chain(*checks))
