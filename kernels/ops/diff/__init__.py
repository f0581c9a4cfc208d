"""diff's ladder. A launcher writes the n-th differences of x along dim into a contiguous out."""

import torch

from kernels.ops.diff import flat_grid, fused_orders, row_tiles
from kernels.variants import Ladder

LADDER = Ladder(row_tiles.RUNG, flat_grid.RUNG, fused_orders.RUNG)


def launch_fastest(x: torch.Tensor, out: torch.Tensor, n: int, dim: int) -> None:
    # Narrow elements need a longer block to keep enough bytes in flight.
    block = 2048 if x.element_size() == 1 else 1024
    fused_orders.launch(x, out, n, dim, BLOCK=block, num_warps=4)
