"""Runs trials on this machine: compiling on every core, and timing one at a time on each GPU."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from queue import LifoQueue
from typing import Generic, TypeVar

from lab.processes import ChildFailed
from lab.tuning.bench import CompileAhead, Outcome
from lab.tuning.bench_process import (
    COMPILE_TIMEOUTS,
    SETUP_SECONDS,
    BenchProcess,
    find_gpus,
    machine_of,
)
from lab.tuning.measurements import Baseline, Machine, Point, Trial
from lab.tuning.plan import Job
from lab.workers.errors import SweepError
from lab.workers.worker import Worker

_COMPILER_NICENESS = 2  # behind the worker that is timing, yet not starved on a busy machine
_CPU_LIMIT = Path("/sys/fs/cgroup/cpu.max")

T = TypeVar("T", BenchProcess, Worker)


def usable_cores() -> int:
    """A container may see every core of its host, and be allowed the time of two."""
    cores = len(os.sched_getaffinity(0))
    try:
        quota, period = map(int, _CPU_LIMIT.read_text().split())
    except (OSError, ValueError):  # there is no such file, or it says "max"
        return cores
    return min(cores, math.ceil(quota / period))


class _Pool(Generic[T]):
    """A thread for each member, which it borrows for one task at a time."""

    def __init__(self, members: Sequence[T]) -> None:
        self.members: Sequence[T] = members
        self.threads = ThreadPoolExecutor(len(members), thread_name_prefix="sweep")
        self._idle: LifoQueue[T] = LifoQueue()
        for member in reversed(members):
            self._idle.put(member)

    @contextmanager
    def borrowed(self) -> Iterator[T]:
        member = self._idle.get()
        try:
            yield member
        finally:
            self._idle.put(member)

    def close(self) -> None:
        self.threads.shutdown(cancel_futures=True)
        for member in self.members:
            member.close()


class LocalRunner:
    def __init__(self, job: Job) -> None:
        self._job, self._stop = job, threading.Event()
        gpus, cores = find_gpus(), usable_cores()
        self._gpu = gpus[0] if gpus else None
        self.machine = machine_of(self._gpu)
        self._benches = _Pool([BenchProcess(gpu, self._stop) for gpu in gpus or [None] * cores])
        self._compilers = _Pool([Worker("", self._stop, _COMPILER_NICENESS) for _ in range(cores)])

    def describe(self) -> Machine:
        """The machine, with its roofs measured."""
        with self._benches.borrowed() as bench:
            return replace(self.machine, roofs=bench.roofs()) if self._gpu else self.machine

    def run(self, trials: Sequence[Trial]) -> Iterator[Baseline | Point]:
        """The baseline of each workload, and then the points as they finish."""
        compiling: dict[str, Future[Outcome]] = {}
        for workload in dict.fromkeys(trial.workload for trial in trials):
            parcel = self._job.parcels[workload]
            with self._benches.borrowed() as bench:
                if self._gpu:
                    stand_ins, submit = bench.stand_ins(parcel), self._compilers.threads.submit
                    for trial in (each for each in trials if each.workload == workload):
                        compiling[trial.id] = submit(self._compile, trial, stand_ins)
                baseline = bench.survey(parcel)
            yield baseline
        submit_point = self._benches.threads.submit
        points = [submit_point(self._point, trial, compiling.get(trial.id)) for trial in trials]
        for future in as_completed(points):
            yield future.result()

    def run_in_turn(self, trials: Sequence[Trial]) -> list[Point]:
        """In order and on one GPU, for a fair comparison."""
        with self._benches.borrowed() as bench:
            return [self._as_point(trial, self._attempt(bench, trial)) for trial in trials]

    def close(self) -> None:
        self._stop.set()
        self._compilers.close()
        self._benches.close()

    def _compile(self, trial: Trial, stand_ins: bytes) -> Outcome:
        assert self._gpu is not None
        parcel, card = self._job.parcels[trial.workload], self._gpu.card
        unknown = Outcome("ok")  # this is only a head start: the real launch compiles too
        with self._compilers.borrowed() as worker:
            try:
                worker.load(parcel, CompileAhead, parcel, stand_ins, card, seconds=SETUP_SECONDS)
            except (SweepError, ChildFailed):  # the launcher may hold tensors on the GPU
                return unknown
            try:
                return worker.call("compile", trial, seconds=COMPILE_TIMEOUTS * self._job.timeout)
            except ChildFailed:
                return unknown

    def _point(self, trial: Trial, compiling: Future[Outcome] | None) -> Point:
        compiled = compiling.result() if compiling else None
        with self._benches.borrowed() as bench:
            outcome = self._attempt(bench, trial)
        return self._as_point(trial, outcome.given(compiled) if compiled else outcome)

    def _attempt(self, bench: BenchProcess, trial: Trial) -> Outcome:
        return bench.attempt(self._job.parcels[trial.workload], trial, self._job.timeout)

    def _as_point(self, trial: Trial, outcome: Outcome) -> Point:
        kernel_hash = self._job.hashes[trial.code]
        point = Point(trial.workload, trial.variant, trial.config, kernel_hash, **vars(outcome))
        return replace(point, timeout_s=self._job.timeout) if point.status == "timed-out" else point
