"""A session's time, which comes from forecasts alone."""

import math
import warnings
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lab.executor import launch_bound, tensors_in
from lab.ir.cards import current_card
from lab.ir.faults import Fault
from lab.ir.internals.frontend import Bound
from lab.runtime.sandbox import Budget
from lab.runtime.undo import undoing

if TYPE_CHECKING:
    from lab.runtime.session import Session

# Benchmarks are sized for a GPU, so past this a launch is only sampled, unless its result is kept.
BENCHMARKS = Budget(launch_elements=1 << 23)


class Listener:
    """Hears of each launch before it runs, or instead, and of each torch op afterwards."""

    times_torch = False  # if so, it must hear of torch's ops as the card would run them

    def launched(self, session: "Session", kernel: Any, grid: Any, bound: Bound) -> None:
        """One that runs nothing of the launch leaves its outputs untrue."""
        if sandbox := session.sandbox:
            try:
                sandbox.launched(session.prepare(kernel, grid, bound), is_whole=False)
            except Fault:
                sandbox.skipped(tensors_in(bound.named), kernel)

    def computed(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        pass

    def tuned(self, times_us: dict[Any, float], best: Any) -> None:
        """An autotuner has chosen for the next launch."""

    def entered_compiled_code(self) -> None:
        pass

    def assume(self, sentence: str) -> None:
        """About the next launch or op."""

    def us(self) -> float:
        """The time of all that it has heard, or NaN."""
        return math.nan


class Stamp:
    def __init__(self, launches: int) -> None:
        self.launches = launches


class Clock:
    def __init__(self, new_timer: Callable[[], Listener] = Listener) -> None:
        self._new_timer = new_timer
        self._launches_us: list[float] = []
        self._stamps: weakref.WeakSet[Stamp] = weakref.WeakSet()
        self._announced = False

    def forecast_us(self, session: "Session", launch: Callable[[], Any]) -> float:
        """Without running it."""
        if session.machine.strict:
            self._announce(is_strict=True)
        timer = self._new_timer()
        try:
            with undoing(), session.aside(runs="none", listener=timer):
                launch()
        except Fault:
            return math.nan
        return timer.us()

    def stamp(self) -> Stamp:
        self._stamps.add(stamp := Stamp(len(self._launches_us)))
        return stamp

    def count(self, session: "Session", kernel: Any, grid: Any, bound: Bound) -> None:
        """A forecast takes a full compile, so it is made only while an event may ask for it."""
        if self._stamps and session.machine.strict and not session.is_trial:
            us = self.forecast_us(session, lambda: launch_bound(kernel, grid, bound))
            self._launches_us.append(us)

    def ms_between(self, start: Stamp, end: Stamp) -> float:
        self._announce(is_strict=self._new_timer is not Listener)
        first, last = sorted((start.launches, end.launches))
        total = sum(self._launches_us[first:last]) / 1000 if first < last else math.nan
        return math.copysign(total, end.launches - start.launches)

    def do_bench(
        self,
        session: "Session",
        fn: Callable[[], Any],
        grad_to_none: Any = None,
        quantiles: Any = None,
        return_mode: str = "mean",
    ) -> float | list[float]:
        """What triton.testing.do_bench returns."""
        self._announce(session.machine.strict)

        def run() -> None:
            for tensor in grad_to_none or ():
                tensor.grad = None
            fn()

        if session.machine.strict:
            with session.within(BENCHMARKS, "do_bench") as sandbox:
                run()  # which fills the function's caches
                ms = self._time_us(session, run) / 1000
            if sandbox is not session.sandbox and sandbox.has_survivors():
                run()
        else:
            ms = math.nan
            run()
        if quantiles is not None:
            return ms if len(quantiles) == 1 else [ms] * len(quantiles)
        return [ms] if return_mode == "all" else ms

    def _time_us(self, session: "Session", run: Callable[[], None]) -> float:
        """Of a second run, after which the caller's tensors are as one run leaves them."""
        with undoing("older"), session.changed(listener=(timer := self._new_timer())):
            run()
        return timer.us()

    def _announce(self, is_strict: bool) -> None:
        if self._announced:
            return
        self._announced = True
        warn(
            f"Times on the virtual {current_card().name} are forecasts, not measurements, and "
            "autotuners choose by them. A time with no forecast is NaN. Events count only Triton's "
            "kernels. do_bench runs a large launch on the CPU only if its result is kept, which "
            "can take minutes."
            if is_strict
            else "Nothing is timed inside a trace or a report, so its times are NaN."
        )


def warn(message: str) -> None:
    """It is about no line of code."""
    warnings.warn_explicit(message, UserWarning, "virtual GPU", 0)
