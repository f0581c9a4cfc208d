"""A cache with a budget. Widgets outlive the cells that made them, so they all share one."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    def __init__(self, budget: int, weigh: Callable[[Value], int]) -> None:
        self._budget, self._weigh = budget, weigh
        self._kept: dict[Hashable, tuple[Value, int]] = {}  # the least recently used first
        self._lock = threading.Lock()  # JupyterLab runs a widget's callbacks beside the cells

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        entry = self._kept.get(key)
        if entry is None:
            value = make()
            entry = value, self._weigh(value)
        with self._lock:
            self._kept.pop(key, None)
            self._kept[key] = entry
            excess = sum(weight for _, weight in self._kept.values()) - self._budget
            while excess > 0:
                excess -= self._kept.pop(next(iter(self._kept)))[1]
        return entry[0]
