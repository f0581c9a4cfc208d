"""diag's ladder.

A launcher copies between a vector and the elements `first`, `first + step`, ... of a matrix,
counted in memory. It gathers if `out` is the vector. Otherwise it also zeroes the rest of `out`.
"""

import torch

from kernels.ops.diag import fill_then_scatter, one_pass
from kernels.variants import Ladder

LADDER = Ladder(fill_then_scatter.RUNG, one_pass.RUNG)


def launch_fastest(x: torch.Tensor, out: torch.Tensor, first: int, step: int) -> None:
    # A gather wants many small programs. A fill wants 4 KiB from each.
    block = 128 if out.dim() == 1 else 4096 // out.element_size()
    one_pass.launch(x, out, first, step, BLOCK=block, num_warps=4)
