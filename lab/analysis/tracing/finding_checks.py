"""The checks for mistakes in a launch that ran, in the order in which they are reported."""

from lab.analysis.tracing.checks import Check
from lab.analysis.tracing.hints import FalseHints
from lab.analysis.tracing.lane_races import RacesBetweenLanes
from lab.analysis.tracing.overflow import Overflows
from lab.analysis.tracing.races import RacesBetweenPrograms
from lab.analysis.tracing.refusals import Refusals
from lab.analysis.tracing.thread_races import RacesBetweenThreads

FINDING_CHECKS: tuple[type[Check], ...] = (
    Overflows,
    FalseHints,
    RacesBetweenPrograms,
    RacesBetweenLanes,
    RacesBetweenThreads,
    Refusals,
)
