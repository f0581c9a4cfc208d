"""Private counters in shared memory, where an atomic is cheap however many bins there are."""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import (
    block_count,
    block_indices,
    cdiv,
    merge_axes,
    offsets,
    power_of_two_from,
)
from kernels.ops.histc import cached_counters
from kernels.ops.histc.binning import bin_of
from kernels.ptx import clear_slots, increment_slots, read_slots, shared_table
from kernels.variants import Refused, Variant

MOST_SLOTS = 8192  # a table declared in PTX may have 48 KiB at most
WARPS_PER_SM = 32


# Told that the counts are aligned, Triton would give a thread four in a row, which slows atomics.
@triton.jit(do_not_specialize=["lo", "hi"], do_not_specialize_on_alignment=["counts_ptr"])
def count_in_shared(
    x_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    total: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    lo: tl.tensor,
    hi: tl.tensor,
    bins: tl.tensor,
    SLOTS: tl.constexpr,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Clear a table, count into it, merge it. Its last slot takes the lanes with no bin."""
    spare: tl.constexpr = SLOTS - 1
    table, slots = shared_table(SLOTS), tl.arange(0, SLOTS)
    clear_slots(table, slots)
    tl.debug_barrier()

    for block in range(tl.program_id(0), block_count(total, BLOCK), tl.num_programs(0)):
        index = block_indices(block, BLOCK, WIDE)
        inside = index < total
        source_ptr = x_ptr + offsets(index, sizes, strides)
        # Only the last block can be ragged. Sparing the others a mask keeps their loads wide.
        x = tl.load(source_ptr) if block < total // BLOCK else tl.load(source_ptr, inside, other=0)
        bin, counted = bin_of(x, lo, hi, bins)
        increment_slots(table, tl.where(inside & counted, bin, spare))

    tl.debug_barrier()
    mine = read_slots(table, slots)
    used = (slots < spare) & (mine > 0)
    tl.atomic_add(counts_ptr + slots, mine, mask=used, sem="relaxed")


def launch(
    x: torch.Tensor, counts: torch.Tensor, lo: float, hi: float, *, BLOCK: int, num_warps: int
) -> None:
    total, bins, threads = x.numel(), counts.numel(), 32 * num_warps
    if bins > cached_counters.MOST_BINS:
        raise Refused(
            f"shared_counters holds at most {cached_counters.MOST_BINS} bins, not {bins}; "
            "use variant='global_atomics'"
        )
    if threads > BLOCK:
        raise Refused(
            f"BLOCK={BLOCK} is less than the {threads} threads of num_warps={num_warps}, so "
            f"threads would share values and count them twice; try BLOCK={threads} or fewer warps"
        )
    if (slots := power_of_two_from(bins + 1)) > MOST_SLOTS:
        cached_counters.launch(x, counts, lo, hi)
        return
    sizes, (strides,), wide = merge_axes(x.shape, x.stride())
    programs = min(cdiv(total, BLOCK), card_of(x).sms * WARPS_PER_SM // num_warps)
    count_in_shared[(programs,)](
        x, counts, total, sizes, strides, lo, hi, bins, slots, wide, BLOCK, num_warps=num_warps
    )


RUNG = Variant(
    name="shared_counters",
    idea="Keep each program's counters in shared memory, where atomics are cheap.",
    launcher=launch,
    kernels=(count_in_shared, cached_counters.count_in_cache),
    space={"BLOCK": (256, 512, 1024, 2048, 4096), "num_warps": (4, 8, 16)},
    defaults={"BLOCK": 4096, "num_warps": 8},
)
