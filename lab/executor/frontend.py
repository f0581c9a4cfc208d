"""The adapter: every private name of Triton that the executor needs is used here and only here."""

import ast
import contextlib
import functools
import itertools
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.compiler.code_generator import CodeGenerator
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import (
    JITCallable,
    JITFunction,
    KernelInterface,
    TensorWrapper,
    create_function_from_signature,
)
from triton.tools.tensor_descriptor import TensorDescriptor

from lab.executor.ir import Op
from lab.executor.source import Source

TARGET = GPUTarget("cuda", 90, 32)
LIBRARY = str(Path(triton.__file__).parent) + "/"
_VERSION = tuple(map(int, triton.__version__.split(".")[:2]))
# Before 3.8, tl.histogram looks only at a value's low bits; since, it drops what is out of range.
HISTOGRAM_WRAPS = _VERSION < (3, 8)
# Bodies of functions and of unrolled loops in one kernel. Past this, compiling would seem to hang.
MOST_BODIES = 1 << 14
_MARK = "kernel-lab mark "

# Launching


def replace_launchers(
    launch: Callable[..., Any], autotune: Callable[..., Any]
) -> Callable[[], None]:
    """Send launches through functions that get Triton's own method first. Returns the undo."""
    originals = JITFunction.run, Autotuner.run
    JITFunction.run = functools.partialmethod(_through, launch, originals[0])
    Autotuner.run = functools.partialmethod(_through, autotune, originals[1])

    def undo() -> None:
        JITFunction.run, Autotuner.run = originals

    return undo


def _through(self: Any, route: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    return route(original, self, args, kwargs)


def run_hooks(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)


def tuner_configs(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    if tuner.early_config_prune is None or len(tuner.configs) == 1:
        return tuner.configs
    named = dict(zip(tuner.arg_names, args, strict=False))
    return list(tuner.early_config_prune(tuner.configs, named, **kwargs))


def run_config(tuner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Launch as an autotuner does once it has chosen. Its cache is left alone."""
    tuner.best_config = config
    if config.pre_hook is not None:
        config.pre_hook(
            dict(zip(tuner.arg_names, args, strict=False), **kwargs) | config.all_kwargs()
        )
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


def unwrapped(value: Any) -> Any:
    """The tensor behind triton.reinterpret or a descriptor; any other value as it is."""
    while isinstance(value, TensorWrapper | TensorDescriptor):
        value = value.base
    return value


def is_descriptor(value: Any) -> bool:
    return isinstance(value, TensorDescriptor)


# Source


def is_kernel(value: Any) -> bool:
    """Whether it is launched as value[grid](...): a jit function, or a tuner around one."""
    return isinstance(value, KernelInterface)


def is_jit(value: Any) -> bool:
    return isinstance(value, JITCallable)


def source_of(function: Any) -> Source:
    lines = tuple(line.rstrip("\r\n") for line in function.raw_src)
    file = function.fn.__code__.co_filename
    return Source(function.__name__, file, function.starting_line_number, lines)


def line_of(function: Any, line_in_src: int = 1) -> int:
    """Triton counts from the `def`, having cut off the decorators."""
    decorators = len(function.raw_src) - len(function.src.rstrip("\n").split("\n"))
    return function.starting_line_number + decorators + line_in_src - 1


def misplaced_calls(function: Any) -> Iterator[tuple[tuple[str, int, int], int]]:
    """Triton 3.6 puts a call at one of its arguments: each one's place, and the call's own line."""
    if _VERSION > (3, 6):
        return
    file = source_of(function).file
    for call in ast.walk(function.parse()):
        if isinstance(call, ast.Call):
            arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
            for argument in arguments:
                place = file, line_of(function, argument.lineno), argument.col_offset
                yield place, line_of(function, call.lineno)


def blame(error: BaseException, functions: Sequence[Any]) -> tuple[Any, int, str]:
    """The innermost of the functions that an error passed through, the line, and the reason."""
    function, line, reason = functions[0], line_of(functions[0]), ""
    if isinstance(error, _Invalid):
        reason, file, at = error.args
        owner = next((f for f in functions if source_of(f).holds(file, at)), None)
        return (owner, at, reason) if owner else (function, line, reason)
    link: BaseException | None = error
    while link is not None:
        if isinstance(link, triton.CompilationError):
            reason = link.error_message or reason
            owner = next((f for f in functions if f.src == link.src), None)
            if owner is not None and hasattr(link.node, "lineno"):
                function, line = owner, line_of(owner, _culprit(link.node, reason).lineno)
        else:
            reason = str(link) or reason or type(link).__name__
        link = link.__cause__
    return function, line, reason


def _culprit(node: Any, reason: str) -> Any:
    """Triton blames a `return` in a loop on the statement around it."""
    returns = (inner for inner in ast.walk(node) if isinstance(inner, ast.Return))
    return next(returns, node) if "`return`" in reason else node


def is_recursion(error: BaseException) -> bool:
    """Triton either runs out of stack, or looks up the result of a function it has not finished."""
    while error.__cause__ is not None:
        error = error.__cause__
    return bool(re.search(r"RecursionError|KeyError\('\S+\.\w+__\S*'\)", f"{error!r} {error}"))


def is_static_assertion(error: BaseException | None) -> bool:
    return isinstance(error, CompileTimeAssertionFailure)


# Compiling


@functools.cache
def _backend() -> Any:
    return make_backend(TARGET)


def binder_of(kernel: Any) -> Callable[..., Any]:
    """A function from a launch's arguments to (them by name, their kinds, the options left)."""
    return create_function_from_signature(kernel.signature, kernel.params, _backend())


def wants_debug(kernel: Any, kwargs: Mapping[str, Any]) -> bool:
    return bool(kwargs.get("debug", kernel.debug) or triton.knobs.runtime.debug)


def generic_ir(kernel: Any, bound: tuple[Any, Any, Any], debug: bool) -> str:
    """The front end's TTIR in MLIR's generic form. No pass has run, so nothing is folded away."""
    backend, (named, kinds, given) = _backend(), bound
    # Assertions are always compiled, and the executor decides whether they count.
    settings = {"enable_fp_fusion": True, "sanitize_overflow": debug, **given, "debug": True}
    settings["sanitize_overflow"] &= debug
    options, *specialisation = kernel._pack_args(backend, settings, named, kinds, given)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    codegen, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    source, bodies = ASTSource(kernel, *specialisation), itertools.count()

    def visit_body(original: Any, generator: Any, statements: Any) -> None:
        if next(bodies) > MOST_BODIES:
            raise ValueError(f"it unrolls into more than {MOST_BODIES:,} copies of a body")
        original(generator, statements)

    with (
        _wrapped(CodeGenerator, "visit_compound_statement", visit_body),
        _wrapped(ir.module, "verify", _verify),
        _wrapped(tl.pointer_type, "to_ir", _pointer_type),
        _wrapped(ir.builder, "create_histogram", _histogram),
        _wrapped(ir.builder, "create_inline_asm", _inline_asm),
    ):
        module = source.make_ir(TARGET, options, codegen, modules, context)
    # MLIR prints an invalid module in the generic form, and an attribute with no dialect is a
    # harmless way to be invalid.
    module.set_attr("generic", ir.builder(context).get_bool_attr(True))
    return module.str()


def _pointer_type(original: Any, kind: Any, builder: Any) -> Any:
    """Newer Tritons abort the whole process on these types."""
    if _VERSION > (3, 6) and (kind.element_ty.is_ptr() or kind.element_ty == tl.void):
        raise TypeError("a pointer must point to numbers")
    return original(kind, builder)


def _histogram(original: Any, builder: Any, values: Any, bins: Any, *rest: Any) -> Any:
    """Triton aborts on a negative count."""
    if isinstance(bins, int) and bins < 0:
        raise ValueError(f"a histogram cannot have {bins} bins; the count must be a power of two")
    return original(builder, values, bins, *rest)


def _inline_asm(original: Any, builder: Any, *args: Any) -> Any:
    """Triton 3.6 aborts on pack=0, the last argument."""
    if args[-1] < 1:
        raise ValueError(f"pack={args[-1]}, but the PTX must take at least one element")
    return original(builder, *args)


class _Invalid(Exception):
    """The IR's verifier rejects the kernel. The arguments are the reason, the file and the line."""


def _verify(original: Any, module: Any) -> bool:
    """The verifier gives its reason only on stderr, where Triton then dumps the whole module."""
    with tempfile.TemporaryFile() as captured:
        stderr = os.dup(2)
        try:
            os.dup2(captured.fileno(), 2)
            if original(module):
                return True
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        captured.seek(0)
        text = captured.read().decode(errors="replace")
    found = re.search(r'"?([^"\n]*)"?:(\d+):\d+\)*: error: (.*)', text)
    raise _Invalid(found[3], found[1], int(found[2])) if found else _Invalid(text[:300], "", 0)


_wrapping_lock = threading.RLock()


@contextlib.contextmanager
def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Inside, this thread's calls of a method go to wrapper(the method, *arguments)."""
    thread = threading.get_ident()

    def method(*args: Any) -> Any:
        return wrapper(original, *args) if threading.get_ident() == thread else original(*args)

    with _wrapping_lock:
        original = getattr(owner, name)
        try:
            setattr(owner, name, method)
            yield
        finally:
            setattr(owner, name, original)


# Marks: after each statement, a print op that holds the variables in scope, for stepping.


@dataclass(frozen=True)
class Mark:
    function: Any
    statement: ast.stmt
    entering: bool  # the mark is inside a compound statement, not after it
    tensors: tuple[tuple[str, str], ...]  # the name and the dtype of each operand
    constants: Mapping[str, bool | int | float]
    names: tuple[str, ...]  # of both, oldest first
    assigned: tuple[str, ...]


def is_mark(op: Op) -> bool:
    return op.name == "print" and op.attributes["prefix"].startswith(_MARK)


def mark_number(op: Op) -> int:
    return int(op.attributes["prefix"].removeprefix(_MARK))


@contextlib.contextmanager
def marking(functions: Sequence[Any]) -> Iterator[list[Mark]]:
    """Kernels that this thread compiles inside get marks in these functions."""
    marks: list[Mark] = []
    enclosing: list[tuple[Any, ast.stmt]] = []

    def visit_body(original: Any, generator: Any, statements: Any) -> None:
        function = generator.jit_fn
        if not any(function is f for f in functions):
            return original(generator, statements)
        inside = [statement for owner, statement in enclosing if owner is generator]
        _mark(generator, marks, inside[-1] if inside else function.parse().body[0], True, {})
        for statement in statements if isinstance(statements, list | tuple) else [statements]:
            before = dict(_variables(generator.lscope))
            if isinstance(statement, ast.Return):
                _mark(generator, marks, statement, False, before)
                return original(generator, [statement])
            enclosing.append((generator, statement))
            original(generator, [statement])
            enclosing.pop()
            _mark(generator, marks, statement, False, before)
        return None

    with _wrapped(CodeGenerator, "visit_compound_statement", visit_body):
        yield marks


def _variables(scope: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in scope.items():
        if isinstance(value, tl.tuple):
            yield from _variables({f"{name}[{i}]": x for i, x in enumerate(value.values)})
        elif isinstance(value, tl.tensor):
            if not (value.dtype.is_ptr() and value.dtype.element_ty.is_block()):
                yield name, value
        elif isinstance(value, tl.constexpr) and isinstance(value.value, int | float):
            yield name, value.value


def _mark(
    generator: Any, marks: list[Mark], statement: ast.stmt, entering: bool, before: dict[str, Any]
) -> None:
    variables = dict(_variables(generator.lscope))
    tensors = {name: x for name, x in variables.items() if isinstance(x, tl.tensor)}
    constants = {name: x for name, x in variables.items() if name not in tensors}
    assigned = tuple(name for name, x in variables.items() if before.get(name) is not x)
    dtypes = tuple((name, str(x.dtype)) for name, x in tensors.items())
    handles = [x.handle for x in tensors.values()]
    generator.builder.create_print(f"{_MARK}{len(marks)}", False, handles, [0] * len(handles))
    scope = dtypes, constants, tuple(variables), assigned
    marks.append(Mark(generator.jit_fn, statement, entering, *scope))
