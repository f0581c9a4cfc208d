"""torch.compile gives the kernels that Inductor writes for the card."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import lab

pytestmark = pytest.mark.slow  # importing Inductor takes each process ten seconds


def norm(x):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def random(*shape, **options):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), **options)


def meta(*shape, **options):
    return torch.empty(shape, device="meta", **options)


def names(trace):
    return [launch.name[:10] for launch in trace.launches]


def with_gradient(fn):
    return lambda x, *rest: (y := fn(x, *rest), torch.autograd.grad(y, x, y.detach().cos()))


def written_for_cuda(x):
    assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
    table = torch.tensor(list(range(30)), device="cuda")
    return x * torch.arange(30, device=x.device) + table + torch.tensor([2.0]).cuda()


def autocast_product(x):
    with torch.autocast("cuda", torch.bfloat16):
        return x @ x.T, x.softmax(-1)


def test_both_passes_are_inductors_and_right():
    x = random(16, 300, requires_grad=True)
    trace = lab.trace(with_gradient(torch.compile(norm)), x)
    assert names(trace) == ["triton_per", "triton_per"]
    assert not trace.findings and not trace.assumptions
    torch.testing.assert_close(trace.result, with_gradient(norm)(x))


@pytest.mark.parametrize("fn", [written_for_cuda, autocast_product, lambda x: x.cumsum(1)[::2].T])
def test_it_gives_what_the_eager_call_gives(fn):
    compiled, eager = (
        lab.trace(each, random(4, 30)) for each in (torch.compile(fn, fullgraph=True), fn)
    )
    assert compiled.launches and not compiled.assumptions
    torch.testing.assert_close(compiled.result, eager.result)


def test_a_graph_break_gives_two_graphs():
    def broken(x):
        y = x.sin()
        return y.cos() if y.sum() > -100 else y

    trace = lab.trace(torch.compile(broken), x := random(50))
    assert names(trace) == ["triton_per", "triton_poi"]
    torch.testing.assert_close(trace.result, broken(x))


@triton.jit
def unmasked(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at), at < n)


def test_a_users_kernel_inside_is_named_at_its_own_line():
    def launch(x):
        out = torch.empty_like(x)
        unmasked[(1,)](x + 1, out, len(x), 64)
        return out

    compiled, eager = (
        lab.trace(each, random(50)) for each in (torch.compile(launch, fullgraph=True), launch)
    )
    assert names(compiled) == ["triton_poi", "unmasked"]
    assert (
        [(x.kind, x.line) for x in compiled.findings]
        == [(x.kind, x.line) for x in eager.findings]
        != []
    )


def test_on_the_virtual_gpu_only_the_cards_tensors_are_compiled_for():
    compiled, x = torch.compile(norm), random(4, 30)
    with lab.virtual_gpu():
        on_card, on_host = compiled(x.cuda()), compiled(x)
        assert on_card.is_cuda and not on_host.is_cuda
        torch.testing.assert_close(on_card.cpu(), on_host)


def test_a_graph_that_cannot_be_compiled_runs_eagerly_and_says_so():
    compiled = torch.compile(lambda x: (x + 1).cpu())
    with lab.virtual_gpu(), pytest.warns(UserWarning, match="ran eagerly.*on the CPU"):
        assert compiled(torch.ones(3, device="cuda")).numpy().tolist() == [2, 2, 2]
    assert "ran eagerly" in lab.trace(compiled, torch.ones(3)).assumptions[0]
    assert "ran eagerly" in repr(lab.forecast(compiled, meta(3)))


def test_max_autotune_says_that_it_got_the_default_kernels():
    said = lab.forecast(torch.compile(norm, mode="max-autotune"), meta(64, 128))
    assert said.launches and "max-autotune needs a real GPU" in repr(said)


def test_a_backward_pass_can_follow_the_trace():
    x = random(4, 30, requires_grad=True)
    y = lab.trace(torch.compile(norm), x).result
    torch.testing.assert_close(*(torch.autograd.grad(z, x, x.detach()) for z in (y, norm(x))))


def test_each_look_is_a_first_call_and_leaves_no_code_behind():
    compiled = torch.compile(norm)
    first, second = (lab.compile_report(compiled, meta(8, n))[0] for n in (128, 256))
    assert first.name == second.name and first.name.startswith("triton_per")  # not dynamic
    assert not torch._dynamo.eval_frame._debug_get_cache_entry_list(norm.__code__)


def test_a_compiled_module_is_forecast_at_full_size_both_ways():
    with torch.device("meta"):
        model = torch.nn.Sequential(
            torch.nn.Linear(2048, 2048), torch.nn.GELU(), torch.nn.Dropout()
        )
    x = meta(8192, 2048)
    eager, compiled = (
        lab.forecast(lambda x, f=f: f(x).exp().sum().backward(), x)
        for f in (model, torch.compile(model))
    )
    assert len(compiled.launches) >= 2 and compiled.us < eager.us
    products = [[x.us for x in f.torch_ops if x.name.endswith("mm")] for f in (eager, compiled)]
    assert products[0] == pytest.approx(products[1], rel=0.02)
    assert all(each.grad is None for each in model.parameters())


def test_a_naive_attention_becomes_the_librarys():
    def attend(q, k, v):
        return F.softmax(q @ k.transpose(-1, -2) * 0.125, -1) @ v

    said = lab.forecast(
        torch.compile(attend), *(meta(4, 8, 512, 64, dtype=torch.half) for _ in "qkv")
    )
    assert [step.name for step in said.steps] == ["torch._scaled_dot_product_flash_attention"]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, dy):
        return 2 * dy


@pytest.mark.parametrize(("wrap", "launches"), [(lambda fn: fn, 0), (torch.compile, 2)])
def test_a_meta_weight_can_go_straight_into_a_function(wrap, launches):
    weight, fn = meta(64, 64, requires_grad=True), wrap(lambda w: Doubled.apply(w).sin())
    said = lab.forecast(lambda: torch.autograd.grad(fn(weight).sum(), weight))
    assert len(said.steps) > 2 and len(said.launches) == launches


def test_the_host_pays_for_entering_compiled_code():
    eager, compiled = (lab.forecast(fn, random(50)) for fn in (torch.sin, torch.compile(torch.sin)))
    assert compiled.with_host_us > 2 * eager.with_host_us


def test_the_explorer_gives_a_compiled_function_a_time():
    def large(device):
        return (torch.empty(8192, 4096, device=device),)

    compiled = torch.compile(lambda x: (x + 1) * x)
    point = lab.explore(compiled, random(4, 30), workloads=large).wait()
    assert point.time.us == pytest.approx(lab.forecast(torch.sin, *large("meta")).us, rel=0.2)


def test_unflatten_does_not_break_the_graph():
    def heads(x):
        return (x * 2).unflatten(1, sizes=(4, -1)).sin()

    trace = lab.trace(torch.compile(heads, fullgraph=True), random(8, 64))
    assert len(trace.launches) == 1
    torch.testing.assert_close(trace.result, heads(random(8, 64)))
