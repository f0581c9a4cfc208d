"""The tensors that a launch can reach, and pointers into them.

A pointer is `(k << 48) + bytes from the start of buffer k`, with k from 1. However far it strays
it still names its tensor, so an overrun is caught even where it would land in a neighbour.
"""

import functools
import gc
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from lab.executor.faults import Fault, unsupported

SPACE = 48


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str  # torch's name for it
    itemsize: int
    address: int
    bytes: np.ndarray  # from the first element to the last
    storage: Any = None  # torch's, which keeps the bytes alive
    original: "Buffer | None" = None  # if this is that buffer, read with another element size
    shared: bool = False

    @property
    def span(self) -> int:
        return len(self.bytes) // self.itemsize

    @functools.cached_property
    def members(self) -> np.ndarray | None:
        """Which cells of the span belong to the tensor; None if all do."""
        if self.original is not None:
            if self.original.members is None:
                return None
            of_bytes = np.repeat(self.original.members, self.original.itemsize)
            of_bytes = of_bytes[self.address - self.original.address :][: len(self.bytes)]
            return np.asarray(of_bytes.reshape(-1, self.itemsize).all(axis=1))
        axes = sorted((s, n) for s, n in zip(self.strides, self.shape, strict=True) if s and n > 1)
        sizes = [n for _, n in axes]
        if not self.span or all(s == math.prod(sizes[:i]) for i, (s, _) in enumerate(axes)):
            return None
        members = np.zeros(self.span, bool)
        np.lib.stride_tricks.as_strided(members, sizes, [s for s, _ in axes])[...] = True
        return members


def span_of(tensor: torch.Tensor) -> int:
    reach = sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
    return reach + 1 if tensor.numel() else 0


class _Extent:
    def __init__(self, address: int, length: int) -> None:
        layout = {"shape": (length,), "typestr": "|u1", "version": 3}
        self.__array_interface__ = {"data": (address, False), **layout}


def bytes_at(address: int, length: int) -> np.ndarray:
    """Raw memory, as a kernel sees it: no autograd, no lazy negation, no torch op to dispatch."""
    if not length:
        return np.zeros(0, np.uint8)
    return np.asarray(_Extent(address, length))


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary tensor in the CPU's memory: not meta, fake, sparse or batched."""
    try:
        storage = tensor.untyped_storage()
        end = (int(tensor.storage_offset()) + span_of(tensor)) * tensor.element_size()
        filled = not tensor.numel() or (end <= storage.nbytes() and tensor.data_ptr() != 0)
        return storage.device.type == "cpu" and filled
    except (RuntimeError, NotImplementedError):
        return False


def buffer_of(name: str, tensor: torch.Tensor) -> Buffer:
    if not has_memory(tensor):
        raise Fault(
            "unsupported",
            f"{name} has no data in the CPU's memory (its device is {tensor.device}).",
            "Pass an ordinary dense CPU tensor. lab.compile_report can work with meta tensors.",
        )
    dtype, itemsize = str(tensor.dtype).removeprefix("torch."), tensor.element_size()
    address, storage = tensor.data_ptr(), tensor.untyped_storage()
    contents = bytes_at(address, span_of(tensor) * itemsize)
    shape = tuple(tensor.shape)
    return Buffer(name, shape, tensor.stride(), dtype, itemsize, address, contents, storage)


def overlapping(extents: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Merge the (start, end) ranges of addresses that overlap."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(extents):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def owners_of(pointers: np.ndarray) -> np.ndarray:
    return (pointers + (1 << SPACE - 1)) >> SPACE


class Memory:
    def __init__(self, buffers: Iterable[Buffer] = (), closed: bool = False) -> None:
        """If `closed`, an address can only lead to one of these buffers."""
        self.buffers = list(buffers)
        self._resized: dict[tuple[Buffer, int], Buffer] = {}
        self._alive: list[torch.Tensor] | None = [] if closed else None
        # While anyone watches, `changes` counts the writes that altered a value.
        self.watchers = 0
        self.changes = 0

    def add(self, buffer: Buffer) -> int:
        """Return a pointer to its first element."""
        if len(self.buffers) + 2 >= 1 << 63 - SPACE:
            raise unsupported(f"a launch that reaches more than {len(self.buffers):,} tensors")
        self.buffers.append(buffer)
        return len(self.buffers) << SPACE

    def owner(self, number: int) -> Buffer | None:
        return self.buffers[number - 1] if 0 < number <= len(self.buffers) else None

    def resized(self, buffer: Buffer, itemsize: int, dtype: str) -> Buffer:
        """The buffer as a flat array of aligned elements of another size."""
        if (buffer, itemsize) not in self._resized:
            skipped = -buffer.address % itemsize
            length = max(len(buffer.bytes) - skipped, 0) // itemsize
            self._resized[buffer, itemsize] = replace(
                buffer,
                name=f"{buffer.name} as {dtype}",
                shape=(length,),
                strides=(1,),
                dtype=dtype,
                itemsize=itemsize,
                address=buffer.address + skipped,
                bytes=buffer.bytes[skipped : skipped + length * itemsize],
                original=buffer,
            )
        return self._resized[buffer, itemsize]

    def addresses(self, pointers: np.ndarray) -> np.ndarray:
        """The integers that a kernel gets by casting pointers: real addresses, as on a GPU."""
        owners = owners_of(pointers)
        owners = np.where((owners > 0) & (owners <= len(self.buffers)), owners, 0)
        bases = np.array([0, *(buffer.address for buffer in self.buffers)])
        return pointers - (owners << SPACE) + bases[owners]

    def pointers(self, addresses: np.ndarray) -> np.ndarray:
        """The reverse. An address that lies in no tensor gives a pointer with no owner."""
        real = (addresses > 0) & (addresses < 1 << SPACE - 1)
        pointers = np.where(real, addresses, 0)
        self._claim(pointers, range(len(self.buffers)))
        while unclaimed := pointers[(pointers > 0) & (owners_of(pointers) == 0)].tolist():
            tensor = self._tensor_holding(np.array(unclaimed))
            if tensor is None:
                break
            self.add(buffer_of(f"indirect tensor {len(self.buffers)}", tensor))
            self._claim(pointers, [len(self.buffers) - 1])
        return pointers

    def _claim(self, pointers: np.ndarray, positions: Iterable[int]) -> None:
        # Views can interleave, as the columns of a matrix do; each claims its own elements first.
        for position in positions:
            buffer = self.buffers[position]
            offsets = pointers - buffer.address
            inside = (offsets >= 0) & (offsets < len(buffer.bytes))
            if buffer.members is not None:
                inside &= buffer.members.take(offsets // buffer.itemsize, mode="clip")
            pointers[inside] = offsets[inside] + ((position + 1) << SPACE)

    def _tensor_holding(self, addresses: np.ndarray) -> torch.Tensor | None:
        """A tensor that is no argument, but whose data_ptr() the kernel got as a number."""
        if self._alive is None:
            tensors = (x for x in gc.get_objects() if issubclass(type(x), torch.Tensor))
            plain = (x for x in tensors if type(x) in (torch.Tensor, torch.nn.Parameter))
            self._alive = sorted(filter(has_memory, plain), key=span_of, reverse=True)
        for position, tensor in enumerate(self._alive):
            offsets = addresses - tensor.data_ptr()
            if ((offsets >= 0) & (offsets < span_of(tensor) * tensor.element_size())).any():
                return self._alive.pop(position)
        return None
