"""euclidean_dist's ladder.

A launcher takes x1 of shape (N, D) and x2 of shape (M, D), with any strides, and fills a
contiguous out of shape (N, M). All three may have one more axis in front, the batch.
"""

import torch

from kernels.hardware import card_of
from kernels.ops.euclidean_dist import direct_tiles, program_per_pair, tensor_cores
from kernels.ops.euclidean_dist.tiles import extents
from kernels.variants import Ladder

LADDER = Ladder(program_per_pair.RUNG, direct_tiles.RUNG, tensor_cores.RUNG)
_LEAST_WORK = 2**27


def launch_fastest(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    n, m, depth = extents(x1, x2)
    # Tensor cores need three launches and a copy of the inputs, which only real work repays.
    is_small = depth <= 16 or min(n, m) <= 16 or out.numel() * depth <= _LEAST_WORK
    if is_small or card_of(out).capability < 80:  # Triton uses no older card's tensor cores
        direct_tiles.launch_fitted(x1, x2, out)
    else:
        tensor_cores.launch_fitted(x1, x2, out)
