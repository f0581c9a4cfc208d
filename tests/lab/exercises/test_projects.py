"""The projects' kernels: other right answers pass, slow ones do not, and budgets have a margin."""

import pytest

import lab
from lab.exercises.budgets import TimeBudget
from lab.tuning.replay import replay
from tests.lab.exercises.editing import edited

BUDGETS = {
    f"{name}, {budget.workload}": budget
    for name, exercise in lab.EXERCISES.items()
    for budget in exercise.budgets
    if isinstance(budget, TimeBudget)
}
SWIZZLE = "i, j = tl.swizzle2d(program // wide, program % wide, high, wide, GROUP)"
BY_ALGEBRA = """first = program // (GROUP * wide) * GROUP
    height, place = min(GROUP, high - first), program % (GROUP * wide)
    i, j = first + place % height, place // height"""
TO_THE_DIAGONAL = "(tl.program_id(0) + 1) * BLOCK_Q"
CAUSAL = "key[None, :] <= query"
WIDE_TILE, SMALL_TILE = "tile(128, 256, 64, 8, 3)", "tile(64, 32, 256, 4, 4)"

# The exercise, then pairs of old and new text.
RIGHT = [
    ("row_scale", "1 / tl.sqrt", "tl.rsqrt"),
    ("fused_norm", "tl.zeros((BLOCK,), WIDE)", "tl.zeros((1,), WIDE)", "x * x", "tl.sum(x * x)"),
    ("fused_norm", "x * scale * weight", "(x * scale).to(out_ptr.dtype.element_ty) * weight"),
    ("row_gradient", ', sem="relaxed"', ""),
    ("tile_gradient", ', eviction_policy="evict_first"', ""),
    ("tiled_matmul", "total += tl.dot(a, b)", "total = tl.dot(a, b, total)"),
    ("tiled_matmul", "row * k + across, mask=(row < m) &", "row % m * k + across, mask="),
    ("pipelined_matmul", "num_stages=3", "num_stages=4"),
    ("grouped_matmul", SWIZZLE, BY_ALGEBRA),
    ("descriptor_matmul", "a.load(", "tl.load_tensor_descriptor(a, "),
    ("tuned_matmul", WIDE_TILE + ", ", ""),
    ("fused_attention", "tl.exp(", "tl.exp2(", "* scale", "* (scale * 1.44269504)"),
    ("fused_attention", "mix * shrink + tl.dot(", "tl.dot(", ", v)", ", v, mix * shrink)"),
    ("masked_attention", "k.T", "tl.trans(k)", '-float("inf"))', "-1e6)"),
    ("skipping_attention", TO_THE_DIAGONAL, f"tl.minimum({TO_THE_DIAGONAL}, n)"),
    ("skipping_attention", "tl.program_id(0)", "(tl.num_programs(0) - 1 - tl.program_id(0))"),
]
# Likewise, and then what the verdict must say.
WRONG = [
    ("row_scale", ".to(WIDE)", "", "done in bfloat16"),
    ("row_scale", "WIDE)", "tl.float32)", "float64"),
    ("row_scale", ", other=0.0", "", "masked without `other=`"),
    (
        "row_scale",
        "tl.zeros((BLOCK,), WIDE)",
        "0.0",
        "x * x",
        "tl.sum(x * x)",
        "tl.sum(squares)",
        "squares",
        "tl.zeros([], dtype)",
    ),
    ("row_gradient", "tl.atomic_add", "tl.store", ', sem="relaxed"', "", "race"),
    ("tile_gradient", "mine, mask=col < cols", "mine / ROWS, mask=col < cols", "should be"),
    ("tiled_matmul", "tl.float32", "tl.float16", "(a, b)", "(a, b).to(tl.float16)", "should be"),
    ("tiled_matmul", "tl.dot(a, b)", "a @ b", "with tl.dot"),
    ("descriptor_matmul", "a.load(", "tl.load(a, ", "its own a.load"),
    ("pipelined_matmul", ", num_stages=3", "", "The answers are right, but the forecast"),
    ("pipelined_matmul", "num_stages=3", "num_stages=8", "shared memory"),
    ("grouped_matmul", SWIZZLE, "i, j = program % high, program // high", "distinct loads"),
    ("grouped_matmul", SWIZZLE, BY_ALGEBRA.replace("min(GROUP, high - first)", "GROUP"), "never"),
    ("descriptor_matmul", "[i * BLOCK_M, start]", "[i, start]", "out[16, 0] is"),
    ("tuned_matmul", ", " + SMALL_TILE, "", "Budget: 48 µs"),
    ("tuned_matmul", ", pre_hook=fit_descriptors", "", "does-not-compile"),
    ("tuned_matmul", f"{WIDE_TILE}, tile(128, 128, 64, 4, 3), ", "", "two configs"),
    ("fused_attention", "mix * shrink", "mix", "should be"),
    ("fused_attention", "weights.to(tl.float16)", "weights", "same dtype"),
    ("masked_attention", CAUSAL, "key[None, :] < query", "own key"),
    ("skipping_attention", TO_THE_DIAGONAL, "n", "operations in tl.dot"),
    ("skipping_attention", TO_THE_DIAGONAL, "(tl.program_id(0) + 1) * BLOCK_K", "BLOCK_Q=64"),
]


@pytest.mark.slow
@pytest.mark.parametrize("edit", RIGHT, ids=lambda edit: f"{edit[0]}: {edit[1]}")
def test_another_right_answer_passes(edit):
    verdict = lab.EXERCISES[edit[0]].check(edited(*edit))
    assert verdict.passed, verdict


@pytest.mark.slow
@pytest.mark.parametrize("edit", WRONG, ids=lambda edit: f"{edit[0]}: {edit[1]}")
def test_a_usual_mistake_is_named(edit):
    verdict = lab.EXERCISES[edit[0]].check(edited(*edit[:-1]))
    assert not verdict.passed
    assert edit[-1] in repr(verdict)


def times(budget, variant):
    """Recorded and forecast."""
    project = budget.project
    reading = replay(project.name, budget.workload, variant, project.variants[variant].defaults)
    return reading.timing.median_us, project.forecast(budget.workload, variant).us


@pytest.mark.parametrize("budget", BUDGETS.values(), ids=BUDGETS)
def test_a_budget_is_a_quarter_above_our_time(budget):
    assert 1.25 * max(times(budget, budget.variant)) <= budget.limit_us


@pytest.mark.parametrize(
    ("name", "below"),
    [
        ("pipelined_matmul, square", "tiled_matmul"),
        ("grouped_matmul, tall", "pipelined_matmul"),
        ("tuned_matmul, thin", "descriptor_matmul"),
        ("skipping_attention, 4096 tokens", "masked_attention"),
    ],
)
def test_the_variant_below_misses_the_budget_on_the_card_and_by_forecast(name, below):
    assert min(times(BUDGETS[name], below)) > BUDGETS[name].limit_us


def test_a_project_goes_on_with_the_learners_kernel_only_once_it_passes(capsys):
    exercise = lab.EXERCISES["row_scale"]
    assert "tl.sqrt" in exercise.yours_or_ours(exercise.starter).src
    assert "our row_scale" in capsys.readouterr().out
    assert "tl.rsqrt" in exercise.yours_or_ours(edited(*RIGHT[0])).src
    assert "your row_scale" in capsys.readouterr().out


def test_an_answer_that_was_never_checked_is_told_why_ours_is_used(capsys):
    exercise = lab.EXERCISES["row_scale"]
    wrong = exercise.solution.replace("tl.store(", "undefined_helper(")
    for is_new in True, False:
        exercise.yours_or_ours(wrong)
        assert ("undefined_helper" in capsys.readouterr().out) == is_new
