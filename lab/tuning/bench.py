"""Inside a worker: build a workload, check a config on it, and time the config if it is right."""

import pickle
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import triton
from torch.utils._pytree import tree_map_only
from triton.runtime.errors import OutOfResources, PTXASError

from kernels.variants import Refused
from lab.analysis.compiler.reporting import compile_report
from lab.analysis.copies import moved
from lab.analysis.tracing.limits import TooLarge
from lab.analysis.tracing.tracer import trace
from lab.executor import tensors_in
from lab.executor.cards import Card
from lab.subjects.subject import Subject
from lab.subjects.workloads import Args
from lab.tuning.measurements import Baseline, Resources, Status, Timing, Trial
from lab.tuning.plan import Parcel
from lab.tuning.timer import time_call, time_torch
from lab.workers.errors import SweepError, summary
from lab.workers.shipping import pack

_FINDINGS: dict[str, Status] = {
    "does-not-compile": "does-not-compile",
    "unsupported": "unsupported",
    "runaway": "timed-out",
    "assertion": "crashed",
}  # any other finding makes a config wrong, even if its numbers happen to be right
_ERRORS: tuple[tuple[Any, Status], ...] = (
    (Refused, "refused"),
    ((OutOfResources, torch.OutOfMemoryError), "out-of-resources"),
    ((triton.CompilationError, PTXASError), "does-not-compile"),
)
_DISK_FULL = re.compile(
    "No space left on device|Disk quota exceeded|File too large|No usable temporary directory"
)
_PROBE_BYTES = 2**20
_LONGEST_REASON = 1500


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    timing: Timing | None = None
    launches: tuple[Resources, ...] = ()

    def given(self, compiled: "Outcome") -> "Outcome":
        """This run's outcome, with what compiling the same config has shown."""
        if compiled.status != "ok" and self.status in ("crashed", "does-not-compile"):
            return compiled  # it has the better explanation
        return replace(self, launches=compiled.launches)


class _Failed(Exception):
    def __init__(self, status: Status, reason: str) -> None:
        self.outcome = failure(status, reason)


def _check_disk(reason: str) -> None:
    """A full disk is no fault of the config, so it must never be recorded as its result."""
    try:  # the compiler may have had no room even to say what was wrong
        with tempfile.TemporaryFile() as probe:
            probe.write(bytes(_PROBE_BYTES))
    except OSError as error:
        reason = str(error)
    if full := _DISK_FULL.search(reason):
        raise SweepError(
            f"the compiler cannot write its files ({full[0]}); make room, or set TRITON_CACHE_DIR "
            "and TMPDIR to a disk that has some, and run the sweep again"
        )


def failure(status: Status, reason: str) -> Outcome:
    _check_disk(reason)
    if len(reason) > _LONGEST_REASON:
        reason = f"{reason[: _LONGEST_REASON // 2]} ... {reason[-_LONGEST_REASON // 2 :]}"
    return Outcome(status, reason)


class Bench:
    def __init__(self, parcel: Parcel, device: str) -> None:
        self._parcel, self._device = parcel, device
        self._subject = subject = _unpacked(parcel)
        torch.manual_seed(0)
        if device == "cuda":
            triton.runtime.driver.active.get_current_target()  # slow once; no config should pay
        with self._blaming("building its inputs"):
            self._args = subject.workloads[0].arguments(device)
        with self._blaming("the reference"):
            self._check = subject.checker(*self._fresh_args())
        self._result: Any = None

    def survey(self) -> Baseline:
        """With no reference, call this after a good run, which shows how large the result is."""
        subject, args, on_gpu = self._subject, self._fresh_args(), self._device == "cuda"
        with self._blaming("the reference"):
            reference = subject.reference and partial(subject.reference, *args)
            result = reference() if reference else self._result
            return Baseline(
                name=self._parcel.workload,
                hash=self._parcel.hash,
                inputs=", ".join(map(_described, args)),
                elements=max((each.numel() for each in tensors_in(args, result)), default=0),
                bytes=subject.moved_bytes(args, result),
                operations=subject.operations(self._args, result) if subject.operations else None,
                reference=time_call(reference) if on_gpu and reference else None,
                floor=time_torch(subject.floor(args, result)) if on_gpu else None,
            )

    def stand_ins(self) -> bytes:
        """The arguments without their data: enough to compile for."""
        return pack(tree_map_only(torch.Tensor, _without_data, self._args), code=())

    def attempt(self, trial: Trial) -> Outcome:
        run = self._subject.bound(trial.variant, trial.config)
        if self._device == "cuda":
            return _outcome(partial(self._on_gpu, run))
        return _outcome(partial(self._verify, partial(_traced, run)))

    def compile(self, trial: Trial) -> Outcome:
        return _compiled(self._subject, trial, self._fresh_args(), card=None)

    def _on_gpu(self, run: Callable[..., Any]) -> Timing:
        self._verify(run)
        if not any(each.is_cuda for each in tensors_in(self._result) or tensors_in(self._args)):
            raise _Failed(
                "refused",
                "The launcher's result is not on the GPU, and time on a CPU says nothing of a "
                "kernel. Take its tensors as arguments, and return a tensor on their device.",
            )
        return time_call(partial(run, *self._fresh_args()))

    def _verify(self, run: Callable[..., Any]) -> None:
        if not self._subject.is_op and self._check is not None:
            # A user's launcher may keep its output between calls, right answer and all.
            for tensor in tensors_in(run(*self._fresh_args())):
                _spoil(tensor)
        args = self._fresh_args()
        with _spoiled_allocations():
            self._result = run(*args)
        if self._device == "cuda":
            torch.cuda.synchronize()
        if self._check is not None and (mistake := self._mistake(args, self._check)):
            raise _Failed("wrong", mistake)

    def _mistake(self, args: Args, check: Callable[[Any], str | None]) -> str | None:
        if self._result is None:
            return "The launcher returned None; it must return its output."
        for position, (arg, before) in enumerate(zip(args, self._args, strict=True)):
            if arg is self._result and check(before) is None:
                return (
                    f"The result is argument {position}, which held the right answer before the "
                    "call, so the check would prove nothing; allocate it in the launcher."
                )
        return check(self._result)

    def _fresh_args(self) -> Args:
        return moved(self._args, self._device)

    @contextmanager
    def _blaming(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            name = self._parcel.workload
            raise SweepError(f"workload {name!r}: {what} failed. {summary(error)}") from error


class CompileAhead:
    """Fills Triton's cache from a worker that has no GPU, while another one does the timing."""

    def __init__(self, parcel: Parcel, stand_ins: bytes, card: Card) -> None:
        self._subject, self._args, self._card = _unpacked(parcel), pickle.loads(stand_ins), card

    def compile(self, trial: Trial) -> Outcome:
        return _compiled(self._subject, trial, self._args, self._card)


def _unpacked(parcel: Parcel) -> Subject:
    subject = pickle.loads(parcel.content)
    if subject.is_op and subject.code_hashes() != dict(parcel.code_hashes):
        raise SweepError(
            f"a worker has other code for {subject.name} than this process; restart Python after "
            "editing a kernel, and install the same version of the lab on every machine"
        )
    return subject


def _outcome(attempt: Callable[[], Timing | None]) -> Outcome:
    try:
        return Outcome("ok", timing=attempt())
    except _Failed as failed:
        return failed.outcome
    except SweepError:
        raise
    except Exception as error:
        known = (status for kinds, status in _ERRORS if isinstance(error, kinds))
        status: Status = next(known, "crashed")
        return failure(status, str(error) if status == "refused" else summary(error))


def _compiled(subject: Subject, trial: Trial, args: Args, card: Card | None) -> Outcome:
    try:
        reports = compile_report(subject.bound(trial.variant, trial.config), *args, card=card)
    except Exception as error:
        _check_disk(summary(error))
        return Outcome("ok")  # the launcher may need its kernels' results; the real run will tell
    launches = tuple(
        dict.fromkeys(
            Resources(each.name, each.registers, each.shared_bytes or 0, each.spill_bytes or 0)
            for each in reports
            if each.registers is not None
        )
    )
    for problem in (each.problem for each in reports if each.problem):
        where = f"Line {problem.line}: " if problem.line else ""
        return replace(failure(problem.kind, where + problem.message), launches=launches)
    return Outcome("ok", launches=launches)


def _traced(run: Callable[..., Any], *args: Any) -> Any:
    try:
        traced = trace(run, *args)
    except TooLarge as error:
        raise SweepError(
            f"with no GPU every config is traced, and this workload is too large: {error} Give "
            'workloads= a function that builds small inputs when its argument is "cpu".'
        ) from error
    for finding in traced.findings:
        raise _Failed(_FINDINGS.get(finding.kind, "wrong"), str(finding))
    return traced.result


@contextmanager
def _spoiled_allocations() -> Iterator[None]:
    """torch.empty gives NaN, or an integer's largest value, and not the last config's answer."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def _spoil(tensor: torch.Tensor) -> None:
    with _spoiled_allocations():
        tensor.detach().fill_(torch.empty(1, dtype=tensor.dtype)[0])


def _without_data(tensor: torch.Tensor) -> torch.Tensor:
    whole = torch.empty(
        tensor.untyped_storage().nbytes() // tensor.itemsize, dtype=tensor.dtype, device="meta"
    )
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _described(arg: Any) -> str:
    if isinstance(arg, torch.Tensor):
        return f"{str(arg.dtype).removeprefix('torch.')}[{'×'.join(map(str, arg.shape))}]"
    return repr(arg) if isinstance(arg, int | float | str | None) else type(arg).__name__
