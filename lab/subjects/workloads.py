"""The inputs that a kernel is timed on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

Args = tuple[Any, ...]  # a call's arguments, all positional

SOLE_WORKLOAD = "default"


@dataclass(frozen=True, eq=False)
class Workload:
    """Inputs to time. On the CPU an op's own workloads shrink to a size that is quick to check."""

    name: str
    build: Callable[[str], Args]  # from "cuda" or "cpu"
    about: str = ""  # what it is on a GPU
    like: Mapping[str, Any] = field(default_factory=dict)  # the control values that it stands for

    def arguments(self, device: str) -> Args:
        built: Any = self.build(device)
        if not isinstance(built, tuple | list | torch.Tensor):
            raise TypeError(f"it returned a {type(built).__name__}, not a tuple of arguments")
        return moved((built,) if torch.is_tensor(built) else tuple(built), device)


def workloads_in(given: Any) -> tuple[Workload, ...]:
    """From a tuple of arguments, a function from a device to one, or a dict of either by name."""
    named = given if isinstance(given, Mapping) else {SOLE_WORKLOAD: given}
    if not named:
        raise ValueError("workloads is empty; name at least one")
    return tuple(Workload(str(name), _builder(inputs)) for name, inputs in named.items())


def _builder(inputs: Any) -> Callable[[str], Args]:
    if callable(inputs):
        return inputs
    args = (inputs,) if isinstance(inputs, torch.Tensor) else inputs
    if not isinstance(args, tuple):
        raise TypeError(
            "a workload is a tuple of arguments, such as workloads=(x, y), or a function from a "
            f"device to one, and several go in a dict by name; this is a {type(inputs).__name__}"
        )
    return functools.partial(moved, moved(args, "cpu"))


def moved(args: Any, device: str) -> Any:
    """A copy on `device` with the same strides, offsets and sharing, which `.to` would lose."""
    copies: dict[int, torch.UntypedStorage] = {}

    def move(tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.resolve_conj().resolve_neg()
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in copies:
            whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            copies[storage.data_ptr()] = whole.to(device, copy=True).untyped_storage()
        return torch.empty(0, dtype=tensor.dtype, device=device).set_(
            copies[storage.data_ptr()], tensor.storage_offset(), tensor.shape, tensor.stride()
        )

    return tree_map_only(torch.Tensor, move, args)


def tensor_bytes(args: Args, result: Any) -> int:
    """The traffic of reading each input once and writing each output once."""
    outputs = result if isinstance(result, tuple | list) else (result,)
    return sum(each.nbytes for each in (*args, *outputs) if isinstance(each, torch.Tensor))


def copy_floor(args: Args, result: Any) -> Callable[[], Any]:
    source = torch.empty(tensor_bytes(args, result) // 8, device="cuda")
    return functools.partial(torch.empty_like(source).copy_, source)


def fill_floor(args: Args, result: torch.Tensor) -> Callable[[], Any]:
    return functools.partial(torch.empty_like(result).fill_, 1)
