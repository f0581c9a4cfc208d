"""Findings about unwritten memory: read by a kernel, or left in the result."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from lab.analysis.tracing.checks import Check
from lab.analysis.tracing.launch_log import MOST_VALUES, LaunchLog, tensor_of, values_of
from lab.analysis.tracing.trace import Finding, Launch, Tensor
from lab.analysis.tracing.unwritten import Unwritten, still_filled
from lab.executor import VERBS, MemoryEvent, buffer_of, distinct, name_lane, name_program

DEEPEST = 8  # containers within containers that are searched for tensors


class UnwrittenMemory(Check):
    def __init__(self) -> None:
        self._unwritten = Unwritten()

    def watching(self) -> Unwritten:
        return self._unwritten

    def began(self, log: LaunchLog) -> None:
        self._accesses = log.accesses
        # By source line: the first guilty access, its lanes, and the offsets of all.
        self._reads: dict[Any, tuple[int, np.ndarray, list[np.ndarray]]] = {}

    def accessed(self, event: MemoryEvent) -> None:
        if (guilty := follow(self._unwritten, event)) is not None:
            access, position = self._accesses[-1], len(self._accesses) - 1
            line = access.site.line, access.tensor
            *_, offsets = self._reads.setdefault(line, (position, guilty, []))
            offsets.append(distinct(event.lanes.offsets[guilty]))

    def of_launch(self, launch: Launch, number: int) -> list[Finding]:
        return [
            read_finding(launch, number, position, guilty, distinct(np.concatenate(offsets)))
            for position, guilty, offsets in self._reads.values()
        ]

    def of_result(self, result: Any, launches: Sequence[Launch]) -> list[Finding]:
        return result_findings(self._unwritten, result, launches)


def follow(unwritten: Unwritten, event: MemoryEvent) -> np.ndarray | None:
    """Note what an access writes. Return the lanes that read unwritten memory, if any do."""
    record, lanes = unwritten.record_of(event.buffer), event.lanes
    if record is None:
        return None
    blind = event.kind == "store" or (
        event.operation in ("xchg", "store") and not event.result_used
    )
    guilty = None
    if not blind and (marks := lanes.read(record)).any():
        contents = lanes.read(event.buffer.bytes.view(record.dtype))
        suspect = still_filled(marks, contents) & lanes.live
        guilty = np.broadcast_to(suspect, lanes.shape) if suspect.any() else None
    if event.kind != "load" and event.operation != "load":
        lanes.write(record, np.zeros((1,) * len(lanes.shape), record.dtype))
    return guilty


def read_finding(
    launch: Launch, number: int, position: int, guilty: np.ndarray, offsets: np.ndarray
) -> Finding:
    """`guilty` is the lanes of the access at `position`; `offsets` is all that its line read."""
    access = launch.accesses[position]
    row, lane = divmod(int(guilty.argmax()), guilty[0].size)
    program, offset = int(access.programs[row]), access.offsets[row].reshape(-1)[lane]
    who = name_lane(lane, access.block, name_program(program, launch.grid))
    problem = (
        f"{who} {VERBS[access.kind]} {access.tensor} + {offset}, which nothing has written. "
        "Memory from torch.empty holds whatever was there before."
    )
    if access.kind == "atomic":
        remedy = "Allocate it with torch.zeros, or torch.full with the value to start from."
    else:
        remedy = (
            "Allocate it with torch.zeros, write it first (check the earlier launch's grid and "
            "mask), or mask these lanes off."
        )
    place = number, program, lane if access.block else None, position
    tensor = launch.tensors[access.tensor]
    return Finding("uninitialised", problem, remedy, access.site, *place, tensor, offsets)


def result_findings(unwritten: Unwritten, result: Any, launches: Sequence[Launch]) -> list[Finding]:
    suspects = list(_tensors_in(result, "the result", DEEPEST))
    if unwritten.escaped is not None:
        suspects.append(("a tensor that was turned into a Python value", unwritten.escaped))
    distinct = {id(tensor): (label, tensor) for label, tensor in reversed(suspects)}
    return [
        _left_over(label, tensor, cells, launches)
        for label, tensor in reversed(distinct.values())
        if (cells := unwritten.cells(tensor)) is not None
    ]


def _tensors_in(value: Any, label: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield label, value
    elif isinstance(value, np.ndarray):
        if (tensor := _as_tensor(value)) is not None:
            yield label, tensor
    elif depth and isinstance(value, tuple | list | Mapping):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, f"{label}[{key!r}]", depth - 1)
    elif depth and isinstance(value, SimpleNamespace):
        for name, item in vars(value).items():
            yield from _tensors_in(item, f"{label}.{name}", depth - 1)
    elif depth and dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from _tensors_in(
                getattr(value, field.name, None), f"{label}.{field.name}", depth - 1
            )


def _as_tensor(array: np.ndarray) -> torch.Tensor | None:
    """The part of a tensor that an array from its .numpy() shows; None for any other array."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not isinstance(owner, torch.Tensor) or owner.element_size() != array.itemsize:
        return None
    layout = array.ctypes.data - owner.untyped_storage().data_ptr(), *array.strides
    if any(n < 0 or n % array.itemsize for n in layout):  # torch has no such view
        return None
    offset, *strides = (n // array.itemsize for n in layout)
    return owner.as_strided(array.shape, strides, offset)


def _left_over(
    label: str, tensor: torch.Tensor, cells: np.ndarray, launches: Sequence[Launch]
) -> Finding:
    buffer = buffer_of("result", tensor.detach())
    record = tensor_of(buffer)
    if buffer.span <= MOST_VALUES:
        record = dataclasses.replace(record, after=values_of(buffer, buffer.bytes.copy()))
    offsets = distinct(record.offsets()[cells])
    first = [int(i) for i in np.unravel_index(cells.argmax(), cells.shape)]
    problem = (
        f"{np.count_nonzero(cells):,} of the {cells.size:,} elements of {label} "
        f"were never written, or come from memory that never was; the first is at {first}."
        if cells.ndim
        else f"The value of {label} was never written, or comes from memory that never was."
    )
    remedy = (
        "Check that the grid covers the whole output (triton.cdiv(n, BLOCK), not n // BLOCK), "
        "and that the store's offsets and mask reach every element."
    )
    finding = Finding("uninitialised", problem, remedy, tensor=record, offsets=offsets)
    # Point at the last store to this memory, which is the one that fell short.
    for number, launch in reversed(list(enumerate(launches))):
        for position, access in reversed(list(enumerate(launch.accesses))):
            written = launch.tensors[access.tensor]
            if access.kind != "load" and overlap(written, record):
                same = (written.address, written.itemsize) == (record.address, record.itemsize)
                shown = written if same and written.span >= record.span else record
                return dataclasses.replace(
                    finding, site=access.site, launch=number, access=position, tensor=shown
                )
    return finding


def overlap(a: Tensor, b: Tensor) -> bool:
    ends = (tensor.address + tensor.span * tensor.itemsize for tensor in (a, b))
    return not (a.shared or b.shared) and max(a.address, b.address) < min(ends)
