"""Loads, stores and atomics."""

from collections.abc import Callable

import numpy as np

from kernels.cpu.bounds import resolve
from kernels.cpu.events import MemoryEvent
from kernels.cpu.formats import HELD, STORED, fit, from_stored, to_stored, unsigned
from kernels.cpu.frames import Frame
from kernels.cpu.ir import Op, Type
from kernels.cpu.offsets import Value

Update = Callable[..., np.ndarray]

# The IR's numbers for them.
_OPERATIONS = dict(enumerate("and or xor add add max min umax umin xchg".split(), start=1))
_SEMANTICS = {"1": "relaxed", "2": "acquire", "3": "release", "4": "acq_rel"}
_WITHIN_PROGRAM = "2"  # scope="cta"

_UPDATES: dict[str, Update] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "umax": lambda old, x: np.maximum(unsigned(old), unsigned(x)),
    "umin": lambda old, x: np.minimum(unsigned(old), unsigned(x)),
    "xchg": lambda old, x: x,
    "store": lambda old, x: x,
    "cas": lambda old, expected, x: np.where(unsigned(old) == unsigned(expected), x, old),
}


def all_lanes(target: Type) -> np.ndarray:
    return np.ones((1,) * (len(target.shape) + 1), bool)


def load(
    frame: Frame,
    op: Op,
    target: Type,
    pointers: Value,
    mask: np.ndarray | None = None,
    other: np.ndarray | None = None,
) -> np.ndarray:
    run, element = frame.batch.run, target.pointee
    mask = all_lanes(target) if mask is None else mask
    result = np.zeros((1,) * mask.ndim, HELD[element]) if other is None else other
    atomic_load = op.name.startswith("atomic")
    for event in resolve(frame, op, "atomic" if atomic_load else "load", target, pointers, mask):
        lanes = event.lanes
        found = from_stored(lanes.read(event.buffer.bytes.view(STORED[element])), element)
        if element == "ptr":
            found = run.call.memory.pointers(np.where(lanes.live, found, 0))
        event.values = result = found if lanes.live.all() else np.where(lanes.live, found, result)
        if atomic_load:
            event.operation, event.sem = "load", _sem(op)
        run.observer.accessed(event)
    return result


def store(
    frame: Frame,
    op: Op,
    target: Type,
    pointers: Value,
    values: np.ndarray,
    mask: np.ndarray | None = None,
) -> None:
    run, element = frame.batch.run, target.pointee
    memory = run.call.memory
    stored = memory.addresses(values) if element == "ptr" else to_stored(values, element)
    mask = all_lanes(target) if mask is None else mask
    for event in resolve(frame, op, "store", target, pointers, mask):
        event.values = values
        run.observer.accessed(event)
        cells, lanes = event.buffer.bytes.view(STORED[element]), event.lanes
        before = lanes.read(cells) if memory.watchers else None
        lanes.write(cells, stored)
        if before is not None and (unsigned(before) != unsigned(lanes.read(cells))).any():
            memory.changes += 1


def atomic(
    frame: Frame,
    op: Op,
    target: Type,
    operation: str,
    pointers: Value,
    mask: np.ndarray | None,
    *operands: np.ndarray,
) -> np.ndarray:
    """Lanes take effect in order, program by program. Each gets the value that it found."""
    run, element = frame.batch.run, target.pointee
    memory = run.call.memory
    mask = all_lanes(target) if mask is None else mask
    result = np.zeros((len(frame.programs), *target.shape), HELD[element])
    for event in resolve(frame, op, "atomic", target, pointers, mask):
        event.values, event.operation, event.sem = operands[-1], operation, _sem(op)
        run.observer.accessed(event)
        cells, offsets = event.buffer.bytes.view(STORED[element]), event.lanes.live_offsets()
        given = [event.lanes.select(x) for x in operands]
        before = cells[offsets].tobytes() if memory.watchers else None
        found = _update(event, cells, offsets, given)
        if found is not None:
            result[event.lanes.mask] = found
        if before is not None and before != cells[offsets].tobytes():
            memory.changes += 1
    return result


def rmw_operation(op: Op) -> str:
    return _OPERATIONS[int(op.attributes["atomic_rmw_op"])]


def _sem(op: Op) -> str:
    """An atomic whose scope is its own program orders nothing between programs."""
    if op.attributes.get("scope") == _WITHIN_PROGRAM:
        return "relaxed"
    return _SEMANTICS[op.attributes.get("sem", "1")]


def _update(
    event: MemoryEvent, cells: np.ndarray, offsets: np.ndarray, operands: list[np.ndarray]
) -> np.ndarray | None:
    """Apply an atomic; return what each lane found, unless nothing looks at that."""
    update, element = _UPDATES[event.operation], event.element
    if not event.result_used and isinstance(update, np.ufunc) and element != "bf16":
        update.at(cells, offsets, *operands)
        return None

    def serve(lanes: np.ndarray | slice) -> np.ndarray:
        old = from_stored(cells[offsets[lanes]], element)
        new = update(old, *(x[lanes] for x in operands))
        cells[offsets[lanes]] = to_stored(fit(new, element), element)
        return old

    if len(offsets) <= 1:
        return serve(slice(None))
    order = np.argsort(offsets, kind="stable")
    first = np.searchsorted(offsets[order], offsets[order])  # where each address's queue begins
    found = np.empty(len(offsets), HELD[element])
    if update is np.add and cells.dtype.kind == "i":
        ahead = np.cumsum(operands[0][order]) - operands[0][order]
        found[order] = cells[offsets[order]] + (ahead - ahead[first])
        np.add.at(cells, offsets, operands[0])
        return found
    # Each round serves the next lane in every address's queue.
    place = np.arange(len(order)) - first
    by_round = order[np.argsort(place, kind="stable")]
    for lanes in np.split(by_round, np.cumsum(np.bincount(place))[:-1]):
        found[lanes] = serve(lanes)
    return found
