"""Limits on what a right answer may cost, read from its trace so that they need no GPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lab.analysis import costs
from lab.analysis.coalescing import sectors_touched
from lab.analysis.tracing.trace import Launch
from lab.exercises.cases import Sizes, describe


@dataclass(frozen=True)
class Cost:
    unit: str
    count: Callable[[Launch], int]
    view: str  # the name of the view that shows where it was spent
    fine_print: str = ""

    @property
    def what(self) -> str:
        return self.unit + self.fine_print


@dataclass(frozen=True)
class Budget:
    cost: Cost
    limit: int
    sizes: Sizes  # the one case on which it is counted
    reason: str  # where the limit comes from

    def __str__(self) -> str:
        return f"Budget: {self.limit} {self.cost.unit} for {describe(self.sizes)} ({self.reason})."


LOADS = Cost("loads", partial(costs.count, kind="load"), "reuse")
STORES = Cost(
    "stores",
    lambda launch: costs.count(launch, "store") + costs.count(launch, "atomic"),
    "reuse",
    ", counting any atomic as one",
)
ATOMICS = Cost("atomics", partial(costs.count, kind="atomic"), "contention")
SECTORS = Cost("sectors", sectors_touched, "coalescing")
