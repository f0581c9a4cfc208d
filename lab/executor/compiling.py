"""From a kernel and its arguments to a plan, compiled once for each specialisation."""

import linecache
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from lab.executor import frontend
from lab.executor.advice import advice_for
from lab.executor.dependencies import Dependencies, dependencies_of, is_library
from lab.executor.faults import Fault, unsupported
from lab.executor.parsing import parse
from lab.executor.planning import Plan, plan
from lab.executor.source import Site, Source

CACHED = 1024
MOST_WARPS = 32
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Compiled:
    plan: Plan
    dependencies: Dependencies
    sources: tuple[Source, ...]
    warps: int
    debug: bool


@dataclass(frozen=True, eq=False)
class Bound:
    """A launch's arguments, matched to the kernel's parameters."""

    named: Mapping[str, Any]
    kinds: Sequence[tuple[Any, Any]]  # for each, its type and what it is specialised on
    options: Mapping[str, Any]  # num_warps and the like


class _Identity:
    """A key for an object itself. Two versions of a notebook's helper have the same repr."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target


_cache: OrderedDict[Hashable, Any] = OrderedDict()
_cache_lock = threading.Lock()


def _cached(key: Hashable, make: Callable[[], T], valid: Callable[[T], bool] = bool) -> T:
    value = _cache.get(key)
    if value is None or not valid(value):
        value = make()
    with _cache_lock:
        _cache[key] = value
        _cache.move_to_end(key)
        if len(_cache) > CACHED:
            _cache.popitem(last=False)
    return value


def bind(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Bound:
    binder = _cached(_Identity(kernel), lambda: frontend.binder_of(kernel))
    try:
        return Bound(*binder(*args, **kwargs))
    except Exception as error:
        raise _rejection(error, [kernel]) from error


def compile_kernel(kernel: Any, bound: Bound) -> Compiled:
    debug = frontend.wants_debug(kernel, bound.options)
    pairs = zip(bound.kinds, bound.named.values(), strict=True)
    signature = tuple(_signature(kind, value) for (kind, _), value in pairs)
    key = _Identity(kernel), signature, repr(bound.options), debug

    def make() -> Compiled:
        dependencies = dependencies_of(kernel, bound.named.values())
        sources = tuple(map(frontend.source_of, dependencies.functions))
        made = _plan(bound, dependencies, sources, debug)
        return Compiled(made, dependencies, sources, bound.options.get("num_warps") or 4, debug)

    return _cached(key, make, lambda compiled: compiled.dependencies.unchanged())


def with_marks(compiled: Compiled, bound: Bound) -> tuple[Compiled, list[frontend.Mark]]:
    """The same kernel, reporting its variables after each statement."""

    def make() -> tuple[Compiled, list[frontend.Mark]]:
        if not compiled.dependencies.unchanged():
            raise ValueError("a helper or a global of the kernel has changed; trace it again")
        with frontend.marking(compiled.dependencies.functions) as marks:
            marked = _plan(bound, compiled.dependencies, compiled.sources, compiled.debug)
        return replace(compiled, plan=marked), marks

    return _cached(compiled, make)


def _signature(kind: Any, value: Any) -> object:
    """What the IR depends on. Alignment, which Triton specialises on too, changes no result."""
    if isinstance(kind, tuple):
        return type(value), *map(_signature, kind, value)
    if kind != "constexpr":
        return kind
    if type(value).__name__ == "constexpr":
        return _signature(kind, value.value)
    if isinstance(value, tuple | list):
        return type(value), *(_signature(kind, item) for item in value)
    return _Identity(value) if callable(value) else (type(value), repr(value))


def _plan(bound: Bound, dependencies: Dependencies, sources: Sequence[Source], debug: bool) -> Plan:
    moved = {key: at for f in dependencies.functions for key, at in frontend.misplaced_calls(f)}

    def locate(file: str, line: int, column: int) -> Site | None:
        if file != sources[0].file and is_library(file):
            return None
        site = site_at(sources, file, moved.get((file, line, column), line))
        return replace(site, place=(line, column))

    try:
        if (warps := bound.options.get("num_warps") or 4) > MOST_WARPS:
            raise ValueError(f"num_warps={warps} is more than the 1,024 threads of a program")
        arguments = bound.named, bound.kinds, bound.options
        text = frontend.generic_ir(dependencies.functions[0], arguments, debug)
    except Exception as error:
        raise _rejection(error, dependencies.functions) from error
    try:
        return plan(parse(text, locate))
    except SyntaxError as error:
        raise unsupported(f"what this version of Triton made of the kernel ({error})") from error


def site_at(sources: Sequence[Source], file: str, line: int) -> Site:
    texts = (
        source.lines[line - source.first_line] for source in sources if source.holds(file, line)
    )
    return Site(file, line, (line, 0), (next(texts, None) or linecache.getline(file, line)).strip())


def definition_of(kernel: Any) -> Site:
    source = frontend.source_of(kernel)
    return site_at([source], source.file, frontend.line_of(kernel))


def _rejection(error: Exception, functions: Sequence[Any]) -> Fault:
    function, line, reason = frontend.blame(error, functions)
    # Triton wraps some messages in the repr of their exception, and calls every kernel one name.
    reason = re.sub(r"""^\w+(?:Error|Exception)\((['"])(.*)\1\)$""", r"\2", reason, flags=re.DOTALL)
    reason = " ".join(reason.replace("dynamic_func", function.__name__).split()).rstrip(".")
    if "_semantic" in reason:  # Triton's words for this speak of a missing decorator
        reason = "this value cannot be indexed or converted here"
    if named := re.match(r"Cannot access global variable (\w+)", reason):  # a long paragraph
        reason = f"{named[1]} is a Python global, which a kernel cannot see"
    if frontend.is_recursion(error):
        reason = "it calls itself"
    if frontend.is_static_assertion(error):
        reason = f"the static assertion fails{reason and ': '}{reason}"
    source = frontend.source_of(function)
    site = site_at([source], source.file, line)
    problem = f"Triton cannot compile {function.__name__}: {reason}."
    return Fault("does-not-compile", problem, advice_for(reason), site)
