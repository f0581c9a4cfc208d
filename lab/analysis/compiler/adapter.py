"""Every private name of Triton's compiler that the lab uses. Tried with Triton 3.6 and 3.9."""

import functools
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.cache import triton_key
from triton.runtime.jit import create_function_from_signature

from lab.executor.cards import KIB, WARP_SIZE
from lab.executor.dependencies import Dependencies, dependencies_of, is_library


@dataclass(frozen=True)
class Specialisation:
    """A kernel with the types, alignments and constants of one launch. Equal ones compile alike."""

    key: tuple[Any, ...]
    dependencies: Dependencies = field(compare=False)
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
    # By identity, which `dependencies` keeps alive: a notebook can redefine any of them.
    dependencies = dependencies_of(kernel, bound.values())
    named = (*dependencies.functions, *(value for _, _, value in dependencies.bindings))
    key = tuple(map(id, named)), repr(kinds), repr(options)
    return Specialisation(key, dependencies, ASTSource(kernel, *signature), target, options)


def compile_binary(launch: Specialisation) -> Binary:
    """For a forked child only: it changes what Triton remembers about the kernel."""
    functions = launch.dependencies.functions
    for function in functions:
        function.hash = None  # Triton would miss a helper that has been redefined since
    compiled = triton.compile(launch.source, launch.target, vars(launch.options))
    # Triton's disk cache ignores file names, so a hit may cite a notebook cell that is long gone.
    files = [function.fn.__code__.co_filename for function in functions]
    cited = re.findall(r'loc\("([^"]*)":\d', compiled.asm["ttgir"])
    if not all(file in files or is_library(file) for file in set(cited)):
        salted = repr((launch.source.hash(), files, triton.__file__, __file__))
        launch.source.hash = lambda: salted
        compiled = triton.compile(launch.source, launch.target, vars(launch.options))
    usage = _resource_usage(compiled.asm["cubin"], compiled.name)
    # From Hopper on, the binary's figure includes what the driver reserves for itself.
    reserved = KIB if launch.target.arch >= 90 else 0
    return Binary(
        ttgir=compiled.asm["ttgir"],
        ptx=compiled.asm["ptx"],
        warps=compiled.metadata.num_warps,
        registers=usage["REG"],
        spill_bytes=usage["STACK"],
        shared_bytes=compiled.metadata.shared + max(0, usage["SHARED"] - reserved),
    )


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
        # Conda's Triton looks on the PATH, which misses an environment that was not activated.
        own = shutil.which("cuobjdump", path=f"{sys.prefix}/bin")
        command = [own or knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    figures = listing.partition(f"Function {name}:")[2].strip().splitlines()[0]
    return {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", figures)}
