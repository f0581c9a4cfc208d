"""Splits a high order into passes over memory."""

from collections.abc import Iterator

import torch


def passes(
    x: torch.Tensor, out: torch.Tensor, n: int, dim: int, most: int = 1
) -> Iterator[tuple[torch.Tensor, torch.Tensor, int]]:
    """Yield (source, target, order) for each pass of at most `most` orders, ending in `out`."""
    while n > most:
        shape = list(x.shape)
        shape[dim] -= most
        scratch = x.new_empty(shape)
        yield x, scratch, most
        x, n = scratch, n - most
    yield x, out, n
