"""The same kernel in one-warp programs.

A small group has a faster slowest lane, and one warp needs no barrier to learn that it is done.
"""

import torch

from kernels.ops.gcd.binary_block import gcd_binary
from kernels.ops.gcd.pairs import launch_over_pairs
from kernels.variants import Variant


def launch(x: torch.Tensor, y: torch.Tensor, out: torch.Tensor, *, BLOCK: int) -> None:
    launch_over_pairs(gcd_binary, x, y, out, BLOCK, num_warps=1)


RUNG = Variant(
    name="small_groups",
    idea="One warp per program: fewer lanes to wait for, and no barrier in the loop.",
    launcher=launch,
    kernels=(gcd_binary,),
    space={"BLOCK": (32, 64, 128, 256)},
    defaults={"BLOCK": 128},
)
