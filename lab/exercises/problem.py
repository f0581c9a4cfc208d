"""What is set: a task, code to start from, and the cases that an answer must get right."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from lab.exercises.answers import as_kernel
from lab.exercises.budgets import Budget, TimeBudget
from lab.exercises.cases import Case, FullSize, Sizes, smallest_first


@dataclass(frozen=True, repr=False, eq=False)
class Brief:
    """What a learner reads."""

    task: str
    starter: str  # source text, like the solution; both are given their imports here
    solution: str
    hints: tuple[str, ...]  # each gives away more than the last
    budgets: tuple[Budget | TimeBudget, ...] = ()

    imports: ClassVar[str] = "import triton\nimport triton.language as tl\n\n"

    def __post_init__(self) -> None:
        for field in ("starter", "solution"):
            object.__setattr__(self, field, self.imports + textwrap.dedent(getattr(self, field)))

    @property
    def name(self) -> str:
        """Of the last thing that the starter defines; any others are its helpers."""
        return re.findall(r"^(?:def|class) (\w+)", self.starter, re.MULTILINE)[-1]

    def __repr__(self) -> str:
        brief = [f"{self.name}: {self.task}", *map(str, self.budgets)]
        return "\n\n".join([*(textwrap.fill(text, 96) for text in brief), self.starter.rstrip()])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Problem(Brief):
    """One whose answer is a kernel."""

    make_case: Callable[..., Case]  # takes a Draw, then one of `sizes` as keywords
    sizes: tuple[Sizes, ...]
    full_size: FullSize | None = None

    @cached_property
    def model(self) -> Any:
        """The starter as a kernel: an answer must take the same arguments."""
        return as_kernel(self.starter, self.name)

    @cached_property
    def cases(self) -> list[tuple[Sizes, Case]]:
        return smallest_first(self.make_case, self.sizes)
