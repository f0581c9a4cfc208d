"""Runs a call on one input, beside what it must agree with."""

import contextlib
import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves
from triton import CompilationError

from lab.checks.inputs.arguments import Arguments
from lab.checks.inputs.gradients import Backward
from lab.checks.plainly_wrong import OF_TF32, PlainlyWrong, nudged, rounding_of, size_of
from lab.checks.registry import all_checks
from lab.checks.results import parts_of
from lab.checks.shared_results import snapshot, stores_to
from lab.executor import SHORTEN_THE_GRID, silenced, tensors_in
from lab.ir.internals.frontend import Bound
from lab.ir.internals.functions import python_function
from lab.runtime.clock import Listener
from lab.runtime.limits import TooLarge
from lab.runtime.recorder import Recorder
from lab.runtime.records import Finding, Trace
from lab.runtime.sandbox import Budget
from lab.runtime.session import Session
from lab.runtime.undo import seeded
from lab.tools.check.verdict import Outcome
from lab.tools.compare import Comparison, compare_trace, explained

Parts = dict[str, Any]
_TRIAL_LANES = 1 << 21  # for an autotuner's other configs, on each input but the given one
_BUDGET = Budget(tensor_bytes=2**26, undoes=False)  # a result may grow with the square of a size
_GO_BETWEENS = (
    "lab.executor",
    "lab.runtime",
    "lab.ir",
    "lab.tools",
    "lab.checks",
    "triton.",
    "torch.",
)


class Launched(NamedTuple):
    kernel: str
    line: int | None  # the launcher's
    constants: dict[str, Any]  # its tl.constexpr arguments
    is_guarded: bool  # whether the launcher chose the device


@dataclass
class Launches(Listener):
    heard: list[Launched] = field(default_factory=list)

    def launched(self, session: Session, kernel: Any, grid: Any, bound: Bound) -> None:
        named = {each.name: bound.named[each.name] for each in kernel.params if each.is_constexpr}
        line = _launchers_line(python_function(kernel).__code__.co_filename)
        self.heard.append(Launched(kernel.__name__, line, named, session.machine.guards > 0))


def _launchers_line(kernels_file: str) -> int | None:
    """A library may have go-betweens of its own, so a frame beside the kernel is preferred."""
    frames = []
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        if (module := frame.f_globals.get("__name__", "")) == __name__:
            break
        if not module.startswith(_GO_BETWEENS):
            frames.append(frame)
    frames.sort(key=lambda frame: frame.f_code.co_filename != kernels_file)
    return frames[0].f_lineno if frames else None


@dataclass(frozen=True)
class Run:
    outcome: Outcome
    reason: str = ""
    comparison: Comparison | None = None
    launches: tuple[Launched, ...] = ()
    parts: Parts = field(default_factory=dict)
    error: Exception | None = None  # that refused the input
    written: frozenset[str] = frozenset()  # the arguments that it wrote to
    again: Callable[[], "Run"] | None = None

    def explained(self) -> "Run":
        """With its causes, which take more runs."""
        if self.comparison is None or (again := self.again) is None:
            return self
        return replace(self, comparison=explained(self.comparison, lambda: again().comparison))


class Runner:
    def __init__(
        self, fn: Callable[..., Any], reference: Any, rtol: float | None, atol: float | None
    ) -> None:
        self.fn, self.reference, self._tolerances = fn, reference, (rtol, atol)
        self.share = 0.0  # of the values' size, which counts as rounding
        self.has_reference_gradient = reference is not None
        self.has_skipped_configs = False
        self._usual: dict[str, float] = {}
        self._has_run = False  # the given input, which the card must not refuse

    def run(self, arguments: Arguments, backward: Backward | None = None) -> Run:
        """With no reference, a call must agree with itself on contiguous tensors."""
        is_referred = self.reference and (backward is None or self.has_reference_gradient)
        expect = partial(self._expected, is_referred, backward)
        launches, expected, tensors = Launches(), None, dict[str, torch.Tensor]()
        try:
            if is_referred:
                expected = expect(arguments)
            checks = all_checks(_TRIAL_LANES) if self._has_run else all_checks()
            session = Session(recorder=Recorder(checks), listener=launches)
            traced = self._traced(
                session, partial(_call, session, self.fn, arguments, backward, tensors)
            )
        except TooLarge as limit:
            return Run("not tried", limit.args[0])
        except Exception as error:
            who = "The reference" if is_referred and expected is None else "It"
            return Run("refused", f"{who} raises {type(error).__name__}: {error}", error=error)
        for finding in traced.findings:
            if finding.kind == "unsupported":
                return Run("not tried", finding.problem)
            is_a_limit = finding.kind == "out-of-resources" or finding.remedy == SHORTEN_THE_GRID
            if is_a_limit and self._has_run:
                return Run("refused", f"The card refuses it. {finding.problem}")
        self.has_skipped_configs |= any(each.checked < each.total for each in traced.tunings)
        parts, self._has_run = _parts(traced.result, backward), True
        if not is_referred and not traced.findings and _has_plain_twin(arguments, backward):
            expected = self._attempt(expect, arguments)
        comparison = Comparison(traced)
        if expected is not None:
            comparison = self._compared(traced, parts, expected, arguments, expect)
        outcome: Outcome = "right" if comparison.passed else "wrong"
        written = frozenset(name for name, x in tensors.items() if stores_to(traced, x))
        again = partial(self.run, arguments, backward)
        return Run(outcome, "", comparison, tuple(launches.heard), parts, None, written, again)

    def _traced(self, session: Session, call: Callable[[], Any]) -> Trace:
        try:
            return session.trace(call)
        except CompilationError as error:  # of a launcher that compiles by hand, with warmup
            if not self._has_run:
                raise
            return Trace(None, (), (not_compiled(error),))

    def is_random(self, arguments: Arguments) -> bool:
        """Whether the reference draws random numbers."""
        args, kwargs = arguments.fresh()
        with torch.random.fork_rng(devices=[]), contextlib.suppress(Exception):
            before = torch.get_rng_state()
            Session().call(_with_known_keywords, self.reference, *args, **kwargs)
            return not torch.equal(before, torch.get_rng_state())
        return False

    def answer(self, arguments: Arguments, backward: Backward | None = None) -> Parts | None:
        """The call's own, unchecked."""
        return self._attempt(partial(self._expected, False, backward), arguments)

    def _expected(self, is_referred: Any, backward: Backward | None, arguments: Arguments) -> Parts:
        fn = partial(_with_known_keywords, self.reference) if is_referred else self.fn
        if not is_referred:
            plain = (x.contiguous().clone() if torch.is_tensor(x) else x for x in arguments.values)
            arguments = replace(arguments, values=tuple(plain))
        backward = backward and replace(backward, is_plain=True)
        return snapshot(_parts(_call(Session(), fn, arguments, backward, {}), backward))

    def _attempt(self, expect: Callable[[Arguments], Parts], arguments: Arguments) -> Parts | None:
        try:
            return expect(arguments)
        except Exception:
            return None

    def _compared(
        self, traced: Trace, parts: Parts, expected: Parts, arguments: Arguments, expect: Any
    ) -> Comparison:
        if traced.result is None and traced.findings:
            return Comparison(traced)
        inputs, outputs = list(arguments.tensors.values()), tensors_in(list(expected.values()))
        is_tf32 = any(note.kind == "precision" and "TF32" in note.problem for note in traced.notes)
        self.share = max(self.share, rounding_of([*inputs, *outputs]), OF_TF32 if is_tf32 else 0)
        for label in (label for label, x in expected.items() if torch.is_tensor(x)):
            self._usual.setdefault(label, size_of(expected[label]))

        def nudge(way: int) -> Parts | None:
            values = tuple(nudged(x, way) for x in arguments.values)
            return self._attempt(expect, replace(arguments, values=values))

        floats = [x for x in inputs if x.is_floating_point() and x.itemsize > 1]
        check = PlainlyWrong(
            expected,
            *self._tolerances,
            share=self.share,
            usual=self._usual,
            passes_nan_on=any(x.isnan().any() for x in floats),
            has_masked_row=any(x.dim() > 1 and x.numel() and x[0].isneginf().all() for x in floats),
            has_finite_inputs=all(x.isfinite().all() for x in floats),
            nudge=nudge,
        )
        return compare_trace(traced, check, parts)


def not_compiled(error: CompilationError) -> Finding:
    reason = str(error).splitlines()[-1].rstrip(".")
    return Finding("does-not-compile", f"Triton cannot compile the kernel: {reason}.", "")


def _call(
    session: Session, fn: Any, arguments: Arguments, backward: Backward | None, tensors: Parts
) -> Any:
    """It fills `tensors` with its copies. Those are the result of a function that returns none."""
    args, kwargs = arguments.fresh()
    named = zip(arguments.names, tree_leaves((args, kwargs)), strict=True)
    tensors |= {name: x for name, x in named if torch.is_tensor(x)}

    def forward() -> Any:
        result = fn(*args, **kwargs)
        return _Written(tensors) if result is None else result

    def within_budget(_: Parts) -> Any:
        with session.within(_BUDGET, "lab.check") as sandbox:
            try:
                return backward.run(forward, tensors) if backward else forward()
            finally:
                if sandbox.is_active:
                    raise TooLarge(f"It is too large: {sandbox.reason}.")

    with seeded(), silenced():
        return session.call(within_budget, tensors)


class _Written(dict[str, torch.Tensor]):
    pass


def _parts(result: Any, backward: Backward | None) -> Parts:
    is_labelled = result is not None and (backward or isinstance(result, _Written))
    return dict(result if is_labelled else parts_of(result, "result"))


def _has_plain_twin(arguments: Arguments, backward: Backward | None) -> bool:
    is_odd = any(not x.is_contiguous() or x.storage_offset() for x in arguments.tensors.values())
    return is_odd or bool(backward and (backward.layout or backward.passes > 1))


def _with_known_keywords(reference: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A launcher's BLOCK means nothing to its reference."""
    try:
        parameters = inspect.signature(reference).parameters
    except ValueError:  # one of torch's
        known = {name: x for name, x in kwargs.items() if name.islower() and "num_" not in name}
    else:
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        known = {name: x for name, x in kwargs.items() if takes_any or name in parameters}
    return reference(*args, **known)
