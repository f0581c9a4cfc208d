"""|a - b|^2 = |a|^2 + |b|^2 - 2 a.b, with the dot products on the tensor cores.

That subtraction cancels when a and b are close. centring.py and anchors.py make it rare, this
kernel spots it, and repair.py recomputes those pairs directly.
"""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import power_of_two_from
from kernels.ops.euclidean_dist.anchors import are_needed, choose_anchors, look_up
from kernels.ops.euclidean_dist.centring import centre, centre_rows
from kernels.ops.euclidean_dist.repair import repair, repair_tile
from kernels.ops.euclidean_dist.tiles import LEAST_SQUARE, extents, fit_tile, my_tile, tile_count
from kernels.variants import Variant

PIPELINE_BYTES = 144 * 1024  # of shared memory, for the loads that run ahead of the products


@triton.jit
def distance_by_dot(
    points_ptr: tl.tensor,
    norms_ptr: tl.tensor,
    units_ptr: tl.tensor,
    out_ptr: tl.tensor,
    flags_ptr: tl.tensor,
    crowding_ptr: tl.tensor,
    nearest_ptr: tl.tensor,
    table_ptr: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    width: tl.tensor,
    trusted_share: tl.tensor,
    STEP: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLS: tl.constexpr,
) -> None:
    """`points` holds x1's rows and then x2's. With `units`, each is a high and a low half."""
    batch, first_row, first_col = my_tile(n, m, BLOCK_ROWS, BLOCK_COLS)
    rows, cols = tl.arange(0, BLOCK_ROWS), tl.arange(0, BLOCK_COLS)
    has_a, has_b = rows < (n - first_row).to(tl.int32), cols < (m - first_col).to(tl.int32)
    a_slots, b_slots = batch * (n + m) + first_row + rows, batch * (n + m) + n + first_col + cols
    # Beyond the edge the norms are 1 and the dots 0, which never asks for a repair.
    a_norms = tl.load(norms_ptr + a_slots, mask=has_a, other=1.0)[:, None]
    b_norms = tl.load(norms_ptr + b_slots, mask=has_b, other=1.0)[None, :]

    stride = width if units_ptr is None else 2 * width
    a_ptr = points_ptr + a_slots[:, None] * stride + tl.arange(0, STEP)[None, :]
    b_ptr = points_ptr + b_slots[None, :] * stride + tl.arange(0, STEP)[:, None]
    dots = tl.zeros((BLOCK_ROWS, BLOCK_COLS), a_norms.dtype)
    for start in range(0, width, STEP):
        a = tl.load(a_ptr + start, mask=has_a[:, None], other=0.0)
        b = tl.load(b_ptr + start, mask=has_b[None, :], other=0.0)
        if units_ptr is None:
            dots = tl.dot(a, b, dots, out_dtype=dots.dtype)
        else:
            a_low = tl.load(a_ptr + width + start, mask=has_a[:, None], other=0.0)
            b_low = tl.load(b_ptr + width + start, mask=has_b[None, :], other=0.0)
            # Tensor cores round their sums towards zero, so the running total stays outside.
            dots += tl.dot(a, b, tl.dot(a, b_low, tl.dot(a_low, b)))
    if units_ptr is not None:
        dots *= tl.load(units_ptr + a_slots, mask=has_a, other=0.0)[:, None]
        dots *= tl.load(units_ptr + b_slots, mask=has_b, other=0.0)[None, :]

    if table_ptr is not None and are_needed(crowding_ptr, batch):
        a_rows, b_rows = first_row.to(tl.int32) + rows, n + first_col.to(tl.int32) + cols
        squares = -2 * dots + look_up(nearest_ptr, table_ptr, batch, a_rows, b_rows, n + m)
    else:
        squares = -2 * dots + a_norms + b_norms
    trusted = squares - doubt(a_norms, trusted_share) >= doubt(b_norms, trusted_share)
    distances = tl.sqrt(tl.where(trusted, squares, float("nan")))
    row_ptr = out_ptr + (batch * n + first_row + rows[:, None]) * m + first_col
    tl.store(row_ptr + cols, distances, mask=has_a[:, None] & has_b[None, :])
    checksum = tl.sum(tl.sum(distances, axis=1))
    tl.store(flags_ptr + tl.program_id(0), checksum != checksum)


@triton.jit
def doubt(norms: tl.tensor, trusted_share: tl.tensor) -> tl.tensor:
    """A row that lies on its origin adds no error."""
    return tl.where(norms == 0, 0.0, norms * trusted_share + LEAST_SQUARE)


def trusted_share(dtype: torch.dtype, width: int, step: int) -> float:
    """The least share of |a|^2 + |b|^2 that a squared distance must keep to be within tolerance.

    It is the worst rounding error, as a share of that sum, over the error that the square may
    have. Each 16 products that a tensor core adds up can lose 5 units of 2^-23.
    """
    if dtype == torch.float64:
        return (width + 16) * 2**-53 / 2e-12
    if dtype == torch.float32:
        return (5 * step / 16 + width / step / 4 + 8) * 2**-23 / 4e-5
    return (5 * width / 16 + 8) * 2**-23 / (1.4 * torch.finfo(dtype).eps)


def coordinates_per_turn(dtype: torch.dtype, depth: int, rows_loaded: int) -> int:
    if rows_loaded <= 64 and depth > 1024:  # a small tile has little else to hide its loads behind
        step = 128
    elif dtype == torch.float64 or (dtype == torch.float32 and depth > 128):
        step = 32  # which leaves shared memory for more programs on each SM
    else:
        step = 64
    return max(16, min(step, power_of_two_from(depth)))  # a tensor core takes 16 at least


def launch(
    x1: torch.Tensor,
    x2: torch.Tensor,
    out: torch.Tensor,
    *,
    BLOCK_ROWS: int,
    BLOCK_COLS: int,
    num_warps: int,
) -> None:
    n, m, depth = extents(x1, x2)
    step = coordinates_per_turn(x1.dtype, depth, BLOCK_ROWS + BLOCK_COLS)
    anchors = choose_anchors(x1, x2)
    points, norms, units, width = centre(x1, x2, step, anchors)
    flags = out.new_empty(tile_count(out, BLOCK_ROWS, BLOCK_COLS), dtype=torch.int32)
    room = min(PIPELINE_BYTES, card_of(out).shared_bytes_per_program)
    stages = min(room // ((BLOCK_ROWS + BLOCK_COLS) * step * x1.element_size()), width // step, 3)
    share, tile = trusted_share(x1.dtype, width, step), (step, BLOCK_ROWS, BLOCK_COLS)
    tensors, stages = (points, norms, units, out, flags, *anchors), max(stages, 1)
    distance_by_dot[(flags.numel(),)](
        *tensors, n, m, width, share, *tile, num_warps=num_warps, num_stages=stages
    )
    repair(x1, x2, out, flags, BLOCK_ROWS, BLOCK_COLS)


def launch_fitted(x1: torch.Tensor, x2: torch.Tensor, out: torch.Tensor) -> None:
    nearly_all = card_of(out).sms * 9 // 10  # 128 tiles will do for 132 SMs
    rows, cols = fit_tile(out.shape, 64 * 128, 128, 16, nearly_all)
    launch(x1, x2, out, BLOCK_ROWS=max(rows, 16), BLOCK_COLS=max(cols, 16), num_warps=4)


RUNG = Variant(
    name="tensor_cores",
    idea="Get the distances from a matrix product, and recompute only those that cancel.",
    launcher=launch,
    kernels=(distance_by_dot, centre_rows, repair_tile),
    space={
        "BLOCK_ROWS": (16, 32, 64, 128),
        "BLOCK_COLS": (16, 32, 64, 128),
        "num_warps": (2, 4, 8),
    },
    defaults={"BLOCK_ROWS": 64, "BLOCK_COLS": 128, "num_warps": 4},
)
