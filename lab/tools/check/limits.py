"""Where a right kernel stops working: at scale, on other cards and devices, or in the compiler."""

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from triton import CompilationError

from lab.checks.inputs.arguments import Arguments
from lab.checks.registry import all_checks
from lab.executor import SHORTEN_THE_GRID, tensors_in
from lab.ir.cards import CARDS, current_card, using_card
from lab.runtime.clock import Listener
from lab.runtime.recorder import Recorder
from lab.runtime.records import Finding
from lab.runtime.session import Session
from lab.tools.check.running import Launched, not_compiled
from lab.tools.check.verdict import Limit

MAX_SIZE = 2**31 - 1  # past this a size is 64 bits wide, and so is what is worked out from it
MAX_BYTES = 2**36  # of all the arguments: about what a card holds
MAX_BLOCK = 2**20  # elements, by Triton's rule
_STEPS = 256  # between two powers of two, to which a limit is found
_REFUSED = Finding("refused", "", "")


def of_scale(
    fn: Callable[..., Any], given: Arguments, size: int, name: str, tied: bool
) -> Limit | None:
    """Found by spot checks on meta tensors, with this one size growing."""

    @functools.cache
    def trouble(new: int, far: bool) -> Finding | None:
        try:
            sizes = given.tied(size, new) if tied else {size: new}
            return next(iter(_findings(fn, given.resized(sizes, far))), None)
        except CompilationError as error:  # of a launcher that compiles by hand
            return not_compiled(error)
        except Exception:
            return _REFUSED

    def first_failing(sizes: Sequence[int]) -> int:
        at = bisect.bisect_left(sizes, True, key=lambda n: bool(trouble(n, far)))
        return sizes[min(at, len(sizes) - 1)]

    growing = [x for x in given.tensors.values() if size in x.shape]
    share = MAX_BYTES / len(growing)
    growth = min((share / (x.nbytes or 1)) ** (1 / x.shape.count(size)) for x in growing)
    sizes = [size << n for n in range(1, int(math.log2(min(growth, MAX_SIZE / size))) + 1)]
    # If indices that follow this size are out of range at once, they index another.
    far = any(map(given.bound_of, given.tensors.values()))
    far = far and not trouble(size * (max(given.sizes()) // size + 1), True)
    if not sizes or not (last := trouble(sizes[-1], far)):
        return None
    # Where a block grows with the size, one just under Triton's limit takes minutes to compile.
    is_a_block = last.kind == "does-not-compile" and last.remedy != SHORTEN_THE_GRID
    if is_a_block and (last := trouble(MAX_BLOCK + 1, far)):
        message = f"It stops working when {name} passes {MAX_BLOCK:,}, if not before."
        return Limit("scale", f"{message} {last.problem} {last.remedy}", last.line)
    if trouble(first := first_failing(sizes), far) is _REFUSED:
        return None
    between = range(first // 2, first + 1, max(first // 2 // _STEPS, 1))
    finding = trouble(first := first_failing(between), far)
    if finding is None or finding is _REFUSED or finding.kind == "unsupported":
        return None
    about = "about " if between.step > 1 else ""
    message = (
        f"It stops working when {name} reaches {about}{first:,}, with the other sizes as given."
    )
    return Limit("scale", f"{message} {finding.problem} {finding.remedy}", finding.line)


def of_fit(fn: Callable[..., Any], given: Arguments) -> Iterator[Limit]:
    refusals: dict[tuple[str, int | None], list[tuple[str, Finding]]] = defaultdict(list)
    for card in (card for card in CARDS.values() if card != current_card()):
        try:
            with using_card(card):
                findings = _findings(fn, given)
        except Exception:  # the launcher refuses that card itself
            continue
        for finding in findings[:1]:
            if finding.kind in ("out-of-resources", "does-not-compile"):
                refusals[finding.kind, finding.line].append((card.name, finding))
    for (_, line), found in refusals.items():
        names, first = ", ".join(name for name, _ in found), found[0][1]
        yield Limit("fit", f"It does not run on: {names}. {first.problem} {first.remedy}", line)


def of_device(launches: tuple[Launched, ...]) -> Iterator[Limit]:
    for launch in [each for each in launches if not each.is_guarded][:1]:
        message = (
            f"{launch.kernel} is launched on the current GPU, which is wrong for tensors on "
            "another. Launch it inside `with torch.cuda.device(x.device)`."
        )
        yield Limit("device", message, launch.line)


def of_recompiling(name: str, by_size: Mapping[int, tuple[Launched, ...]]) -> Iterator[Limit]:
    """`by_size` has the launches at each value of one size."""
    values: dict[tuple[str, int | None, str], dict[int, str]] = defaultdict(dict)
    for size, launches in by_size.items():
        for launch in launches:
            for parameter, value in launch.constants.items():
                values[launch.kernel, launch.line, parameter].setdefault(size, repr(value))
    for (kernel, line, parameter), seen in values.items():
        # A block that is rounded up to a power of two is alike at two of any three neighbours.
        runs = ({seen.get(n + step) for step in range(3)} - {None} for n in seen if n > 3)
        is_another_each_time = len(set(seen.values())) == len(seen) > 5
        if is_another_each_time or any(len(run) == 3 for run in runs):
            message = (
                f"{kernel} is compiled again for every value of {name}, since {parameter} is a "
                "tl.constexpr. If that size varies from call to call, pass it as a plain argument."
            )
            yield Limit("recompile", message, line)


class _WithinMemory(Listener):
    def launched(self, session: Session, kernel: Any, grid: Any, bound: Any) -> None:
        if max((x.nbytes for x in tensors_in(bound.named)), default=0) > MAX_BYTES:
            raise MemoryError  # as a card would, before any other limit


def _findings(fn: Callable[..., Any], arguments: Arguments) -> tuple[Finding, ...]:
    """Of a spot check, with an autotuner's first config that fits."""
    session = Session(recorder=Recorder(all_checks(0)), listener=_WithinMemory())
    args, kwargs = arguments.fresh()

    def look() -> None:
        session.look("lab.check", fn, *args, **kwargs)

    return session.trace(look).findings
