"""A sweep file, open for appending. Only a torn last line is ever taken out of it."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from lab.subjects.ops import OPS
from lab.subjects.subject import Subject
from lab.tuning.measurements import Machine, Withdrawal
from lab.tuning.plan import Job
from lab.tuning.sweep_format import (
    Log,
    Row,
    header_line,
    may_be_sweep,
    not_a_sweep,
    parse,
    row_line,
)
from lab.workers.errors import SweepError

_SNIFFED_BYTES = 65_536


def read_log(path: Path) -> tuple[Log | None, int]:
    """The file's log, if it has one yet, and its length less any torn last line."""
    _check_kind(path)
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
            if not may_be_sweep(start):
                raise not_a_sweep(str(path))
            return parse(start + file.read(), str(path))
    except OSError as error:
        raise SweepError(f"{path} cannot be read: {error.strerror}") from None


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        _check_kind(path)
        try:
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise SweepError(
                f"{path} cannot be written ({error.strerror}); choose a file in a folder that "
                "exists and that you may write to"
            ) from None
        try:
            self._claim()
            self.earlier, self._length = read_log(path)
        except BaseException:
            os.close(self._file)
            raise

    def close(self) -> None:
        fcntl.flock(self._file, fcntl.LOCK_UN)  # an executor's forks may have copies
        os.close(self._file)

    def check_code(self, subject: Subject, job: Job) -> Withdrawal | None:
        """What is stale because the lab's own ops have changed. Any other change is refused."""
        if (log := self.earlier) is None:
            return None
        if log.subject != subject.name:
            raise self._mismatch(f"is a sweep of {log.subject}, not of {subject.name}")
        edited = log.stale_variants(job.hashes)
        if edited and not (subject.is_op and log.is_of_op):
            raise self._mismatch(f"has points from before {edited[0]}'s kernel was edited")
        held = (each for each in log.baselines if each.name in job.parcels)
        rebuilt = tuple(each.name for each in held if each.hash != job.parcels[each.name].hash)
        for name in rebuilt:
            if not (subject.is_op and subject.workload(name) in OPS[subject.name].workloads):
                raise self._mismatch(
                    f"has a workload {name!r} with other inputs, another reference or "
                    "other tolerances"
                )
        stale = tuple(p.id for p in log.points if p.variant in edited or p.workload in rebuilt)
        return Withdrawal(stale, rebuilt) if stale or rebuilt else None

    def begin(self, subject: str, machine: Machine) -> Log:
        """Make the file ready for more rows, and return what it holds."""
        if self.earlier is not None and self.earlier.machine != machine:
            raise self._mismatch(
                f"was made with {_in_full(self.earlier.machine)}, and this is {_in_full(machine)}"
            )
        if os.fstat(self._file).st_size > self._length:
            os.ftruncate(self._file, self._length)
        if self.earlier is None:
            self._write(header_line(subject, machine))
        return self.earlier or Log(subject, machine)

    def append(self, row: Row) -> None:
        is_ended = os.pread(self._file, 1, self._length - 1) == b"\n"
        self._write(row_line(row) if is_ended else b"\n" + row_line(row))

    def _claim(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SweepError(
                f"another sweep is writing to {self._path}; wait for it, or choose another file"
            ) from None

    def _write(self, line: bytes) -> None:
        try:
            written = 0
            while written < len(line):
                written += os.write(self._file, line[written:])
            os.fsync(self._file)
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(self._file, self._length)
            raise SweepError(
                f"{self._path} cannot be written ({error.strerror}). The points so far are safe: "
                "make room on the disk, and run the sweep again to resume"
            ) from None
        self._length += len(line)

    def _mismatch(self, what: str) -> SweepError:
        return SweepError(
            f"{self._path} {what}. Old and new points cannot be mixed, so it was left as it is; "
            "choose another file, or delete this one to start again"
        )


def _check_kind(path: Path) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - Path's may raise
        raise SweepError(f"{path} is not an ordinary file; give a name such as sweep.jsonl")


def _in_full(machine: Machine) -> str:
    return f"{machine}, CUDA {machine.cuda}" if machine.cuda else str(machine)
