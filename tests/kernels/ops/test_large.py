"""Sizes that overflow 32-bit offsets or the grid's second axis."""

import pytest
import torch

import kernels
from kernels.variants import Refused

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def enough_memory():
    if torch.cuda.mem_get_info()[0] < 16 * 2**30:
        pytest.skip("needs 16 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("variant", kernels.VARIANTS["diff"])
@pytest.mark.parametrize("dim", [1, 2])
def test_diff(variant, dim):
    x = random_bytes(70_000, 180, 180)
    assert torch.equal(kernels.diff(x, 1, dim, variant=variant), torch.diff(x, 1, dim))


def test_diff_with_an_end_and_its_transpose():
    x = random_bytes(70_000, 31_001)
    assert torch.equal(kernels.diff(x, append=x[:, :2]), torch.diff(x, append=x[:, :2]))
    assert torch.equal(torch.ops.kernel_lab.diff_backward(x, 1, 1)[:, 1:-1], x[:, :-1] - x[:, 1:])


def test_a_cached_count_never_reaches_its_tag():
    x = torch.ones(2**31 + 5, dtype=torch.uint8, device="cuda")
    x[:7] = 0
    counts = kernels.histc(x, 50_000, 0, 2)
    assert (counts[0], counts[25_000], counts.count_nonzero()) == (7, 254, 2)  # 2^31 - 2, in a byte


@pytest.mark.parametrize("variant", kernels.VARIANTS["diag"])
def test_diag(variant):
    x = random_bytes(66_000)
    matrix = kernels.diag(x, -3, variant=variant)
    assert torch.equal(matrix, torch.diag(x, -3))
    assert torch.equal(kernels.diag(matrix, -3, variant=variant), x)


@pytest.mark.parametrize("variant", kernels.VARIANTS["gcd"])
def test_gcd(variant):
    x, y = random_bytes(47_000, 1), random_bytes(47_000)
    got = kernels.gcd(x, y, variant=variant)
    assert torch.equal(got[::97], torch.gcd(x[::97], y))


@pytest.mark.parametrize("variant", kernels.VARIANTS["histc"])
@pytest.mark.parametrize("length", [2**31 - 1, 2**31 + 4099])
def test_histc(variant, length):
    x = torch.full((length,), -1.0, dtype=torch.bfloat16, device="cuda")
    x[-7:], x[: 2**25] = 3.5, 0.5
    assert kernels.histc(x, 4, 0, 4, variant=variant).tolist() == [2**25, 0, 0, 7]


def test_one_bin_counts_past_2_31():
    x = torch.ones(2**32, dtype=torch.bfloat16, device="cuda")
    assert kernels.histc(x, 2, 0, 4).tolist() == [2**32, 0]


@pytest.mark.parametrize("variant", [None, "direct_tiles", "tensor_cores"])
def test_euclidean_dist(variant):
    x = torch.randn(47_000, 20, dtype=torch.half, device="cuda")
    got = kernels.euclidean_dist(x, x, variant=variant)[-50:]
    true = (x[-50:, None].double() - x.double()).norm(dim=-1)
    torch.testing.assert_close(got.double(), true, rtol=2**-10, atol=0)
    with pytest.raises(Refused, match="direct_tiles"):
        kernels.euclidean_dist(x, x, variant="program_per_pair")


@pytest.mark.parametrize(("rows", "depth"), [(47_000, 3), (47_000, 20), (47_008, 20)])
@pytest.mark.parametrize("side", [0, 1])
def test_the_distances_gradient(rows, depth, side):
    """Few dimensions; weights that are kept in memory; weights that each tile works out."""
    points = list(torch.randn(2, rows, depth, dtype=torch.half, device="cuda"))
    mine, others = points[side].requires_grad_(), points[1 - side]
    seed = torch.randn(rows, rows, dtype=torch.half, device="cuda")
    (got,) = torch.autograd.grad(kernels.euclidean_dist(*points), mine, seed)
    gaps = mine.detach()[-20:, None].double() - others
    weights = (seed.T if side else seed)[-20:] / gaps.norm(dim=-1)
    true = (weights[..., None] * gaps).sum(1)
    assert (got[-20:] - true).norm() <= 2e-3 * true.norm()
