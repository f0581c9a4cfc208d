"""lab.check finds each fault from the input that works, and blames no repair."""

import pickle
from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import kernels
import lab
from lab.checks.inputs.arguments import Arguments
from lab.checks.inputs.gradients import backward_passes
from lab.checks.inputs.variations import LAYOUTS
from lab.checks.plainly_wrong import PlainlyWrong, nudged
from lab.tools.check.problems import size_assumptions
from lab.tuning.subjects.projects import PROJECTS


@triton.jit
def normalise_row(x_ptr, out_ptr, stride, cols, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    if FAULT != "wraps":
        row = row.to(tl.int64)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, 1 if FAULT == "one block" else cols, BLOCK):
        col = start + tl.arange(0, BLOCK).to(tl.int64)
        total += tl.abs(tl.load(x_ptr + row * stride + col, col < cols, 0.0))
    norm = tl.sum(total)
    if FAULT != "zeros":
        norm = tl.where(norm == 0, 1.0, norm)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK).to(tl.int64)
        x = tl.load(x_ptr + row * stride + col, col < cols)
        tl.store(out_ptr + row * cols + col, x / norm, col < cols)


def normalise(x, fault=None):
    x = x if fault == "strides" else x.contiguous()
    (rows, cols), out = x.shape, x.new_empty(x.shape)
    assert fault != "refuses" or cols % 8 == 0
    with torch.cuda.device(x.device):
        normalise_row[(rows,)](x, out, cols, cols, fault, 256)
    return out


def normalised(x):
    norm = x.abs().sum(1, keepdim=True)
    return x / norm.where(norm != 0, 1)


def floats(*shape, grad=False):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).requires_grad_(grad)


def checked(fault, reference=normalised):
    return lab.check(partial(normalise, fault=fault), floats(4, 32), reference=reference)


@pytest.mark.parametrize(
    ("fault", "cause", "words"),
    [
        ("strides", "layout", "takes `x` for contiguous"),
        ("one block", "size", "takes x.shape[1] to be at most 256"),
        ("zeros", "value", "takes `x` to have no row of zeros"),
    ],
)
def test_one_assumption_is_one_small_problem_that_its_code_shows_again(fault, cause, words):
    verdict = checked(fault)
    (problem,) = verdict.problems
    assert (verdict.status, problem.cause) == ("failed", cause)
    assert words in problem.message and words in repr(verdict)
    assert problem.args[0].numel() <= (257 if cause == "size" else 2)
    names = {"normalise": normalise, "normalised": normalised}
    again = eval(problem.code, {"lab": lab, "torch": torch, **names})
    assert again.findings if problem.code.startswith("lab.trace") else not again.passed


@pytest.mark.parametrize("fault", [None, "refuses"])
def test_a_right_launcher_passes_whatever_it_refuses(fault):
    verdict = checked(fault)
    assert verdict.passed and not verdict.limits
    assert {each.cause for each in verdict.attempts} == {"given", "layout", "size", "value"}


def test_a_launchers_fault_is_at_its_own_line_and_is_not_told_to_add_a_mask():
    (problem,) = checked("strides", reference=None).problems
    assert problem.line == normalise.__code__.co_firstlineno + 5
    assert "mask" not in problem.message


def test_with_no_reference_it_says_what_it_cannot_see():
    verdict = checked("zeros", reference=None)
    assert verdict.passed and "a wrong formula goes unseen" in repr(verdict)


def test_a_wrap_is_a_limit_with_its_size():
    verdict = checked("wraps")
    assert verdict.passed
    assert any("x.shape[0] reaches about 67," in each.message for each in verdict.limits)


def test_it_is_seeded_and_leaves_the_inputs_and_the_random_state_alone():
    x, state = floats(4, 32), torch.get_rng_state()
    verdicts = [lab.check(normalise, x, reference=normalised, fault="zeros") for _ in range(2)]
    assert repr(verdicts[0]) == repr(pickle.loads(pickle.dumps(verdicts[1])))
    assert torch.equal(x, floats(4, 32)) and torch.equal(state, torch.get_rng_state())


def test_no_launch_is_no_pass():
    verdict = lab.check(normalised, floats(4, 32), reference=normalised)
    assert verdict.status == "incomplete" and not verdict
    assert "No Triton kernel was launched" in repr(verdict)


def test_a_call_that_is_wrong_already_is_the_only_problem():
    (problem,) = lab.check(normalise, floats(4, 32), reference=torch.abs).problems
    assert problem.cause == "given"


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ((torch.empty(4, 8, device="meta"),), {}, "small and with values"),
        ((), {}, "pass them as arguments"),
        ((floats(4, 8),), {"reference": floats(4, 8)}, "must be a function"),
        ((floats(8),), {}, "needs a call that works"),
    ],
)
def test_a_bad_call_is_told_what_to_do(args, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        lab.check(normalise, *args, **options)


@triton.jit
def multiply(a_ptr, b_ptr, out_ptr, n, scale):
    index = tl.program_id(0).to(tl.int64) * 256 + tl.arange(0, 256)
    product = tl.load(a_ptr + index, index < n) * tl.load(b_ptr + index, index < n)
    tl.store(out_ptr + index, scale * product, index < n)


def times(a, b, scale=1.0, out=None):
    out = a.new_empty(a.shape) if out is None else out
    multiply[(triton.cdiv(a.numel(), 256),)](a, b, out, a.numel(), scale)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fault):
        ctx.x, ctx.fault = x.contiguous().clone(), fault
        return times(ctx.x, ctx.x)

    @staticmethod
    def backward(ctx, dy):
        dy = dy if ctx.fault == "strides" else dy.contiguous()
        dy = torch.ones_like(dy) if ctx.fault == "ones" else dy
        out = {"overwrites": ctx.x, "in place": dy}.get(ctx.fault)
        return times(ctx.x, dy, 1.0 if ctx.fault == "formula" else 2.0, out).clone(), None


@pytest.mark.parametrize("reference", [torch.square, None])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("formula", "has a wrong gradient"),
        ("ones", "to be all ones"),
        ("strides", "upstream gradient for contiguous"),
        ("overwrites", "used only once"),
        (None, None),
    ],
)
def test_gradients_with_a_reference_or_by_finite_differences(fault, words, reference):
    x = floats(4, 8, grad=True)
    verdict = lab.check(lambda x: Square.apply(x, fault), x, reference=reference)
    assert [(each.cause, words in each.message) for each in verdict.problems] == (
        [("gradient", True)] if fault else []
    )
    assert x.grad is None


@triton.jit
def add_rows(x_ptr, index_ptr, out_ptr, cols, ATOMIC: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    for col in range(0, cols, 256):
        at = col + tl.arange(0, 256)
        x = tl.load(x_ptr + row * cols + at, at < cols)
        target = out_ptr + tl.load(index_ptr + row) * cols + at
        if ATOMIC:
            tl.atomic_add(target, x, at < cols)
        else:
            tl.store(target, tl.load(target, at < cols) + x, at < cols)


@pytest.mark.parametrize("atomic", [False, True])
def test_indices_stay_valid_and_get_repeats(atomic):
    def index_add(table, index, x):
        out = table.clone(memory_format=torch.contiguous_format)
        add_rows[(len(x),)](x.contiguous(), index.contiguous(), out, x.shape[1], atomic)
        return out

    given = floats(10, 16), torch.tensor([7, 0, 9, 3]), floats(4, 16)
    verdict = lab.check(index_add, *given, reference=lambda t, i, x: t.index_add(0, i, x))
    assert verdict.passed == atomic
    assert atomic or any("`index` to have no repeats" in x.message for x in verdict.problems)


def test_equal_sizes_change_together_with_integers_and_offsets():
    def launcher(x, y, starts, n, BLOCK):
        pass

    given = (floats(40, 8), floats(40), torch.tensor([0, 7, 25, 40]), 40, 40)
    x, y, starts, n, block = Arguments.of(launcher, given, {}).resized({40: 101}).values
    assert (x.shape, y.shape, n, block) == ((101, 8), (101,), 101, 40)
    assert starts[0] == 0 and starts[-1] == 101 and (starts.diff() > 0).all()


@pytest.mark.parametrize("layout", [x for x in LAYOUTS[1:] if not x.repeats], ids=str)
def test_a_layout_keeps_the_values(layout):
    varied = layout.of(x := floats(2, 3, 4))
    assert torch.equal(varied, x) and (varied.stride() != x.stride() or varied.data_ptr() % 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "reference", "args"),
    [
        (kernels.diff, torch.diff, [floats(6, 20, grad=True)]),
        (kernels.diag, torch.diag, [floats(6, 20, grad=True)]),
        (kernels.diag, torch.diag, [floats(6, grad=True)]),
        (kernels.gcd, torch.gcd, [(floats(50) * 99).int(), (floats(50).flip(0) * 99).int()]),
        (kernels.histc, torch.histc, [floats(50), 16, -2.0, 2.0]),
        (
            kernels.euclidean_dist,
            lambda a, b: torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist"),
            [floats(6, 20, grad=True), floats(9, 20).flip(1)],
        ),
    ],
)
def test_our_ops_pass(op, reference, args):
    verdict = lab.check(op, *args, reference=reference)
    assert verdict.passed, verdict
    assert not [each for each in verdict.limits if each.cause in ("scale", "fit")]


def test_a_longer_row_gets_new_values_within_the_range_of_the_given_ones():
    x = floats(4, 32)
    (longer,) = Arguments.of(normalise, (x,), {}).resized({32: 8192}).values
    assert len(set(longer[0].view(2, -1).amax(1).tolist())) == 2
    assert x.min() <= longer.min() and longer.max() <= x.max()


def test_a_fourth_axis_of_one_is_no_fault():
    x = floats(300)
    assert not lab.trace(multiply[2, 1, 1, 1], x, x, torch.empty(300), 300, 1.0).findings


def test_a_size_is_not_blamed_for_a_zero_that_it_happens_to_isolate():
    x = torch.arange(60.0).view(3, 20)
    (problem,) = lab.check(normalise, x, reference=normalised, fault="zeros").problems
    assert problem.cause == "value"


@triton.jit
def dense_softmax_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at, inside = tl.program_id(0) * n + tl.arange(0, BLOCK), tl.arange(0, BLOCK) < n
    x = tl.load(x_ptr + at, inside, float("-inf"))
    tl.store(out_ptr + at, tl.softmax(x), inside)


def test_a_shrunk_layout_still_changes_the_answer_on_a_card():
    def softmax(x):
        assert 0 < x.shape[1] <= 64
        out = x.new_empty(x.shape)
        dense_softmax_kernel[(len(x),)](x, out, x.shape[1], 64)
        return out

    (problem,) = lab.check(softmax, torch.randn(6, 32), reference=lambda x: x.softmax(1)).problems
    (x,) = problem.args
    assert not problem.comparison.hint
    misread = x.as_strided(x.shape, (x.shape[1], 1))
    assert x.numel() <= 6 and not torch.equal(misread.softmax(1), x.softmax(1))


def test_a_size_is_not_blamed_for_another_that_was_cut_to_make_room():
    def widthwise(x):
        assert x.shape[1] <= 64
        return normalise(x) + (x.shape[1] == 2)

    verdict = lab.check(widthwise, floats(5, 64), reference=normalised)
    assert not [each for each in verdict.problems if "shape[0]" in each.message]
    assert "right" in [each.outcome for each in verdict.attempts if each.label == "8,209"]


@pytest.mark.parametrize(
    "square",
    [
        lambda x: x @ x.T,
        lambda x: x[:, 0, None] - x[:, 0],
        lambda x: x[:, 0].expand(len(x), -1).contiguous(),
        lambda x: torch.cdist(x, x),
    ],
)
def test_a_reference_that_grows_with_the_square_of_a_size_is_not_computed_past_the_limit(square):
    def reference(x):
        square(x)
        return normalised(x)

    verdict = lab.check(lambda x: normalise(x.contiguous()), floats(5, 4), reference=reference)
    attempt = next(each for each in verdict.attempts if each.label == "8,209")
    assert attempt.outcome == "not tried" and "269,550,724 bytes" in attempt.reason


def attention(q, k, v, is_causal):
    """For an infinite score, torch's fused kernel for the CPU gives 0, and the formula NaN."""
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("project", "name"), [(key, name) for key, each in PROJECTS.items() for name in each.variants]
)
def test_the_projects_solutions_pass(project, name):
    subject = PROJECTS[project]
    formula = partial(attention, is_causal="causal" in project)
    verdict = lab.check(
        subject.bound(name, subject.variants[name].defaults),
        *subject.example(),
        reference=formula if "attention" in project else subject.reference,
    )
    assert verdict.passed, verdict


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_an_upstream_gradient_is_not_what_the_caller_drew(seed):
    x = torch.randn(8, 64, generator=torch.Generator().manual_seed(seed))
    _, dense, *_ = backward_passes(("result",), ["x"])
    for output in range(2):
        assert torch.cosine_similarity(dense.upstream(x, output).flatten(), x.flatten(), 0) < 0.5


@pytest.mark.parametrize(
    ("works", "claim"),
    [
        (lambda n: n >= 12, "to be at least 12"),
        (lambda n: n >= 12 or n == 0, "to be at least 12"),
        (lambda n: n <= 64 or n % 64 == 0, "for a multiple of 64, once it is above that"),
        (lambda n: n % 16 == 0, "for a multiple of 16"),
        (lambda n: n <= 100, "to be at most 100"),
        (lambda n: n not in (2, 65), "not to be 2 or 65"),
    ],
)
def test_the_rule_that_a_size_must_follow_is_named(works, claim):
    def outcome(n):
        return "right" if works(n) else "wrong"

    outcomes = {n: outcome(n) for n in (0, 1, 3, 63, 64, 65, 128, 131, 1031)}
    assert list(size_assumptions(outcomes, outcome).values()) == [claim]


def test_a_findings_code_is_a_trace():
    (problem,) = checked("strides", reference=None).problems
    assert problem.code.startswith("lab.trace(normalise, ")


def test_a_problems_code_does_not_compare_a_launcher_with_itself():
    def normalise(x):
        return normalised(x)

    (problem,) = checked("zeros", reference=normalise).problems
    assert problem.code.endswith("fault='zeros', reference=reference)")

    def launcher(x):
        return globals()["normalise"](x, "zeros")

    launcher.__name__ = "normalise"
    (problem,) = lab.check(launcher, floats(4, 32), reference=normalise).problems
    assert problem.code.startswith("lab.compare(normalise, reference, ")


def test_a_problems_code_has_each_keyword_of_a_partial_once_and_as_code():
    def launcher(x, fault, then):
        return then(normalise(x, fault))

    bound = partial(launcher, fault=None, then=abs)
    verdict = lab.check(bound, floats(4, 32), reference=lambda x: abs(normalised(x)), fault="zeros")
    assert "fault='zeros', then=abs, " in verdict.problems[0].code


@triton.jit
def copy_strided(x_ptr, out_ptr, n, stride):
    tl.assume(stride > 0)
    at = tl.program_id(0).to(tl.int64) * 256 + tl.arange(0, 256)
    tl.store(out_ptr + at, tl.load(x_ptr + at * stride, at < n), at < n)


def test_a_launcher_that_passes_its_strides_is_not_told_to():
    def copy(x):
        out = x.new_empty(x.shape)
        copy_strided[(triton.cdiv(len(x), 256),)](x, out, len(x), x.stride(0))
        return out

    (problem,) = lab.check(copy, floats(50), reference=torch.clone).problems
    assert "takes `x` not to be broadcast" in problem.message and "strides" not in problem.message
    assert problem.line == problem.comparison.trace.findings[0].line


def test_a_kernel_that_does_not_compile_in_a_warmup_is_a_problem_too():
    def softmax(x):
        assert x.is_contiguous() and x.shape[1] <= 64
        args = x, x.new_empty(x.shape), x.shape[1], triton.next_power_of_2(x.shape[1])
        dense_softmax_kernel.warmup(*args, grid=(1,))
        dense_softmax_kernel[(len(x),)](*args)
        return args[1]

    (problem,) = lab.check(softmax, floats(6, 32), reference=lambda x: x.softmax(1)).problems
    assert "x.shape[1] to be above 0" in problem.message and "cannot compile" in problem.message


@pytest.mark.parametrize("row", range(8))
@pytest.mark.parametrize(("error", "is_wrong"), [(1e-3, False), (0.5, True)])
def test_one_sensitive_element_among_many_may_be_off_by_its_inputs_last_bits(row, error, is_wrong):
    def gap(x):
        return {"result": x[:, 0].double() - x[:, 1].double()}

    x = floats(100_000, 2)
    x[row] = 8192.0
    got = gap(x)
    got["result"][row] += error
    check = PlainlyWrong(gap(x), None, None, share=2e-4, nudge=lambda way: gap(nudged(x, way)))
    (pair,) = check.pairs(got)
    assert pair.wrong.any() == is_wrong


@triton.jit
def online_softmax(x_ptr, out_ptr, cols, GUARDS: tl.constexpr):
    row, top, total = tl.program_id(0).to(tl.int64) * cols, -float("inf"), 0.0
    for start in range(0, cols, 32):
        col = start + tl.arange(0, 32)
        x = tl.load(x_ptr + row + col, col < cols, -float("inf"))
        higher = tl.maximum(top, tl.max(x))
        shift = tl.where(higher == -float("inf"), 0.0, higher) if GUARDS else higher
        top, total = higher, total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift))
    for start in range(0, cols, 32):
        col = start + tl.arange(0, 32)
        x = tl.load(x_ptr + row + col, col < cols)
        tl.store(out_ptr + row + col, tl.exp(x - top) / total, col < cols)


@pytest.mark.parametrize("guards", [False, True])
def test_a_first_block_that_is_masked_whole_is_tried(guards):
    def softmax(x):
        out = x.new_empty(x.shape)
        online_softmax[(len(x),)](x.contiguous(), out, x.shape[1], guards)
        return out

    verdict = lab.check(softmax, floats(4, 100), reference=lambda x: x.softmax(1))
    assert verdict.passed == guards
    assert guards or "-inf but for its last column" in verdict.problems[0].message


@pytest.mark.parametrize(
    "reference",
    [lambda x: x.logsumexp(1), lambda x: x.logsumexp(1).where(~x.isneginf().all(1), 0)],
)
def test_a_row_that_is_masked_whole_must_not_give_nan(reference):
    def logsumexp(x):
        top = x.amax(1)
        return times(top + (x - top[:, None]).exp().sum(1).log(), torch.ones(len(x)))

    (problem,) = lab.check(logsumexp, floats(4, 8), reference=reference).problems
    assert "a row of -inf" in problem.message


@pytest.mark.parametrize("ignores", [False, True])
@pytest.mark.parametrize(
    "uniform", [torch.ones(4, 8).bool(), torch.zeros(4, 8).byte(), torch.full((4, 8), 8)]
)
def test_masks_codes_and_lengths_that_are_all_alike_are_varied(uniform, ignores):
    def scaled(x, factors):
        factors = factors.flatten()[:1].expand_as(x) if ignores and x.numel() else factors
        return times(x.contiguous(), factors.float().contiguous())

    verdict = lab.check(scaled, floats(4, 8), uniform, reference=torch.mul)
    assert verdict.passed != ignores
    assert not ignores or any("the one value" in each.message for each in verdict.problems)


def test_no_greatest_size_is_named_where_the_others_were_first_cut():
    def fragile(x):
        return normalise(x) + (len(x) > 100 and x.shape[1] == 2)

    messages = [x.message for x in lab.check(fragile, floats(5, 64), reference=normalised).problems]
    assert not any("at most 8,192" in each for each in messages)
    assert any("x.shape[0] = 8,193" in each and "x.shape[1] = 2" in each for each in messages)


@pytest.mark.parametrize("reference", [torch.square, None])
def test_a_backward_pass_may_not_overwrite_its_upstream_gradient(reference):
    x = floats(4, 8, grad=True)
    (problem,) = lab.check(lambda x: Square.apply(x, "in place"), x, reference=reference).problems
    assert "no upstream gradient" in problem.message
