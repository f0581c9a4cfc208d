"""The Session, which runs every call. Each of the lab's tools is a preset of it.

A launch goes to the executor, as much of it as the preset says, and a torch op is computed or
stood in for. Here too an autotuner's config is chosen.
"""

import contextlib
import copy
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NoReturn

from lab.executor import (
    Call,
    Route,
    Router,
    current_route,
    prepare,
    resolve_grid,
    routed,
    run_programs,
    tensors_in,
)
from lab.ir.cards import Card, current_card, using_card
from lab.ir.compiling import bind
from lab.ir.faults import Fault
from lab.ir.internals import autotuners, launchers
from lab.ir.internals.frontend import Bound
from lab.runtime import aten, undo
from lab.runtime.check import Check
from lab.runtime.clock import Clock, Listener, warn
from lab.runtime.limits import OverLimit, TooLarge
from lab.runtime.recorder import Recorder
from lab.runtime.records import Trace
from lab.runtime.sampling import Sample
from lab.runtime.sandbox import Budget, Sandbox
from lab.runtime.virtual import driver
from lab.runtime.virtual.entering import entered, lenient_machine
from lab.runtime.virtual.machine import Machine
from lab.runtime.virtual.operators import dispatching


class _Stopped(BaseException):
    """Ends the traced function, whatever `except Exception` it has."""


@dataclass(eq=False)
class Session(Router):
    # How much of a launch runs; in a look, at most a sample. Past a trace's limits "all" refuses,
    # and "any size" checks a sample and then runs it all. With "none", only the listener hears.
    runs: Literal["all", "any size", "none"] = "all"
    recorder: Recorder | None = None  # with none, nothing is checked
    listener: Listener | None = None
    clock: Clock = field(default_factory=Clock)
    tunes: bool = False  # whether an autotuner goes by the clock, or takes its first config
    # After a fault is recorded: end the call, raise it, or launch again with no checks.
    on_fault: Literal["stop", "raise", "go on"] = "stop"
    after_launch: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        self.is_trial = self._is_stopped = False
        self._refusal = ""
        self._lock = threading.RLock()  # the threads of a virtual GPU share one stream
        self._cleanup, self._lent = contextlib.ExitStack(), set[Any]()

    def call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """To `fn`, CPU and meta tensors pass for a GPU's, and nothing is refused for its device."""
        with self._entered(lenient_machine(args, kwargs)):
            return fn(*args, **kwargs)

    def look(self, tool: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As `call`, on inputs of any size and device, and changing nothing."""
        with contextlib.closing(Sandbox(tool)) as sandbox, using_card(card_under(args, kwargs)):
            args, kwargs = sandbox.adopt((args, kwargs))
            with self._entered(lenient_machine(args, kwargs, sandbox=sandbox)):
                return fn(*args, **kwargs)

    def virtual_gpu(self) -> contextlib.AbstractContextManager[None]:
        """Inside, this thread and those that it starts are on a machine with the current card."""
        return self._entered(Machine(strict=True))

    def trace(self, call: Callable[[], Any]) -> Trace:
        """What the recorder has of `call`, which is to come in by one of the ways above."""
        assert self.recorder is not None
        result = error = None
        try:
            with contextlib.suppress(_Stopped):
                result = call()
        except Exception as raised:
            error = raised
        if self._refusal:
            raise TooLarge(self._refusal)
        trace = self.recorder.take(None if self._is_stopped else result, error, self._is_stopped)
        # A mistake, or a result that was never computed, can trip the code after the launch.
        if error and not (trace.findings or any(launch.sampled for launch in trace.launches)):
            raise error
        return trace

    @contextlib.contextmanager
    def within(self, budget: Budget, maker: str) -> Iterator[Sandbox]:
        """Values are true up to the first step over budget, and made up from there to the end."""
        outer = self.machine.sandbox
        self.machine.sandbox = sandbox = self.sandbox or Sandbox(maker, budget)
        try:
            yield sandbox
        finally:
            self.machine.sandbox = outer
            if sandbox is not outer:
                sandbox.close()

    @contextlib.contextmanager
    def changed(self, **changes: Any) -> Iterator["Session"]:
        """Inside, this thread stays on the same machine, with other settings."""
        vars(other := copy.copy(self)).update(changes)
        with routed(Route(other)), dispatching():
            yield other

    def aside(self, **changes: Any) -> contextlib.AbstractContextManager["Session"]:
        """For trial runs, which the caller did not ask for and does not hear of."""
        unheard = dict.fromkeys(("recorder", "listener", "after_launch"))
        return self.changed(**unheard | changes, on_fault="stop", is_trial=True)

    @property
    def sandbox(self) -> Sandbox | None:
        """While values are being made up."""
        sandbox = self.machine.sandbox
        return sandbox if sandbox and sandbox.is_active else None

    def assume(self, sentence: str) -> None:
        """Say, wherever the result is shown, that the call did not go as it would on the card."""
        for hearer in self.recorder, self.listener:
            if hearer:
                hearer.assume(sentence)
        if self._is_strict:
            warn(sentence)

    def prepare(self, kernel: Any, grid: Any, bound: Bound) -> Call:
        """The launch, ready to run, with its writes noted in the open undo logs."""
        sandbox = self.sandbox
        call = prepare(kernel, grid, bound, sandbox.adopt if sandbox else lambda x: x)
        if logs := (*undo.open_logs(), *([sandbox.undo] if sandbox else [])):
            call.memory.before_write = partial(undo.before_store, logs)
        return call

    # What the executor's hook and torch's dispatcher ask.

    @property
    def unusable(self) -> tuple[type[Exception], ...]:  # type: ignore[override]
        return launchers.UNUSABLE if self._is_strict else ()

    def takes(self, arguments: Any) -> bool:
        return self._is_strict or self.sandbox is not None or super().takes(arguments)

    def passed_through(self, kernel: Any, grid: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if self.recorder:
            sizes = resolve_grid(kernel, grid, bind(kernel, args, kwargs))
            self.recorder.unchecked(kernel.__name__, sizes, "it ran on a real GPU")

    def bind(self, kernel: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Bound:
        with driver.as_triton_raises() if self._is_strict else self._recording_refusals():
            return bind(kernel, args, kwargs)

    def warm_up(self, kernel: Any, bound: Bound) -> Any:
        return (driver.compiled if self._is_strict else driver.handle)(kernel, bound)

    def launch(self, kernel: Any, grid: Any, bound: Bound) -> Any:
        if self._is_stopped:  # a bare `except:` swallowed the stop
            raise _Stopped
        with self._lock:
            self._mind_budget(bound.named)
            handle = driver.admit(kernel, grid, bound) if self._is_strict else None
            if self.listener:
                with contextlib.nullcontext() if self.runs == "none" else undo.undoing():
                    self.listener.launched(self, kernel, grid, bound)
            if self.runs != "none":
                self.clock.count(self, kernel, grid, bound)
                if not (self.recorder and self._check(self.recorder, kernel, grid, bound)):
                    self._run_unchecked(self.prepare(kernel, grid, bound))
        return handle or driver.handle(kernel, bound)

    def ranked(
        self, tuner: Any, configs: list[Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> list[Any]:
        with self._lock:
            self._mind_budget((args, kwargs))
            if (self.tunes or self.sandbox) and tuner not in self._lent:
                self._lent.add(tuner)  # a real GPU must not inherit the choice
                self._cleanup.enter_context(autotuners.lent(tuner, afresh=self.tunes))
            if self.recorder and not self._is_stopped:
                configs = self.recorder.usable(self._trial, tuner, configs, args, kwargs)
            best = autotuners.lent_choice(tuner, args, kwargs)
            if best is None and self.tunes and len(configs) > 1:
                launch = partial(launchers.run_config, tuner, args=args, kwargs=kwargs)
                times = {c: self.clock.forecast_us(self, partial(launch, c)) for c in configs}
                with self.aside():
                    best = autotuners.choose(tuner, times, args, kwargs)
                if self.listener:
                    self.listener.tuned(times, best)
        return sorted(configs, key=lambda config: config is not best)

    def compute(self, op: Any, args: Any, kwargs: Any) -> Any:
        if self.machine.sandbox and not self.machine.sandbox.is_active:
            self.machine.sandbox.mind(tensor_bytes=aten.bytes_made(op, args, kwargs))
        if self.sandbox:
            result = self.sandbox.compute(op, args, kwargs)
        else:
            for tensor in aten.written_by(op, args, kwargs) if undo.open_logs() else ():
                undo.before_op(undo.open_logs(), tensor, not aten.moves_no_values(op))
            result = (self.recorder.compute if self.recorder else aten.run)(op, args, kwargs)
            for log in undo.open_logs():
                log.spared.update(undo.new_storages((args, kwargs), result))
        if self.listener:
            self.listener.computed(op, args, kwargs, result)
        return result

    @property
    def _is_strict(self) -> bool:
        """Whether a launch is refused as a GPU's driver would, and with Triton's own errors."""
        return (
            self.machine.strict
            and self.machine.present
            and not self.is_trial
            and not current_route().accepts_cpu
        )

    @contextlib.contextmanager
    def _entered(self, machine: Machine) -> Iterator[None]:
        self.machine, machine.clock = machine, self.clock
        with entered(machine), self._cleanup, routed(Route(self)), dispatching():
            yield

    def _trial(self, call: Callable[[], Any], checks: Sequence[Check]) -> Trace:
        with self.aside(recorder=Recorder(checks)) as trial:
            return trial.trace(call)

    def _check(self, recorder: Recorder, *launch: Any) -> bool:
        """Whether the launch is done with. If not, its writes have been put back."""
        try:
            if self.runs == "any size":
                return self._check_any_size(recorder, *launch) or self.is_trial
            self._record(recorder, *launch, is_sample=self.sandbox is not None)
            if recorder.has_failed_to_compile:
                self._stop()
            return True
        except OverLimit as limit:
            self._stop(str(limit))
        except Fault:
            if self.on_fault == "stop":
                self._stop()
            if self.on_fault == "raise":
                raise
            return False
        finally:
            if self.after_launch:
                self.after_launch()

    def _check_any_size(self, recorder: Recorder, kernel: Any, grid: Any, bound: Bound) -> bool:
        effort = math.inf
        for is_sample in (True,) if self.sandbox else (False, True):
            with undo.undoing() as log:
                try:
                    sample = self._record(recorder, kernel, grid, bound, is_sample=is_sample)
                except OverLimit as limit:
                    if is_sample:
                        sizes = resolve_grid(kernel, grid, bound)
                        recorder.unchecked(kernel.__name__, sizes, str(limit))
                    continue
                if self.sandbox or not (sample and sample.is_partial):
                    log.pop_all()
                    return True
                effort = sample.whole_effort()
        if self.machine.sandbox and not self.is_trial:
            self.machine.sandbox.mind(launch_effort=effort)
        return False

    def _record(self, recorder: Recorder, *launch: Any, is_sample: bool) -> Sample | None:
        with self._recording_refusals():
            call, sandbox = self.prepare(*launch), self.sandbox
        sample = Sample(call, sandbox.origin if sandbox else lambda _: "") if is_sample else None
        try:
            recorder.record(call, sample)
        finally:
            if sandbox and sample:
                recorder.assume(*sandbox.assumptions(call))
                sandbox.launched(call, is_whole=not sample.is_partial)
        return sample

    def _run_unchecked(self, call: Call) -> None:
        for check in self.recorder.checks if self.recorder else ():
            check.missed(call)
        if self.sandbox:
            self.sandbox.launched(call, is_whole=False)
        else:
            run_programs(call, None)

    @contextlib.contextmanager
    def _recording_refusals(self) -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            if self.recorder:
                self.recorder.refused(fault)
                if self.on_fault == "stop":
                    self._stop()
            raise

    def _stop(self, refusal: str = "") -> NoReturn:
        self._is_stopped, self._refusal = True, refusal
        raise _Stopped

    def _mind_budget(self, arguments: Any) -> None:
        if self.machine.sandbox and not self.sandbox:
            elements = sum(tensor.numel() for tensor in tensors_in(arguments))
            self.machine.sandbox.mind(launch_elements=elements)


def card_under(*arguments: Any) -> Card | None:
    """The current card as the first GPU among the arguments decides it; None if there is none."""
    return next((current_card(x.device) for x in tensors_in(arguments) if x.is_cuda), None)
