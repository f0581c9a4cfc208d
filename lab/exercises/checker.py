"""Judges an answer: every case from the smallest up, and then the budgets."""

import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import torch

from lab.analysis.tracing.limits import TooLarge
from lab.analysis.tracing.trace import Finding, Trace
from lab.analysis.tracing.tracer import trace
from lab.exercises.answers import UnusableAnswer, as_kernel, match_parameters
from lab.exercises.cases import Case, Draw, Sizes, describe, smallest_first
from lab.exercises.problem import Problem


@dataclass(frozen=True)
class Attempt:
    """An answer's run on one case."""

    sizes: Sizes
    case: Case
    names: Mapping[str, str]  # what the answer calls each of the case's arguments
    trace: Trace

    @property
    def findings(self) -> list[Finding]:
        """All but those for holes left in an output, which are better shown as wrong elements."""
        findings = self.trace.findings
        return [f for f in findings if f.kind != "uninitialised" or f.program is not None]

    def unwritten(self, name: str) -> torch.Tensor:
        """True where the kernel left an output as torch.empty made it."""
        output, launch = self.case.outputs[name], self.trace.launches[0]
        left = torch.full((output.expected.numel(),), output.start is None)
        left[launch.touches(self.names[name], ("store", "atomic")).offsets] = False
        return left.view(output.expected.shape)

    def wrong(self, name: str) -> torch.Tensor:
        return self.case.outputs[name].wrong(self.trace.result[name]) | self.unwritten(name)


@dataclass(frozen=True, repr=False)
class Verdict:
    exercise: Problem
    passed: bool
    message: str
    attempt: Attempt | None = None  # the case to draw
    view: str | None = None  # for a broken budget, the view that shows where it went

    def __bool__(self) -> bool:
        return self.passed

    @property
    def headline(self) -> str:
        return f"{self.exercise.name}: {'passed' if self.passed else 'not solved yet'}"

    def __repr__(self) -> str:
        return f"{self.headline}. {self.message}"


def check(exercise: Problem, answer: object) -> Verdict:
    try:
        kernel = as_kernel(answer, exercise.name)
        names = match_parameters(kernel, as_kernel(exercise.starter, exercise.name))
        return _judge(exercise, kernel, names)
    except UnusableAnswer as error:
        return Verdict(exercise, False, str(error))
    except TooLarge:
        message = "Your kernel makes far more accesses than this small case needs. Check its loops."
        return Verdict(exercise, False, message)


def _judge(exercise: Problem, kernel: Any, names: Mapping[str, str]) -> Verdict:
    def run(sizes: Sizes, case: Case) -> Attempt:
        # Dozens of cases would bury the verdict in tl.device_print's lines. The trace keeps them.
        with redirect_stdout(io.StringIO()):
            return Attempt(sizes, case, names, trace(case.launch, kernel, names))

    cases = smallest_first(exercise.make_case, exercise.sizes)
    for sizes, case in cases:
        attempt = run(sizes, case)
        if not (mistake := _mistake(attempt)):
            continue
        if not attempt.findings and not _writes(attempt):
            # The smallest case has one element, which shows nothing of what is wanted.
            example = run(*max(cases, key=lambda pair: _makes_a_good_example(pair[1])))
            if not example.findings and not _writes(example):
                message = "Your kernel writes nothing yet, and only what it writes is its result."
                return Verdict(exercise, False, message, example)
        return Verdict(exercise, False, f"With {describe(sizes)}: {mistake}", attempt)

    spending = []
    for budget in exercise.budgets:
        attempt = run(budget.sizes, exercise.make_case(Draw(seed=1), **budget.sizes))
        if mistake := _mistake(attempt):
            return Verdict(exercise, False, f"With {describe(budget.sizes)}: {mistake}", attempt)
        spent = budget.cost.count(attempt.trace.launches[0])
        if spent > budget.limit:
            message = f"The answers are right, but they take {spent} {budget.cost.unit}. {budget}"
            return Verdict(exercise, False, message, attempt, view=budget.cost.view)
        spending.append(f" It took {spent} {budget.cost.unit}, of a budget of {budget.limit}.")
    message = f"Right in all {len(cases)} cases, with no findings."
    return Verdict(exercise, True, message + "".join(spending))


def _mistake(attempt: Attempt) -> str | None:
    if attempt.findings:
        return str(attempt.findings[0])
    for name in attempt.case.inputs:
        called = attempt.names[name]
        if attempt.trace.launches[0].touches(called, ("store", "atomic")).offsets.size:
            return f"your kernel writes to {called}, which is an input and must stay as it is."
    for name, output in attempt.case.outputs.items():
        wrong = attempt.wrong(name)
        if not wrong.any():
            continue
        index = tuple(wrong.nonzero()[0].tolist())
        cell = f"{attempt.names[name].removesuffix('_ptr')}[{', '.join(map(str, index))}]"
        got = attempt.trace.result[name][index].item()
        fate = "was never written" if attempt.unwritten(name)[index] else f"is {_number(got)}"
        return (
            f"{cell} {fate}, but should be {_number(output.expected[index].item())}. "
            f"Wrong elements: {int(wrong.sum())} of {wrong.numel()}."
        )
    return str(attempt.trace.findings[0]) if attempt.trace.findings else None


def _writes(attempt: Attempt) -> bool:
    return any(access.kind != "load" for access in attempt.trace.launches[0].accesses)


def _makes_a_good_example(case: Case) -> bool:
    narrowest = min(min(output.expected.shape) for output in case.outputs.values())
    return narrowest >= 2 and max(x.numel() for x in case.inputs.values()) >= 5


def _number(value: float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.7g}"
