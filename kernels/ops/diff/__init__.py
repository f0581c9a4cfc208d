"""diff's ladder. A launcher writes the n-th differences of x along dim into a contiguous out."""

import torch

from kernels.ops.diff import flat_grid, fused_orders, row_tiles, runs
from kernels.variants import Ladder

LADDER = Ladder(row_tiles.RUNG, flat_grid.RUNG, fused_orders.RUNG)


def launch_fastest(x: torch.Tensor, out: torch.Tensor, n: int, dim: int) -> None:
    (runs.launch if runs.suit(x, n, dim) else fused_orders.launch_fitted)(x, out, n, dim)
