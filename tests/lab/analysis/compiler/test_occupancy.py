import pytest

from lab.analysis.compiler.occupancy import occupancy
from lab.executor.cards import CARDS


@pytest.mark.parametrize(
    ("card", "warps", "registers", "shared", "programs", "fraction", "limited_by"),
    [
        ("H100", 4, 16, 0, 16, 1.0, ("warps",)),
        ("H100", 1, 16, 0, 32, 0.5, ("program slots",)),
        ("H100", 8, 32, 0, 8, 1.0, ("warps", "registers")),
        ("H100", 8, 33, 0, 6, 0.75, ("registers",)),  # 33 are handed out as 40
        ("H100", 1, 168, 0, 12, 0.1875, ("registers",)),
        ("H100", 1, 136, 0, 12, 0.1875, ("registers",)),  # 15 would fit, but 3 per scheduler
        ("H100", 4, 32, 57 * 1024, 3, 0.1875, ("shared memory",)),  # 4, but for the driver's KiB
        ("A100", 4, 32, 57 * 1024, 2, 0.125, ("shared memory",)),
        ("A100", 4, 32, 200 * 1024, 0, 0.0, ("shared memory",)),
        ("L4", 4, 16, 0, 12, 1.0, ("warps",)),
    ],
)
def test_limits(card, warps, registers, shared, programs, fraction, limited_by):
    result = occupancy(CARDS[card], warps, registers, shared)
    assert (result.programs_per_sm, result.fraction) == (programs, fraction)
    assert result.limited_by == limited_by
