"""Timings for the explorer on a machine with no GPU, from the recordings that ship with the lab."""

import functools
from pathlib import Path

from lab.subjects.ops import OPS
from lab.tuning.measurements import Config, Point, Reading, Trial
from lab.tuning.sweep_format import Log, parse
from lab.workers.errors import SweepError

RECORDINGS = Path(__file__).parent.parent / "recordings"


def recording_path(op: str) -> Path:
    return RECORDINGS / f"{op}.jsonl"


def replay(op: str, workload: str, variant: str, config: Config) -> Reading:
    """What was recorded for exactly this setting. Nothing is ever interpolated."""
    try:
        reading = _readings(op).get(Trial(workload, variant, config).id)
    except SweepError as error:
        return Reading(workload, variant, config, "missing", f"No timing: {error}")
    why = "No timing: this setting was not recorded, and there is no GPU here to measure it."
    return reading or Reading(workload, variant, config, "missing", why)


def recorded(op: str, workload: str) -> tuple[Reading, ...]:
    """Every timed setting of a workload."""
    try:
        readings = _readings(op).values()
    except SweepError:
        return ()
    return tuple(each for each in readings if each.workload == workload and each.timing)


def stale_variants(log: Log) -> list[str]:
    """The rungs of one of the lab's ops whose code has changed since they were measured."""
    return log.stale_variants(OPS[log.subject].code_hashes()) if log.is_of_op else []


def _readings(op: str) -> dict[str, Reading]:
    path = recording_path(op)
    return _read(op, path, path.stat().st_mtime_ns) if path.exists() else {}


@functools.cache
def _read(op: str, path: Path, _modified: int) -> dict[str, Reading]:
    log, _ = parse(path.read_bytes(), path.name)
    return {point.id: _reading(op, log, point) for point in log.points} if log else {}


def _reading(op: str, log: Log, point: Point) -> Reading:
    setting = (point.workload, point.variant, point.config)
    is_stale = point.kernel_hash != OPS[op].code_hashes().get(point.variant)
    warning = "Stale: the kernel has been edited since. " if is_stale else ""
    baseline = log.baseline(point.workload)
    if point.timing is None or baseline is None:
        why = f"{warning}No timing on the {log.machine.card} ({point.status}): {point.reason}"
        return Reading(*setting, "failed", why)
    abouts = (each.about for each in OPS[op].workloads if each.name == point.workload)
    label = f"{warning}Recorded on {log.machine}: {next(abouts, baseline.inputs)}."
    timings = (point.timing, baseline.reference, baseline.floor)
    return Reading(*setting, "stale" if is_stale else "recorded", label, *timings)
