"""Who won. The fastest of many noisy timings is partly luck, so the leaders run again."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lab.tuning.measurements import Final, Point, Rerun, Timing
from lab.tuning.sweep_format import Log

ROUNDS = 3
FEWEST_LEADERS, MOST_LEADERS = 3, 8
LEADING_MARGIN = 1.05
TIE_MARGIN = 1.01  # cards drift by this much from one run to the next


def timing_of(point: Point) -> Timing:
    assert point.timing is not None
    return point.timing


def by_time(points: Sequence[Point]) -> list[Point]:
    """The timed points, fastest first."""
    return sorted((each for each in points if each.timing), key=lambda p: timing_of(p).median_us)


def leaders(log: Log, workload: str) -> list[Point]:
    timed = by_time([point for point in log.points if point.workload == workload])
    limit = LEADING_MARGIN * timing_of(timed[0]).median_us if timed else 0
    close = sum(timing_of(point).median_us <= limit for point in timed)
    return timed[: min(max(close, FEWEST_LEADERS), MOST_LEADERS)]


def current_final(log: Log, workload: str) -> Final | None:
    """The final between the present leaders. Points added since may have displaced one."""
    ids = {point.id for point in leaders(log, workload)}
    finals = (final for final in reversed(log.finals) if final.name == workload)
    return next((each for each in finals if {rerun.point for rerun in each.reruns} == ids), None)


def final_of(workload: str, rounds: Sequence[Point]) -> Final:
    ids = dict.fromkeys(point.id for point in rounds)
    return Final(workload, tuple(_rerun([run for run in rounds if run.id == id]) for id in ids))


def _rerun(runs: list[Point]) -> Rerun:
    for failed in (run for run in runs if run.timing is None):
        return Rerun(failed.id, failed.status, failed.reason, None)
    timings = [timing_of(run) for run in runs]
    timing = Timing(
        statistics.median(each.median_us for each in timings),
        min(each.low_us for each in timings),
        max(each.high_us for each in timings),
        sum(each.samples for each in timings),
    )
    return Rerun(runs[0].id, "ok", None, timing)


def settled(log: Log) -> list[Point]:
    """Every point, with its latest timing. One that failed in any final stays failed."""
    reruns = [rerun for final in log.finals for rerun in final.reruns]
    latest = {rerun.point: rerun for rerun in sorted(reruns, key=lambda each: not each.timing)}
    return [
        replace(point, status=rerun.status, reason=rerun.reason, timing=rerun.timing)
        if (rerun := latest.get(point.id))
        else point
        for point in log.points
    ]


def points_of(log: Log, workload: str, variant: str | None = None) -> list[Point]:
    return [p for p in settled(log) if p.workload == workload and variant in (None, p.variant)]


def ties(points: Sequence[Point]) -> list[Point]:
    """The fastest point, and then each one that the measurements cannot tell from it."""
    timed = by_time(points)
    return [point for point in timed if _is_tie(timing_of(timed[0]), timing_of(point))]


def _is_tie(best: Timing, other: Timing) -> bool:
    return other.low_us <= best.high_us or other.median_us <= TIE_MARGIN * best.median_us


def tally(points: Sequence[Point]) -> str:
    counts = Counter(point.status for point in points).most_common()
    return ", ".join(f"{count:,} {status}" for status, count in counts) or "no points"


def verdict(tied: Sequence[Point]) -> str:
    best = tied[0]
    others = f", in a tie with {len(tied) - 1} more" if len(tied) > 1 else ""
    return f"{best.variant} with {best.knobs or 'no knobs'} takes {best.timing}{others}"
