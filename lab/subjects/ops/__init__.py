"""What the lab knows of each op. A new op needs a file here and a place in OPS."""

from typing import Any

from lab.subjects.ops.diag import DIAG
from lab.subjects.ops.diff import DIFF
from lab.subjects.ops.euclidean_dist import EUCLIDEAN_DIST
from lab.subjects.ops.gcd import GCD
from lab.subjects.ops.histc import HISTC
from lab.subjects.subject import Subject

OPS = {op.name: op for op in (DIFF, DIAG, GCD, HISTC, EUCLIDEAN_DIST)}


def find_op(target: Any) -> Subject | None:
    """The op that a name or a function of `kernels` stands for; None for any other function."""
    if isinstance(target, str):
        if target not in OPS:
            raise ValueError(f"there is no op {target!r}; try one of {', '.join(OPS)}")
        return OPS[target]
    op = OPS.get(getattr(target, "__name__", ""))
    return op if op is not None and op.function is target else None
