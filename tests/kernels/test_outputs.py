import pytest
import torch

import kernels
from tests.kernels.references import assert_right, random, sample_calls

each_op = pytest.mark.parametrize("op", ["diff", "diag", "gcd", "histc"])


def first_call(op, device):
    args = sample_calls(op, device)[0]
    return getattr(kernels, op), args, getattr(kernels, op)(*args)


@each_op
def test_out_is_written_in_place(device, op):
    call, args, result = first_call(op, device)
    out = torch.ones_like(result)
    address, version = out.data_ptr(), out._version
    assert call(*args, out=out) is out
    assert (out.data_ptr(), out._version > version) == (address, True)
    assert_right(op, out, *args)


@each_op
def test_a_strided_out_leaves_its_gaps_alone(device, op):
    call, args, result = first_call(op, device)
    memory = result.new_full((*result.shape, 2), 7)
    assert_right(op, call(*args, out=memory[..., 0]), *args)
    assert (memory[..., 1] == 7).all()


@each_op
def test_out_is_resized_with_a_warning_unless_it_was_empty(device, op, recwarn):
    call, args, result = first_call(op, device)
    assert_right(op, call(*args, out=result.new_empty(0)), *args)
    assert not [each for each in recwarn if "resized" in str(each.message)]
    with pytest.warns(UserWarning, match="resized"):
        assert_right(op, call(*args, out=result.new_empty(2)), *args)


@each_op
def test_a_bad_out_is_refused_and_untouched(device, op):
    call, args, result = first_call(op, device)
    narrow, expanded = result.new_ones(3, dtype=torch.bool), result.new_ones(1).expand_as(result)
    for out, message in (narrow, "torch.bool"), (expanded, "single memory location"):
        with pytest.raises(RuntimeError, match=message):
            call(*args, out=out)
        assert (out == 1).all()
    with pytest.raises(RuntimeError, match="meta"):
        call(*args, out=result.to("meta"))


def test_a_late_error_leaves_out_untouched(device):
    out = torch.ones(4, device=device)
    with pytest.raises(RuntimeError, match="not finite"):
        kernels.histc(out / 0, 4, out=out)
    assert out.tolist() == [1, 1, 1, 1]


def test_diff_and_gcd_cast_upwards(device):
    x = torch.tensor([100, -100, 50], dtype=torch.int8, device=device)
    assert kernels.diff(x, out=torch.empty(2, device=device)).tolist() == [56, -106]
    assert kernels.gcd(x, x[2], out=torch.empty(3, device=device)).tolist() == [50, 50, 50]


def test_out_may_be_an_input(device):
    x, y = random(2, 3000, dtype=torch.int16, device=device)
    before = x.clone()
    assert_right("gcd", kernels.gcd(x, y, out=x), before, y)
    x.copy_(before)
    assert_right("diff", kernels.diff(x, prepend=y[:1], out=x), before, prepend=y[:1])
    x.copy_(before)
    assert_right("diff", kernels.diff(x, 2, out=x[2:]), before, 2)


def test_a_partial_overlap_is_refused(device):
    x = torch.arange(9, device=device)
    with pytest.raises(RuntimeError, match="clone"):
        kernels.diff(x, out=x[1:])
    with pytest.raises(RuntimeError, match="clone"):
        kernels.gcd(x[1:], x[1:], out=x[:-1])
    with pytest.raises(RuntimeError, match="broadcast shape"):
        kernels.gcd(x, x.clone()[:, None], out=x)
    assert x.tolist() == list(range(9))


def test_out_has_no_gradient():
    with pytest.raises(RuntimeError, match="requires grad"):
        kernels.diff(torch.ones(3, requires_grad=True), out=torch.empty(2))
