"""Five torch ops as Triton kernels, each a ladder from the plain algorithm to a tuned one.

A CUDA tensor runs the compiled kernel; a CPU tensor runs the same source in `lab.executor`.
Only the names in `__all__` are public.
"""

from kernels.ops import VARIANTS
from kernels.ops.diag.rules import diag
from kernels.ops.diff.rules import diff
from kernels.ops.euclidean_dist.rules import euclidean_dist
from kernels.ops.gcd.rules import gcd
from kernels.ops.histc.rules import histc
from kernels.override import override_torch

__all__ = ["VARIANTS", "diag", "diff", "euclidean_dist", "gcd", "histc", "override_torch"]
