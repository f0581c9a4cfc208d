"""The rows of a sweep file, as docs/sweep-format.md specifies them. Old files must always load."""

import codecs
import json
import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Self, get_args

from lab.subjects.ops import OPS
from lab.tuning.measurements import (
    Baseline,
    Final,
    Machine,
    Point,
    Rerun,
    Resources,
    Roofs,
    Status,
    SweepError,
    Timing,
)

FORMAT = "triton-kernel-lab-sweep"
VERSION = 1
_OPENING = json.dumps({"format": FORMAT}).encode()[:-1]
_BLANK = b" \t\r\n\0"  # a crash of the machine can leave zeros at the end of a file

Row = Baseline | Point | Final
Json = dict[str, Any]


@dataclass(frozen=True)
class Log:
    """What a sweep file holds."""

    subject: str
    machine: Machine
    baselines: tuple[Baseline, ...] = ()
    points: tuple[Point, ...] = ()
    finals: tuple[Final, ...] = ()

    def plus(self, row: Row) -> Self:
        if isinstance(row, Point):
            return replace(self, points=(*self.points, row))
        if isinstance(row, Baseline):
            return replace(self, baselines=(*self.baselines, row))
        return replace(self, finals=(*self.finals, row))

    @property
    def workloads(self) -> tuple[str, ...]:
        names = [each.name for each in self.baselines] + [each.workload for each in self.points]
        return tuple(dict.fromkeys(names))

    @property
    def is_of_op(self) -> bool:
        # A launcher's one variant has the launcher's name, which may happen to be an op's.
        return self.subject in OPS and all(each.variant != self.subject for each in self.points)

    def baseline(self, workload: str) -> Baseline | None:
        return next((each for each in self.baselines if each.name == workload), None)


def header_line(subject: str, machine: Machine) -> bytes:
    return _line(
        {
            "format": FORMAT,
            "version": VERSION,
            "subject": subject,
            "card": machine.card,
            "libraries": {"torch": machine.torch, "triton": machine.triton, "cuda": machine.cuda},
            "roofs": machine.roofs and asdict(machine.roofs),
        }
    )


def row_line(row: Row) -> bytes:
    if isinstance(row, Point):
        return _line({"kind": "point", "id": row.id, **asdict(row)})
    return _line({"kind": "baseline" if isinstance(row, Baseline) else "final", **asdict(row)})


def _line(row: Json) -> bytes:
    return json.dumps(row, allow_nan=False).encode() + b"\n"


def may_be_sweep(start: bytes) -> bool:
    """From a file's first few kilobytes, so that a huge file of another kind is never read."""
    text = start.removeprefix(codecs.BOM_UTF8).strip(_BLANK)
    return FORMAT.encode() in text or _OPENING.startswith(text)


def parse(content: bytes, name: str) -> tuple[Log | None, int]:
    """The log, if the file has got as far as a header, and its length less any torn last line."""
    rows, length = _json_rows(content, name)
    if not rows:
        return None, length
    if rows[0][1].get("format") != FORMAT:
        raise not_a_sweep(name)
    reader = _Reader()
    for number, row in rows:
        try:
            reader.read(row)
        except ValueError as error:
            raise SweepError(f"{name}, line {number}: {error}") from None
    return reader.log(), length


def not_a_sweep(name: str) -> SweepError:
    return SweepError(
        f"{name} is not a sweep file (JSON Lines in UTF-8, starting with the sweep's header), "
        "and was left as it is; choose another file"
    )


def _json_rows(content: bytes, name: str) -> tuple[list[tuple[int, Json]], int]:
    position = len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
    end_of_text = len(content.rstrip(_BLANK))
    rows: list[tuple[int, Json]] = []
    for number, line in enumerate(content[position:].splitlines(keepends=True), start=1):
        is_last = position + len(line) >= end_of_text
        if line.strip():
            if (row := _json_object(line)) is not None:
                rows.append((number, row))
            elif is_last and _is_torn(line, is_header=not rows):
                return rows, position
            elif not rows:
                raise not_a_sweep(name)
            else:
                raise SweepError(
                    f"{name}, line {number}: {line[:40].decode(errors='replace').strip()!r} is not "
                    "a row of JSON; mend or delete that line, and the rest will be kept"
                )
        position += len(line)
    return rows, position


def _json_object(line: bytes) -> Json | None:
    try:
        row = json.loads(line.decode())
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def _is_torn(line: bytes, is_header: bool) -> bool:
    text, opening = line.strip(_BLANK), _OPENING if is_header else b"{"
    if not text:
        return not is_header
    if line.endswith(b"\n") and text.count(b"}") >= text.count(b"{"):
        return False  # it was finished, and has been edited since
    return text.startswith(opening) or opening.startswith(text)


class _Reader:
    """Collects rows. Kinds and keys that it does not know are for a later version to use."""

    def __init__(self) -> None:
        self._header: Log | None = None
        self._hashes: dict[str, str] = {}
        self._baselines: dict[str, Baseline] = {}
        self._points: dict[str, Point] = {}
        self._finals: list[Final] = []

    def read(self, row: Json) -> None:
        if "format" in row:
            header = _header(row)
            self._header = self._header or header
            _same(header, self._header, "a header for another subject, card or library")
        elif row.keys() & {"workload", "variant", "config"} or row.get("kind") == "point":
            point = _point(row)
            first = self._hashes.setdefault(point.variant, point.kernel_hash)
            _same(point.kernel_hash, first, f"a point from other code for {point.variant}")
            self._points.setdefault(point.id, point)
        elif row.get("kind") == "baseline":
            baseline = _baseline(row)
            first = self._baselines.setdefault(baseline.name, baseline).hash
            _same(baseline.hash, first, f"another workload named {baseline.name!r}")
        elif row.get("kind") == "final":
            reruns = tuple(map(_rerun, _objects(row, "reruns")))
            self._finals.append(Final(_field(row, "name", str), reruns))

    def log(self) -> Log | None:
        return self._header and replace(
            self._header,
            baselines=tuple(self._baselines.values()),
            points=tuple(self._points.values()),
            finals=tuple(self._finals),
        )


def _same(value: object, first: object, what: str) -> None:
    if value != first:
        raise ValueError(f"this is {what}; keep each sweep in a file of its own")


def _field(row: Json, key: str, kinds: Any) -> Any:
    value = row.get(key)
    is_number = isinstance(value, int | float)
    if not isinstance(value, kinds) or (is_number and not 0 <= value < math.inf):
        problem = f"cannot be {value!r}" if key in row else "is missing"
        raise ValueError(f"{key!r} {problem}; mend that line")
    return value


def _objects(row: Json, key: str) -> list[Json]:
    return [_field({key: each}, key, dict) for each in _field(row, key, list | None) or ()]


def _header(row: Json) -> Log:
    if _field(row, "version", int) != VERSION:
        raise ValueError(
            f"the format's version is {row['version']}, and this lab reads {VERSION}; "
            "upgrade triton-kernel-lab"
        )
    libraries, roofs = _field(row, "libraries", dict), _field(row, "roofs", dict | None)
    rates = ("bytes_per_s", "fp32_per_s", "tf32_per_s")
    machine = Machine(
        _field(row, "card", str | None),
        _field(libraries, "torch", str),
        _field(libraries, "triton", str),
        _field(libraries, "cuda", str | None),
        Roofs(*(_field(roofs, key, int | float) for key in rates)) if roofs else None,
    )
    return Log(_field(row, "subject", str), machine)


def _timing(row: Json, key: str) -> Timing | None:
    if (timing := _field(row, key, dict | None)) is None:
        return None
    times = (_field(timing, each, int | float) for each in ("median_us", "low_us", "high_us"))
    return Timing(*times, _field(timing, "samples", int))  # type: ignore[call-arg]


def _verdict(row: Json) -> tuple[Status, str | None, Timing | None]:
    if row.get("status") not in get_args(Status):
        raise ValueError(f"the status {row.get('status')!r} is none of {get_args(Status)}")
    timing = _timing(row, "timing") if row["status"] == "ok" else None
    return row["status"], _field(row, "reason", str | None), timing


def _point(row: Json) -> Point:
    config = _field(row, "config", dict)
    if any(isinstance(value, list | dict) for value in config.values()):
        raise ValueError(f"the config {config} holds more than plain values; delete that line")
    sizes = ("registers", "shared_bytes", "spill_bytes")
    return Point(
        _field(row, "workload", str),
        _field(row, "variant", str),
        config,
        _field(row, "kernel_hash", str),
        *_verdict(row),
        tuple(
            Resources(_field(launch, "kernel", str), *(_field(launch, key, int) for key in sizes))
            for launch in _objects(row, "launches")
        ),
    )


def _baseline(row: Json) -> Baseline:
    return Baseline(
        name=_field(row, "name", str),
        hash=_field(row, "hash", str),
        inputs=_field(row, "inputs", str),
        elements=_field(row, "elements", int),
        bytes=_field(row, "bytes", int),
        operations=_field(row, "operations", int | None),
        reference=_timing(row, "reference"),
        floor=_timing(row, "floor"),
    )


def _rerun(row: Json) -> Rerun:
    return Rerun(_field(row, "point", str), *_verdict(row))
