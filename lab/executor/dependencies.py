"""The helpers and globals that a kernel names, so that editing one in a notebook recompiles it."""

import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.executor import frontend

_MISSING = object()
_PTX_HELPERS = str(Path(__file__).parents[2] / "kernels" / "ptx.py")


@dataclass(frozen=True, eq=False)
class Dependencies:
    functions: tuple[Any, ...]  # the kernel, then the user's helpers
    bindings: tuple[tuple[Mapping[str, Any], str, Any], ...]  # (namespace, name, value)

    def unchanged(self) -> bool:
        return all(scope.get(name, _MISSING) is value for scope, name, value in self.bindings)


def is_library(file: str) -> bool:
    """A mistake that shows in these files is the caller's."""
    return file.startswith(frontend.LIBRARY) or file == _PTX_HELPERS


def dependencies_of(kernel: Any, arguments: Iterable[Any]) -> Dependencies:
    functions, bindings = [kernel], []

    def follow(value: Any) -> None:
        value = value.value if type(value).__name__ == "constexpr" else value
        if isinstance(value, tuple):
            for item in value:
                follow(item)
        elif _is_own_function(value) and not any(value is known for known in functions):
            functions.append(value)

    follow(tuple(arguments))
    for function in functions:  # which grows meanwhile
        names = dict.fromkeys(_names(function.fn.__code__))
        scopes = [function.fn.__globals__]
        for scope in scopes:  # likewise
            for name in names:
                value = scope.get(name, _MISSING)
                if value is _MISSING:
                    continue
                bindings.append((scope, name, value))
                follow(value)
                if _is_own_module(value) and not any(vars(value) is known for known in scopes):
                    scopes.append(vars(value))
        for cell in function.fn.__closure__ or ():
            follow(cell.cell_contents)
    return Dependencies(tuple(functions), tuple(bindings))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_own_function(value: Any) -> bool:
    return frontend.is_jit(value) and not is_library(value.fn.__code__.co_filename)


def _is_own_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and not is_library(vars(value).get("__file__") or "")
