"""Runs @triton.jit kernels on CPU tensors by executing the compiler's own IR.

Triton's front end turns a kernel into TTIR, so types, promotion and compile errors are the real
ones. NumPy then runs that IR for many programs at once. docs/executor.md maps the modules.
"""

from kernels.cpu.faults import Fault
from kernels.cpu.hook import executing, intercepting, is_routing

__all__ = ["Fault", "executing", "intercepting", "is_routing"]
