import numpy as np
import pytest
import torch

from lab.tracing.records import Tensor
from lab.views.planes import MAX_CELLS, Plane

BASE = torch.empty(6, 10, 12)


def plane_of(x):
    return Plane.of(Tensor("x_ptr", tuple(x.shape), x.stride(), "float32", 4, 0))


@pytest.mark.parametrize(
    "x",
    [BASE, BASE[0].T, BASE[:, 2:7, ::3], BASE.permute(2, 0, 1), BASE.flatten()[::2], BASE[0, 0, 0]],
    ids=["cube", "transposed", "sliced", "permuted", "folded", "0-d"],
)
def test_every_element_is_drawn_at_its_own_index(x):
    plane = plane_of(x)
    window = plane.window()
    cells = window.cells(plane.place(plane.tensor.offsets().ravel()))
    assert window.indices()[cells].tolist() == list(range(x.numel()))


def test_the_gap_of_a_sliced_matrix_lies_beside_its_row():
    rows, columns = plane_of(torch.empty(4, 24)[:, :16]).place(np.array([24 + 17]))
    assert (rows.item(), columns.item()) == (1, 17)


@pytest.mark.parametrize("shape", [(10**7,), (5000, 3000), (10**6, 2)])
def test_a_large_tensor_gets_a_window_on_the_place_asked_for_and_says_so(shape):
    plane = plane_of(torch.empty(shape, device="meta"))
    place = plane.place(np.array([1_234_567]))
    window = plane.window(place)
    assert window.size <= MAX_CELLS
    assert window.indices()[window.cells(place)] == [1_234_567]
    assert "x_ptr is large: showing" in window.caveat()
