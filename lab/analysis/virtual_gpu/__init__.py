"""lab.virtual_gpu: code that was written for a GPU runs in the executor, unchanged."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from lab.executor import Bound, imitating_cuda
from lab.executor.cards import Card, using_card


@contextlib.contextmanager
def virtual_gpu(card: str | Card | None = None, *, tune: bool = True) -> Iterator[None]:
    """Inside, torch and Triton behave as on a machine with one `card`, by default an H100.

    Kernels run in the executor, and any time that the code asks for is a forecast. With
    `tune=False`, an autotuner takes its first usable config, which spares compiling them all.
    """
    # A notebook leaves in another context than it entered, where a card could not be put back.
    with (
        contextlib.nullcontext() if card is None else using_card(card),
        imitating_cuda(_forecast_us, tune),
    ):
        yield


def _forecast_us(kernel: Any, grid: tuple[int, int, int], bound: Bound) -> float:
    return math.nan
