"""Hears a call's launches and torch ops, and gives each its time."""

import contextlib
import math
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from lab.executor import Call
from lab.ir.cards import current_card
from lab.ir.faults import Fault
from lab.ir.internals.frontend import Bound
from lab.ir.internals.functions import VERSION
from lab.ir.report import Report
from lab.ir.reporting import report_on
from lab.perf.forecast.callers import Callers
from lab.perf.forecast.fusing import DataFlow
from lab.perf.forecast.host import Host
from lab.perf.forecast.rates import rates_of
from lab.perf.forecast.results import Forecast, LaunchForecast
from lab.perf.forecast.sample import sample_launch
from lab.perf.forecast.steps import identity_of, launch_forecast, torch_forecast
from lab.perf.forecast.torch_kernels import FUSABLE, kernels_of
from lab.perf.forecast.torch_kernels.ops import bytes_of
from lab.runtime import aten
from lab.runtime.clock import Listener
from lab.runtime.sandbox import Sandbox
from lab.runtime.session import Session
from lab.runtime.undo import dense, new_storages

MAX_LAUNCHES = 2000
COMPARED_TRITON = (3, 6)  # the release whose forecasts were compared with a card
_FEW_BYTES = 512  # a result so small is a total, which all programs add to


class Unforecastable(ValueError):
    pass


class Forecaster(Listener):
    times_torch = True

    def __init__(self) -> None:
        self._card, self._rates = current_card(), rates_of(current_card())
        self._launches: list[LaunchForecast] = []
        self._torch_ops: list[LaunchForecast] = []
        self._at = ""  # the kernel that is being forecast
        self._assumed: list[str] = []  # about the next step
        self._warm = weakref.WeakSet[Any]()  # the storages that the last launch left in L2
        self._known: dict[Any, LaunchForecast] = {}  # launches, by all that decides their time
        self._host, self._flow, self._callers = Host(self._rates), DataFlow(self._rates), Callers()

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            raise Unforecastable(
                f"there is no forecast, since a sampled program met this:\n{fault}"
            ) from None

    def result(self) -> Forecast:
        caveat = ""
        if not self._rates.checked:
            caveat = "The card's constants are published ones, and unchecked."
        elif self._launches and VERSION != COMPARED_TRITON:
            releases = (".".join(map(str, each)) for each in (VERSION, COMPARED_TRITON))
            caveat = "Triton {}'s code is unchecked: only {}'s was timed.".format(*releases)
        steps, host = (tuple(self._launches), tuple(self._torch_ops)), self._host
        return Forecast(
            self._card.name, caveat, *steps, host.idle_us, host.peak_bytes, self._flow.fusions()
        )

    def doing(self) -> str:
        return f"is at step {len(self._launches) + len(self._torch_ops) + 1:,}{self._at}"

    def report_on(self, call: Call) -> Report:
        return report_on(call.kernel, call.grid, call.bound)

    def launched(self, session: Session, kernel: Any, grid: Any, bound: Bound) -> None:
        if len(self._launches) == MAX_LAUNCHES:
            raise Unforecastable(
                f"a forecast stops at {MAX_LAUNCHES:,} launches. It runs only some programs, so a "
                "loop that waits for a kernel's result may never end; forecast one iteration of it"
            )
        self._at = f", {kernel.__name__}"
        call = session.prepare(kernel, grid, bound)
        self._host.spend("launch")
        if math.prod(call.grid):
            self._launches.append(self._launch(call, session.sandbox))
        self._at = ""

    def tuned(self, times_us: dict[Any, float], best: Any) -> None:
        config = ", ".join(f"{name}={value}" for name, value in best.all_kwargs().items())
        choice = (
            f"The autotuner is taken to choose {config}, the best of {len(times_us)} by forecast."
        )
        if refused := sum(map(math.isnan, times_us.values())):
            choice += f" {refused} of them cannot run, as when tiles need too much shared memory."
        self.assume(choice)

    def entered_compiled_code(self) -> None:
        self._host.spend("compiled call")

    def assume(self, sentence: str) -> None:
        self._assumed.append(sentence)

    def _launch(self, call: Call, sandbox: Sandbox | None) -> LaunchForecast:
        report = self.report_on(call)
        if report.problem is not None:
            raise Unforecastable(
                f"{report.name} would not run on the {self._card.name}: {report.problem}"
            )
        key = report.ptx, sandbox and identity_of(call, sandbox, self._warm)
        is_whole = False
        if (launch := self._known.get(key)) is None:
            sample = sample_launch(call, lambda buffer: sandbox and sandbox.origin(buffer))
            launch = launch_forecast(call, sample, report, self._rates, self._warm)
            self._assumed += sandbox.assumptions(call) if sandbox else []
            is_whole = sample.is_whole
            if sandbox and not is_whole:  # else the next one's results must be computed too
                self._known[key] = launch
        if sandbox:
            sandbox.launched(call, is_whole)
        storages = [x.storage for x in call.memory.buffers if x.storage is not None]
        self._flow.add(launch := self._queued(launch), ((each, 0) for each in storages))
        self._leave_in_l2(storages)
        return launch

    def computed(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        with aten.unseen():
            kernels = kernels_of(op, args, kwargs, result)
        self._host.allocated(new_storages((args, kwargs), result))
        self._host.issue(kernels)
        if not kernels:
            self._callers.current()  # its gradient may be a kernel
            return
        name, inputs = aten.name_of(op).rstrip("_"), dense(aten.read_by(op, args, kwargs))
        outputs = dense(result) or dense(aten.written_by(op, args, kwargs))
        read, written = (
            [(x.untyped_storage(), bytes_of(x)) for x in each] for each in (inputs, outputs)
        )
        is_in_l2 = all(storage in self._warm for storage, _ in read)
        step = self._queued(torch_forecast(name, kernels, self._rates, is_in_l2))
        self._torch_ops.append(step)
        is_total = sum(size for _, size in written) < _FEW_BYTES < sum(size for _, size in read)
        self._flow.add(step, read, written, all(x.family in FUSABLE for x in kernels), is_total)
        self._leave_in_l2([storage for storage, _ in (*read, *written)])

    def _leave_in_l2(self, storages: list[Any]) -> None:
        self._warm = weakref.WeakSet(storages)
        if sum(each.nbytes() for each in self._warm) > self._rates.l2_bytes:
            self._warm.clear()

    def _queued(self, step: LaunchForecast) -> LaunchForecast:
        """The step in its place in the call. It comes timed as if it were the first."""
        is_first = not (self._launches or self._torch_ops)
        saved = 0 if is_first else self._rates.launch_us - self._rates.next_launch_us
        us, assumed, self._assumed = step.us - saved, self._assumed, []
        return replace(
            step,
            us=us,
            low_us=step.low_us * us / step.us,
            high_us=step.high_us * us / step.us,
            fixed_us=step.fixed_us - saved,
            assumptions=(*assumed, *step.assumptions),
            start_us=self._host.queued(us),
            caller=self._callers.current(),
        )


class Timer(Forecaster):
    """For a clock, which gives NaN where there is no forecast."""

    _has_failed = False

    def launched(self, session: Session, kernel: Any, grid: Any, bound: Bound) -> None:
        try:
            super().launched(session, kernel, grid, bound)
        except (Unforecastable, Fault):
            self._has_failed = True

    def us(self) -> float:
        return math.nan if self._has_failed else self.result().us or math.nan
