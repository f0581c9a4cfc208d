"""Sizes past 32-bit indices, spot-checked with no GPU. test_large.py checks the values on one."""

import pytest
import torch

import kernels
import lab
from kernels.ops.diff import runs


def shape_only(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def assert_clean(trace, kernel):
    assert not trace.findings, "\n".join(map(str, trace.findings))
    assert trace.error is None
    assert kernel in [launch.name for launch in trace.launches]


@pytest.mark.parametrize(
    ("shape", "dim", "kernel"),
    [
        ((runs.MOST_ELEMENTS // 8, 8), 1, "diff_runs_along"),
        ((8, runs.MOST_ELEMENTS // 8), 0, "diff_runs_down"),
        ((2**28 + 1, 8), 1, "diff_fused"),
    ],
)
def test_diff_takes_runs_only_while_their_indices_fit(shape, dim, kernel):
    assert_clean(lab.spot_check(kernels.diff, shape_only(*shape), runs.MOST_ORDER, dim), kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "m", "depth", "dtype", "kernel"),
    [
        (50_001, 50_003, 130, torch.float32, "pull_by_dot"),
        (2**22 + 1, 65, 600, torch.float16, "pull_by_dot"),
        (2**22 + 1, 20, 600, torch.float16, "pull_towards_partners"),
        (50_001, 50_003, 3, torch.float32, "pull_in_few_dimensions"),
    ],
)
def test_the_distance_and_its_gradient_wrap_no_index(n, m, depth, dtype, kernel):
    def both_ways(x1, x2):
        distances = kernels.euclidean_dist(x1.requires_grad_(), x2.requires_grad_())
        return torch.autograd.grad(distances, (x1, x2), torch.ones_like(distances))

    x1, x2 = (shape_only(rows, depth, dtype=dtype) for rows in (n, m))
    assert_clean(lab.spot_check(both_ways, x1, x2), kernel)
