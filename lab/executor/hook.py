"""Decides where each `kernel[grid](...)` goes, thread by thread."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from lab.executor.compiling import bind, compile_kernel
from lab.executor.events import Observer
from lab.executor.faults import Fault
from lab.executor.internals import launchers
from lab.executor.internals.frontend import Bound, is_static_assertion
from lab.executor.launching import prepare, resolve_grid, tensors_in
from lab.executor.scheduling import run_programs

Handler = Callable[[Any, tuple[int, int, int], Bound], Any]


@dataclass(frozen=True)
class _Route:
    observer: Observer | None = None
    handler: Handler | None = None
    fallback: bool = False  # an autotuner has another config to try


class _Thread(threading.local):
    route: _Route | None = None


_thread = _Thread()
_lock = threading.Lock()
_users: set[object] = set()
_undo: list[Callable[[], None]] = []


def executing(observer: Observer | None = None) -> AbstractContextManager[None]:
    """Inside, this thread's launches on CPU tensors run in the executor; CUDA ones pass through.

    Without an observer it keeps whatever an enclosing `executing` or `intercepting` set up.
    """
    return _routed(_Route(observer) if observer else _thread.route or _Route())


def intercepting(handler: Handler) -> AbstractContextManager[None]:
    """Inside, this thread's launches do not run: each goes to handler(kernel, grid, bound).

    The kernel is the plain @triton.jit function, with an autotuner's first config and any
    heuristics among its bound arguments, and the grid has three axes.
    """
    return _routed(_Route(handler=handler))


def is_routing() -> bool:
    """Whether this thread is inside `executing` or `intercepting`."""
    return _thread.route is not None


@contextlib.contextmanager
def _routed(route: _Route | None) -> Iterator[None]:
    """Triton is patched only while some thread needs it, so GPU launches otherwise pay nothing."""
    user, outer = object(), _thread.route
    try:
        with _lock:
            _users.add(user)
            if not _undo:
                _undo.append(launchers.replace_launchers(_launch, _autotune, is_routing))
        _thread.route = route
        yield
    finally:
        _thread.route = outer
        with _lock:
            _users.discard(user)
            if _undo and not _users:
                _undo.pop()()


def _route_of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Route | None:
    """None if the launch is Triton's own business."""
    route = _thread.route
    if route is None or route.handler is not None:
        return route
    devices = {tensor.device.type for tensor in tensors_in((*args, *kwargs.values()))}
    return route if devices <= {"cpu", "meta"} else None


def _launch(original: Any, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    route = _route_of(args, kwargs)
    if route is None:
        if _thread.route and _thread.route.observer:
            _thread.route.observer.passed_through(kernel.__name__)
        with _routed(None):  # so that it is compiled for the real card
            return original(kernel, *args, **kwargs)
    grid, warmup = kwargs.pop("grid"), kwargs.pop("warmup")
    if warmup:
        return None
    if route.handler is not None:
        bound = bind(kernel, args, kwargs)
        if route.fallback:
            _skip_if_asserted(kernel, bound)
        return route.handler(kernel, resolve_grid(kernel, grid, bound), bound)

    observer = route.observer or Observer()
    try:
        launchers.run_hooks(kernel, args, kwargs)
        bound = bind(kernel, args, kwargs)
        if route.fallback:
            _skip_if_asserted(kernel, bound)
        call = prepare(kernel, grid, bound)
        observer.started(call)
        run_programs(call, route.observer)
    except Fault as fault:
        observer.failed(fault)
        raise
    observer.finished()
    return None


class _RuledOut(Exception):
    """A tl.static_assert rejects the config, which an autotuner on a GPU would skip too."""


def _skip_if_asserted(kernel: Any, bound: Bound) -> None:
    try:
        compile_kernel(kernel, bound)
    except Fault as fault:
        if is_static_assertion(fault.__cause__):
            raise _RuledOut from None


def _autotune(original: Any, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Timing the configs would need a GPU, so take the first that can be used."""
    route = _route_of(args, kwargs)
    if route is None:
        return original(tuner, *args, **kwargs)
    configs = launchers.tuner_configs(tuner, args, kwargs)
    if not configs:
        raise ValueError("early_config_prune left no config; it must return at least one")
    for config in configs[:-1]:
        with contextlib.suppress(_RuledOut), _routed(replace(route, fallback=True)):
            return launchers.run_config(tuner, config, args, kwargs)
    return launchers.run_config(tuner, configs[-1], args, kwargs)
