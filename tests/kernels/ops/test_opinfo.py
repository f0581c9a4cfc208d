"""The samples and error inputs of torch's own OpInfo database."""

import pytest
import torch

import kernels
from tests.kernels.references import assert_right

NAMES = {"diff": "diff", "diag": "diag", "gcd": "gcd", "histc": "histc", "cdist": "euclidean_dist"}


@pytest.fixture(scope="module")
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.name: info for info in op_db if info.name in NAMES}


@pytest.mark.parametrize("name", NAMES)
def test_samples(database, device, name):
    info, op, checked = database[name], NAMES[name], 0
    for dtype in sorted(info.supported_dtypes("cpu") | info.supported_dtypes("cuda"), key=str):
        for sample in info.sample_inputs(device, dtype):
            args = (sample.input, *sample.args)
            if name == "cdist":
                if args[2] != 2:
                    continue
                args = args[:2]
            if dtype == torch.complex32:  # which assert_close cannot compare
                got, want = (f(*args, **sample.kwargs) for f in (getattr(kernels, op), info.op))
                assert torch.equal(torch.view_as_real(got), torch.view_as_real(want))
            else:
                assert_right(
                    op, getattr(kernels, op)(*args, **sample.kwargs), *args, **sample.kwargs
                )
            checked += 1
    assert checked >= 30


def test_error_inputs(database, device):
    cases = [
        (NAMES[name], case)
        for name, info in database.items()
        if info.error_inputs_func
        for case in info.error_inputs(device)
    ]
    assert cases
    for op, case in cases:
        sample = case.sample_input
        with pytest.raises(case.error_type):
            getattr(kernels, op)(sample.input, *sample.args, **sample.kwargs)
