"""Tries other inputs than the given one, and makes one problem of each assumption that breaks."""

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch

from lab.checks.inputs import variations
from lab.checks.inputs.arguments import Arguments, Invalid, Sizes
from lab.checks.inputs.gradients import Backward, backward_passes
from lab.checks.inputs.variations import Variation
from lab.executor import tensors_in
from lab.tools.check.cases import Case, shrunk
from lab.tools.check.differences import disagreement
from lab.tools.check.problems import code_of, name_of, problem_of, size_assumptions, symptom_of
from lab.tools.check.running import Launched, Run, Runner
from lab.tools.check.verdict import Attempt, Problem

MAX_ELEMENTS = 1 << 19  # of all the arguments, unless the given ones have more
# Past the blocks and the grids that launchers usually stop at, and ragged against any of them.
LARGE_SIZES = (1031, 8209, 33_001)
_WHOLE = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


class Search:
    def __init__(self, runner: Runner, given: Arguments, attempts: list[Attempt]) -> None:
        """Each input that it tries is added to `attempts`."""
        self._runner, self._given, self.attempts = runner, given, attempts
        self.problems: dict[Hashable, Problem] = {}
        self.gaps: list[str] = []
        self.launches: dict[int, dict[int, tuple[Launched, ...]]] = {}  # by a size and its value
        self._backward: Backward | None = None  # one that works, to go with each size and layout
        self._runs: dict[str, Run] = {}
        self._ragged: dict[int, int] = {}
        self.first = self._try("given", "input", "as given", Case())
        if self.first.outcome == "wrong":
            self._found("given", "given", Case(), "is wrong on the given input")

    def gradients(self) -> None:
        leaves = [self._given.names[at] for at, x in self._given.tensors.items() if x.requires_grad]
        parts = self.first.parts.items()
        floats = {name: x for name, x in parts if torch.is_tensor(x) and x.is_floating_point()}
        outputs = tuple(name for name in floats if floats[name].requires_grad) or tuple(floats)[:1]
        if not leaves or not outputs:
            return
        cases: list[Any] = [Case(backward=each) for each in backward_passes(outputs, leaves)]
        ones, dense, *others = cases
        if self._run(dense).reason.startswith("The reference"):
            self._runner.has_reference_gradient = False
            del self._runs[repr(dense)]
        self._gradient(dense)
        run = self._try("gradient", "backward", dense.backward.label, dense)
        if run.outcome == "wrong":
            is_ignored = self._gradient(ones).outcome == "right"
            if self._runner.has_reference_gradient:
                dense = self._shrunk(dense, lambda each: replace(each, backward=None))
            self._blame_gradient(dense, "" if is_ignored else "has a wrong gradient")
        elif run.outcome != "right":
            self.gaps.append(f"The gradient could not be checked. {run.reason}")
        else:
            self._backward = dense.backward
            for case in others:
                if self._try("gradient", "backward", case.backward.label, case).outcome == "wrong":
                    small = self._shrunk(case, lambda each: replace(each, backward=self._backward))
                    self._blame_gradient(small)

    def _gradient(self, case: Any) -> Run:
        run = self._run(case)
        if run.outcome == "right" and not self._runner.has_reference_gradient:
            self._runs[repr(case)] = disagreement(self._runner, self._given, case.backward, run)
        return self._run(case)

    def _blame_gradient(self, case: Any, claim: str = "") -> None:
        claim = claim or f"takes {case.backward.assumption}"
        self._found("gradient", claim, case, claim, case.backward.label)

    def repeats(self) -> None:
        """If an index must not repeat, no other size is to be blamed for that."""
        for at in (at for at, x in self._given.tensors.items() if self._given.bound_of(x)):
            case = Case(at=at, variation=variations.REPEATED)
            if self._given.values[at].numel() > 1 and self._run(case).outcome != "right":
                self._given = replace(self._given, keeps_distinct=True)

    def layouts(self) -> None:
        for at in self._given.tensors:
            for variation in variations.LAYOUTS:
                if not (variation.repeats and self._is_written(at)):
                    case = Case(at=at, variation=variation, backward=self._backward)
                    self._vary("layout", case, variation, key=(at, variation.assumption))

    def sizes(self, size: int, name: str) -> None:
        trace = self.first.comparison.trace  # type: ignore[union-attr]
        blocks = sorted({n for each in trace.launches for a in each.accesses for n in a.block})
        near = [size - 1, size + 1, 3, 1, 0] if size > 1 else [2, 3]
        ragged = [n for block in blocks[-2:] for n in (block + 1, 2 * block + 3)]
        self.launches[size] = {size: self.first.launches}
        outcomes = {size: "right"}
        for new in sorted({*near, 2 * size, *ragged, *LARGE_SIZES}):
            if new == size or (case := self._at_size(size, new)) is None:
                continue
            new = case.sizes[size]
            run = self._try("size", name, f"{new:,}", case)
            outcomes[new] = run.outcome
            if run.outcome == "right":
                self.launches[size][new] = run.launches
                if new in near[:2] and len(case.sizes) == 1 and new > 2:
                    self._ragged.setdefault(size, new)
        if any(n > 1 and outcome == "wrong" for n, outcome in outcomes.items()):
            self._ragged.pop(size, None)
        self._blame_sizes(size, name, outcomes)
        if {outcome for n, outcome in outcomes.items() if n > size} == {"not tried"}:
            self.gaps.append(f"No larger {name} could be tried; give smaller inputs.")

    def values(self) -> None:
        """At ragged sizes where those work, since a block's padding meets the values there."""
        sizes = self._ragged if self._run(Case(self._ragged)).outcome == "right" else {}
        for at, x in enumerate(self._given.values):
            for variation in self._value_variations(x):
                self._vary("value", Case(sizes, at, variation), variation, variation.assumption)
            if type(x) in (int, float) and x == 0 and self._runner.reference:
                self._vary_number(at, 1 if type(x) is int else 0.5)

    def _value_variations(self, x: Any) -> tuple[Variation, ...]:
        if not torch.is_tensor(x) or not x.numel():
            return ()
        if x.is_floating_point():
            return variations.FLOAT_VALUES if x.itemsize > 1 else ()
        if self._given.is_offsets(x):
            return (variations.EMPTY_SEQUENCE,)
        if self._given.bound_of(x):
            return variations.INDEX_VALUES
        return variations.WHOLE_VALUES if x.dtype in _WHOLE else ()

    def _vary(self, cause: Any, case: Case, variation: Variation, key: Hashable) -> None:
        name = self._given.names[case.at]
        with contextlib.suppress(Invalid):
            case.of(self._given)
            run = self._try(cause, name, variation.label, case)
            if run.outcome == "wrong" and (cause, key) not in self.problems:
                small = self._shrunk(case, lambda each: replace(each, variation=None))
                # It comes after the other strides, which have worked if it is the one to report.
                is_broadcast = variation is variations.BROADCAST
                assumption = "not to be broadcast" if is_broadcast else variation.assumption
                claim = f"takes `{name}` {assumption}"
                self._found(cause, key, small, claim, f"{name} {variation.label}")

    def _vary_number(self, at: int, number: float) -> None:
        name, case = self._given.names[at], Case(at=at, number=number)
        if self._runner.is_random(case.of(self._given)):  # as a dropout is, once its p is not 0
            self.attempts.append(Attempt("value", name, str(number), "not tried", "It is random."))
        elif self._try("value", name, str(number), case).outcome == "wrong":
            self._found("value", at, case, f"takes `{name}` to be 0", f"{name}={number}")

    def _at_size(self, size: int, new: int) -> Case | None:
        """Other sizes shrink if they must, and follow this one if it is refused alone."""
        alone, tied = map(self._given.with_room, ({size: new}, self._given.tied(size, new)))
        options = [alone, tied] if self._runner.reference else [tied]
        cases = list(filter(None, map(self._fitted, options)))
        accepted = (case for case in cases if self._run(case).outcome != "refused")
        return next(accepted, cases[0] if cases else None)

    def _fitted(self, changes: Sizes) -> Case | None:
        """Other sizes shrink only to values that work, or their faults would be blamed on these."""
        room = max(MAX_ELEMENTS, 4 * self._given.elements)
        if self._elements(case := Case(changes, backward=self._backward)) <= room:
            return case
        for most in 2, 16:
            others = {n: min(n, most) for n in self._given.sizes() if n not in changes}
            cut, control = replace(case, sizes={**others, **changes}), replace(case, sizes=others)
            outcomes = (self._run(each).outcome for each in (cut, control))
            if self._elements(cut) <= room and "right" in outcomes:
                return cut
        return None

    def _elements(self, case: Case) -> float:
        try:
            return case.of(self._given).elements
        except Invalid:
            return float("inf")

    def _blame_sizes(self, size: int, name: str, outcomes: dict[int, str]) -> None:
        def outcome_at(new: int) -> str:
            case = self._at_size(size, new)
            return self._run(case).outcome if case else "not tried"

        def undone(case: Case) -> Case:
            return replace(case, sizes={**case.sizes, size: size})

        for new, claim in size_assumptions(outcomes, outcome_at).items():
            case = self._at_size(size, new)
            assert case is not None
            key = new and (min(new, 2), symptom_of(self._run(case)))
            if ("size", key) not in self.problems:
                small = self._shrunk(case, undone, self._given.tied(size, new))
                claim, changed = f"takes {name} {claim}", [size]
                if "at most" in claim and self._fails_below_too(case, size, new):
                    claim, changed = "is wrong at these sizes, by no rule found", [*small.sizes]
                names = self._given.sizes()
                change = ", ".join(f"{names[n]} = {small.sizes[n]:,}" for n in changed)
                self._found("size", key, small, claim, change)

    def _fails_below_too(self, case: Case, size: int, new: int) -> bool:
        """As it may if `new` is only where the other sizes were first cut to make room."""
        below = self._at_size(size, new - 1)
        sizes = {**case.sizes, **(below.sizes if below else {})}
        return self._run(replace(case, sizes=sizes)).outcome == "wrong"

    def _shrunk(self, case: Case, undone: Callable[[Case], Case], kept: Any = ()) -> Case:
        """A smaller input counts only if it fails alike, and works once the change is `undone`."""
        symptom, is_hidden = symptom_of(self._run(case)), self._hides_its_layout(case)

        def shows(smaller: Case) -> bool:
            run = self._run(smaller)
            is_alike = run.outcome == "wrong" and symptom_of(run) == symptom
            is_alike = is_alike and self._run(undone(smaller)).outcome == "right"
            return is_alike and (is_hidden or not self._hides_its_layout(smaller))

        return shrunk(case, self._given, shows, kept)

    def _hides_its_layout(self, case: Case) -> bool:
        """Whether a card gets the same answer from the wrong cells, as for a softmax of one."""
        if case.variation not in (variations.PADDED, variations.SLICED):
            return False
        arguments = case.of(self._given)
        x = arguments.values[case.at].detach()
        reads = x.contiguous(), x.as_strided(x.shape, x.contiguous().stride())
        right, misread = (self._runner.answer(arguments.with_value(case.at, y)) for y in reads)
        pairs = (
            zip(tensors_in(right), tensors_in(misread), strict=True) if right and misread else ()
        )
        return all(torch.equal(*pair) for pair in pairs)

    def _is_written(self, at: int) -> bool:
        return self._given.names[at] in self.first.written

    def _try(self, cause: str, subject: str, label: str, case: Case) -> Run:
        run = self._run(case)
        self.attempts.append(Attempt(cause, subject, label, run.outcome, run.reason))
        return run

    def _run(self, case: Case) -> Run:
        if (key := repr(case)) not in self._runs:
            try:
                run = self._runner.run(case.of(self._given), case.backward)
            except Invalid:
                run = Run("refused", "Its indices cannot be valid at these sizes.")
            is_kept = run.outcome == "wrong" or not (case.sizes or case.variation)
            self._runs[key] = (
                run if is_kept else replace(run, comparison=None, parts={}, again=None)
            )
        return self._runs[key]

    def _found(self, cause: Any, key: Hashable, case: Case, claim: str, change: str = "") -> None:
        if (cause, key) not in self.problems:
            run, number = self._run(case).explained(), len(self.problems)
            code = code_of(self._runner, self._given, case, run, number)
            claim = f"{name_of(self._runner.fn)} {claim}. " + (change and f"With {change}: ")
            self.problems[cause, key] = problem_of(cause, claim, case, self._given, run, code)
