import pytest
import torch
from torch import diff as imported_early

import kernels
import lab
from tests.kernels.references import random

X, WHOLE = random(6, 5), torch.arange(12, 20)


def launches(call):
    return len(lab.trace(call).launches)


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.diff(X, n=2, dim=0),
        lambda: torch.diff(X, axis=0),
        lambda: imported_early(X),
        lambda: X.diff(),
        lambda: torch.diag(X, 1),
        lambda: X[0].diag(),
        lambda: torch.gcd(WHOLE, other=WHOLE + 6, out=torch.empty(8)),
        lambda: WHOLE.gcd(WHOLE + 6),
        lambda: WHOLE.clone().gcd_(WHOLE + 6),
        lambda: torch.histc(input=X, bins=4),
        lambda: X.histc(4, -1, 1),
        lambda: torch.cdist(X, X + 1),
        lambda: torch.cdist(x1=X, x2=X + 1, p=2, compute_mode="donot_use_mm_for_euclid_dist"),
        lambda: torch._euclidean_dist(X, X + 1),
    ],
)
def test_torch_code_runs_the_kernels(call):
    with kernels.override_torch():
        trace = lab.trace(call)
    assert trace.launches
    torch.testing.assert_close(trace.result, call())


@pytest.mark.parametrize(
    "call",
    [lambda: torch.cdist(X, X, p=1), lambda: torch.cdist(X, X, torch.inf), lambda: X.diagonal()],
)
def test_the_rest_stays_with_torch(call):
    with kernels.override_torch():
        trace = lab.trace(call)
    assert not trace.launches
    assert torch.equal(trace.result, call())


def test_gradients(device):
    def gradient():
        x = X.to(device).clone().requires_grad_()
        torch.cdist(x.diff(dim=0), x).diag().square().sum().backward()
        return x.grad

    with kernels.override_torch():
        ours = gradient()
    torch.testing.assert_close(ours, gradient())


def test_it_nests_and_survives_an_exception():
    with kernels.override_torch():
        with pytest.raises(IndexError), kernels.override_torch():
            assert launches(X.diff) == 1
            X.diff(dim=5)
        assert launches(X.diff) == 1
    assert launches(X.diff) == 0


def test_cdist_still_autocasts_to_fp32():
    with kernels.override_torch(), torch.autocast("cpu"):
        assert torch.cdist(X.bfloat16(), X).dtype == torch.float32


def test_compiled_code_is_covered_too():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    with kernels.override_torch():
        result = torch.compile(lambda x: torch.diff(x), fullgraph=True, backend=backend)(X)
    assert "kernel_lab.diff" in graphs[0]
    assert torch.equal(result, torch.diff(X))
