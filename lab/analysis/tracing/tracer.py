"""lab.trace: run a function, record its launches, and collect their findings."""

import contextlib
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from lab.analysis.tracing import uninitialised
from lab.analysis.tracing.launch_log import LaunchLog
from lab.analysis.tracing.limits import MOST_ELEMENTS, Meter, TooLarge, Usage, too_many_elements
from lab.analysis.tracing.races import find_races
from lab.analysis.tracing.trace import Finding, Launch, Trace
from lab.analysis.tracing.unwritten import Unwritten
from lab.executor import (
    Call,
    Fault,
    Loop,
    MemoryEvent,
    Observer,
    RefusedAccess,
    Value,
    distinct,
    executing,
    tensors_in,
)
from lab.executor.internals.functions import is_kernel

# Values, and with them stepping, are kept for launches of up to this many elements in all tensors,
SMALL_LAUNCH = 1 << 20
# until the launches of a trace have this many between them.
MOST_KEPT = 1 << 24


def trace(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Trace:
    """Call fn(*args, **kwargs), running the Triton kernels that it launches on the CPU.

    Every load, store and atomic is recorded, and each mistake in a kernel becomes a finding.
    Errors of fn's own Python code are raised as usual. An input past the limits in
    docs/executor.md raises a ValueError that says how to shrink it.
    """
    if is_kernel(fn) or not callable(fn):
        raise TypeError(
            f"lab.trace needs a function that launches a kernel, but got {type(fn).__name__}; "
            "try lab.trace(launcher, x), or lab.trace(kernel[grid], x, out, n, BLOCK=128)"
        )
    for tensor in tensors_in((*args, *kwargs.values())):
        if tensor.device.type == "cpu" and tensor.numel() > MOST_ELEMENTS:
            raise too_many_elements("an argument", tensor.numel())

    tracer, result, error = _Tracer(), None, None
    try:
        with contextlib.suppress(_Stopped), executing(tracer), tracer.unwritten:
            result = fn(*args, **kwargs)
    except Exception as raised:
        error = raised
    if tracer.refusal:
        raise tracer.refusal
    findings = tracer.findings
    if not tracer.stopped:
        left = uninitialised.result_findings(tracer.unwritten, result, tracer.launches)
        findings += _unexplained(left, findings)
    # A kernel's mistake can trip the code after it, such as a check of the result.
    if error is not None and not findings:
        raise error
    _warn_of_untraced(tracer)
    return Trace(None if tracer.stopped else result, tuple(tracer.launches), tuple(findings))


def _warn_of_untraced(tracer: "_Tracer") -> None:
    if tracer.on_gpu:
        message = f"{', '.join(tracer.on_gpu)} ran on the GPU, untraced; pass CPU tensors to trace"
        warnings.warn(message, stacklevel=3)
    elif not tracer.launches and os.environ.get("TRITON_INTERPRET") == "1":
        message = "kernels defined under TRITON_INTERPRET=1 cannot be traced; unset it and restart"
        warnings.warn(message, stacklevel=3)


def _unexplained(findings: Sequence[Finding], causes: Sequence[Finding]) -> list[Finding]:
    """Leave out garbage in memory that another finding is about: it is the same mistake."""
    blamed = [cause.tensor for cause in causes if cause.tensor is not None]
    return [
        finding
        for finding in findings
        if not any(
            finding.tensor and uninitialised.overlap(finding.tensor, other) for other in blamed
        )
    ]


class _Stopped(BaseException):
    """Ends the traced function, whatever `except Exception` it has."""


class _Tracer(Observer):
    def __init__(self) -> None:
        self.unwritten = Unwritten()
        self.launches: list[Launch] = []
        self.findings: list[Finding] = []
        self.on_gpu: dict[str, None] = {}
        self.stopped = False
        self.refusal: TooLarge | None = None
        self._usage, self._kept = Usage(), 0
        self._running = False

    def started(self, call: Call) -> None:
        if self.stopped:  # a bare `except:` swallowed the stop
            raise _Stopped
        self._meter = Meter(call, self._usage, self._refuse)
        elements = sum(buffer.span for buffer in call.memory.buffers)
        small = elements <= SMALL_LAUNCH and self._kept + elements <= MOST_KEPT
        self._kept += elements * small
        self._log, self._running = LaunchLog(call, small), True
        # By source line: the first guilty access, its lanes, and the offsets of all.
        self._garbage_reads: dict[Any, tuple[int, np.ndarray, list[np.ndarray]]] = {}

    def accessed(self, event: MemoryEvent) -> None:
        self._meter.accessed(event.lanes.size)
        access = self._log.add_access(event)
        if (guilty := uninitialised.follow(self.unwritten, event)) is not None:
            line, position = (access.site.line, access.tensor), len(self._log.accesses) - 1
            *_, offsets = self._garbage_reads.setdefault(line, (position, guilty, []))
            offsets.append(distinct(event.lanes.offsets[guilty]))

    def entered(self, loop: Loop) -> None:
        self._meter.entered(loop)

    def turned(
        self,
        loop: Loop,
        turn: tuple[int, ...],
        programs: np.ndarray,
        before: Sequence[Value],
        after: Sequence[Value],
    ) -> None:
        lanes = 0
        if len(programs):
            lanes = 8 * self._log.add_turn(loop, turn, programs, before, after).packed.size
        self._meter.turned(loop, turn[-1] + 1, int(programs[0]) if len(programs) else 0, lanes)

    def printed(self, line: str) -> None:
        self._log.printed.append(line)
        super().printed(line)

    def retired(self, programs: np.ndarray) -> None:
        self._meter.retired(programs)

    def finished(self) -> None:
        launch = self._close(finished=True)
        races = find_races(launch, len(self.launches) - 1)
        self._report([*races, *_unexplained(self._garbage_findings(), races)])

    def failed(self, fault: Fault) -> None:
        if self.stopped:
            raise _Stopped
        self.stopped = True
        number = position = tensor = None
        causes, refused = [], fault if isinstance(fault, RefusedAccess) else None
        if self._running:
            if fault.kind == "runaway" and not self._garbage_reads:
                self._log.cut_short()
            if refused:
                position = len(self._log.accesses)
                self._log.add_access(refused.access)
            launch, number = self._close(finished=False), len(self.launches) - 1
            tensor = launch.tensors[refused.access.buffer.name] if refused else None
            causes = self._garbage_findings()
        self._report(causes)
        # A garbage index, bound or lock leads to the others, and is the one to mend.
        if not causes or fault.kind == "unsupported":
            place = fault.site, number, fault.program, fault.lane, position, tensor
            offsets = refused.offsets if refused else np.zeros(0, np.int64)
            self._report([Finding(fault.kind, fault.problem, fault.remedy, *place, offsets)])
        raise _Stopped

    def passed_through(self, name: str) -> None:
        self.on_gpu[name] = None

    def _close(self, finished: bool) -> Launch:
        self._running, self._usage = False, self._meter.usage()
        del self._meter  # it refers back to this, which would keep a dropped trace in memory
        self.launches.append(self._log.launch(finished))
        return self.launches[-1]

    def _garbage_findings(self) -> list[Finding]:
        launch, number = self.launches[-1], len(self.launches) - 1
        return [
            uninitialised.read_finding(
                launch, number, position, guilty, distinct(np.concatenate(offsets))
            )
            for position, guilty, offsets in self._garbage_reads.values()
        ]

    def _report(self, findings: Sequence[Finding]) -> None:
        """A kernel that is launched many times is told of each mistake once."""
        seen = {(f.kind, f.site, f.other_site) for f in self.findings}
        self.findings += [f for f in findings if (f.kind, f.site, f.other_site) not in seen]

    def _refuse(self, refusal: TooLarge) -> NoReturn:
        self.stopped, self.refusal = True, refusal
        raise _Stopped
