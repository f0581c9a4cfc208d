import json

import pytest
import torch
import torch.nn.functional as F

import lab
from lab.ir.cards import CARDS
from lab.perf.forecast.rates import FOLDER_VARIABLE, SHIPPED, rates_of

H100 = rates_of(CARDS["H100"])


def halves(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


X = halves(4096, 4096)
ATTENTION_FLOPS = 4 * 8 * 2048 * 2048 * 128


@pytest.mark.parametrize(
    ("call", "family", "units"),
    [
        (lambda x: x + x[0], "strided", 2**24),
        (lambda x: x.T.contiguous(), "transposing", 2**24),
        (lambda x: x.double(), "casting", 2**24),
        (lambda x: x.amax(0), "reducing columns", 4096 * (4096 + 400)),
        (lambda x: x.T.amax(0), "reducing rows", 2**24),
        (
            lambda x: x.view(-1)[: 2**14 * 600].view(-1, 600).softmax(1),
            "softmax of short rows",
            2**24,
        ),
        (lambda x: x[:100].cumsum(0), "scanning columns", 100),
        (lambda x: x[:, :4095] @ x[:4095], "half products", 2 * 2**24 * (4095 + 64)),
        (lambda x: F.layer_norm(x.view(-1, 128), (128,)), "norm", 2**17 * (128 + 640)),
        (lambda x: F.max_pool2d(x[None], 2), "pooling", 2**24),
        (
            lambda x: F.batch_norm(x.view(4, 64, -1), None, None, training=True),
            "planar batch norm",
            3 * 2**24,
        ),
        (
            lambda x: F.conv2d(x.view(16, 16, 256, 256), x[:32, :16, None, None]),
            "half convolutions",
            2 * 2**20 * 64 * 64,
        ),
        (
            lambda x: F.scaled_dot_product_attention(*[x[:512].view(1, 8, 2048, 128)] * 3),
            "wide attention",
            ATTENTION_FLOPS,
        ),
    ],
)
def test_an_op_goes_at_the_pace_of_its_family(call, family, units):
    (op,) = lab.forecast(call, X).torch_ops
    (own,) = [each for each in op.bounds if each.name != "DRAM"]
    assert family in own.why and own.us == pytest.approx(units * H100.torch[family] / 1e6)


def test_operands_that_are_alike_take_the_time_of_their_bytes():
    forecast = lab.forecast(lambda x: x.T * x.T, halves(2**15, 2**15))
    assert forecast.limit == "DRAM" and len(forecast.torch_ops[0].bounds) == 1


def test_an_op_with_no_model_says_so_and_has_a_wide_range():
    forecast = lab.forecast(F.avg_pool2d, halves(8, 1024, 1024), 3)
    assert "avg_pool2d" in forecast.assumptions[0] and forecast.high_us > 5 * forecast.us


def test_the_host_limits_many_small_ops_and_not_a_few_large_ones():
    small, large = (lab.forecast(lambda x: sum([x] * 20), x) for x in (halves(64), halves(2**27)))
    assert small.with_host_us == pytest.approx(20 * H100.torch["the host's op"] / 1e6, rel=0.1)
    assert "CUDA graph" in repr(small) and "CUDA graph" not in repr(large)
    assert large.with_host_us < 1.01 * large.us


def test_the_peak_counts_what_is_alive_at_once():
    assert lab.forecast(lambda x: (x * 2).exp().sin().sum(), X).peak_bytes == 2 * X.nbytes
    assert lab.forecast(lambda x: x.T.mul_(2), X).peak_bytes == 0


def test_a_calibration_with_no_rates_for_torch_takes_the_h100s(tmp_path, monkeypatch):
    saved = json.loads((SHIPPED / "h100.json").read_text())
    del saved["torch"]
    saved["rates"]["tensor"] /= 2
    (tmp_path / "h100.json").write_text(json.dumps(saved))
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    rates = rates_of(CARDS["H100"]).torch
    assert rates["strided"] == H100.torch["strided"]
    assert rates["half products"] == pytest.approx(2 * H100.torch["half products"])


@pytest.mark.parametrize(
    ("is_masked", "dropout", "family"),
    [(True, 0, ", masked"), (False, 0.1, ", dropout"), (True, 0.1, ", masked, dropout")],
)
def test_attention_pays_for_a_mask_and_for_dropout_both_ways(is_masked, dropout, family):
    def step(q):
        mask = torch.ones(2048, 2048, dtype=torch.bool, device=q.device) if is_masked else None
        y = F.scaled_dot_product_attention(q, q, q, mask, dropout)
        return torch.autograd.grad(y, q, y)

    ops = lab.forecast(step, halves(1, 8, 2048, 128).requires_grad_()).torch_ops
    paces = [op.bounds[0].why.partition(": ")[2] for op in ops if "attention" in op.name]
    assert paces == [f"wide attention{family}.", f"wide attention{family}, backward."]


def test_a_product_with_as_much_traffic_as_work_takes_longer_than_either():
    (op,) = lab.forecast(torch.mm, halves(8192, 256), halves(256, 8192)).torch_ops
    assert op.us - op.fixed_us > 1.3 * max(bound.us for bound in op.bounds)


def test_a_product_costs_the_host_more_than_an_addition():
    x = halves(64, 64)
    adding, multiplying = (lab.forecast(op, x, x) for op in (torch.add, torch.mm))
    assert multiplying.with_host_us - multiplying.us > 1.5 * (adding.with_host_us - adding.us)
