"""Whole programs in the executor and on the GPU, against torch and against each other."""

import pytest
import torch

from lab.executor import executing
from tests.lab.executor.cooperating import PROGRAMS
from tests.lab.executor.helpers import ints, kernel_of


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_torchs_answer(name, device):
    program, tolerance = PROGRAMS[name]
    with executing():
        result, expected = program(device)
    torch.testing.assert_close(result.cpu(), expected, rtol=tolerance, atol=tolerance)


def evaluate(expression, device, dtype=torch.float64):
    kernel = kernel_of(
        "x_ptr, out_ptr, seed",
        f"i = tl.arange(0, 256)\nx = tl.load(x_ptr + i)\ny = {expression}\n"
        "tl.store(out_ptr + tl.arange(0, y.numel), y)",
    )
    out = torch.zeros(256, dtype=dtype, device=device)
    with executing():
        kernel[(1,)](ints(0, -70, 70, 256).to(device), out, 2**40 + 5)
    return out.cpu()


def test_philox_gives_its_published_test_vector():
    first = evaluate("tl.randint(0, 0 * i).to(tl.uint32)", "cpu", torch.int64)[0]
    assert first == 0x6627E8D5


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("expression", "tolerance"),
    [
        ("tl.randint(seed, i)", 0),
        ("tl.rand(seed, i.to(tl.int64) << 30)", 0),
        ("tl.randn(seed, i)", 1e-5),
        ("tl.histogram(x, 64)", 0),
        ("tl.histogram(x, 8)", 0),
        ("tl.load(x_ptr + i, mask=i < 9)", 0),
    ],
)
def test_executor_agrees_with_the_gpu_where_torch_has_no_answer(expression, tolerance):
    ours, theirs = evaluate(expression, "cpu"), evaluate(expression, "cuda")
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
