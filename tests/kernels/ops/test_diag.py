import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import kernels
from tests.kernels.references import (
    ALL_DTYPES,
    assert_right,
    choices,
    random,
    seeded,
    shapes,
    views,
)


@seeded
@given(
    data=st.data(),
    shape=shapes(1, 2, 50),
    dtype=st.sampled_from(ALL_DTYPES),
    choice=choices("diag"),
)
def test_matches_torch(device, data, shape, dtype, choice):
    x, diagonal = data.draw(views(shape, dtype, device)), data.draw(st.integers(-20, 20))
    assert_right("diag", kernels.diag(x, diagonal, **choice), x, diagonal)


@pytest.mark.parametrize("variant", kernels.VARIANTS["diag"])
@pytest.mark.parametrize("dtype", [torch.complex128, torch.float8_e4m3fn, torch.uint64, torch.half])
@pytest.mark.parametrize("shape", [(12,), (3, 4)])
def test_every_bit_is_moved(device, variant, dtype, shape):
    bits = random(12 * dtype.itemsize, dtype=torch.uint8)
    x = bits.view(dtype).view(shape)
    got = kernels.diag(x.to(device), 1, variant=variant).cpu()
    assert torch.equal(got.view(torch.uint8), torch.diag(x, 1).view(torch.uint8))


def test_special_values_stay_on_the_diagonal(device):
    x = torch.tensor([math.nan, -math.inf, -0.0, 1e-42], device=device)
    assert_right("diag", kernels.diag(x), x)


@pytest.mark.parametrize("diagonal", [4, -3, 2**62, -(2**63)])
def test_an_offset_past_the_matrix_is_empty(device, diagonal):
    assert kernels.diag(torch.ones(3, 4, device=device), diagonal).shape == (0,)


@pytest.mark.parametrize("shape", [(3,), (2, 5), (5, 2)])
@pytest.mark.parametrize("diagonal", [-1, 2])
def test_gradients(device, shape, diagonal):
    x = random(*shape, dtype=torch.double, device=device).requires_grad_()

    def call(x):
        return kernels.diag(x, diagonal)

    assert torch.autograd.gradcheck(call, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(call, x, fast_mode=True)


def test_a_one_element_out_may_have_any_strides(device):
    out = torch.empty((), device=device).expand(1, 1)
    assert kernels.diag(torch.full((1,), 3.0, device=device), out=out).item() == 3


def test_bad_arguments():
    with pytest.raises(RuntimeError, match=r"\(2, 2, 2\)"):
        kernels.diag(torch.ones(2, 2, 2))
    with pytest.raises(TypeError, match=r"diagonal=0\.5"):
        kernels.diag(torch.ones(2), 0.5)
    with pytest.raises(NotImplementedError, match="to_dense"):
        kernels.diag(torch.ones(2).to_sparse())
