"""Every slip in a solution is refused, unless it makes no difference, for the reason given."""

import pytest

import lab
from lab.executor.internals.frontend import HISTOGRAM_WRAPS
from tests.lab.exercises.mutants import mutants


def any_padding(load, *others):
    return [load + ")", *(f"{load}, other={other})" for other in others)]


HISTOGRAM = "mine = tl.histogram(x, BINS, mask=(index < n) & {})"
# By exercise: why they are right too, and the mutants' changed lines.
EQUIVALENT = {
    "diagonal_matrix": {
        "the lanes that load have row == col": [
            "value = tl.load(x_ptr + col, mask=inside & (row == col), other=0.0)"
        ],
        "past the end, row >= n > col": [
            "value = tl.load(x_ptr + row, mask=row == col, other=0.0)"
        ],
    },
    "euclid": {
        "the loop ends for any pair, and masked lanes are not stored": [
            *any_padding("a = tl.load(a_ptr + index, mask=inside", -1, 1),
            *any_padding("b = tl.load(b_ptr + index, mask=inside", -1, 1),
        ],
    },
    "repair_odd_part": {
        "2 is odd after one turn": ["x = tl.load(x_ptr + index, mask=inside, other=2)"],
        "x is positive, so x % 2 is not negative": [
            "while tl.min(x % 2) <= 0:",
            "x = tl.where(x % 2 <= 0, x // 2, x)",
        ],
    },
    "count_values": {
        "-2 has no bin either": ["x = tl.load(x_ptr + index, mask=index < n, other=-2)"],
    },
    "private_histogram": {
        "the histogram's mask leaves the padding out": any_padding(
            "x = tl.load(x_ptr + index, mask=index < n", -1, 1
        ),
        "newer Tritons drop a value that has no bin by themselves": [
            HISTOGRAM.format(mask)
            for mask in (
                "(x >= 0)",
                "(x < BINS)",
                "(x >= 0) & (x <= BINS)",
                "(x >= 0) & (x != BINS)",
                "(x >= -1) & (x < BINS)",
            )
            if not HISTOGRAM_WRAPS
        ],
    },
    "tiled_distance": {
        "a masked row reaches only distances that are not stored": [
            *any_padding("a = tl.load(a_ptr + i * depth + k, mask=i < n", -1.0, 1.0),
            *any_padding("b = tl.load(b_ptr + j * depth + k, mask=j < m", -1.0, 1.0),
        ],
    },
    "repair_running_total": {
        "the padding comes after every total that is stored": any_padding(
            "x = tl.load(x_ptr + index, mask=index < n", -1, 1
        ),
    },
    "repair_leaky_relu": {"0 / 4 is 0": ["x = tl.where(x <= 0, x / 4, x)"]},
    "repair_nan": {
        "minus infinity less any finite number is still minus infinity": [
            f"weights = tl.exp(x - tl.where(largest == -float('inf'), {shift}, largest))"
            for shift in (-1.0, 1.0)
        ],
        "nothing is below minus infinity, and no total is below 0": [
            "weights = tl.exp(x - tl.where(largest <= -float('inf'), 0.0, largest))",
            "tl.store(out_ptr + at, weights / tl.where(total <= 0, 1.0, total), mask=inside)",
        ],
        "0 / 2 is 0": [
            "tl.store(out_ptr + at, weights / tl.where(total == 0, 2.0, total), mask=inside)"
        ],
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("exercise", lab.EXERCISES.values(), ids=lab.EXERCISES)
def test_every_mutant_of_a_solution_is_refused_or_equivalent(exercise):
    tried = mutants(exercise.solution)
    equivalent = {line for lines in EQUIVALENT.get(exercise.name, {}).values() for line in lines}
    assert len(tried) >= 20
    assert equivalent <= tried.keys()
    assert [line for line in tried.keys() - equivalent if exercise.check(tried[line])] == []
