"""More bins than a table in shared memory holds: the table becomes a cache of the busy ones.

A slot belongs to the first bin that asks for it, which is likely to be a busy one. The others go
straight to global memory, where they seldom meet.
"""

import torch
import triton
import triton.language as tl

from kernels.hardware import card_of
from kernels.indexing import block_count, block_indices, cdiv, merge_axes, offsets
from kernels.ops.histc.binning import bin_of
from kernels.ptx import claim_slots, clear_slots, increment_slots, read_slots, shared_table

COUNT_BITS = tl.constexpr(20)  # a slot holds its count, and above that a tag that says whose it is
CHUNK = tl.constexpr(4096)  # slots that are cleared or merged at a time
MOST_BINS = 25_000_000  # so that a tag fits in 11 bits
SLOTS = 12288  # all the 48 KiB that PTX may declare
BLOCK, WARPS, PER_SM = 4096, 16, 2


# After wide loads Triton would shuffle the lanes through shared memory, which the table fills.
@triton.jit(do_not_specialize=["lo", "hi"], do_not_specialize_on_alignment=["x_ptr"])
def count_in_cache(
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
    """Each program takes one stretch of x, so that sorted data brings it few bins."""
    used: tl.constexpr = SLOTS - 19  # a prime, so that round numbers get different slots
    table = shared_table(SLOTS)
    for start in range(0, SLOTS, CHUNK):
        clear_slots(table, start + tl.arange(0, CHUNK))
    tl.debug_barrier()

    blocks = block_count(total, BLOCK)
    share = block_count(blocks, tl.num_programs(0))
    for block in range(
        tl.program_id(0) * share, tl.minimum((tl.program_id(0) + 1) * share, blocks)
    ):
        index = block_indices(block, BLOCK, WIDE)
        inside = index < total
        x = tl.load(x_ptr + offsets(index, sizes, strides), mask=inside, other=0)
        bin, counted = bin_of(x, lo, hi, bins)
        lap = (bin.to(tl.uint32) // used).to(tl.int32)
        slot, tag = tl.where(inside & counted, bin - lap * used, used), (lap + 1) << COUNT_BITS
        before = claim_slots(table, slot, tag)
        mine = (before == 0) | ((before ^ tag) < (1 << COUNT_BITS))
        increment_slots(table, tl.where(mine, slot, used))
        tl.atomic_add(counts_ptr + bin, 1, mask=inside & counted & ~mine, sem="relaxed")

    tl.debug_barrier()
    for start in range(0, SLOTS, CHUNK):
        slots = start + tl.arange(0, CHUNK)
        found = read_slots(table, slots)
        owners, counts = ((found >> COUNT_BITS) - 1) * used + slots, found & ((1 << COUNT_BITS) - 1)
        tl.atomic_add(counts_ptr + owners, counts, (slots < used) & (found != 0), sem="relaxed")


def launch(x: torch.Tensor, counts: torch.Tensor, lo: float, hi: float) -> None:
    total, bins, wave = x.numel(), counts.numel(), PER_SM * card_of(x).sms
    sizes, (strides,), wide = merge_axes(x.shape, x.stride())
    waves = cdiv(total, wave * (2**COUNT_BITS.value - BLOCK))  # so that no count reaches its tag
    count_in_cache[(min(cdiv(total, BLOCK), waves * wave),)](
        x, counts, total, sizes, strides, lo, hi, bins, SLOTS, wide, BLOCK, num_warps=WARPS
    )
