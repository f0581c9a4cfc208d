"""histc's ladder. A launcher adds the values of x in [lo, hi] to a vector of integer counts."""

import torch

from kernels.hardware import has_wide_bus
from kernels.ops.histc import cached_counters, global_atomics, program_histogram, shared_counters
from kernels.variants import Ladder

LADDER = Ladder(global_atomics.RUNG, program_histogram.RUNG, shared_counters.RUNG)


def launch_fastest(x: torch.Tensor, counts: torch.Tensor, lo: float, hi: float) -> None:
    if counts.numel() > cached_counters.MOST_BINS:
        global_atomics.launch(x, counts, lo, hi, **global_atomics.RUNG.defaults)
    elif x.numel() >= 2**24 and has_wide_bus(x):  # and half as many tables to merge
        shared_counters.launch(x, counts, lo, hi, BLOCK=8192, num_warps=16)
    else:
        shared_counters.launch(x, counts, lo, hi, **shared_counters.RUNG.defaults)
