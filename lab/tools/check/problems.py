"""Puts a failing input into words: the assumption that broke, its line, and how to see it again."""

import bisect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from lab.checks.inputs.arguments import Arguments, Invalid, function_behind
from lab.executor import tensors_in
from lab.tools.check.cases import Case, literal
from lab.tools.check.differences import disagreement
from lab.tools.check.running import Run, Runner
from lab.tools.check.verdict import Problem

_REMEDIES = {
    "layout": "Pass its strides, or call .contiguous() on it. An assertion is a repair too.",
    "size": "Handle that size in the grid, the masks and the loops, or assert that it is not met.",
    "value": "Handle such values as the reference does, or refuse them in the launcher.",
}


def symptom_of(run: Run) -> Hashable:
    """Alike for two inputs that fail in the same way."""
    assert run.comparison is not None
    findings = run.comparison.trace.findings
    return (findings[0].kind, findings[0].line) if findings else ("values", _stored_at(run))


def size_assumptions(outcomes: Mapping[int, str], at: Callable[[int], str]) -> dict[int, str]:
    """From the outcomes at some values of a size: the least value that breaks each assumption."""
    wrong = sorted(n for n, outcome in outcomes.items() if outcome == "wrong")
    right = sorted(n for n, outcome in outcomes.items() if outcome == "right")
    if wrong and 1 < wrong[-1] < (least := next(filter(None, right))):
        between = range(wrong[-1], least + 1)
        least = between[bisect.bisect_left(between, True, key=lambda n: at(n) == "right")]
        if at(least - 1) == "wrong":
            return {wrong[-1]: f"to be at least {least:,}"}
    claims = {0: "to be above 0"} if 0 in wrong else {}
    if wrong == [*claims, 1] or (1 in wrong and 3 in right):
        claims[1] = "to be above 1"
    if not (others := [n for n in wrong if n not in claims]):
        return claims
    if others[0] > right[-1]:
        between = range(right[-1] + 1, others[0] + 1)
        first = between[bisect.bisect_left(between, True, key=lambda n: at(n) == "wrong")]
        if at(1 << first.bit_length()) != "right":
            return claims | {first: f"to be at most {first - 1:,}"}
    else:
        first = next(n for n in (2, 3, others[0]) if at(n) == "wrong")
    # A rule is named only if it sorts every size that was tried.
    right = [n for n in right if n > 1]
    rules = {f"for a multiple of {1 << n}": partial(_divides, 1 << n) for n in range(1, 11)}
    for rule, holds in (rules | {"for a power of two": lambda n: n.bit_count() == 1}).items():
        if all(map(holds, right)) and not any(map(holds, others)):
            step = next(n for n in count(2) if holds(n))
            if at(step) == "right" and (at(3 * step) == "right") == holds(3 * step):
                return claims | {first: rule}
    # A mask that forgets the loop's offset is right for the first block, whole or not.
    block = 1 << ((first - 1).bit_length() - 1)
    sorts = all(n < block or n % block == 0 for n in right) and all(n % block for n in others)
    if sorts and block > 2 and at(block - 1) == at(3 * block) == "right":
        return claims | {first: f"for a multiple of {block:,}, once it is above that"}
    examples = sorted({first, *others})[:3]
    return claims | {first: f"not to be {' or '.join(f'{n:,}' for n in examples)}"}


def _divides(factor: int, n: int) -> bool:
    return n % factor == 0


def problem_of(
    cause: Any, claim: str, case: Case, given: Arguments, run: Run, code: str
) -> Problem:
    assert run.comparison is not None
    symptom = run.comparison.headline.removeprefix("The result is wrong. ")
    # A finding's own remedy is for the kernel, and would hide a launcher's fault.
    remedy = case.backward.remedy if case.backward and cause == "gradient" else _REMEDIES.get(cause)
    line, launches = _stored_at(run) if cause in ("value", "given") else None, run.launches
    for finding in run.comparison.trace.findings[:1]:
        symptom = finding.problem
        if finding.line:
            symptom = f"{finding.kind} at line {finding.line}. {symptom}"
        if cause == "given" or (cause != "layout" and finding.kind != "uninitialised"):
            line = finding.line
        if finding.kind == "assertion":  # the kernel states it, and nothing enforces it on a card
            line, remedy = finding.line, "Refuse such an input in the launcher, or drop that line."
        if finding.launch is not None:
            launches = launches[: finding.launch + 1]
        remedy = remedy or finding.remedy
    line = line or (launches[-1].line if launches else None)
    message = f"{claim}{symptom} {remedy or ''}".strip()
    comparison = replace(run.comparison, is_blamed_on_input=cause != "given")
    return Problem(cause, message, line, *case.of(given).fresh(), code, comparison)


def name_of(fn: Any, default: str = "fn") -> str:
    if function := function_behind(fn):
        return f"{function.__name__}.apply"
    name = getattr(getattr(fn, "func", fn), "__name__", "")
    return name if name.isidentifier() else default


def _stored_at(run: Run) -> int | None:
    stores = (store for each in run.comparison.differences for store in each.stores)  # type: ignore[union-attr]
    return next((store.site.line for store in stores if store.wrong), None)


def code_of(runner: Runner, given: Arguments, case: Case, run: Run, number: int) -> str:
    """With values of its own if those fail too, and else with the problem's."""
    kwargs = given.fresh()[1]
    try:
        listed, drawn = case.written(given)
        again = runner.run(drawn, case.backward)
        if case.backward and again.outcome == "right" and not runner.has_reference_gradient:
            again = disagreement(runner, drawn, case.backward, again)
        is_shown = again.outcome == "wrong"
    except (Invalid, RuntimeError, NameError):
        is_shown = False
    if not is_shown:
        listed = f"*verdict.problems[{number}].args"
        listed += f", **verdict.problems[{number}].kwargs" if kwargs else ""
    bound = getattr(runner.fn, "keywords", {})  # of a partial, such as an explorer's setting
    plain = {name: x for name, x in bound.items() if name not in kwargs and not tensors_in(x)}
    listed += "".join(f", {name}={literal(x)}" for name, x in plain.items())
    fn, reference = name_of(runner.fn), runner.reference and name_of(runner.reference, "reference")
    if reference and getattr(runner.reference, "__module__", "") == "torch":
        reference = f"torch.{reference}"
    elif reference == fn:
        reference = "reference"
    needs_gradient = case.backward and runner.run(case.of(given)).outcome != "wrong"
    if run.comparison is not None and run.comparison.trace.findings and not needs_gradient:
        return f"lab.trace({fn}, {listed})"
    if reference and not needs_gradient and not (bound or kwargs):
        return f"lab.compare({fn}, {reference}, {listed})"
    return f"lab.check({fn}, {listed}{f', reference={reference}' if reference else ''})"
