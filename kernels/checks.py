"""Argument checks that the ops share. Each raises the exception class that torch would."""

import operator
from collections.abc import Collection
from typing import Any

import torch

INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_tensor(op: str, name: str, value: Any) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(
            f"{op}: {name} must be a tensor, not {type(value).__name__}; "
            "wrap it in torch.as_tensor()"
        )
    if value.layout is not torch.strided:
        raise NotImplementedError(f"{op}: {name} is {value.layout}; call .to_dense() on it first")


def check_same_device(op: str, name: str, value: torch.Tensor, first: torch.Tensor) -> None:
    if value.device != first.device:
        raise RuntimeError(
            f"{op}: {name} is on {value.device} but the input is on {first.device}; "
            f"move it with .to('{first.device}')"
        )


def check_dtype(op: str, dtype: torch.dtype, accepted: Collection[torch.dtype]) -> None:
    if dtype not in accepted:
        raise NotImplementedError(
            f"{op} is not implemented for {dtype}; "
            f"convert to one of {', '.join(map(str, accepted))}"
        )


def whole_number(op: str, name: str, value: Any) -> int:
    """`value` as an int. Like torch, this takes NumPy's integers and 0-d tensors, and no bool."""
    if type(value) is int or isinstance(value, torch.SymInt):
        return value  # type: ignore[return-value]
    fractional = isinstance(value, torch.Tensor) and value.dtype not in INTEGERS
    if isinstance(value, bool) or fractional or not hasattr(value, "__index__"):
        raise TypeError(f"{op}: {name}={value!r} is a {type(value).__name__}; pass an int")
    return operator.index(value)


def broadcast(op: str, first: torch.Size, second: torch.Size) -> torch.Size:
    """The shape that both broadcast to. torch.broadcast_shapes costs more than a launch."""
    if first == second:
        return first
    rank = max(len(first), len(second))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in (first, second)]
    sizes = []
    for a, b in zip(*padded, strict=True):
        if a != b and a != 1 and b != 1:
            raise RuntimeError(
                f"{op}: shapes {tuple(first)} and {tuple(second)} do not broadcast, because "
                f"{a} is not {b}; make those sizes equal, or one of them 1"
            )
        sizes.append(b if a == 1 else a)
    return torch.Size(sizes)
