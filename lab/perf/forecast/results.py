"""What a forecast says, as plain frozen data. Every time is in microseconds."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class LineShare:
    line: int
    text: str
    share: float  # of the resource's time


@dataclass(frozen=True)
class ResourceBound:
    """The time that the launch would take if only this resource held it back."""

    name: str  # "DRAM", "L2", "latency", ...
    us: float
    why: str  # the work over the rate, in a sentence
    lines: tuple[LineShare, ...] = ()  # those that load it most, the heaviest first


@dataclass(frozen=True, repr=False)
class Advice:
    message: str
    kwargs: dict[str, Any] | None = None  # the call's keywords to change, if that is the change
    us: float | None = None  # the call's forecast with the change, if it could be tried
    line: int | None = None
    view: str = "compiler"  # that shows the cause

    def __repr__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Code:
    """What the compiler made of a kernel, for each thread."""

    registers: int | None
    spill_bytes: int | None
    load_bytes: tuple[int, ...]  # the widths of its loads from global memory


@dataclass(frozen=True)
class Fusion:
    """A run of torch's ops that one kernel could replace. The times are for all `count` of it."""

    ops: tuple[str, ...]
    callers: tuple[str, ...]
    count: int
    us: float
    fused_us: float  # if that kernel moved its inputs and results at the memory's speed


@dataclass(frozen=True)
class LaunchForecast:
    name: str
    grid: tuple[int, ...]  # () for a torch op
    us: float
    low_us: float
    high_us: float
    fixed_us: float  # what any launch costs; part of `us`
    bounds: tuple[ResourceBound, ...]  # the longest first
    hints: tuple[Advice, ...] = ()  # the advice that cannot be tried
    assumptions: tuple[str, ...] = ()
    start_us: float = 0  # on the card, from the start of the call, with the waits for the host
    caller: str = ""  # the module, or else the line, that it comes from
    code: Code | None = None  # None for a torch op

    @property
    def limit(self) -> str:
        return self.bounds[0].name if self.bounds[0].us > self.fixed_us else "launch overhead"


@dataclass(frozen=True, repr=False)
class Forecast:
    """A whole call. It comes from the model, and is no measurement."""

    card: str
    caveat: str  # what has not been compared with a real card, if anything
    launches: tuple[LaunchForecast, ...]  # the Triton kernels
    torch_ops: tuple[LaunchForecast, ...] = ()
    idle_us: float = 0  # while the card waits for the host
    peak_bytes: int = 0
    fusions: tuple[Fusion, ...] = ()
    adviser: Callable[..., tuple[Advice, ...]] | None = field(default=None, compare=False)

    @property
    def checked(self) -> bool:
        return not self.caveat

    @functools.cached_property
    def advice(self) -> tuple[Advice, ...]:
        """What to change. It is tried when first asked for, which takes a compile for each try."""
        if self.adviser is None:
            raise ValueError("a copy of a forecast has no call to try; ask lab.forecast again")
        return self.adviser()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"adviser": None}  # which holds the call's code and tensors

    @functools.cached_property
    def steps(self) -> tuple[LaunchForecast, ...]:
        return tuple(sorted((*self.launches, *self.torch_ops), key=lambda step: step.start_us))

    @property
    def us(self) -> float:
        return sum(step.us for step in self.steps)

    @property
    def with_host_us(self) -> float:
        return self.us + self.idle_us

    @property
    def host_remark(self) -> str:
        if len(self.steps) < 2 or self.idle_us < self.us / 2:
            return ""
        return (
            f"The host is the limit: with it, the call takes about {rounded(self.with_host_us)} "
            "µs. A CUDA graph would lift that."
        )

    @property
    def low_us(self) -> float:
        return sum(step.low_us for step in self.steps)

    @property
    def high_us(self) -> float:
        return sum(step.high_us for step in self.steps)

    @property
    def limit(self) -> str:
        """What bounds the launches that take most of the time."""
        times: dict[str, float] = {}
        for step in self.steps:
            times[step.limit] = times.get(step.limit, 0) + step.us
        return max(times, key=times.__getitem__, default="nothing")

    @property
    def assumptions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each for step in self.steps for each in step.assumptions))

    def save_timeline(self, path: str | Path) -> None:
        """As JSON in the Trace Event Format, which Perfetto opens."""
        track = {"pid": 0, "tid": 0}
        title = {"name": f"Forecast for the {self.card}, not measured"}
        events, end = [], 0.0
        for step in self.steps:
            # Perfetto drops a step that overlaps the last in whole nanoseconds. Eighths are exact.
            start = max(end, round(8 * step.start_us) / 8)
            end = round(8 * (step.start_us + step.us)) / 8
            span = {"ph": "X", "name": step.name, "ts": start, "dur": end - start}
            about = {"cat": "forecast", "args": {"from": step.caller, "limit": step.limit}}
            events.append(track | span | about)
        naming = track | {"ph": "M", "name": "process_name", "args": title}
        Path(path).write_text(json.dumps({"traceEvents": [naming, *events]}))

    def __repr__(self) -> str:
        headline = (
            f"Forecast for the {self.card}: about {rounded(self.us)} µs "
            f"({rounded(self.low_us)} to {rounded(self.high_us)}), limited by {self.limit}."
        )
        return "\n".join(filter(None, [headline, self.caveat, self.host_remark, *self.assumptions]))


def rounded(us: float) -> str:
    """No more digits than a forecast can bear."""
    return f"{float(f'{us:.3g}'):,.{int(us < 10)}f}"
