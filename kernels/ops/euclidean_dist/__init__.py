"""euclidean_dist's ladder.

A launcher takes x1 of shape (N, D) and x2 of shape (M, D), with any strides, and fills a
contiguous out of shape (N, M). All three may have one more axis in front, the batch.
"""

import torch

from kernels.hardware import card_of
from kernels.ops.euclidean_dist import (
    direct_tiles,
    gradient,
    gradient_by_dot,
    program_per_pair,
    tensor_cores,
)
from kernels.ops.euclidean_dist.tiles import extents
from kernels.variants import Ladder

LADDER = Ladder(program_per_pair.RUNG, direct_tiles.RUNG, tensor_cores.RUNG)
_LEAST_WORK = 2**27


def suits_tensor_cores(x1: torch.Tensor, x2: torch.Tensor, shallow: int) -> bool:
    n, m, depth = extents(x1, x2)
    # Tensor cores need three launches and a copy of the inputs, which only real work repays.
    is_small = depth <= shallow or min(n, m) <= 16 or x1.numel() * m <= _LEAST_WORK
    return not is_small and card_of(x1).capability >= 80  # Triton uses no older tensor cores


def launch_fastest(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    (tensor_cores if suits_tensor_cores(x1, x2, 16) else direct_tiles).launch_fitted(x1, x2, out)


def launch_gradient(
    out: torch.Tensor, x1: torch.Tensor, x2: torch.Tensor, *pairs: torch.Tensor
) -> None:
    (gradient_by_dot if suits_tensor_cores(x1, x2, 8) else gradient).launch(out, x1, x2, *pairs)
