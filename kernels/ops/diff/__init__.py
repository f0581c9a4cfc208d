"""diff's ladder. A launcher writes the n-th differences of x along dim into a contiguous out."""

from kernels.ops.diff import flat_grid, fused_orders, row_tiles
from kernels.variants import Ladder

LADDER = Ladder(row_tiles.RUNG, flat_grid.RUNG, fused_orders.RUNG)
launch_fastest = fused_orders.launch_fitted
