"""Correct programs that use atomics, and whose programs wait for one another."""

import pytest
import torch
import triton
import triton.language as tl

from tests.lab.executor.helpers import ints, kernel_of
from tests.lab.executor.programs import PROGRAMS, program


def zeros(device, *shape):
    return torch.zeros(shape, dtype=torch.int32, device=device)


def scattering(operation, dtype, fold):
    def run(device):
        kernel = kernel_of(
            "x_ptr, slot_ptr, out_ptr",
            "i = tl.program_id(0) * 32 + tl.arange(0, 32)\n"
            f"tl.atomic_{operation}(out_ptr + tl.load(slot_ptr + i), tl.load(x_ptr + i), i < 90)",
        )
        x, slots = ints(0, -9, 10, 96).to(dtype), ints(1, 0, 20, 96)
        expected = [torch.tensor(3).to(dtype).item()] * 20
        for slot, value in zip(slots[:90].tolist(), x.tolist(), strict=False):
            expected[slot] = fold(expected[slot], value)
        out = torch.full((20,), 3).to(dtype).to(device)
        kernel[(3,)](x.to(device), slots.to(device), out)
        return out.cpu().double(), torch.tensor(expected, dtype=torch.float64)

    PROGRAMS[f"atomic_{operation}_{str(dtype).removeprefix('torch.')}"] = run, 0.0


for dtype in torch.int64, torch.float16, torch.bfloat16, torch.float32, torch.float64:
    scattering("add", dtype, lambda a, b: a + b)
for dtype in torch.int32, torch.uint32, torch.float32:
    scattering("max", dtype, max)
    scattering("min", dtype, min)
scattering("and", torch.int32, int.__and__)
scattering("or", torch.int32, int.__or__)
scattering("xor", torch.int64, int.__xor__)


@program()
def compaction_by_tickets(device):
    kernel = kernel_of(
        "x_ptr, count_ptr, out_ptr",
        """
        i = tl.program_id(0) * 32 + tl.arange(0, 32)
        x = tl.load(x_ptr + i)
        ticket = tl.atomic_add(count_ptr + 0 * i, 1, mask=x > 0, sem="relaxed")
        tl.store(out_ptr + ticket, x, mask=x > 0)
        """,
    )
    x, count, out = ints(0, -9, 9, 128), zeros(device), torch.empty(128, device=device)
    kernel[(4,)](x.to(device), count, out)
    return out[: int(count)].sort().values, x[x > 0].sort().values.float()


@program()
def exchanges_lose_nothing(device):
    kernel = kernel_of(
        "slots_ptr, out_ptr",
        """
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(out_ptr + i, tl.atomic_xchg(slots_ptr + i % 4, i + 4))
        """,
    )
    slots, out = torch.arange(4, dtype=torch.int32, device=device), zeros(device, 256)
    kernel[(2,)](slots, out)
    return torch.cat([slots, out]).sort().values, torch.arange(260).int()


@program()
def product_by_compare_and_swap(device):
    kernel = kernel_of(
        "product_ptr",
        """
        seen, expected = 1, 0
        while seen != expected:
            expected = seen
            seen = tl.atomic_cas(product_ptr, expected, expected * (tl.program_id(0) + 1))
        """,
    )
    product = zeros(device) + 1
    kernel[(9,)](product)
    return product, torch.tensor(362880).int()


@triton.jit
def last_one_sums(x_ptr, parts_ptr, count_ptr, total_ptr, SEM: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 32)
    tl.store(parts_ptr + me, tl.sum(tl.load(x_ptr + me * 32 + i)))
    tl.debug_barrier()
    if tl.atomic_add(count_ptr, 1, sem=SEM) == tl.num_programs(0) - 1:
        tl.store(total_ptr, tl.sum(tl.load(parts_ptr + i, i < tl.num_programs(0), 0)))
        tl.store(count_ptr, 0)


@program()
def last_block_done(device, sem="acq_rel"):
    x = ints(0, 0, 9, 20, 32)
    parts, total = (torch.empty(n, dtype=torch.int32, device=device) for n in (32, ()))
    last_one_sums[(20,)](x.to(device), parts, zeros(device), total, sem)
    return total, x.sum().int()


@triton.jit
def chain(x_ptr, sums_ptr, flags_ptr, STEP: tl.constexpr, WAIT: tl.constexpr, SIGNAL: tl.constexpr):
    me = tl.program_id(0)
    total, other, spins = tl.load(x_ptr + me), me + STEP, 0
    if (other >= 0) & (other < tl.num_programs(0)):
        while tl.atomic_add(flags_ptr + other, 0, sem=WAIT) == 0:
            spins += 1
        total += tl.load(sums_ptr + other) + (spins < 0)
    tl.store(sums_ptr + me, total)
    tl.debug_barrier()
    tl.atomic_xchg(flags_ptr + me, 1, sem=SIGNAL)


@program()
def each_waits_for_the_one_before(device, wait="acquire", signal="release"):
    x, sums = ints(0, 0, 9, 50), torch.empty(50, dtype=torch.int32, device=device)
    chain[(50,)](x.to(device), sums, zeros(device, 50), -1, wait, signal)
    return sums, x.cumsum(0).int()


@program()
def each_waits_for_the_one_after(device):
    x, sums = ints(0, 0, 9, 50), torch.empty(50, dtype=torch.int32, device=device)
    chain[(50,)](x.to(device), sums, zeros(device, 50), 1, "acquire", "release")
    return sums, x.flip(0).cumsum(0).flip(0).int()


@program()
def grid_barrier_between_phases(device):
    kernel = kernel_of(
        "x_ptr, count_ptr, phases",
        """
        me, n = tl.program_id(0), tl.num_programs(0)
        for phase in range(phases):
            neighbour = tl.load(x_ptr + phase * n + (me + 1) % n, volatile=True)
            tl.store(x_ptr + (phase + 1) * n + me, neighbour)
            tl.debug_barrier()
            tl.atomic_add(count_ptr, 1, sem="release")
            while tl.atomic_add(count_ptr, 0, sem="relaxed") < (phase + 1) * n:
                pass
            tl.atomic_add(count_ptr, 0, sem="acquire")
        """,
    )
    x = torch.empty(4, 12, device=device)
    x[0] = torch.arange(12)
    kernel[(12,)](x, zeros(device), 3)
    return x[3], torch.arange(12.0).roll(-3)


@program()
def work_queue(device):
    kernel = kernel_of(
        "next_ptr, out_ptr, n",
        """
        job = tl.atomic_add(next_ptr, 1)
        while job < n:
            tl.store(out_ptr + job, job * job)
            job = tl.atomic_add(next_ptr, 1)
        """,
    )
    out = torch.empty(40, dtype=torch.int32, device=device)
    kernel[(3,)](zeros(device), out, 40)
    return out, torch.arange(40).int() ** 2


@triton.jit
def acquire(lock_ptr):
    while tl.atomic_cas(lock_ptr, 0, 1) == 1:
        pass


@program()
def first_in_each_group_stores(device):
    """The backward pass of Triton's layer norm tutorial."""
    kernel = kernel_of(
        "x_ptr, sums_ptr, locks_ptr",
        """
        group, i = tl.program_id(0) % 4, tl.arange(0, 32)
        x = tl.load(x_ptr + tl.program_id(0) * 32 + i)
        acquire(locks_ptr + group)
        if tl.load(locks_ptr + 4 + group, volatile=True) == 0:
            tl.atomic_xchg(locks_ptr + 4 + group, 1)
        else:
            x += tl.load(sums_ptr + group * 32 + i, volatile=True)
        tl.store(sums_ptr + group * 32 + i, x)
        tl.debug_barrier()
        tl.atomic_xchg(locks_ptr + group, 0)
        """,
    )
    kernel.fn.__globals__["acquire"] = acquire
    x, sums = ints(0, 0, 9, 5, 4, 32), torch.empty(4, 32, dtype=torch.int32, device=device)
    kernel[(20,)](x.to(device), sums, zeros(device, 8), num_warps=1)
    return sums, x.sum(0).int()


@program()
def atomic_load_store_and_poll(device):
    if not hasattr(tl, "atomic_poll"):
        pytest.skip("this Triton has no atomic_poll")
    kernel = kernel_of(
        "data_ptr, flag_ptr, out_ptr",
        """
        if tl.program_id(0) == 2:
            tl.store(data_ptr, 40)
            tl.atomic_store(flag_ptr, 1)
        else:
            tl.atomic_poll(flag_ptr, 1)
            tl.store(out_ptr + tl.program_id(0), tl.load(data_ptr) + tl.atomic_load(flag_ptr))
        """,
    )
    out = zeros(device, 2)
    kernel[(3,)](zeros(device), zeros(device), out)
    return out, torch.tensor([41, 41]).int()
