"""The forecast of a whole step: who called what, what could be fused, and its pictures."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lab
from lab.perf.forecast import forecaster
from lab.tools import waiting
from tests.lab.views.samples import double, figures, parts_of, seen

X = torch.empty(8192, 4096, device="meta")


class Gate(nn.Module):
    def forward(self, x):
        return x.sigmoid() * x.tanh()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(4096, 4096), Gate()) for _ in range(2))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def summed(x):
    return x.sum()


@pytest.fixture(scope="module")
def step():
    with torch.device("meta"):
        model = Model().half()
    return lab.forecast(lambda x: summed(model(x)).backward(), X.half())


def test_each_op_and_its_gradient_belong_to_a_module_or_a_line(step):
    callers = {each.name: each.caller for each in step.steps}
    assert callers["torch.addmm"] == callers["torch.mm"] == "layers.*.0 (Linear)"
    assert callers["torch.tanh"] == callers["torch.tanh_backward"] == "layers.*.1 (Gate)"
    first_sum = next(each for each in step.steps if each.name == "torch.sum")
    assert (
        first_sum.caller == f"summed (test_profile.py, line {summed.__code__.co_firstlineno + 1})"
    )


def test_runs_that_are_alike_count_as_one(step):
    (forward,) = [each for each in step.fusions if each.ops == ("sigmoid", "tanh", "mul")]
    assert forward.count == 1  # the other layer's takes in the sum too
    twice = lab.forecast(lambda x: [Gate()(x @ X[:4096]) for _ in range(2)], X).fusions
    assert [(each.ops, each.count) for each in twice] == [(("sigmoid", "tanh", "mul"), 2)]


@pytest.mark.parametrize(
    ("fn", "like"),
    [
        (lambda x: (x * 2).exp().sin(), torch.sin),
        (lambda x: (y := x * 2, y.exp().sin()), torch.frexp),  # one tensor in, and two out
    ],
)
def test_a_fused_run_moves_only_its_inputs_and_what_is_kept(fn, like):
    (run,) = lab.forecast(fn, X).fusions
    assert run.fused_us == pytest.approx(lab.forecast(like, X).us, rel=0.02)


@pytest.mark.parametrize(
    "fn", [lambda x: x / x.sum(), lambda x: x / x.sum(0), lambda x: (x + 1).sort()]
)
def test_no_run_reaches_past_an_op_that_needs_all_programs(fn):
    assert not lab.forecast(fn, X).fusions


def test_identical_launches_are_sampled_once(monkeypatch):
    sampled, sample = [], forecaster.sample_launch
    monkeypatch.setattr(
        forecaster, "sample_launch", lambda *a: sampled.append(a[0].grid) or sample(*a)
    )
    x = X.view(-1)
    said = lab.forecast(lambda x: (double(double(x)), double(x[: 2**24])), x)
    assert len(said.launches) == 3 and len(sampled) == 2
    assert said.launches[0].bounds == said.launches[1].bounds


def test_a_backward_pass_frees_what_it_has_used():
    def chain(x):
        for _ in range(4):
            x = x.exp()
        return x.sum()

    def twice(x):
        loss = chain(x)
        torch.autograd.grad(loss, x)
        torch.autograd.grad(chain(x), x)

    x = X.clone().requires_grad_()
    once = lab.forecast(lambda x: torch.autograd.grad(chain(x), x), x)
    assert lab.forecast(twice, x).peak_bytes == pytest.approx(once.peak_bytes, rel=0.01)


def test_a_look_from_another_thread_keeps_the_callers_graph():
    x = torch.ones(4, requires_grad=True)
    y = x.exp()
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(lab.forecast, lambda: y.sum().backward()).result()
    y.sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize(
    "fn",
    [
        F.dropout,
        lambda x: F.rms_norm(x, x.shape[-1:]),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1),
    ],
)
def test_an_op_that_is_one_kernel_on_a_card_counts_as_one(fn):
    assert len(lab.forecast(fn, X.view(8, 32, 1024, 128)).steps) == 1


def test_the_profile_has_a_timeline_the_modules_and_the_runs(step):
    shown = lab.show(step)
    timeline = figures(parts_of(shown))[0]["data"]
    assert sum(len(each["x"]) for each in timeline) == len(step.steps)
    assert {each["marker"]["pattern"]["shape"] for each in timeline} == {"/"}
    assert "layers.*.1 (Gate)" in seen(shown) and "sigmoid, tanh, mul" in seen(shown)


def test_side_by_side_names_what_changed():
    x = X.view(-1)
    narrow, wide = (lab.forecast(double, x, BLOCK=block) for block in (128, 1024))
    text = seen(lab.show({"before": narrow, "<after>": wide}))
    assert f"{narrow.us / wide.us:.2f}×" in text
    assert "loads of 4 bytes" in text and "loads of 16 bytes" in text and "registers" in text
    assert "<after>" not in "".join(
        x for x in lab.show({"<after>": wide}).parts if isinstance(x, str)
    )
    assert "No kernel or op changed" in seen(lab.show([wide, wide]))


def test_a_saved_timeline_has_each_step_after_the_last(step, tmp_path):
    step.save_timeline(tmp_path / "step.json")
    title, *events = json.loads((tmp_path / "step.json").read_text())["traceEvents"]
    assert "not measured" in title["args"]["name"]
    assert [each["name"] for each in events] == [each.name for each in step.steps]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(step.with_host_us, abs=0.07)
    nanoseconds = [(1000 * each["ts"], 1000 * each["dur"]) for each in events]
    assert all(x.is_integer() for pair in nanoseconds for x in pair)
    assert all(sum(last) <= start for last, (start, _) in itertools.pairwise(nanoseconds))


def test_progress_is_shown_while_one_step_takes_long(monkeypatch, capsys):
    asked, doing = threading.Event(), forecaster.Forecaster.doing
    monkeypatch.setattr(waiting, "SILENT_SECONDS", 0)
    monkeypatch.setattr(forecaster.Forecaster, "doing", lambda self: asked.set() or doing(self))
    lab.forecast(lambda x: asked.wait(60), X)
    assert "lab.forecast is at step 1" in capsys.readouterr().err
