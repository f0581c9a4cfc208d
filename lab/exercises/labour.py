"""How a right answer shares out its work: among the programs, and among the lanes of each."""

import math

import numpy as np

from lab.analysis.tracing.trace import Launch

MANY_PROGRAMS = 16  # with fewer, and a ragged edge, a fair share can be most of the work


def unshared_work(launch: Launch) -> str | None:
    """The complaint, if one program does what the grid was there to share out."""
    by_program, cells = np.zeros(launch.programs, np.int64), 0
    for name, tensor in launch.tensors.items():
        if not tensor.shared:
            touches = launch.touches(name)
            pairs = np.unique(touches.offsets * launch.programs + touches.programs)
            by_program += np.bincount(pairs % launch.programs, minlength=launch.programs)
            cells += len(np.unique(touches.offsets))
    share = by_program.max() / cells
    # The most that is fair is a tile's of all pairs: one of p tiles reads 1/√p of both inputs.
    if share <= 1.5 / math.sqrt(launch.programs):
        return None
    return (
        f"the answer is right, but program {by_program.argmax()} alone goes through {share:.0%} "
        f"of the data, and there are {launch.programs} programs to share it. Give each its own "
        "part, found from `tl.program_id` and the size of a block."
    )


def lane_by_lane(launch: Launch) -> str | None:
    """The remark, if the kernel never moves a block."""
    if any(math.prod(access.block) > 1 for access in launch.accesses if access.kind == "load"):
        return None
    return (
        "It loads one element at a time, though, so on a GPU a program's threads would all repeat "
        "the same work. Try it again with whole blocks, from `tl.arange`."
    )
