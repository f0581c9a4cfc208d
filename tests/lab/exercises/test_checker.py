"""The checker accepts any right kernel, and tells the author of a wrong one what happened."""

import pytest
import triton
import triton.language as tl

import lab

COPY = lab.EXERCISES["masked_copy"]


def edited(name, old, new):
    solution = lab.EXERCISES[name].solution
    assert old in solution
    return solution.replace(old, new)


@triton.jit
def lanes(BLOCK: tl.constexpr):
    return tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def renamed(source, target, size, WIDTH: tl.constexpr):
    i = lanes(WIDTH)
    tl.store(target + i, tl.load(source + i, i < size), i < size)


@triton.jit
def reordered(out_ptr, n, x_ptr, BLOCK: tl.constexpr, SPARE: tl.constexpr = 1):
    i = lanes(BLOCK)
    tl.store(out_ptr + i, tl.load(x_ptr + i, i < n), i < n)


@triton.jit
def interleaved(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) + tl.arange(0, BLOCK) * tl.num_programs(0)
    tl.store(out_ptr + i, tl.load(x_ptr + tl.minimum(i, n - 1)), i < n)


@triton.jit
def one_at_a_time(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    for i in range(start, tl.minimum(start + BLOCK, n)):
        tl.store(out_ptr + i, tl.load(x_ptr + i))


@pytest.mark.parametrize("kernel", [renamed, reordered, interleaved, one_at_a_time])
def test_a_copy_written_another_way_passes(kernel):
    verdict = COPY.check(kernel)
    assert verdict.passed, verdict


def test_text_may_be_indented_lack_imports_and_have_helpers():
    answer = """
        @triton.jit
        def masked_copy(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
            move(x_ptr, out_ptr, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), n)

        @triton.jit
        def move(x_ptr, out_ptr, i, n):
            tl.store(out_ptr + i, tl.load(x_ptr + i, i < n), i < n)"""
    assert COPY.check(answer).passed


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("second_diff", "(right - middle) - (middle - left)", "left - 2 * middle + right"),
        ("diagonal_matrix", "inside & (row == col), other=0.0)", "inside) * (row == col)"),
        (
            "coalesced_bias",
            "x_ptr + index,",
            "x_ptr + index // cols * cols + index % cols,",
        ),
        (
            "private_histogram",
            "tl.histogram(x, BINS, mask=(index < n) & (x >= 0) & (x < BINS))",
            "tl.sum(((x[:, None] == bins) & (index < n)[:, None]).to(tl.int32), axis=0)",
        ),
        ("euclid", "while tl.max(b) > 0:", "for _ in range(46):"),
        ("repair_odd_part", "x = tl.where(x % 2 == 0, x // 2, x)", "x = x // (x & -x)"),
        ("repair_leaky_relu", "tl.where(x < 0, x / 4, x)", "tl.maximum(x, 0.25 * x)"),
        ("fused_softmax", "tl.exp(x - tl.max(x))", "tl.exp2((x - tl.max(x)) * 1.44269504)"),
    ],
)
def test_a_different_right_answer_passes(name, old, new):
    verdict = lab.EXERCISES[name].check(edited(name, old, new))
    assert verdict.passed, verdict


@pytest.mark.parametrize(
    ("name", "old", "new", "said"),
    [
        ("masked_copy", "index < n", "index <= n", "out-of-bounds"),
        ("masked_copy", "index < n", "index < n - 1", "out[0] was never written"),
        ("masked_copy", "tl.program_id(0) * BLOCK", "tl.program_id(0)", "race"),
        ("masked_copy", "* BLOCK + tl.arange(0, BLOCK)", "* 4 + tl.arange(0, 4)", "BLOCK=32"),
        ("masked_copy", "out_ptr + index", "x_ptr + index", "writes to x_ptr"),
        ("masked_copy", "index, x,", "index, x.to(tl.float16),", "should be"),
        ("masked_copy", "tl.arange(0, BLOCK)", "tl.arange(0, n + n + n)", "does-not-compile"),
        ("masked_copy", "inside = index < n", "", "does-not-compile"),
        ("block_max", '-float("inf")', "0.0", "is 0, but should be"),
        ("block_max", '-float("inf")', "-1e9", "values_near="),
        ("block_max", ', other=-float("inf")', "", "With n="),
        ("row_diff", "row * (cols - 1)", "row * cols", "out-of-bounds"),
        ("strided_diagonal", "row_stride + col_stride", "row_stride + 1", "transposed"),
        ("strided_diagonal", "row_stride + col_stride", "length + 1", "With rows=2"),
        (
            "strided_diagonal",
            "row_stride + col_stride",
            "tl.maximum(row_stride, col_stride) + 1",
            "sliced",
        ),
        ("pair_distance", "tl.sum(squares)", "tl.sum(squares) + 1e-6", "but should be 0."),
        ("sum_locally", "tl.sum(x)", "tl.sum(x.to(tl.float32)).to(tl.int32)", "values_below="),
        ("euclid", "while tl.max(b) > 0:", "for _ in range(32):", "Fibonacci"),
        ("count_values", "(x >= 0) & (x < BINS)", "index < n", "out-of-bounds"),
        ("private_histogram", "tl.atomic_add", "tl.store", "race"),
        ("repair_running_total", "carried += ", "carried = ", "n=11, BLOCK=4"),
        ("fused_softmax", "x - tl.max(x)", "x", "values_near="),
    ],
)
def test_a_near_miss_fails_and_says_why(name, old, new, said):
    verdict = lab.EXERCISES[name].check(edited(name, old, new))
    assert not verdict.passed
    assert said in verdict.message


def test_a_finding_fails_an_answer_whose_numbers_are_right():
    verdict = COPY.check(edited("masked_copy", "x_ptr + index, mask=inside", "x_ptr + index"))
    assert not verdict
    assert [finding.kind for finding in verdict.attempt.findings] == ["out-of-bounds"]


def test_the_smallest_failing_case_is_the_one_reported():
    verdict = COPY.check(edited("masked_copy", "tl.program_id(0) * BLOCK + ", ""))
    assert verdict.attempt.sizes == {"n": 5, "BLOCK": 4}


def test_the_last_exercises_answer_is_over_this_ones_budget():
    verdict = lab.EXERCISES["private_histogram"].check(lab.EXERCISES["count_values"].solution)
    assert not verdict.passed
    assert "Budget: 32 atomics" in verdict.message


def test_broadcasting_before_the_load_is_over_budget():
    answer = edited("tiled_distance", "a[:, None] - b[None, :]", "a - b[None, :]").replace(
        "a_ptr + i * depth + k, mask=i < n",
        "a_ptr + i[:, None] * depth + k + 0 * j[None, :], mask=i[:, None] < n",
    )
    assert "take 2304 loads" in lab.EXERCISES["tiled_distance"].check(answer).message


def plain(x_ptr, out_ptr, n, BLOCK):
    pass


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (plain, "put @triton.jit"),
        (COPY.solution.replace("@triton.jit", ""), "put @triton.jit"),
        (None, "without calling it"),
        (renamed[(1,)], "pass the kernel itself"),
        (triton.heuristics({})(renamed), "leave only @triton.jit"),
        ("", "defines no kernel"),
        ("def masked_copy(:\n", "at line 1"),
        ("x = 1\0", "null bytes"),
        ("import trition", "ModuleNotFoundError"),
        (lanes, "def masked_copy(x_ptr, out_ptr, n, BLOCK: tl.constexpr):"),
        (COPY.solution.replace(": tl.constexpr", ""), "`BLOCK: tl.constexpr`"),
        (COPY.solution.replace("x_ptr, out_ptr,", "out_ptr, source,"), "which is which"),
        (COPY.starter, "writes nothing yet"),
    ],
)
def test_an_answer_that_cannot_run_gets_advice_and_no_exception(answer, said):
    verdict = COPY.check(answer)
    assert verdict.passed is False
    assert said in str(verdict)
