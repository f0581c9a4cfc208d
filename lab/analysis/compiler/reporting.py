"""Compile launches for a card and say what each would cost there."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import triton

from lab.analysis.compiler.dry_run import dry_run, tensors_in
from lab.analysis.compiler.forked import ChildFailed, run_forked
from lab.analysis.compiler.listing import memory_sites, source_lines
from lab.analysis.compiler.occupancy import occupancy
from lab.analysis.compiler.report import Problem, Report
from lab.analysis.tracing.reruns import rerun_of
from lab.analysis.tracing.trace import Launch
from lab.executor import Bound, Dependencies, dependencies_of, executing, is_library
from lab.executor.cards import (
    MAX_WARPS_PER_PROGRAM,
    REGISTERS_PER_SM,
    WARP_SIZE,
    Card,
    current_card,
    using_card,
)
from lab.executor.internals import backend, frontend
from lab.executor.internals.functions import is_kernel, source_of

COMPILE_SECONDS = 120
MAX_LAUNCHES = 10_000


def compile_report(
    fn: Callable[..., Any], /, *args: Any, card: str | Card | None = None, **kwargs: Any
) -> list[Report]:
    """Compile each kernel that `fn(*args, **kwargs)` launches, run none, and report on each launch.

    Tensors may be on the CPU, on a GPU, or on the meta device, where they take no memory.
    `card` is a name such as "H100", "B200" or "RTX 4090"; by default it is the card that the
    tensors are on, or else the H100. A launch that the card would refuse has a `.problem`.
    """
    if is_kernel(fn) or not callable(fn):
        raise TypeError(
            f"compile_report needs a function that launches a kernel, not {fn!r}; "
            "try compile_report(lambda: kernel[grid](x, out, BLOCK=128))"
        )
    reports: list[Report] = []

    def note(kernel: Any, grid: tuple[int, ...], bound: Bound) -> None:
        if len(reports) == MAX_LAUNCHES:
            raise RuntimeError(
                f"compile_report stops at {MAX_LAUNCHES:,} launches. It runs no kernel, so a loop "
                "that waits for a kernel's result never ends; pass a function that launches once"
            )
        with using_card(card_under(bound.named)):
            reports.append(report_on(kernel, grid, bound))

    with using_card(card), using_card(card_under(args, kwargs)):
        dry_run(note, fn, args, kwargs)
    return reports


def report_of(launch: Launch, card: str | Card | None = None) -> Report:
    """The report of a launch that was traced, by default for the card that it was traced for."""
    with using_card(card or launch.card):
        call = rerun_of(launch).call
        return report_on(call.kernel, call.grid, call.bound)


def card_under(*arguments: Any) -> Card | None:
    """The current card as the first GPU among the arguments decides it; None if there is none."""
    return next((current_card(x.device) for x in tensors_in(arguments) if x.is_cuda), None)


@dataclass(frozen=True)
class _Specialisation:
    """A kernel with the types, alignments and constants of one launch. Equal ones compile alike."""

    key: tuple[Any, ...]
    card: Card
    dependencies: Dependencies = field(compare=False)
    source: Any = field(compare=False)
    options: Any = field(compare=False)


def report_on(kernel: Any, grid: tuple[int, ...], bound: Bound) -> Report:
    """One launch on the current card."""
    card = current_card()
    try:
        source, options = frontend.specialise(kernel, bound)
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        return Report(kernel.__name__, grid, card, Problem("does-not-compile", str(error)))
    # By identity, which `dependencies` keeps alive: a notebook can redefine any of them.
    dependencies = dependencies_of(kernel, bound.named.values())
    named = (*dependencies.functions, *(value for _, _, value in dependencies.bindings))
    key = tuple(map(id, named)), repr(bound.kinds), repr(options)
    report = _compiled(_Specialisation(key, card, dependencies, source, options))
    return replace(
        report, name=kernel.__name__, grid=grid, problem=report.problem or _refusal(report)
    )


@functools.lru_cache(maxsize=128)
def _compiled(launch: _Specialisation) -> Report:
    """All of a report that does not depend on the grid."""
    binary, card = _binary(launch), launch.card
    if isinstance(binary, Problem):
        return Report("", (), card, binary)
    sources = [source_of(function) for function in launch.dependencies.functions]
    return Report(
        name="",
        grid=(),
        card=card,
        occupancy=occupancy(card, binary.warps, binary.registers, binary.shared_bytes),
        lines=source_lines(binary.ttgir, binary.ptx, sources),
        sites=memory_sites(binary.ttgir, binary.ptx, binary.warps),
        **vars(binary),
    )


def _binary(launch: _Specialisation) -> backend.Binary | Problem:
    functions = launch.dependencies.functions

    def attempt() -> backend.Binary | tuple[str, int | None]:
        try:
            return backend.compile_binary(launch.source, launch.options, functions, is_library)
        except triton.CompilationError as error:
            _, line, reason = frontend.blame(error, functions)
            return reason, line
        except Exception as error:
            return str(error), None

    backend.prepare(launch.card)
    try:
        with executing():  # for tl.target_info
            result, printed = run_forked(attempt, COMPILE_SECONDS)
    except ChildFailed as failure:
        advice = "Smaller blocks, more warps or less unrolling give it less to do."
        return Problem("does-not-compile", f"the compiler {failure}. {advice}")
    return result if isinstance(result, backend.Binary) else _rejection(*result, printed)


def _rejection(reason: str, line: int | None, printed: str) -> Problem:
    if complaint := re.search(r"^ptxas.*?(?:error|fatal) *: (.*)", reason, re.MULTILINE):
        message = f"the assembler rejects the PTX: {complaint[1]}"
        if re.search("too much|Insufficient", message):
            return Problem("out-of-resources", message)
        return Problem("does-not-compile", message)
    # The passes after the front end print their reasons, and raise only to say that they failed.
    if line is None and (complaint := re.search(r":(\d+):\d+: error: (.*)", printed)):
        return Problem("does-not-compile", complaint[2], int(complaint[1]))
    return Problem("does-not-compile", reason, line)


def _refusal(report: Report) -> Problem | None:
    """Why the card would refuse to launch a kernel that compiles."""
    card, warps, registers = report.card, report.warps or 0, report.registers or 0
    shared_bytes = report.shared_bytes or 0
    reasons = []
    if shared_bytes > card.shared_bytes_per_program:
        reasons.append(
            f"a program needs {shared_bytes:,} bytes of shared memory, and the {card.name} gives "
            f"it {card.shared_bytes_per_program:,}; use smaller blocks or a lower num_stages"
        )
    if warps > MAX_WARPS_PER_PROGRAM:
        reasons.append(
            f"a program has {warps} warps; set num_warps to at most {MAX_WARPS_PER_PROGRAM}"
        )
    elif warps * WARP_SIZE * registers > REGISTERS_PER_SM:
        reasons.append(
            f"{warps} warps of {registers} registers per thread need more than an SM's "
            f"{REGISTERS_PER_SM:,} registers; lower num_warps or maxnreg"
        )
    return Problem("out-of-resources", ". Also, ".join(reasons)) if reasons else None
