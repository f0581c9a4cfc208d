"""The host's side of a call: how long the card waits for its work, and what it allocates."""

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from lab.perf.forecast.rates import Rates
from lab.perf.forecast.torch_kernels.ops import Kernel, multiplies

_BLOCK_BYTES = 512  # torch's allocator rounds up to this


class Host:
    def __init__(self, rates: Rates) -> None:
        self._rates, self._graph = rates, -1
        self._host_us = self._card_us = self.idle_us = 0.0
        self._bytes = self.peak_bytes = 0

    def issue(self, kernels: Sequence[Kernel]) -> None:
        """One op of torch. The libraries behind a product take longer to choose their kernel."""
        if not kernels or not multiplies(kernels[0].family):
            self.spend("op" if kernels else "view")
        else:
            self.spend("product" if "products" in kernels[0].family else "cuDNN call")

    def spend(self, step: str) -> None:
        graph = torch._C._current_graph_task_id()
        for each in step, *(["backward pass"] if graph > self._graph else []):
            self._host_us += self._rates.torch[f"the host's {each}"] / 1e6
        self._graph = max(graph, self._graph)

    def queued(self, us: float) -> float:
        """When it starts."""
        wait = max(0, self._host_us - self._card_us)
        self.idle_us += wait
        start = self._card_us + wait
        self._card_us = start + us
        return start

    def allocated(self, storages: Iterable[Any]) -> None:
        for storage in {id(each): each for each in storages}.values():
            self._change(size := -(-storage.nbytes() // _BLOCK_BYTES) * _BLOCK_BYTES)
            weakref.finalize(storage, self._change, -size)

    def _change(self, size: int) -> None:
        self._bytes += size
        self.peak_bytes = max(self.peak_bytes, self._bytes)
