"""The inputs that a kernel is timed on."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from lab.executor import span_of, tensors_in

Args = tuple[Any, ...]  # a call's arguments, all positional

SOLE_WORKLOAD = "default"
_SMALL_BYTES = 2**20  # a storage of up to this size is copied whole
_ALIGNMENT = 512  # as the GPU's allocator aligns, since the compiler specialises on that


@dataclass(frozen=True, eq=False)
class Workload:
    """Inputs to time. On the CPU an op's own workloads shrink to a size that is quick to check."""

    name: str
    build: Callable[[str], Args]  # from "cuda" or "cpu"
    about: str = ""  # what it is on a GPU
    like: Mapping[str, Any] = field(default_factory=dict)  # the control values that it stands for

    @property
    def given(self) -> Args | None:
        """Its arguments, if it came as tensors and not as a function."""
        build: Any = self.build
        return build.args[0] if getattr(build, "func", None) is moved else None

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
    """A copy on `device` with the same strides, alignment and overlaps, which `.to` would lose.

    Of a large storage, only the stretches that the tensors lie in are copied.
    """
    args = tree_map_only(torch.Tensor, lambda each: each.resolve_conj().resolve_neg(), args)
    stretches: list[list[int]] = []  # each a storage's address, and a first and last byte in it
    for address, start, stop in sorted(map(_stretch, tensors_in(args))):
        if stretches and stretches[-1][0] == address and start < stretches[-1][2]:
            stretches[-1][2] = max(stop, stretches[-1][2])
        else:
            stretches.append([address, start, stop])
    copies: dict[tuple[int, int], torch.UntypedStorage] = {}

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_meta:
            return tensor.detach()
        own = list(_stretch(tensor)[:2])
        address, start, stop = max(each for each in stretches if each[:2] <= own)
        if (address, start) not in copies:
            storage = tensor.untyped_storage()
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            copies[address, start] = whole[start:stop].to(device, copy=True).untyped_storage()
        offset = tensor.storage_offset() - start // tensor.itemsize
        return torch.empty(0, dtype=tensor.dtype, device=device).set_(
            copies[address, start], offset, tensor.shape, tensor.stride()
        )

    return tree_map_only(torch.Tensor, move, args)


def _stretch(tensor: torch.Tensor) -> tuple[int, int, int]:
    storage = tensor.untyped_storage()
    address = 0 if tensor.is_meta else storage.data_ptr()
    if storage.nbytes() <= _SMALL_BYTES:
        return address, 0, storage.nbytes()
    start = tensor.storage_offset() * tensor.itemsize
    span = span_of(tensor) * tensor.itemsize
    return address, start - start % _ALIGNMENT, start + span


def tensor_bytes(args: Args, result: Any) -> int:
    """The traffic of reading each input once and writing each output once."""
    outputs = result if isinstance(result, tuple | list) else (result,)
    return sum(each.nbytes for each in (*args, *outputs) if isinstance(each, torch.Tensor))


def copy_floor(args: Args, result: Any) -> Callable[[], Any]:
    source = torch.empty(tensor_bytes(args, result) // 8, device="cuda")
    return functools.partial(torch.empty_like(source).copy_, source)


def fill_floor(args: Args, result: torch.Tensor) -> Callable[[], Any]:
    return functools.partial(torch.empty_like(result).fill_, 1)
