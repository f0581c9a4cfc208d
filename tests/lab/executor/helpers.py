"""Kernels made from text, seeded inputs, and one way to run a program on either device."""

import itertools
import linecache
import textwrap

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

_cells = itertools.count()


def run_cell(text, namespace=None):
    """Run source text as a notebook runs a cell, and return the namespace."""
    text, file = textwrap.dedent(text), f"<cell {next(_cells)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    namespace = {} if namespace is None else namespace
    namespace.update(__name__="cell", triton=triton, tl=tl, libdevice=libdevice)
    exec(compile(text, file, "exec"), namespace)
    return namespace


def kernel_of(parameters, body):
    """The body's first line is line 3 of its file."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return run_cell(f"@triton.jit\ndef kernel({parameters}):\n{body}\n")["kernel"]


def floats(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def ints(seed, low, high, *shape, dtype=torch.int32):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(low, high, shape, generator=generator, dtype=dtype)
