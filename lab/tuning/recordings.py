"""The course's recordings: one sweep for each op, of every config on every workload."""

import logging

from lab.subjects.ops.op import Op
from lab.subjects.subject import of_op
from lab.tuning import plan
from lab.tuning.bench_process import find_gpus
from lab.tuning.journal import read_log
from lab.tuning.measurements import SweepError
from lab.tuning.replay import recording_path, stale_variants
from lab.tuning.results import Sweep
from lab.tuning.run import sweep
from lab.tuning.sweep_format import Log


def record(op: Op) -> Sweep:
    if not find_gpus():
        raise SweepError(
            "recording needs a GPU, and none is visible; `kernel-lab record --check` needs none"
        )
    path, log = recording_path(op.name), _log(op)
    if log and (changes := _changes(op, log)):
        logging.getLogger(__name__).warning("Starting %s afresh: %s", path, "; ".join(changes))
        path.unlink()
    path.parent.mkdir(exist_ok=True)
    return sweep(op.name, out=path, workloads=[workload.name for workload in op.workloads])


def shortcomings(op: Op) -> list[str]:
    log = _log(op)
    if log is None:
        return ["there is no recording"]
    wanted = plan.trials_of(of_op(op), plan.op_settings(op, variants=None, space=None))
    missing = {trial.id for trial in wanted} - {point.id for point in log.points}
    gaps = [f"the recording lacks {len(missing)} of {len(wanted)} points"] if missing else []
    return _changes(op, log) + gaps


def _log(op: Op) -> Log | None:
    path = recording_path(op.name)
    return read_log(path)[0] if path.exists() else None


def _changes(op: Op, log: Log) -> list[str]:
    subject = of_op(op)
    hashes = {workload.name: subject.hash_of(workload) for workload in subject.workloads}
    rebuilt = [repr(each.name) for each in log.baselines if hashes.get(each.name) != each.hash]
    changed = (("the code of", stale_variants(log)), ("the workload", rebuilt))
    return [
        f"the recording is stale, since {what} {', '.join(names)} has changed"
        for what, names in changed
        if names
    ]
