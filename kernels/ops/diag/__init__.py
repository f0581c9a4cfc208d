"""diag's ladder.

A launcher copies between a vector and the elements `first`, `first + step`, ... of a matrix,
counted in memory. It gathers if `out` is the vector. Otherwise it also zeroes the rest of `out`.
"""

import torch

from kernels.ops.diag import fill_then_scatter, one_pass
from kernels.ops.diag.diagonal import gather, scatter
from kernels.variants import Ladder

LADDER = Ladder(fill_then_scatter.RUNG, one_pass.RUNG)


def launch_fastest(x: torch.Tensor, out: torch.Tensor, first: int, step: int) -> None:
    if out.dim() == 1:
        gather(x, out, first, step)
    elif out.element_size() == 1:  # choosing each byte takes longer than writing it
        scatter(x, out.zero_(), first, step)
    else:
        one_pass.launch(x, out, first, step, BLOCK=4096 // out.element_size(), num_warps=4)
