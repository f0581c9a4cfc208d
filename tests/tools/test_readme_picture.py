"""The README's picture is of a real mistake, and of the time of a kernel that is rid of it."""

import re

import pytest
import torch

pytest.importorskip("PIL")

import lab
from tests.lab.views.samples import words
from tools import readme_picture


def test_it_names_the_unmasked_store_and_gives_a_forecast():
    parts = readme_picture.parts()
    (marked,) = re.findall("kl-focus(.*?)kl-line", "".join(map(str, parts)))
    assert "tl.store" in words([marked]) and "mask" not in words([marked])
    assert re.search("out-of-bounds at line 8.*Forecast.*Not measured", words(parts), re.DOTALL)


def test_the_mended_kernel_is_right(tmp_path):
    softmax = readme_picture._launcher(readme_picture.MENDED, tmp_path / "mended.py")
    x = torch.randn(readme_picture.SMALL)
    trace = lab.trace(softmax, x)
    assert not trace.findings
    torch.testing.assert_close(trace.result, x.softmax(1))
