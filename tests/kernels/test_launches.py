"""The shortcut to a compiled kernel, with a stand-in for Triton's launch and for the driver."""

from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import CompiledKernel

from kernels.launches import quick_launch, replayed
from lab.executor import executing


def stand_in(run):
    """Enough of a compiled kernel for Triton's own way of launching one, too."""
    parts = {"_init_handles": lambda: None, "launch_metadata": lambda *_: None}
    return SimpleNamespace(run=run, function="function", packed_metadata="metadata", **parts)


@pytest.fixture
def watched(monkeypatch):
    """A kernel, and a list of how each launch of it went."""

    @quick_launch
    @triton.jit
    def fill(out_ptr, unused_ptr, value, BLOCK: tl.constexpr, FIRST: tl.constexpr = 0):
        tl.store(out_ptr + FIRST + tl.arange(0, BLOCK), value)

    went = []
    compiled = stand_in(lambda *args: went.append((args[:3], args[9:])))
    monkeypatch.setattr(fill, "run", lambda *_, **__: went.append("Triton") or compiled, False)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda device: 0, False)
    return fill, went


def test_a_repeat_passes_addresses_and_every_argument_in_order(watched):
    (fill, went), first, second = watched, torch.empty(8), torch.empty(8)
    for out in first, second:
        fill[(2,)](out, None, 7, BLOCK=4, num_warps=1)
    assert went == ["Triton", ((2, 1, 1), (second.data_ptr(), None, 7, 4, 0))]


def test_a_repeat_calls_the_launcher_as_triton_does(watched, monkeypatch):
    (fill, _), x, calls = watched, torch.empty(8), []
    compiled = stand_in(lambda *args: calls.append(args))
    monkeypatch.setattr(fill, "run", lambda *_, **__: compiled)
    monkeypatch.setattr(triton.knobs.runtime, "launch_enter_hook", None)
    monkeypatch.setattr(triton.knobs.runtime, "launch_exit_hook", None)
    for _ in range(2):
        fill[2, 3](x, None, 7, BLOCK=4)
    CompiledKernel.__getitem__(compiled, (2, 3, 1))(x.data_ptr(), None, 7, 4, 0, stream=0)
    ours, tritons = calls
    assert ours == tritons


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


@pytest.fixture
def chain(watched):
    """A replayed launcher that passes its data through two scratch tensors, and its runs."""
    (fill, went), runs = watched, []

    @replayed
    def launcher(out, x):
        runs.append(x.shape)
        first, second = x.new_empty(100), x.new_empty(3)
        for target, source in (first, x), (second, first), (out, second), (out, None):
            fill[(1,)](target, source, len(x), BLOCK=4)

    return launcher, runs, went


def test_a_replay_has_the_new_tensors_and_scratch_of_its_own(chain):
    (launcher, runs, went), same = chain, torch.empty(8)
    launcher(same, same)
    went.clear()
    launcher(out := torch.empty(8), x := torch.empty(8))
    first, out, x = went[0][1][0], out.data_ptr(), x.data_ptr()
    pointers = (first, x), (first + 512, first), (out, first + 512), (out, None)
    assert went == [((1, 1, 1), (*pair, 8, 4, 0)) for pair in pointers]
    assert first not in (out, x) and len(runs) == 1


@pytest.mark.parametrize("hook", ["launch_enter_hook", "launch_exit_hook"])
def test_a_profilers_hook_sees_every_launch(chain, monkeypatch, hook):
    (launcher, _, went), x = chain, torch.empty(8)
    launcher(x, x)
    went.clear()
    monkeypatch.setattr(getattr(triton.knobs.runtime, hook), "calls", [print])
    launcher(x, x)
    assert went == ["Triton"] * 4


def test_another_layout_or_the_lab_runs_the_launcher_itself(chain):
    (launcher, runs, _), x = chain, torch.empty(16)
    for other in x[:8], x[:7], x[::2], x[1:9], x[:8].int(), x[8:]:
        launcher(x, other)
    assert len(runs) == 5
    with executing():
        launcher(x, x[:8])
    assert len(runs) == 6
