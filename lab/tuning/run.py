"""`lab.sweep`: plan the trials, skip those already in the file, run the rest, hold the finals."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lab
from lab.subjects.ops import find_op
from lab.subjects.subject import Subject, of_launcher, of_op
from lab.tuning import plan, ranking
from lab.tuning.journal import Journal
from lab.tuning.local_runner import LocalRunner
from lab.tuning.measurements import Baseline, Point, Trial
from lab.tuning.progress import Clock, Progress, TerminalBar
from lab.tuning.remote_runner import RemoteRunner
from lab.tuning.results import Sweep
from lab.tuning.sweep_format import Log, Row


def sweep(
    target: str | Callable[..., Any],
    /,
    *inputs: Any,
    out: str | os.PathLike[str] | None = None,
    space: Any = None,
    workloads: Any = None,
    variants: str | Iterable[str] | None = None,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    operations: Callable[..., int] | None = None,
    timeout: float = 30,
    executor: Executor | None = None,
) -> Sweep:
    """Check every config of a space against a reference, and time those that are right.

    `target` is one of the lab's ops or its name, or your own launcher. A launcher is called as
    `launcher(*args, **config)` and must return what `reference(*args)` does, to within `rtol` and
    `atol`; `operations(*args)` counts its arithmetic, for the roofline.

    `space` maps each knob to its values, or lists configs. `workloads` is a tuple of arguments, a
    function from a device to one, or a dict of either by name; for an op it may also name some of
    the op's own. As with `lab.trace`, one tuple of arguments may follow `target` instead.
    `out` is the file to append to and to resume from. `timeout` is in seconds for each point. With
    an `executor`, batches of points run wherever it sends them.

    With no GPU each config is checked and compiled, and none is timed. An interrupt returns what
    has been measured.
    """
    if inputs:
        if workloads is not None:
            raise TypeError("the inputs are given twice; pass them by position or as workloads=")
        workloads = inputs
    if (op := find_op(target)) is not None:
        if any(each is not None for each in (reference, rtol, atol, operations)):
            raise ValueError(
                f"{op.name} brings its own reference, rtol, atol and operations; leave them out"
            )
        subject = of_op(op, op.workloads[0].name if workloads is None else workloads)
        settings, explore = plan.op_settings(op, variants, space), None
    else:
        if not callable(reference) or space is None or workloads is None or variants is not None:
            raise TypeError(
                "a launcher's sweep needs reference=, space= and workloads=, and has no variants; "
                'try lab.sweep(add, reference=torch.add, space={"BLOCK": [256]}, workloads=(x, y))'
            )
        assert not isinstance(target, str)
        subject = of_launcher(target, workloads, reference, rtol, atol, operations)
        settings = plan.launcher_settings(target, subject.name, space)
        explore = functools.partial(_explore_launcher, target, subject)
    if not isinstance(executor, Executor | None):
        raise TypeError(
            f"executor={executor!r} is not a concurrent.futures executor; "
            "for Dask, pass client.get_executor()"
        )
    trials, job = plan.trials_of(subject, settings), plan.job_of(subject, timeout)
    with ExitStack() as stack:
        journal = None
        if out is not None:
            journal = stack.enter_context(closing(Journal(Path(out).expanduser())))
            hashes = {name: parcel.hash for name, parcel in job.parcels.items()}
            journal.check_code(subject.name, subject.variants, hashes)
        report = _reporter(subject.name)
        report(Progress(None, 0, len(trials), "starting"))
        runner = LocalRunner(job) if executor is None else RemoteRunner(job, executor)
        stack.callback(runner.close)
        machine = runner.describe()
        log = journal.begin(subject.name, machine) if journal else Log(subject.name, machine)
        run = _Run(log, trials, journal, report)
        finished = run.with_runner(runner)
    return Sweep(run.log, not finished, explore)


@dataclass
class _Run:
    log: Log
    trials: list[Trial]
    journal: Journal | None
    report: Callable[[Progress], None]
    done: int = 0

    def with_runner(self, runner: LocalRunner | RemoteRunner) -> bool:
        """Whether it ran to the end, and not to an interrupt."""
        ending = "stopped by an error"
        try:
            self._first_round(runner)
            self._finals(runner)
            ending = "finished"
            return True
        except KeyboardInterrupt:
            ending = "interrupted; what was measured is kept"
            return False
        finally:
            self._report(stage=ending)

    def _first_round(self, runner: LocalRunner | RemoteRunner) -> None:
        known = {point.id for point in self.log.points}
        remaining = [trial for trial in self.trials if trial.id not in known]
        self.done, clock = len(self.trials) - len(remaining), Clock()
        if self.done and remaining:
            self._report(stage="resuming")
        for row in runner.run(remaining):
            if not isinstance(row, Baseline):
                self._keep(row)
                self.done += 1
                self._report(seconds_left=clock.seconds_for(len(self.trials) - self.done))
            elif self.log.baseline(row.name) is None:
                self._keep(row)

    def _finals(self, runner: LocalRunner | RemoteRunner) -> None:
        undecided = [
            workload
            for workload in dict.fromkeys(trial.workload for trial in self.trials)
            if ranking.leaders(self.log, workload) and not ranking.current_final(self.log, workload)
        ]
        if undecided:
            self._report(stage="measuring the leaders again")
        for workload in undecided:
            rounds = runner.run_in_turn(ranking.leaders(self.log, workload) * ranking.ROUNDS)
            self._keep(ranking.final_of(workload, rounds))

    def _keep(self, row: Row) -> None:
        if self.journal:
            self.journal.append(row)
        self.log = self.log.plus(row)

    def _report(self, stage: str = "", seconds_left: float | None = None) -> None:
        self.report(Progress(self.log, self.done, len(self.trials), stage, seconds_left))


def _reporter(subject: str) -> Callable[[Progress], None]:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        return TerminalBar()
    from lab.widgets.progress_panel import ProgressPanel

    return ProgressPanel.displayed(subject).report


def _explore_launcher(
    launcher: Callable[..., Any], subject: Subject, log: Log, point: Point
) -> Any:
    """The picture is of the smallest workload, and the timings are of any."""
    configs = [each.config for each in log.points]
    space = {
        knob: list(dict.fromkeys(config[knob] for config in configs if knob in config))
        for knob in point.config
    }
    builders = {workload.name: workload.build for workload in subject.workloads}
    sizes = {baseline.name: baseline.elements for baseline in log.baselines}
    args = builders[min(builders, key=lambda name: sizes.get(name, 0))]("cpu")
    args = args if isinstance(args, tuple | list) else (args,)
    return lab.explore(launcher, *args, space=space, config=point.config, workloads=builders)
