"""The names of Triton's that workers need: to read a kernel, and to make it again over there."""

import linecache
from collections.abc import Callable
from typing import Any

from triton.runtime.cache import triton_key
from triton.runtime.jit import JITCallable

_DECORATOR_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")


def warm_up() -> None:
    """Triton hashes its own files before its first compile, which takes most of a second."""
    triton_key()


def is_jitted(value: object) -> bool:
    return isinstance(value, JITCallable)


def source_of(kernel: Any) -> str:
    """The text that Triton compiles, whatever has happened to the file or the cell since."""
    return kernel.src


def reduce_kernel(kernel: Any) -> tuple[Any, ...]:
    """A recipe for pickle. It fills an empty object, since a kernel may refer to itself."""
    options = {name: getattr(kernel, name) for name in _DECORATOR_OPTIONS if hasattr(kernel, name)}
    # Triton looks annotations up among the globals, and the bytecode does not mention those.
    modules = {
        name: value
        for name, value in kernel.fn.__globals__.items()
        if getattr(value, "__name__", None) in ("triton", "triton.language")
    }
    state = (kernel.fn, modules, kernel.starting_line_number, kernel.raw_src, options)
    return object.__new__, (type(kernel),), state, None, None, _restore


def _restore(kernel: Any, state: tuple[Any, ...]) -> None:
    function, modules, first_line, lines, options = state
    function.__globals__.update(modules)
    _remember_source(function, first_line, lines)
    kernel.__init__(function, **options)


def _remember_source(function: Callable[..., Any], first_line: int, lines: list[str]) -> None:
    """Put the lines where `inspect` will find them: a notebook cell has no file."""
    file = function.__code__.co_filename
    entry: Any = linecache.cache.get(file, ())
    is_ours = len(entry) == 4 and entry[1] is None  # with no mtime, it is never read from disk
    known = list(entry[2]) if is_ours else []
    known += ["\n"] * (first_line - 1 + len(lines) - len(known))
    known[first_line - 1 : first_line - 1 + len(lines)] = lines
    linecache.cache[file] = (0, None, known, file)
