"""Every private name of Triton's compiler that the lab uses. Tried with Triton 3.6 and 3.9."""

import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.cache import triton_key
from triton.runtime.jit import JITFunction, create_function_from_signature

from lab.compiler.cards import RESERVED_SHARED_BYTES, WARP_SIZE

LIBRARY = str(Path(triton.__file__).parent)


@dataclass(frozen=True)
class Specialisation:
    """A kernel with the types, alignments and constants of one launch. Equal ones compile alike."""

    key: tuple[Any, ...]
    file: str = field(compare=False)
    source: Any = field(compare=False)
    target: Any = field(compare=False)
    options: Any = field(compare=False)


@dataclass(frozen=True)
class Binary:
    ttgir: str
    ptx: str
    warps: int
    registers: int
    spill_bytes: int
    shared_bytes: int


def specialise(
    kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any], capability: int
) -> Specialisation:
    """Bind a launch's arguments as Triton would on a card of this compute capability."""
    target, backend = _backend(capability)
    kwargs = {
        # Said aloud, because Triton 3.9 warns when it has to apply this default.
        "enable_fp_fusion": knobs.language.default_fp_fusion,
        **kwargs,
        "debug": kwargs.get("debug", kernel.debug) or knobs.runtime.debug,
    }
    binder = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound, kinds, extra = binder(*args, **kwargs)
    options, *signature = kernel._pack_args(backend, kwargs, bound, kinds, extra)
    source, file = ASTSource(kernel, *signature), kernel.fn.__code__.co_filename
    key = source.hash(), file, repr(kinds), repr(options)
    return Specialisation(key, file, source, target, options)


def compile_binary(launch: Specialisation) -> Binary:
    compiled = triton.compile(launch.source, launch.target, vars(launch.options))
    # Triton's disk cache ignores file names, so a hit may cite a notebook cell that is long gone.
    cited = set(re.findall(r'loc\("([^"]*)":\d', compiled.asm["ttgir"]))
    if launch.file not in cited or not all(Path(file).exists() for file in cited):
        salted = f"{launch.source.hash()}-{launch.file}-{os.getppid()}"
        launch.source.hash = lambda: salted
        compiled = triton.compile(launch.source, launch.target, vars(launch.options))
    usage = _resource_usage(compiled.asm["cubin"], compiled.name)
    # From Hopper on, the binary's figure includes what the driver reserves for itself.
    reserved = RESERVED_SHARED_BYTES if launch.target.arch >= 90 else 0
    return Binary(
        ttgir=compiled.asm["ttgir"],
        ptx=compiled.asm["ptx"],
        warps=compiled.metadata.num_warps,
        registers=usage["REG"],
        spill_bytes=usage["STACK"],
        shared_bytes=compiled.metadata.shared + max(0, usage["SHARED"] - reserved),
    )


def blame(error: BaseException, launch: Specialisation) -> tuple[str, int | None]:
    """The front end's complaint, and its line in the innermost of the user's functions."""
    kernel = launch.source.fn
    candidates = (*kernel.__globals__.values(), kernel)
    functions = {each.src: each for each in candidates if isinstance(each, JITFunction)}
    line = None
    while isinstance(error, triton.CompilationError):
        function = functions.get(error.src)
        if function is not None and hasattr(error.node, "lineno"):
            decorators = len(function.raw_src) - len(function.src.splitlines())
            line = function.starting_line_number + decorators + error.node.lineno - 1
        if error.__cause__ is None:
            return error.error_message or str(error), line
        error = error.__cause__
    return str(error) or repr(error), line


@functools.cache
def _backend(capability: int) -> tuple[Any, Any]:
    target = GPUTarget("cuda", capability, WARP_SIZE)
    backend = make_backend(target)
    # Both are slow and remembered: paid once here, and not again in each forked compiler.
    backend.hash()
    triton_key()
    return target, backend


def _resource_usage(cubin: bytes, name: str) -> dict[str, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    figures = listing.partition(f"Function {name}:")[2].strip().splitlines()[0]
    return {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", figures)}
