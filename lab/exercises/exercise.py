"""What a learner reads and hands in, and the verdict, which shows itself in a notebook."""

import abc
import re
import textwrap
from dataclasses import dataclass
from typing import Any, ClassVar

from lab.exercises.answers import UnusableAnswer
from lab.exercises.budgets import Budget, TimeBudget
from lab.exercises.verdict import Verdict

# By exercise: its latest answer and whether that passed, so that the next cell need not ask again.
_LATEST: dict["Exercise", tuple[object, bool]] = {}


@dataclass(frozen=True, repr=False, eq=False)
class Exercise(abc.ABC):
    task: str
    starter: str  # source text, like the solution; both are given their imports here
    solution: Any  # or a function that makes it from the starter
    hints: tuple[str, ...]  # each gives away more than the last
    budgets: tuple[Budget | TimeBudget, ...] = ()
    imports: ClassVar[str] = "import triton\nimport triton.language as tl\n\n"

    def __post_init__(self) -> None:
        starter, solution = textwrap.dedent(self.starter), self.solution
        solution = solution(starter) if callable(solution) else textwrap.dedent(solution)
        object.__setattr__(self, "starter", self.imports + starter)
        object.__setattr__(self, "solution", self.imports + solution)

    @property
    def name(self) -> str:
        """Of the last thing that the starter defines; any others are its helpers."""
        return re.findall(r"^(?:def|class) (\w+)", self.starter, re.MULTILINE)[-1]

    def __repr__(self) -> str:
        brief = [f"{self.name}: {self.task}", *map(str, self.budgets)]
        return "\n\n".join([*(textwrap.fill(text, 96) for text in brief), self.starter.rstrip()])

    def check(self, answer: object) -> Verdict:
        """Try an answer, or its source text, on the CPU. A bad one raises nothing."""
        try:
            verdict = self._judge(answer)
        except UnusableAnswer as error:
            verdict = Verdict(self, False, str(error))
        _LATEST[self] = answer, verdict.passed
        return _ShownVerdict(**vars(verdict))

    def yours_or_ours(self, answer: object) -> Any:
        """The answer if it passes, and otherwise our solution, so that a project can go on."""
        latest, passed = _LATEST.get(self, (None, False))
        if latest is not answer:
            passed = (verdict := self.check(answer)).passed
            if not passed and not self.is_untouched(answer):
                print(verdict.message)
        if passed:
            print(f"Going on with your {self.name}.")
            return self.defined(answer)
        print(f"Going on with our {self.name}. Run this cell again when yours passes.")
        return self.defined(self.solution)

    @abc.abstractmethod
    def _judge(self, answer: object) -> Verdict: ...

    @abc.abstractmethod
    def defined(self, answer: object) -> Any:
        """What the answer is, or what it defines if it is source text."""

    @abc.abstractmethod
    def is_untouched(self, answer: object) -> bool:
        """Whether it is still the starter."""


class _ShownVerdict(Verdict):
    def _ipython_display_(self) -> None:
        # Imported here, so that checking an answer from a script loads no widgets.
        from IPython.display import display

        from lab.exercises.feedback import Feedback

        display(Feedback(self))
