"""|a - b|^2 = |a|^2 + |b|^2 - 2 a.b, with the dot products on the tensor cores.

That subtraction cancels when a and b are close. centring.py makes it rare, this kernel spots it,
and repair.py recomputes those pairs directly.
"""

import torch
import triton
import triton.language as tl

from kernels.indexing import cdiv
from kernels.ops.euclidean_dist.centring import LEAST_SQUARE, centre, centre_rows
from kernels.ops.euclidean_dist.repair import repair, repair_tile
from kernels.ops.euclidean_dist.tiles import my_tile, tile_count
from kernels.variants import Variant

PIPELINE_BYTES = 96 * 1024  # of shared memory, for the loads that run ahead of the products


@triton.jit
def distance_by_dot(
    points_ptr: tl.tensor,
    norms_ptr: tl.tensor,
    units_ptr: tl.tensor,
    out_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    width: tl.tensor,
    trusted_share: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCK_DEPTH: tl.constexpr,
) -> None:
    """`points` holds x1's rows and then x2's. With `units`, each is a high and a low half."""
    batch, first_row, first_col = my_tile(n, m, BLOCK, BLOCK)
    rows, cols = first_row + tl.arange(0, BLOCK)[:, None], first_col + tl.arange(0, BLOCK)[None, :]
    a_slots, b_slots = batch * (n + m) + rows, batch * (n + m) + n + cols
    stride = width if units_ptr is None else 2 * width
    a_ptr = points_ptr + a_slots * stride + tl.arange(0, BLOCK_DEPTH)[None, :]
    b_ptr = points_ptr + b_slots * stride + tl.arange(0, BLOCK_DEPTH)[:, None]

    dots = tl.zeros((BLOCK, BLOCK), norms_ptr.dtype.element_ty)
    for start in range(0, width, BLOCK_DEPTH):
        a = tl.load(a_ptr + start, mask=rows < n, other=0.0)
        b = tl.load(b_ptr + start, mask=cols < m, other=0.0)
        if units_ptr is None:
            dots = tl.dot(a, b, dots, out_dtype=dots.dtype)
        else:
            a_low = tl.load(a_ptr + width + start, mask=rows < n, other=0.0)
            b_low = tl.load(b_ptr + width + start, mask=cols < m, other=0.0)
            # Tensor cores round their sums towards zero, so the running total stays outside.
            dots += tl.dot(a, b, tl.dot(a, b_low, tl.dot(a_low, b)))
    if units_ptr is not None:
        dots *= tl.load(units_ptr + a_slots, mask=rows < n, other=0.0)
        dots *= tl.load(units_ptr + b_slots, mask=cols < m, other=0.0)

    # Beyond the edge the norms are 1 and the dots 0, which never asks for a repair.
    norms = tl.load(norms_ptr + a_slots, mask=rows < n, other=1.0)
    norms += tl.load(norms_ptr + b_slots, mask=cols < m, other=1.0)
    squares = norms - 2 * dots
    trusted = squares > norms * trusted_share + LEAST_SQUARE  # false for NaN and infinity too
    distances = tl.sqrt(tl.where(trusted, squares, float("nan")))
    tl.store(out_ptr + (batch * n + rows) * m + cols, distances, mask=(rows < n) & (cols < m))
    tl.store(flags_ptr + tl.program_id(0), tl.max(tl.where(trusted, 0, 1)))


def trusted_share(dtype: torch.dtype, width: int, block_depth: int) -> float:
    """The least share of |a|^2 + |b|^2 that a squared distance must keep to be within tolerance.

    It is the worst rounding error, as a share of that sum, over the error that the square may
    have. Each 16 products that a tensor core adds up can lose 5 units of 2^-23.
    """
    if dtype == torch.float64:
        return (width + 16) * 2**-53 / 2e-12
    if dtype == torch.float32:
        return (5 * block_depth / 16 + width / block_depth / 4 + 8) * 2**-23 / 4e-5
    return (5 * width / 16 + 8) * 2**-23 / torch.finfo(dtype).eps


def launch(
    x1: torch.Tensor,
    x2: torch.Tensor,
    out: torch.Tensor,
    *,
    BLOCK: int,
    BLOCK_DEPTH: int,
    num_warps: int,
) -> None:
    n, m = out.shape[-2:]
    # Half as many fp64 coordinates take the same shared memory. 16 is a tensor core's least.
    step = max(16, BLOCK_DEPTH // 2) if x1.dtype == torch.float64 else BLOCK_DEPTH
    points, norms, units, width = centre(x1, x2, multiple=step)
    flags = out.new_empty(tile_count(out, BLOCK, BLOCK), dtype=torch.int32)
    fitting = PIPELINE_BYTES // (2 * BLOCK * step * x1.element_size())
    stages, share = max(1, min(fitting, cdiv(width, step), 3)), trusted_share(x1.dtype, width, step)
    distance_by_dot[(flags.numel(),)](
        *(points, norms, units, out, flags, n, m, width, share, BLOCK, step),
        num_warps=num_warps,
        num_stages=stages,
    )
    repair(x1, x2, out, flags, BLOCK)


RUNG = Variant(
    name="tensor_cores",
    idea="Get the distances from a matrix product, and recompute only those that cancel.",
    launcher=launch,
    kernels=(distance_by_dot, centre_rows, repair_tile),
    space={"BLOCK": (16, 32, 64, 128), "BLOCK_DEPTH": (16, 32, 64, 128), "num_warps": (4, 8, 16)},
    defaults={"BLOCK": 128, "BLOCK_DEPTH": 32, "num_warps": 8},
)
