"""euclidean_dist's ladder.

A launcher takes x1 of shape (N, D) and x2 of shape (M, D), with any strides, and fills a
contiguous out of shape (N, M). All three may have one more axis in front, the batch.
"""

import torch

from kernels.hardware import card_of
from kernels.launches import replayed
from kernels.ops.euclidean_dist import (
    direct_tiles,
    gradient,
    gradient_by_dot,
    gradient_shallow,
    pieces,
    program_per_pair,
    tensor_cores,
)
from kernels.ops.euclidean_dist.shares import Pairs
from kernels.ops.euclidean_dist.tiles import batch_count, extents
from kernels.variants import Ladder

LADDER = Ladder(program_per_pair.RUNG, direct_tiles.RUNG, tensor_cores.RUNG)
_LEAST_WORK = 2**27
_THIN_GRADIENT = 48  # rows; direct differences with so few cost less than the products' copies
_WEIGHT_COST = 40  # the coordinates that take direct differences as long as a pair's weight does


def suits_tensor_cores(x1: torch.Tensor, x2: torch.Tensor) -> bool:
    n, m, depth = extents(x1, x2)
    # Tensor cores need three launches and a copy of the inputs, which only real work repays.
    is_small = min(n, m, depth) <= 16 or x1.numel() * m <= _LEAST_WORK
    return not is_small and card_of(x1).capability >= 80  # Triton uses no older tensor cores


def _gradient_suits_tensor_cores(x1: torch.Tensor, x2: torch.Tensor) -> bool:
    n, m, depth = extents(x1, x2)
    # Below this, direct differences are done before the host could make the products' launches.
    is_small = batch_count(x1) * n * m * (depth + _WEIGHT_COST) <= 5 * _LEAST_WORK
    return not is_small and min(n, m) > _THIN_GRADIENT and card_of(x1).capability >= 80


def launch_fastest(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    depth = x1.shape[-1]
    if depth >= 4 * pieces.SHORT and out.dim() == 2 and out.numel() <= pieces.FEW_PAIRS:
        pieces.launch(_launch_fitted, x1, x2, out, pieces.SHORT)
    elif depth > 2 * pieces.LONG and suits_tensor_cores(x1, x2):
        pieces.launch(_launch_fitted, x1, x2, out, pieces.LONG)
    else:
        _launch_fitted(x1, x2, out)


@replayed
def _launch_fitted(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    (tensor_cores if suits_tensor_cores(x1, x2) else direct_tiles).launch_fitted(x1, x2, out)


@replayed
def launch_gradient(
    of_x1: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, *pairs: torch.Tensor
) -> None:
    """`pairs` are the distances and their gradient."""
    _pull(of_x1, x1, x2, Pairs.of(*pairs))


@replayed
def launch_gradients(
    of_x1: torch.Tensor,
    of_x2: torch.Tensor,
    x1: torch.Tensor,
    x2: torch.Tensor,
    *pairs: torch.Tensor,
) -> None:
    _pull(of_x1, x1, x2, Pairs.of(*pairs))
    _pull(of_x2, x2, x1, Pairs.of(*pairs).transposed())


def _pull(out: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, pairs: Pairs) -> None:
    if x1.shape[-1] <= gradient_shallow.MOST_DEPTH:
        gradient_shallow.launch(out, x1, x2, pairs)
    elif _gradient_suits_tensor_cores(x1, x2):
        gradient_by_dot.launch(out, x1, x2, pairs)
    else:
        gradient.launch(out, x1, x2, pairs)
