"""Where a result goes: a new tensor, or the caller's `out=`."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kernels.checks import check_same_device, check_tensor
from kernels.indexing import is_dense


class Blank(NamedTuple):
    """A result before it has memory or values."""

    shape: Sequence[int]
    dtype: torch.dtype
    order: list[int] | None = None  # the axes from slowest to fastest; None is row-major

    def allocate(self, beside: torch.Tensor) -> torch.Tensor:
        shape, dtype, order = self
        if order is not None:
            return torch.empty_permuted(shape, order, dtype=dtype, device=beside.device)
        sizes: Sequence[Any] = shape or [()]  # torch parses separate sizes faster than a list
        return beside.new_empty(*sizes, dtype=dtype)


def check_out(op: str, out: Any, first: torch.Tensor, dtype: torch.dtype, *, casts: bool) -> None:
    """Refuse an `out=` that cannot hold a result of `dtype`. Only some ops let it be cast."""
    check_tensor(op, "out", out)
    check_same_device(op, "out", out, first)
    if out.dtype != dtype and not (casts and _kind(dtype) <= _kind(out.dtype)):
        raise RuntimeError(
            f"{op}: the result is {dtype} and can't be cast to out=, which is {out.dtype}; "
            f"pass an out= of {dtype}"
        )
    if not out.is_contiguous() and any(
        size > 1 and stride == 0 for size, stride in zip(out.shape, out.stride(), strict=True)
    ):
        raise RuntimeError(
            f"{op}: out= has strides {out.stride()}, so more than one element of it refers to "
            "a single memory location; pass out.clone()"
        )


def _kind(dtype: torch.dtype) -> int:
    """The order in torch.can_cast, which torch.compile cannot trace: bool, int, float, complex."""
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def has_memory(x: torch.Tensor) -> bool:
    """False for the stand-ins that torch's transforms and the meta device compute with."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    return x.untyped_storage().device.type != "meta"


def overlaps(out: torch.Tensor, x: torch.Tensor) -> bool:
    """Whether the two spans of memory, each from first element to last, meet."""
    if not (out.numel() and x.numel()):
        return False
    return out.data_ptr() < _end(x) and x.data_ptr() < _end(out)


def _end(x: torch.Tensor) -> int:
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr() + (last + 1) * x.element_size()


def coincides(out: torch.Tensor, x: torch.Tensor) -> bool:
    """Whether the two are the same elements in the same order."""
    same_start = out.data_ptr() == x.data_ptr() and out.element_size() == x.element_size()
    return same_start and out.shape == x.shape and out.stride() == x.stride()


def check_no_partial_overlap(op: str, out: torch.Tensor, *operands: torch.Tensor) -> None:
    """torch's rule for elementwise ops. Like torch, it passes views that have gaps."""
    if not has_memory(out):
        return
    for x in operands:
        if overlaps(out, x) and is_dense(out) and is_dense(x) and not coincides(out, x):
            raise RuntimeError(
                f"{op}: some elements of the input and of out= (shape {tuple(out.shape)}) refer "
                "to a single memory location; clone the input first"
            )


def deliver(op: str, result: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """Copy a finished result into `out`, resizing it if need be."""
    if out.shape != result.shape:
        if out.numel() and not torch.compiler.is_compiling():
            warnings.warn(
                f"{op}: An output with one or more elements was resized, from "
                f"{tuple(out.shape)} to {tuple(result.shape)}; pass an empty out= to avoid this",
                stacklevel=3,
            )
        out.resize_(result.shape)
    return out.copy_(result)
