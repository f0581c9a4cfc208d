"""The plain algorithm: one program for each pair of rows."""

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv, power_of_two_from
from kernels.launches import run
from kernels.ops.euclidean_dist.tiles import batch_strides, extents, load_points, my_tile, sum_type
from kernels.variants import Refused, Variant

MOST_PROGRAMS = 2**31 - 1


@triton.jit
def distance_of_pair(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    SUM: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Two whole rows are loaded for one result, so each row is loaded again for every partner."""
    batch, row, col = my_tile(n, m, 1, 1)
    squares = tl.zeros((BLOCK,), SUM)
    for start in range(0, depth, BLOCK):
        d = start + tl.arange(0, BLOCK)
        a = load_points(x1_ptr, x1_strides, batch, row, d, d < depth)
        b = load_points(x2_ptr, x2_strides, batch, col, d, d < depth)
        squares += (a - b) * (a - b)
    tl.store(out_ptr + (batch * n + row) * m + col, tl.sqrt(tl.sum(squares)))


def launch(
    x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor, *, BLOCK: int, num_warps: int
) -> None:
    n, m, depth = extents(x1, x2)
    if out.numel() > MOST_PROGRAMS:
        raise Refused(
            f"program_per_pair needs {out.numel()} programs, and a grid holds {MOST_PROGRAMS}; "
            "use variant='direct_tiles' or 'tensor_cores'"
        )
    block = min(BLOCK, power_of_two_from(depth))
    strides, total = (batch_strides(x1), batch_strides(x2)), sum_type(x1.dtype, cdiv(depth, block))
    scalars = n, m, depth, *strides, total, block
    run(distance_of_pair, (out.numel(),), (x1, x2, out), scalars, num_warps)


RUNG = Variant(
    name="program_per_pair",
    idea="One program loads two rows and sums their squared differences.",
    launcher=launch,
    kernels=(distance_of_pair,),
    space={"BLOCK": (16, 64, 256, 1024), "num_warps": (1, 2, 4)},
    defaults={"BLOCK": 1024, "num_warps": 4},
)
