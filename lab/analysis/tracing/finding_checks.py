"""The checks for mistakes in a launch that ran, in the order in which they are reported."""

from lab.analysis.tracing.checks import Check
from lab.analysis.tracing.races import RacesBetweenPrograms

FINDING_CHECKS: tuple[type[Check], ...] = (RacesBetweenPrograms,)
