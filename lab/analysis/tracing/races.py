"""Races between programs: a pure function of a launch's accesses.

A race is two programs touching one address, at least one of them writing and not both
atomically, with no release and acquire between them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lab.analysis.tracing.checks import Check
from lab.analysis.tracing.ordering import Ordering
from lab.analysis.tracing.trace import Access, Finding, Launch
from lab.executor import VERBS, Lanes, distinct, name_lane, name_program, overlapping

MOST_FINDINGS = 3  # of one launch; one mistake often shows at several pairs of lines
CHUNK = 1 << 17  # touches that are paired up at a time, which bounds the memory
SAMPLE = 1024  # contested cells that are searched before all the others


@dataclass(frozen=True)
class _Use:
    """An access, in cells of a region of memory that all overlapping tensors share."""

    position: int
    access: Access
    lanes: Lanes

    @property
    def writes(self) -> bool:
        return self.access.kind != "load" and self.access.operation != "load"

    @property
    def programs(self) -> np.ndarray:
        return self.access.programs.astype(np.int32).reshape(
            -1, *(1,) * (len(self.lanes.shape) - 1)
        )


class RacesBetweenPrograms(Check):
    def of_launch(self, launch: Launch, number: int) -> list[Finding]:
        return find_races(launch, number) if launch.finished else []


def find_races(launch: Launch, number: int) -> list[Finding]:
    """`number` is the launch's position in its trace."""
    findings: dict[frozenset[int], Finding] = {}
    ordering = None
    for start, unit, length, uses in _regions(launch) if launch.programs > 1 else ():
        contested = None if _keep_apart(uses, launch.programs) else _contested(uses, length)
        if contested is None:
            continue
        ordering = ordering or Ordering(launch.accesses, launch.tensors)
        races = next(_races(launch, ordering, uses, contested), None)
        if races is None:
            continue
        cells, programs, positions = races
        # Where nothing is ordered, the cells that were not searched are no different.
        marked = start + unit * (cells if ordering.orders_anything else np.flatnonzero(contested))
        lines = np.sort(np.array([a.site.line for a in launch.accesses])[positions], axis=0)
        for i in np.sort(np.unique(lines[0] << 32 | lines[1], return_index=True)[1]):
            key = frozenset(lines[:, i].tolist())
            if key not in findings and len(findings) < MOST_FINDINGS:
                ends = list(zip(positions[:, i].tolist(), programs[:, i].tolist(), strict=True))
                findings[key] = _finding(launch, number, ends, start + unit * int(cells[i]), marked)
    return list(findings.values())


def _races(
    launch: Launch, ordering: Ordering, uses: Sequence[_Use], contested: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Groups of races: the cell of each, and the programs and accesses at its two ends.

    A racy kernel has millions. A few cells and early accesses come first, to find some cheaply.
    """
    searches = [contested]
    if np.count_nonzero(contested) > SAMPLE:
        searches.insert(0, contested.copy())
        searches[0][np.flatnonzero(contested)[SAMPLE] :] = False
    for searched in searches:
        for cells, programs, positions in _touches(uses, searched):
            for chunk in _chunks(cells):
                pairs = _unordered(
                    launch, ordering, cells[chunk], programs[chunk], positions[chunk]
                )
                if (ends := chunk[np.stack(pairs)]).size:
                    yield cells[ends[0]], programs[ends], positions[ends]


def _regions(launch: Launch) -> Iterator[tuple[int, int, int, list[_Use]]]:
    """For each region that might hold a race: its address, cell size, length and accesses."""
    tensors = [tensor for tensor in launch.tensors.values() if not tensor.shared and tensor.span]
    extents = [(t.address, t.address + t.span * t.itemsize) for t in tensors]
    for start, end in overlapping(extents):
        inside = {t.name: t for t in tensors if start <= t.address < end}
        accesses = [(i, a) for i, a in enumerate(launch.accesses) if a.tensor in inside]
        if len(kinds := {access.kind for _, access in accesses}) < 2 and "store" not in kinds:
            continue
        unit = math.gcd(*(n for t in inside.values() for n in (t.itemsize, t.address - start)))
        uses = []
        for position, access in accesses:
            tensor, lanes = inside[access.tensor], access.lanes
            first, width = (tensor.address - start) // unit, tensor.itemsize // unit
            if width > 1:  # a lane covers several cells, along a new last axis
                start_of, pattern = (
                    x[..., None].astype(np.int64) * width for x in (lanes.start, lanes.pattern)
                )
                pattern = pattern + np.arange(width)
                lanes = Lanes(start_of, pattern, lanes.live[..., None], (*lanes.shape, width))
            if first:
                lanes = Lanes(lanes.start, lanes.pattern + np.int64(first), lanes.live, lanes.shape)
            uses.append(_Use(position, access, lanes))
        yield start, unit, (end - start) // unit, uses


def _keep_apart(uses: Sequence[_Use], programs: int) -> bool:
    """A quick proof for most kernels: each program stays in a stretch of memory of its own."""
    low, high = np.full(programs, np.iinfo(np.int64).max), np.full(programs, -1)
    for use in uses:
        lanes, rows = use.lanes, use.access.programs
        pattern, starts = lanes.pattern, lanes.start.reshape(len(lanes.start), -1)
        if lanes.live.shape == pattern.shape and lanes.live.any():
            pattern = pattern[lanes.live]
        low[rows] = np.minimum(low[rows], starts.min(axis=1) + np.int64(pattern.min()))
        high[rows] = np.maximum(high[rows], starts.max(axis=1) + np.int64(pattern.max()))
    order = np.argsort(low, kind="stable")
    return bool((high[order][:-1] < low[order][1:]).all())


def _contested(uses: Sequence[_Use], length: int) -> np.ndarray | None:
    """The cells that one program writes and another touches; None if there are none."""
    writer = np.zeros(length, np.int32)  # the last one's number, plus 1
    for use in uses:
        if use.writes:
            use.lanes.write(writer, use.programs + 1)
    contested = None
    for use in uses:
        found = use.lanes.read(writer)
        foreign = found != use.programs + 1
        if foreign.any() and (foreign := foreign & (found != 0) & use.lanes.live).any():
            contested = np.zeros(length, bool) if contested is None else contested
            contested[use.lanes.offsets[np.broadcast_to(foreign, use.lanes.shape)]] = True
    return contested


def _touches(uses: Sequence[_Use], cells: np.ndarray) -> Iterator[list[np.ndarray]]:
    """The cell, program and access of each touch of these cells, for ever more of the launch."""
    columns, count, enough = [], 0, CHUNK
    for use in uses:
        chosen = np.broadcast_to(use.lanes.read(cells) & use.lanes.live, use.lanes.shape)
        offsets, programs = (
            use.lanes.offsets[chosen],
            np.broadcast_to(use.programs, chosen.shape)[chosen],
        )
        columns.append((offsets, programs, np.full(len(programs), use.position, np.int32)))
        count += len(programs)
        if count >= enough or use is uses[-1]:
            enough = 4 * count
            yield [np.concatenate(column) for column in zip(*columns, strict=True)]


def _chunks(cells: np.ndarray) -> Iterator[np.ndarray]:
    """Positions in `cells`, sorted by cell and then by time, a range of cells at a time."""
    edges = np.unique(np.sort(cells[::256])[:: CHUNK // 256][1:])
    for low, high in zip([0, *edges], [*edges, np.iinfo(np.int64).max], strict=True):
        chosen = np.flatnonzero((cells >= low) & (cells < high))
        yield chosen[np.argsort(cells[chosen], kind="stable")]


def _unordered(
    launch: Launch,
    ordering: Ordering,
    cells: np.ndarray,
    programs: np.ndarray,
    positions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Racing pairs of touches, the earlier first.

    Ordering is transitive, so each touch need only be compared with the nearest one that it
    conflicts with, before and after.
    """

    def are(*kinds: tuple[str, bool]) -> np.ndarray:
        table = [(a.kind, a.operation == "load") in kinds for a in launch.accesses]
        return np.array(table)[positions]

    loads, stores, updates = are(("load", False)), are(("store", False)), are(("atomic", False))
    count, firsts, seconds = len(cells), [], []
    index = np.arange(count)
    for subjects, rivals in (np.True_, stores), (loads, updates), (updates, loads):
        previous = np.maximum.accumulate(np.where(rivals, index, -1))[:-1]
        following = np.minimum.accumulate(np.where(rivals, index, count)[::-1])[::-1][1:]
        subjects = np.broadcast_to(subjects, count)
        for first, second, valid in (
            (previous, index[1:], subjects[1:] & (previous >= 0)),
            (index[:-1], following, subjects[:-1] & (following < count)),
        ):
            first, second = first[valid], second[valid]
            clash = (cells[first] == cells[second]) & (programs[first] != programs[second])
            firsts.append(first[clash])
            seconds.append(second[clash])
    first, second = np.concatenate(firsts), np.concatenate(seconds)
    moments = (x[end].astype(np.int64) for end in (first, second) for x in (programs, positions))
    racing = ~ordering.ordered(*moments)
    return first[racing], second[racing]


def _finding(
    launch: Launch, number: int, ends: list[tuple[int, int]], address: int, marked: np.ndarray
) -> Finding:
    """Blame the end that writes, and a plain store before an atomic."""
    blame = {"store": 2, "atomic": 1, "load": 0}
    ends = sorted(ends, key=lambda end: blame[launch.accesses[end[0]].kind])
    (other_position, other_program), (position, program) = ends
    access, other = launch.accesses[position], launch.accesses[other_position]
    tensor = launch.tensors[access.tensor]
    offset = (address - tensor.address) // tensor.itemsize
    row = np.searchsorted(access.programs, program)
    lane = int(np.argmax((access.offsets[row] == offset) & access.mask[row]))
    offsets = distinct((marked - tensor.address) // tensor.itemsize)

    who = name_lane(lane, access.block, name_program(program, launch.grid))
    where = "on this same line" if other.site == access.site else f"at line {other.site.line}"
    alias = "" if other.tensor == access.tensor else f", through {other.tensor}"
    problem = (
        f"{who} {VERBS[access.kind]} {tensor.name} + {offset}, and "
        f"{name_program(other_program, launch.grid)} {VERBS[other.kind]} that address {where}"
        f"{alias}. A GPU runs programs in any order, so the result can change from run to run."
    )
    return Finding(
        "race",
        problem,
        _remedy(launch, access, other),
        access.site,
        number,
        program,
        lane if access.block else None,
        position,
        tensor,
        offsets[(offsets >= 0) & (offsets < tensor.span)],
        other.site,
        other_program,
    )


def _remedy(launch: Launch, access: Access, other: Access) -> str:
    if any(a.kind == "atomic" and a.result_used for a in launch.accesses):
        return (
            "Between the two, the first program must release and the second acquire the same "
            "atomic: keep both accesses inside the lock, or on their sides of the flag, and use "
            'neither sem="relaxed" nor scope="cta" for it.'
        )
    if "atomic" in (access.kind, other.kind):
        return "Set the memory up before the launch, and read the total in a later launch."
    if other.kind == "store":
        return (
            "Give each program cells of its own, using tl.program_id in the offset and a mask at "
            "the row's end, or combine their values with tl.atomic_add or tl.atomic_max."
        )
    if other.tensor != access.tensor:
        return "Write to a separate output tensor: programs cannot read what others overwrite."
    return (
        "To accumulate, use tl.atomic_add in place of a load and a store. To read what another "
        "program writes, use a separate output tensor or a second launch."
    )
