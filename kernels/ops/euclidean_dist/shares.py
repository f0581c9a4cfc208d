"""What the gradient's kernels have in common: a row's partners, and how they are shared out."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import block_indices, cdiv, power_of_two_from
from kernels.launches import quick_launch
from kernels.ops.euclidean_dist.tiles import batch_strides
from kernels.ptx import reciprocal

LEAST_STEPS = 4
SHARE_COST = 0.03  # of a kernel's time, for writing and adding one more part


class Pairs(NamedTuple):
    """The distances and their gradient, with the strides of the batch, a row and a partner."""

    distances: torch.Tensor
    grad: torch.Tensor
    strides: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, distances: torch.Tensor, grad: torch.Tensor) -> "Pairs":
        return cls(distances, grad, (batch_strides(distances), batch_strides(grad)))

    def transposed(self) -> "Pairs":
        return self._replace(strides=tuple((batch, col, row) for batch, row, col in self.strides))


@triton.jit
def weights_of(grad: tl.tensor, distances: tl.tensor) -> tl.tensor:
    return grad / distances if grad.dtype == tl.float64 else grad * reciprocal(distances)


def share_out(
    out: torch.Tensor, tiles: int, steps: int, per_sm: int, twice: bool = False
) -> tuple[torch.Tensor, int, int]:
    """Room for the shares' sums, how many shares there are, and the steps in each.

    Too few tiles would leave SMs idle, so several programs each sum a share of a row's partners.
    The room is `out` itself where it can be. 16 bits will not do for sums that are rounded `twice`.
    """
    wave = per_sm * card_of(out).sms
    fewest = max(wave // tiles, 1)
    count = min(
        range(fewest, fewest + 4),
        key=lambda count: cdiv(tiles * count, wave) / count * (1 + SHARE_COST * count),
    )
    share = max(cdiv(steps, count), LEAST_STEPS)
    count, dtype = max(cdiv(steps, share), 1), torch.promote_types(out.dtype, torch.float32)
    is_whole = count == 1 and (dtype == out.dtype or not twice)
    return out if is_whole else out.new_empty(count, *out.shape, dtype=dtype), count, share


@triton.jit
def my_share(
    share: tl.tensor,
    steps: tl.tensor,
    batch: tl.tensor,
    n: tl.tensor,
    depth: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
) -> tl.tuple:
    """Where this program's steps start and end, and which matrix of the parts takes its sums."""
    first = tl.program_id(1) * share
    batches = tl.num_programs(0) // tl.cdiv(n, ROWS) // tl.cdiv(depth, COLS)
    return first, tl.minimum(first + share, steps), tl.program_id(1) * batches + batch


def add_up(parts: torch.Tensor, out: torch.Tensor, as_norm: bool = False) -> None:
    if parts is not out:
        count, total = len(parts), out.numel()
        step = min(power_of_two_from(count), 256)
        add_parts[(cdiv(total, 2048 // step),)](
            parts, out, count, total, as_norm, step, 2048 // step
        )


@quick_launch
@triton.jit
def add_parts(
    parts_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.tensor,
    total: tl.tensor,
    AS_NORM: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = block_indices(tl.program_id(0), BLOCK, True)
    terms = tl.zeros((STEP, BLOCK), tl.float64 if AS_NORM else parts_ptr.dtype.element_ty)
    for start in range(0, count, STEP):
        parts = start + tl.arange(0, STEP)[:, None].to(tl.int64)
        x = tl.load(parts_ptr + parts * total + index, (parts < count) & (index < total), 0.0)
        terms += x.to(tl.float64) * x if AS_NORM else x
    sums = tl.sum(terms, axis=0)
    tl.store(out_ptr + index, tl.sqrt(sums) if AS_NORM else sums, mask=index < total)
