"""What gets measured: one of the lab's ops or a user's launcher, behind one interface."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from lab.analysis.comparison import Check, close_to
from lab.analysis.compiler.dry_run import tensors_in
from lab.executor.jit import is_jitted
from lab.subjects.fingerprint import fingerprint
from lab.subjects.ops import OPS
from lab.subjects.ops.op import Args, Op, Workload, tensor_bytes
from lab.tuning.measurements import Config
from lab.workers.shipping import pack

SOLE_WORKLOAD = "default"


@dataclass(frozen=True)
class Parcel:
    """A subject with one of its workloads, packed for a worker."""

    workload: str
    hash: str
    content: bytes


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    is_op: bool
    variants: Mapping[str, str]  # each name, with the hash of its code
    workloads: tuple[Workload, ...]
    run: Callable[[Args, str, Config], Any]  # takes the variant and the config
    reference: Callable[..., Any] | None
    checker: Callable[..., Check] | None
    floor: Callable[[Args, Any], Callable[[], Any]]
    moved_bytes: Callable[[Args, Any], int]
    operations: Callable[[Args, Any], int] | None

    def hash_of(self, workload: Workload) -> str:
        # An op's right answer is fixed, however its check is written.
        return fingerprint(workload.build, None if self.is_op else self.checker)

    def parcel(self, workload: Workload) -> Parcel:
        code = (self.run, self.checker, self.operations, workload.build)
        content = pack(replace(self, workloads=(workload,)), code)
        return Parcel(workload.name, self.hash_of(workload), content)


@functools.cache
def rung_hashes(op: Op) -> dict[str, str]:
    return {name: fingerprint(rung.launcher, rung.kernels) for name, rung in op.ladder.items()}


def of_op(op: Op, workloads: Any = None) -> Subject:
    """`workloads` names some of the op's own, or gives others as for `of_launcher`."""
    if workloads is None:
        chosen = op.workloads
    elif isinstance(workloads, str):
        chosen = (op.workload(workloads),)
    elif isinstance(workloads, list | tuple) and {type(each) for each in workloads} == {str}:
        chosen = tuple(map(op.workload, dict.fromkeys(workloads)))
    else:
        chosen = _workloads(workloads)
    run = functools.partial(_run_op, op.name)
    return Subject(
        op.name,
        True,
        rung_hashes(op),
        chosen,
        run,
        op.peer,
        op.checker,
        op.floor,
        op.moved_bytes,
        op.operations,
    )


def of_launcher(
    launcher: Callable[..., Any],
    workloads: Any,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    operations: Callable[..., int] | None = None,
) -> Subject:
    """`launcher(*args, **config)` should return what `reference(*args)` does.

    `workloads` is a tuple of arguments, a function from a device to such a tuple, or a dict that
    names several of either.
    """
    if is_jitted(launcher) or not callable(launcher):
        raise TypeError(
            f"{launcher!r} is not a launcher; pass an op's name, or the Python function that "
            "allocates the output, launches the kernel and returns the output"
        )
    if (rtol is None) != (atol is None):
        raise ValueError(f"rtol={rtol} and atol={atol}: give both, or neither for torch's defaults")
    name = getattr(getattr(launcher, "func", launcher), "__name__", type(launcher).__name__)
    return Subject(
        name,
        False,
        {name: fingerprint(launcher)},
        _workloads(workloads),
        functools.partial(_run_launcher, launcher),
        reference,
        reference and functools.partial(_against, reference, rtol, atol),
        _copy_floor,
        tensor_bytes,
        operations and functools.partial(_count, operations),
    )


def _run_op(name: str, args: Args, variant: str, config: Config) -> Any:
    return OPS[name].function(*args, variant=variant, config=config)


def _run_launcher(launcher: Callable[..., Any], args: Args, variant: str, config: Config) -> Any:
    return launcher(*args, **config)


def _count(operations: Callable[..., int], args: Args, result: Any) -> int:
    return int(operations(*args))


def _against(
    reference: Callable[..., Any], rtol: float | None, atol: float | None, *args: Any
) -> Check:
    expected = reference(*args)
    if expected is None:
        raise ValueError("the reference returned None; it must return the right answer")
    if any(tensor.isnan().any() for tensor in tensors_in(expected)):
        raise ValueError(
            "the reference's answer holds NaN, which cannot be told from an element that was "
            "never written; choose inputs that give none"
        )
    return close_to(expected, rtol, atol)


def _copy_floor(args: Args, result: Any) -> Callable[[], Any]:
    source = torch.empty(tensor_bytes(args, result) // 8, device="cuda")
    return functools.partial(torch.empty_like(source).copy_, source)


def _workloads(given: Any) -> tuple[Workload, ...]:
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


def moved(args: Args, device: str) -> Args:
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
