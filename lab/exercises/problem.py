"""What is set: a task, a kernel to start from, and the cases that an answer must get right."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from lab.exercises.budgets import Budget
from lab.exercises.cases import Case, Sizes

_IMPORTS = "import triton\nimport triton.language as tl\n\n"


@dataclass(frozen=True, repr=False, eq=False)
class Problem:
    task: str
    starter: str  # source text, like the solution; both are given their imports here
    solution: str
    hints: tuple[str, ...]  # each gives away more than the last
    make_case: Callable[..., Case]  # takes a Draw, then one of `sizes` as keywords
    sizes: tuple[Sizes, ...]
    budgets: tuple[Budget, ...] = ()

    def __post_init__(self) -> None:
        for field in ("starter", "solution"):
            object.__setattr__(self, field, _IMPORTS + textwrap.dedent(getattr(self, field)))

    @property
    def name(self) -> str:
        return re.findall(r"def (\w+)", self.starter)[0]

    def __repr__(self) -> str:
        brief = [f"{self.name}: {self.task}", *map(str, self.budgets)]
        return "\n\n".join([*(textwrap.fill(text, 96) for text in brief), self.starter.rstrip()])
