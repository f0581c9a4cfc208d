"""Turns a block of pointers into cells of tensors, and refuses any that lie outside."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from lab.executor.arrays import distinct, extremes
from lab.executor.events import MemoryEvent, RefusedAccess
from lab.executor.faults import Fault, allows
from lab.executor.formats import NOT_IN_NUMPY, STORED, spread
from lab.executor.frames import Frame
from lab.executor.ir import Op, Type
from lab.executor.lanes import Lanes
from lab.executor.memory import SPACE, Buffer, owners_of
from lab.executor.offsets import Value, dense, parts

AccessKind = Literal["load", "store", "atomic"]
VERBS = {"load": "loads", "store": "stores to", "atomic": "makes an atomic on"}
_DTYPES = {element: dtype for dtype, element in NOT_IN_NUMPY.items()}


def resolve(
    frame: Frame, op: Op, kind: AccessKind, target: Type, pointers: Value, mask: np.ndarray
) -> list[MemoryEvent]:
    """One checked event for each tensor that the live lanes point into."""
    events = []
    for number, live in _owners(pointers, mask):
        buffer = frame.batch.run.call.memory.owner(number)
        if buffer is not None:
            buffer, lanes = _lanes(frame, op, target, buffer, number, pointers, live)
            events.append(event_of(frame, op, kind, buffer, lanes, target.pointee))
        elif live.any():
            raise frame.fault(
                "out-of-bounds",
                op,
                spread(live, target.shape),
                f"{VERBS[kind]} an address that belongs to no tensor.",
                "Check the offset for a garbage value. A tensor whose data_ptr() is passed as a "
                "number must be kept alive in a variable until the launch.",
            )
    for event in events:
        check(frame, event)
    return events


def event_of(
    frame: Frame, op: Op, kind: AccessKind, buffer: Buffer, lanes: Lanes, element: str
) -> MemoryEvent:
    place = frame.site(op), frame.instruction(op), frame.batch.turn
    return MemoryEvent(kind, buffer, *place, frame.programs, lanes, element, result_used=op.used)


def _owners(pointers: Value, mask: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    first, last = ((end + (1 << SPACE - 1)) >> SPACE for end in extremes(*parts(pointers)))
    if first == last:
        yield first, mask
        return
    owners, live = np.broadcast_arrays(owners_of(dense(pointers)), mask)
    numbers = np.unique(owners[live])
    for number in numbers:
        yield int(number), mask if len(numbers) == 1 else live & (owners == number)


def _lanes(
    frame: Frame,
    op: Op,
    target: Type,
    buffer: Buffer,
    number: int,
    pointers: Value,
    live: np.ndarray,
) -> tuple[Buffer, Lanes]:
    call, stored = frame.batch.run.call, STORED[target.pointee]
    size, origin = stored.itemsize, number << SPACE
    if size != buffer.itemsize:
        resized = call.memory.resized(buffer, size, _DTYPES.get(target.pointee, stored.name))
        origin += resized.address - buffer.address
        buffer = resized
    if call.compiled.plan.casts_pointers or buffer.original is not None:
        pointers = dense(pointers)
        if (misaligned := live & ((pointers - origin) % size != 0)).any():
            raise frame.fault(
                "out-of-bounds",
                op,
                spread(misaligned, target.shape),
                f"uses an address in {buffer.name} that is not a multiple of {size} bytes, the "
                "size of its element. A GPU stops with 'misaligned address'.",
                "Cast the pointer before you add offsets to it, and start from an aligned element.",
            )
    start, pattern = parts(pointers)
    # The owner's number may sit in either part; leave the pattern with small numbers only.
    anchor, shift = pattern.flat[0], size.bit_length() - 1
    start, pattern = (start + (anchor - origin)) >> shift, (pattern - anchor) >> shift
    return buffer, Lanes(start, pattern, live, (len(frame.programs), *target.shape))


def check(frame: Frame, event: MemoryEvent) -> None:
    buffer, lanes = event.buffer, event.lanes
    if lanes.within(buffer.span):
        if not buffer.has_gaps or not (stray := lanes.live & ~buffer.holds(lanes.offsets)).any():
            return
    else:
        offsets = lanes.start + lanes.pattern
        stray = offsets.view(np.uint64) >= buffer.span  # a negative one is huge when unsigned
        if buffer.has_gaps:
            stray |= ~buffer.holds(offsets)
        if not (stray := stray & lanes.live).any():
            return
    if not allows(event.site, "out-of-bounds"):
        raise _out_of_bounds(frame, event, np.broadcast_to(stray, lanes.shape))
    event.lanes = replace(lanes, live=lanes.live & ~stray)


def _out_of_bounds(frame: Frame, event: MemoryEvent, stray: np.ndarray) -> Fault:
    buffer, offsets = event.buffer, event.lanes.offsets[stray]
    program, lane, who = frame.culprit(stray, stray.shape[1:])
    name, offset = buffer.name, int(offsets[0])
    masked = not event.lanes.live.all()
    if offset < 0:
        where = f"which is before the start of {name}"
        remedy = "Mask the lanes whose offset is negative too, as in mask=(i >= 0) & (i < n)."
        if offset < -(2**30):
            remedy = "The offset has probably overflowed int32: compute it with .to(tl.int64)."
    elif offset < buffer.span:
        where = (
            f"which falls between the elements of a view with shape {buffer.shape} "
            f"and strides {buffer.strides}"
        )
        remedy = (
            "Pass the tensor's strides and multiply each index by its own, mask the columns past "
            "a row's end, or launch on tensor.contiguous()."
        )
    else:
        where = f"but {name} ends at offset {buffer.span - 1}" if buffer.span else "which is empty"
        if len(buffer.shape) > 1:
            where += f" (its shape is {buffer.shape})"
        remedy = (
            "Either the mask lets too much through or the offset is wrong. Compare with < and the "
            "true length on every axis, and multiply each index by this tensor's own stride."
            if masked
            else "Mask the lanes past the end, as in mask=offsets < n. If the access has a mask "
            "already, check its limit, the strides and the grid."
        )
    others = f" At least {len(offsets) - 1:,} more lanes stray too." if len(offsets) > 2 else ""
    address = f"{name} {'-' if offset < 0 else '+'} {abs(offset)}"
    problem = f"{who} {VERBS[event.kind]} {address}, {where}.{others}"
    fault = Fault("out-of-bounds", problem, remedy, event.site, program, lane)
    return RefusedAccess(fault, event, distinct(offsets))
