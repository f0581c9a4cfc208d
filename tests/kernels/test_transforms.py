"""Under each of torch's transforms, and each pair of them, an op gives what torch gives."""

import itertools

import pytest
import torch
from torch import func
from torch._subclasses import FakeTensor
from torch.autograd import functional
from torch.overrides import TorchFunctionMode

import kernels
from tests.kernels.references import random


def distances(ops, x1, x2):
    return kernels.euclidean_dist(x1, x2) if ops is kernels else (x1[:, None] - x2).norm(dim=-1)


def gcd(ops, x):
    whole = (12 * x.detach()).long()
    return ops.gcd(whole, whole[0] + 6) * x


# Each ends in something that is not linear, so that second derivatives are not simply zero.
PROGRAMS = {
    "diff": lambda ops, x: ops.diff(x * x, 2).sin(),
    "diff with ends": lambda ops, x: ops.diff(x * x, 1, 0, x[:1], x.new_ones(2, 3)).sin(),
    "diag": lambda ops, x: ops.diag(ops.diag(x * x, 1).sin(), -1).sin(),
    "gcd": gcd,
    "histc": lambda ops, x: ops.histc(x.detach(), 3, -2, 2) * x,
    "euclidean_dist": lambda ops, x: distances(ops, x, x.flip(0)[:1] + 1),
}


def exported(f):
    class Module(torch.nn.Module):
        def forward(self, x):
            return f(x)

    return lambda x: torch.export.export(Module(), (x,)).module()(x)


TRANSFORMS = {
    "grad": lambda f: func.grad(lambda x: f(x).square().sum()),
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x.cos(),))[1],
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "vmap": lambda f: lambda x: func.vmap(f, in_dims=1)(torch.stack([x, 2 * x], 1)),
    "empty vmap": lambda f: lambda x: func.vmap(f)(x[None][:0]),
    "functionalize": func.functionalize,
}
OUTERMOST = {
    "vectorised jacobian": lambda f: lambda x: functional.jacobian(f, x, vectorize=True),
    "compile": lambda f: torch.compile(f, backend="aot_eager", fullgraph=True),
    "export": exported,
}
DERIVATIVES = {"grad", "jvp", "jacrev", "jacfwd", "vectorised jacobian"}
CHAINS = [(name,) for name in TRANSFORMS | OUTERMOST]
CHAINS += itertools.product(TRANSFORMS, TRANSFORMS | OUTERMOST)


def transformed(program, ops, chain):
    def f(x):
        return PROGRAMS[program](ops, x)

    for name in chain:
        f = (TRANSFORMS | OUTERMOST)[name](f)
    torch.compiler.reset()
    return f(random(2, 3, dtype=torch.double))


def is_quick(chain):
    return len(chain) == 1 or chain[1] not in ("compile", "export") or chain[0] == "jvp"


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize(
    "chain",
    [pytest.param(each, marks=() if is_quick(each) else pytest.mark.slow) for each in CHAINS],
    ids=" in ".join,
)
def test_torchs_answer_or_a_clear_error(program, chain):
    try:
        want = transformed(program, torch, chain)
    except Exception as error:
        pytest.skip(f"torch cannot do this either: {type(error).__name__}")
    if isinstance(want, FakeTensor):
        pytest.skip("torch cannot do this either: its answer has no values")
    order = sum(name in DERIVATIVES for name in chain)
    if program == "euclidean_dist" and (order == 2 or {"jvp", "jacfwd"} & set(chain)):
        with pytest.raises(Exception, match=r"has no (second|forward-mode) derivative"):
            transformed(program, kernels, chain)
    else:
        torch.testing.assert_close(transformed(program, kernels, chain), want)


@pytest.mark.parametrize(
    "call", [torch.diff, torch.diag, lambda x: torch.cdist(x, x + 1), lambda x: x.diff(1, 0, x)]
)
def test_batched_gradcheck_under_the_override(call):
    x = random(2, 3, dtype=torch.double).requires_grad_()
    with kernels.override_torch():
        assert torch.autograd.gradcheck(call, x, check_batched_grad=True)


def test_in_place_gcd_under_transforms():
    def f(x):
        return (x + 0).gcd_(x * x + 6)

    x = torch.arange(12).view(3, 4)
    with kernels.override_torch():
        got = func.functionalize(f)(x), func.vmap(f)(x)
    torch.testing.assert_close(got, (f(x), f(x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast_gives_torchs_dtype(dtype):
    x1, x2 = random(4, 3), random(5, 3, seed=1).to(dtype)
    with torch.autocast("cpu"):
        want = torch._euclidean_dist(x1, x2)
        with kernels.override_torch():
            torch.testing.assert_close(torch._euclidean_dist(x1, x2), want, rtol=0.05, atol=0.05)


def test_a_function_mode_and_the_profiler_see_the_op(device):
    seen, x = [], random(9, device=device)

    class Watching(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    with Watching():
        kernels.diff(x)
    assert torch.ops.kernel_lab.diff.default in seen
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        kernels.diff(x)
    assert "kernel_lab::diff" in {event.name for event in profile.events()}
