"""Finding, loading and storing the tiles of batched matrices."""

import functools
import math

import torch
import triton
import triton.language as tl

from kernels.indexing import block_count, cdiv, power_of_two_from

LEAST_SQUARE = tl.constexpr(1e-30)  # below this, fp32 products start to underflow
MOST_SQUARE = tl.constexpr(5e37)  # above this, |a + b|^2 could overflow
# Each addition may lose 2^-24 of an fp32 sum, and a squared distance may lose 4e-5 in all.
_MOST_FP32_TERMS = 512


def extents(x1: torch.Tensor, x2: torch.Tensor) -> tuple[int, int, int]:
    """N, M and D."""
    shape = x2.shape
    return x1.shape[-2], shape[-2], shape[-1]


def batch_strides(x: torch.Tensor) -> tuple[int, ...]:
    """The strides of the batch, of a row and of a coordinate."""
    strides = x.stride()
    return strides if len(strides) == 3 else (0, *strides)


def batch_count(x: torch.Tensor) -> int:
    return x.shape[0] if x.dim() == 3 else 1


def tile_count(out: torch.Tensor, rows: int, cols: int) -> int:
    *batch, n, m = out.shape
    return math.prod(batch) * cdiv(n, rows) * cdiv(m, cols)


@functools.lru_cache(maxsize=1024)
def fit_tile(
    shape: torch.Size, area: int, longest: int, least: int, programs: int
) -> tuple[int, int]:
    """A tile shaped like the output, shrunk towards `least` a side until there are `programs`."""
    cols = min(power_of_two_from(shape[-1]), longest)
    rows = min(power_of_two_from(shape[-2]), longest, area // cols)
    while rows * cols > max(shape.numel() // programs, least * least):
        rows, cols = (rows // 2, cols) if rows >= cols else (rows, cols // 2)
    return rows, cols


def sum_type(dtype: torch.dtype, terms: int) -> tl.dtype:
    """The type in which so many additions, one after another, stay within the tolerance."""
    return tl.float64 if dtype == torch.float64 or terms > _MOST_FP32_TERMS else tl.float32


@triton.jit
def my_tile(
    n: tl.tensor, m: tl.tensor, ROWS: tl.constexpr, COLS: tl.constexpr, tile: tl.tensor = None
) -> tl.tuple:
    """The batch, first row and first column of this program's tile of an (n, m) matrix.

    The grid is flat because its other two axes stop at 65,535.
    """
    program = tl.program_id(0) if tile is None else tile
    down, across = block_count(n, ROWS), block_count(m, COLS)
    batch, row, col = program // across // down, program // across % down, program % across
    return batch.to(tl.int64), row.to(tl.int64) * ROWS, col.to(tl.int64) * COLS


@triton.jit
def load_points(
    x_ptr: tl.tensor,
    strides: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    coordinates: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """x[batch, rows, coordinates], in fp32 at least, and 0 where masked."""
    offsets = batch * strides[0] + rows * strides[1] + coordinates.to(tl.int64) * strides[2]
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0)
    return x.to(tl.float64 if x.dtype == tl.float64 else tl.float32)


@triton.jit
def load_stacked(
    x1_ptr: tl.tensor,
    x2_ptr: tl.tensor,
    x1_strides: tl.tuple,
    x2_strides: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    d: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
    depth: tl.tensor,
) -> tl.tensor:
    """As if x2's rows came after x1's."""
    of_x1, of_x2 = rows < n, (rows >= n) & (rows < n + m)
    a = load_points(x1_ptr, x1_strides, batch, rows, d, of_x1 & (d < depth))
    b = load_points(x2_ptr, x2_strides, batch, rows - n, d, of_x2 & (d < depth))
    return tl.where(of_x1, a, b)


@triton.jit
def unit_for(largest: tl.tensor) -> tl.tensor:
    """A power of two, so that dividing by it is exact, which brings `largest` just below 2^15."""
    exponent = largest.to(tl.int32, bitcast=True) & 0x7F800000
    return exponent.to(tl.float32, bitcast=True) * 2.0**-14
