"""The virtual GPU's time, which only the forecasts of launches advance."""

import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from lab.executor.cards import current_card
from lab.executor.internals.frontend import Bound

# Of a kernel, its grid and its arguments: microseconds, or NaN.
Forecaster = Callable[[Any, tuple[int, int, int], Bound], float]


class Clock:
    def __init__(self, forecast: Forecaster | None = None) -> None:
        self.forecast = forecast
        self._launches_us: list[float] = []
        self._stamps: weakref.WeakSet[Stamp] = weakref.WeakSet()
        self._announced = False

    def stamp(self) -> "Stamp":
        self._stamps.add(stamp := Stamp(len(self._launches_us)))
        return stamp

    def count(self, kernel: Any, grid: tuple[int, int, int], bound: Bound) -> None:
        """A forecast takes a full compile, so it is made only while something may ask for it."""
        if self._stamps and self.forecast:
            self._launches_us.append(self.forecast(kernel, grid, bound))

    def ms_between(self, start: "Stamp", end: "Stamp") -> float:
        self.announce()
        first, last = sorted((start.launches, end.launches))
        total = sum(self._launches_us[first:last]) / 1000 if first < last else math.nan
        return math.copysign(total, end.launches - start.launches)

    def announce(self) -> None:
        if self._announced:
            return
        self._announced = True
        if self.forecast is None:
            message = "Nothing is timed without a GPU, so times here are NaN. Try lab.forecast."
        else:
            message = (
                f"Times on the virtual {current_card().name} are forecasts, not measurements, and "
                "so are an autotuner's choices. They count Triton's kernels alone: torch's own "
                "ops are left out, and a time with no forecast is NaN."
            )
        warnings.warn(message, stacklevel=1)


class Stamp:
    def __init__(self, launches: int) -> None:
        self.launches = launches


def do_bench(
    clock: Clock,
    fn: Callable[[], Any],
    grad_to_none: Any = None,
    quantiles: Any = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """What triton.testing.do_bench returns, from one run of `fn`."""
    for tensor in grad_to_none or ():
        tensor.grad = None
    start = clock.stamp()
    fn()
    ms = clock.ms_between(start, clock.stamp())
    if quantiles is not None:
        return ms if len(quantiles) == 1 else [ms] * len(quantiles)
    return [ms] if return_mode == "all" else ms
