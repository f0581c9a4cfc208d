"""lab.virtual_gpu: code that was written for a GPU runs in the executor, unchanged."""

import contextlib
from collections.abc import Iterator

from lab.analysis.forecast.forecasting import launch_us
from lab.executor import imitating_cuda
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
        imitating_cuda(launch_us, tune),
    ):
        yield
