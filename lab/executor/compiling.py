"""From a kernel and its arguments to a plan, compiled once for each specialisation."""

import ast
import re
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cachetools import LRUCache, cached

from lab.executor.advice import BRACKETS, advice_for, plain_reason, unbracketed_masks
from lab.executor.cards import MAX_WARPS_PER_PROGRAM, current_card
from lab.executor.dependencies import Dependencies, dependencies_of
from lab.executor.events import Compiled
from lab.executor.faults import Fault, unsupported
from lab.executor.internals import frontend
from lab.executor.internals.frontend import Bound
from lab.executor.internals.functions import is_library, line_of, misplaced_calls, source_of
from lab.executor.internals.marks import Mark, marking
from lab.executor.ir import Plan
from lab.executor.parsing import parse
from lab.executor.planning import plan
from lab.executor.source import Site, Source, site_at

CACHED = 1024


class _Identity:
    """A key for an object itself. Two versions of a notebook's helper have the same repr."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target


@cached(LRUCache(CACHED), key=_Identity, lock=threading.Lock())
def _binder(kernel: Any) -> Callable[..., Bound]:
    return frontend.binder_of(kernel)


def bind(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Bound:
    try:
        return _binder(kernel)(*args, **kwargs)
    except Exception as error:
        raise _rejection(error, [kernel]) from error


_compiled: LRUCache[Hashable, Compiled] = LRUCache(CACHED)
_compiled_lock = threading.Lock()


def compile_kernel(kernel: Any, bound: Bound) -> Compiled:
    pairs = zip(bound.kinds, bound.named.values(), strict=True)
    signature = tuple(_signature(kind, value) for (kind, _), value in pairs)
    key = _Identity(kernel), signature, repr(bound.options), bound.debug, current_card()
    with _compiled_lock:
        compiled = _compiled.get(key)
    if compiled is None or not compiled.dependencies.unchanged():
        dependencies = dependencies_of(kernel, bound.named.values())
        sources = tuple(map(source_of, dependencies.functions))
        made, warps = _plan(bound, dependencies, sources), bound.options.get("num_warps") or 4
        compiled = Compiled(made, dependencies, sources, warps, current_card())
        with _compiled_lock:
            _compiled[key] = compiled
    return compiled


@cached(LRUCache(CACHED), key=lambda compiled, bound: compiled, lock=threading.Lock())
def with_marks(compiled: Compiled, bound: Bound) -> tuple[Compiled, list[Mark]]:
    """The same kernel, reporting its variables after each statement."""
    if not compiled.dependencies.unchanged():
        raise ValueError("a helper or a global of the kernel has changed; trace it again")
    with marking(compiled.dependencies.functions) as marks:
        marked = _plan(bound, compiled.dependencies, compiled.sources)
    return replace(compiled, plan=marked), marks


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


def _plan(bound: Bound, dependencies: Dependencies, sources: Sequence[Source]) -> Plan:
    if dependencies.functions[0].is_gluon():
        raise Fault(
            "unsupported",
            "The CPU executor cannot run a Gluon kernel, which manages its own threads and memory.",
            "This is no mistake. lab.compile_report describes the kernel; run it on a GPU.",
            definition_of(dependencies.functions[0]),
        )
    moved = {key: at for f in dependencies.functions for key, at in misplaced_calls(f)}

    def locate(file: str, line: int, column: int) -> Site | None:
        if file != sources[0].file and is_library(file):
            return None
        site = site_at(sources, file, moved.get((file, line, column), line))
        return replace(site, place=(line, column))

    try:
        if (warps := bound.options.get("num_warps") or 4) > MAX_WARPS_PER_PROGRAM:
            raise ValueError(f"num_warps={warps} is more than the 1,024 threads of a program")
        text = frontend.generic_ir(dependencies.functions[0], bound)
    except Exception as error:
        raise _rejection(error, dependencies.functions) from error
    try:
        module = parse(text, locate)
    except SyntaxError as error:
        raise unsupported(f"what this version of Triton made of the kernel ({error})") from error
    # The front end lets this pass, and a later pass then fails in its own terms.
    ends = (block.ops[-1] for block in module.kernel.values() if block.ops)
    if any(op.name == "return" and op.operands for op in ends):
        raise _returns_a_value(dependencies.functions[0])
    for source in sources:
        for line, slip in unbracketed_masks(source):
            frontend.warn_once(f"{slip}. {BRACKETS}", source.file, line)
    return plan(module)


def _returns_a_value(kernel: Any) -> Fault:
    returns = (node for node in ast.walk(kernel.parse()) if isinstance(node, ast.Return))
    line = line_of(kernel, min((node.lineno for node in returns if node.value), default=1))
    return Fault(
        "does-not-compile",
        f"Triton cannot compile {kernel.__name__}: it returns a value, which a launch cannot.",
        "Write the result to an output tensor with tl.store. Only a helper may return one.",
        site_at([source_of(kernel)], source_of(kernel).file, line),
    )


def definition_of(kernel: Any) -> Site:
    source = source_of(kernel)
    return site_at([source], source.file, line_of(kernel))


def _rejection(error: Exception, functions: Sequence[Any]) -> Fault:
    function, line, reason = frontend.blame(error, functions)
    # Triton wraps some messages in the repr of their exception, and calls every kernel one name.
    reason = re.sub(r"""^\w+(?:Error|Exception)\((['"])(.*)\1\)$""", r"\2", reason, flags=re.DOTALL)
    reason = " ".join(reason.replace("dynamic_func", function.__name__).split()).rstrip(".")
    reason = plain_reason(reason)
    if frontend.is_recursion(error):
        reason = "it calls itself"
    if frontend.is_static_assertion(error):
        reason = f"the static assertion fails{reason and ': '}{reason}"
    source = source_of(function)
    site = site_at([source], source.file, line)
    remedy = advice_for(reason)
    if slip := dict(unbracketed_masks(source)).get(line):
        reason, remedy = slip, BRACKETS
    problem = f"Triton cannot compile {function.__name__}: {reason}."
    return Fault("does-not-compile", problem, remedy, site)
