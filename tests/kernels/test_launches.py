"""The shortcut to a compiled kernel, with a stand-in for Triton's launch and for the driver."""

import pytest
import torch
import triton
import triton.language as tl

from kernels.launches import quick_launch
from lab.executor import executing


@pytest.fixture
def watched(monkeypatch):
    """A kernel, and a list of how each launch of it went."""

    @quick_launch
    @triton.jit
    def fill(out_ptr, unused_ptr, value, BLOCK: tl.constexpr, FIRST: tl.constexpr = 0):
        tl.store(out_ptr + FIRST + tl.arange(0, BLOCK), value)

    class Compiled:
        def __getitem__(self, grid):
            return lambda *args, stream: went.append((grid, args))

    went = []
    monkeypatch.setattr(fill, "run", lambda *_, **__: went.append("Triton") or Compiled(), False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, False)
    return fill, went


def test_a_repeat_passes_addresses_and_every_argument_in_order(watched):
    (fill, went), first, second = watched, torch.empty(8), torch.empty(8)
    for out in first, second:
        fill[(2,)](out, None, 7, BLOCK=4, num_warps=1)
    assert went == ["Triton", ((2, 1, 1), (second.data_ptr(), None, 7, 4, 0))]


def test_whatever_triton_might_specialise_on_takes_the_long_way(watched):
    (fill, went), x = watched, torch.empty(8)
    for args in (x, None, 7), (x[1:], None, 7), (x.int(), None, 7), (x, x, 7), (x, None, 1):
        fill[(1,)](*args, BLOCK=4)
    fill[(1,)](x, None, 7, BLOCK=4, num_warps=2)
    assert went == ["Triton"] * 6


def test_the_lab_sees_a_launch_that_is_remembered(watched):
    (fill, went), x = watched, torch.empty(4)
    fill[(1,)](x, None, 7, BLOCK=4)
    with executing():
        fill[(1,)](x, None, 7, BLOCK=4)
    assert went == ["Triton"] * 2
