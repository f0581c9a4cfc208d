"""Reaching the elements of any strided tensor from one flat index, with no copy."""

import functools
from collections.abc import Sequence

import torch
import triton
import triton.language as tl

# Indices stay 32-bit, which is faster, while the largest block still fits below 2^31.
NARROW_LIMIT = 2**31 - 2**24


@triton.jit
def block_indices(block: tl.tensor, BLOCK: tl.constexpr, WIDE: tl.constexpr) -> tl.tensor:
    """The flat indices of one block, in 64 bits if WIDE."""
    if WIDE:
        block = block.to(tl.int64)
    return block * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def store_block(out_ptr: tl.tensor, index: tl.tensor, values: tl.tensor, total: tl.tensor) -> None:
    """Only the last program can be ragged. Sparing the others a mask keeps their stores wide."""
    if tl.program_id(0) < total // index.shape[0]:
        tl.store(out_ptr + index, values)
    else:
        tl.store(out_ptr + index, values, mask=index < total)


@triton.jit
def block_count(total: tl.tensor, BLOCK: tl.constexpr) -> tl.tensor:
    """tl.cdiv for a total above 0, but safe from overflow when that is just below 2^31."""
    return (total - 1) // BLOCK + 1


@triton.jit
def quotient(index: tl.tensor, size: tl.tensor, by_size: tl.tuple = None) -> tl.tensor:
    """index // size. Given `divider(size)`, 32 bits take two instructions instead of ten."""
    unsigned: tl.constexpr = tl.uint64 if index.dtype == tl.int64 else tl.uint32  # divides faster
    if by_size is None or index.dtype == tl.int64:
        result = index.to(unsigned) // tl.cast(size, unsigned)
    else:
        result = tl.umulhi(index.to(unsigned), by_size[0].to(unsigned)) >> by_size[1]
    return result.to(index.dtype)


@triton.jit
def offsets(
    index: tl.tensor, sizes: tl.tuple, strides: tl.tuple, by_last: tl.tuple = None
) -> tl.tensor:
    """Where the elements with these row-major indices lie. With one axis, nothing is divided."""
    unsigned: tl.constexpr = tl.uint64 if index.dtype == tl.int64 else tl.uint32
    offset = 0
    for axis in tl.static_range(len(sizes) - 1, 0, -1):
        if by_last is not None and axis == len(sizes) - 1:
            outer = quotient(index, sizes[axis], by_last)
            inner = index - outer * sizes[axis]
        else:  # from `%`, the compiler can tell which lanes stay side by side
            outer = quotient(index, sizes[axis])
            inner = (index.to(unsigned) % tl.cast(sizes[axis], unsigned)).to(index.dtype)
        offset, index = offset + inner * strides[axis], outer
    return offset + index * strides[0]


def divider(size: int) -> tuple[int, int] | None:
    """2^(32 + shift) / size, rounded up and wrapped to an int32, and that shift."""
    shift = (size - 1).bit_length() - 1
    return (cdiv(1 << 32 + shift, size) - 2**32, shift) if 1 < size < 2**31 else None


def cdiv(a: int, b: int) -> int:
    """Division, rounded up. Triton's own takes microseconds on the host."""
    return -(-a // b)


def power_of_two_from(n: int) -> int:
    """The smallest power of two that is at least n."""
    return 1 << max(n - 1, 0).bit_length()


@functools.lru_cache(maxsize=1024)
def merge_axes(
    shape: Sequence[int], *strides: Sequence[int]
) -> tuple[tuple[int, ...], tuple[tuple[int, ...], ...], bool]:
    """Arguments for `offsets`: the sizes, each tensor's strides, and whether to index WIDE.

    Neighbouring axes that every tensor steps through evenly become one, which saves a division.
    """
    sizes: list[int] = []
    steps: list[Sequence[int]] = []
    for size, *step in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if sizes and all(outer == size * s for outer, s in zip(steps[-1], step, strict=True)):
            size *= sizes.pop()
            steps.pop()
        sizes.append(size)
        steps.append(step)
    if not sizes:
        return (1,), ((1,),) * len(strides), False
    merged = tuple(zip(*steps, strict=True))
    spans = [sum((n - 1) * s for n, s in zip(sizes, each, strict=True)) for each in merged]
    return tuple(sizes), merged, max(torch.Size(sizes).numel(), *spans) > NARROW_LIMIT


def memory_order(x: torch.Tensor) -> list[int] | None:
    """The axes from the longest stride to the shortest, or None where row-major does as well."""
    if x.is_contiguous() or 0 in (strides := x.stride()):
        return None
    return sorted(range(x.dim()), key=lambda axis: -strides[axis])


def is_dense(x: torch.Tensor) -> bool:
    """Whether the elements fill their span of memory, in some order of the axes."""
    order = memory_order(x)
    return (x if order is None else x.permute(order)).is_contiguous()
