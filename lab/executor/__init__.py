"""Runs @triton.jit kernels on CPU tensors by executing the compiler's own IR.

Triton's front end turns a kernel into TTIR, so types, promotion and compile errors are the real
ones. NumPy then runs that IR for many programs at once. docs/executor.md maps the modules.
"""

from lab.executor.cards import Card, current_card, using_card
from lab.executor.faults import Fault
from lab.executor.hook import executing, intercepting, is_routing

__all__ = ["Card", "Fault", "current_card", "executing", "intercepting", "is_routing", "using_card"]
