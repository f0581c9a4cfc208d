"""Each benchmark still runs, as far as it can with no GPU. No time is judged here."""

import importlib
import subprocess
import sys

import pytest
import torch

import lab
from benchmarks import check, cost_pairs, projects, sweep, tracing
from benchmarks.forecasts import advice
from benchmarks.forecasts.torch_calls import __main__ as torch_calls
from tools.jupyterlab import REPOSITORY


def run(name, *args):
    command = [sys.executable, "-m", f"benchmarks.{name}", *args]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="it would run in full")
@pytest.mark.parametrize("name", ["costs", "sweep", "timer"])
def test_one_that_needs_a_gpu_says_so(name):
    result = run(name)
    assert result.returncode == 1 and "needs a GPU" in result.stderr


@pytest.mark.parametrize("workload", ["add", "softmax", "histogram", "matmul"])
def test_tracing(workload):
    assert tracing.measure(workload, 6400).keys() == {"seconds", "mb"}


@pytest.mark.parametrize("name", ["gcd", pytest.param("the course's norm", marks=pytest.mark.slow)])
def test_check(name):
    assert check.measure(name)[0] > 10


def test_the_sweeps_matmul_is_right():
    a, b = sweep.matrices("cpu")
    config = {"ROWS": 64, "COLS": 128, "DEPTH": 32}
    assert lab.compare(lambda a, b: sweep.matmul(a, b, **config), torch.mm, a, b, atol=0.1).passed


@pytest.mark.slow
@pytest.mark.parametrize("label", cost_pairs.PAIRS)
def test_each_pair_of_costs_launches(label):
    traced = lab.trace(cost_pairs.PAIRS[label], "cpu")
    assert traced.launches and not traced.findings


def test_projects(tmp_path, monkeypatch):
    monkeypatch.setattr(projects, "PAGE", tmp_path / "page.md")
    monkeypatch.setattr(projects, "PROJECTS", {"row_norm": projects.PROJECTS["row_norm"]})
    projects.PAGE.write_text(projects.MARKER)
    projects.main()
    assert "| met |" in projects.PAGE.read_text()


def test_forecasts():
    forecasts = importlib.import_module("benchmarks.forecasts.__main__")
    pair = next(forecasts.timed(next(iter(forecasts.SETS)), "H100"))
    row, _ = forecasts.summary("one", [pair])
    assert row.startswith("| one | 1 in 1 |")


@pytest.mark.slow
def test_advice():
    study = advice.SETS["development"][1]
    assert next(advice.outcomes(study)) == ("advised", True)


def test_torch_calls(capsys):
    assert torch_calls.compare(torch_calls.calls_with("eager: transpose"))
    assert "eager, 1 calls: median error" in capsys.readouterr().out


@pytest.mark.browser
def test_explorer():
    result = run("explorer", "--ops", "diag")
    assert "diag" in result.stdout, result.stderr
