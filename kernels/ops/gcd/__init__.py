"""gcd's ladder. A launcher takes two tensors of a contiguous out's shape, with any strides."""

import torch

from kernels.ops.gcd import binary_block, float_quotients, small_groups
from kernels.variants import Ladder

LADDER = Ladder(binary_block.RUNG, small_groups.RUNG, float_quotients.RUNG)


def launch_fastest(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor) -> None:
    # Narrow integers finish so soon that, in small blocks, starting programs would be the limit.
    float_quotients.launch(x, y, out, BLOCK=256 if out.element_size() <= 2 else 128)
