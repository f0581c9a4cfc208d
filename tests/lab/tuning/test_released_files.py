"""The files in released/ were written by release 0.1.0, with no GPU. Never edit them."""

import json
import sys
from pathlib import Path

import pytest
import torch

import lab
from lab.tuning import local_runner
from lab.tuning.results import find_log
from tests.lab.launchers import double, doubled, ramp


@pytest.fixture
def released(tmp_path, pretend, monkeypatch):
    def copy(name):
        source = Path(__file__).with_name("released") / name
        monkeypatch.setattr(local_runner, "machine_of", lambda gpu: find_log(source).machine)
        (tmp_path / name).write_bytes(source.read_bytes())
        return tmp_path / name

    pretend.gpus, pretend.outcome = (
        [],
        lambda trial, before: pretend.foreseen(trial.config["BLOCK"]),
    )
    return copy


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a launcher's hash is of its bytecode")
def test_a_launchers_file_resumes_and_still_notices_another_reference(released, pretend):
    out = released("double.jsonl")
    before, workloads = out.read_bytes(), {"built": ramp, "given": (torch.ones(300),)}
    options = {"space": {"BLOCK": [128, 256, 512]}, "workloads": workloads, "rtol": 1e-3, "atol": 0}
    with pytest.raises(lab.SweepError, match="another reference"):
        lab.sweep(double, reference=torch.clone, out=out, **options)
    with pytest.raises(lab.SweepError, match="resume it to add forecasts"):
        lab.load_sweep(out).best()
    results = lab.sweep(double, reference=doubled, out=out, **options)
    assert results.best().config == {"BLOCK": 128}
    assert (
        results == lab.load_sweep(out) == lab.sweep(double, reference=doubled, out=out, **options)
    )
    assert (
        len(results.points) == len(pretend.tried) == out.read_text().count('"kind": "point"') == 6
    )
    assert out.read_bytes().startswith(before)


@pytest.mark.parametrize("stale", ["kernel_hash", "hash"])
def test_an_ops_file_keeps_every_line_and_what_is_stale_is_measured_again(released, pretend, stale):
    out = released("diag.jsonl")
    row = next(row for row in map(json.loads, out.read_text().splitlines()) if stale in row)
    before = out.read_text().replace(row[stale], "0" * 16)
    out.write_text(before)
    options = {"variants": ["fill_then_scatter", "one_pass"], "space": {"num_warps": [4]}}
    results = lab.sweep("diag", out=out, **options)
    assert "fill_then_scatter" in {trial.variant for _, trial in pretend.tried}
    assert out.read_text().startswith(before)
    assert len(results.points) == 2
    assert results == lab.load_sweep(out)
    assert "Stale" not in str(results.show().picture.parts)
    pretend.tried.clear()
    assert lab.sweep("diag", out=out, **options) == results
    assert not pretend.tried
