"""histc's ladder. A launcher adds the values of x in [lo, hi] to a vector of integer counts."""

import torch

from kernels.ops.histc import cached_counters, global_atomics, program_histogram, shared_counters
from kernels.variants import Ladder

LADDER = Ladder(global_atomics.RUNG, program_histogram.RUNG, shared_counters.RUNG)


def launch_fastest(x: torch.Tensor, counts: torch.Tensor, lo: float, hi: float) -> None:
    rung = global_atomics.RUNG if counts.numel() > cached_counters.MOST_BINS else LADDER.top
    rung.launcher(x, counts, lo, hi, **rung.defaults)
