import contextlib
import json
import math
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import kernels
from lab.cli import main

ROOT = Path(__file__).parents[3]


def points_in(path):
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [row for row in map(json.loads, lines) if "config" in row]


def processes_marked(marker):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [environment] * (marker.encode() in environment.read_bytes())
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_a_killed_command_leaves_no_worker_and_resumes(tmp_path, capsys):
    out = tmp_path / "diag.jsonl"
    arguments = ["sweep", "diag", "--out", str(out), "--variant", "one_pass"]
    arguments += ["--workload", "short vector to matrix"]
    environment = os.environ | {"SWEEP_UNDER_TEST": str(tmp_path)}
    command = [sys.executable, "-m", "lab", *arguments]
    with subprocess.Popen(command, cwd=ROOT, env=environment) as process:
        wait_until(lambda: len(points_in(out)) >= 3 or process.poll() is not None)
        process.kill()
    wait_until(lambda: not processes_marked(f"SWEEP_UNDER_TEST={tmp_path}"))
    before = points_in(out)

    assert main(arguments) == 0
    after = points_in(out)
    assert after[: len(before)] == before
    assert 3 <= len(before) < len(after) == len({point["id"] for point in after})
    assert len(after) == math.prod(map(len, kernels.VARIANTS["diag"]["one_pass"].space.values()))
    assert all(point["status"] == "ok" and point["launches"][0]["registers"] for point in after)
    assert {point["timing"] is not None for point in after} == {torch.cuda.is_available()}
    assert f"{len(after)} ok" in capsys.readouterr().out


def test_mistakes_get_one_line_and_a_failing_status(tmp_path, capsys):
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    for arguments, words in [
        (["gdc", "--out", str(tmp_path / "a")], "try one of"),
        (["gcd", "--out", str(tmp_path / "a"), "--variant", "v1"], "binary_block"),
        (["gcd", "--out", str(notes)], "not a sweep"),
    ]:
        assert main(["sweep", *arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert words in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
