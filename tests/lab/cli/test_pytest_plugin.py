import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """\
import pytest, torch, triton
import triton.language as tl
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@triton.jit
def fill(out_ptr, STEP: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(out_ptr + tl.program_id(0) * STEP + tl.arange(0, BLOCK), 1 + tl.program_id(0))
@triton.jit
def largest(x_ptr, out_ptr):
    tl.store(out_ptr, tl.max(tl.load(x_ptr + tl.arange(0, 8), tl.arange(0, 8) < 5)))
def test_right(out):
    fill[(2,)](out, 8, 8)
    assert out.all()
def test_expected_error(out):
    with pytest.raises(triton.CompilationError):
        fill[(2,)](out, 8, 6)
def test_noted(out):
    largest[(1,)](out[:5] - 1, out)
def test_racing(out):
    fill[(2,)](out, 4, 8)
def test_wrong(out):
    assert out.all()
def test_large_tensor():
    torch.randn(1 << 20, 1 << 20, device="cuda")
def test_large_grid(out):
    fill[(1 << 30,)](out, 0, 8)
"""
CONFTEST = """\
import pytest, torch
assert torch.cuda.get_device_capability() == (8, 0)
@pytest.fixture
def out():
    return torch.zeros(16, device="cuda")
"""


def run(folder, *options):
    root = str(Path(__file__).parents[3])
    path = os.pathsep.join([root, *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": path}
    command = [sys.executable, "-m", "pytest", "-p", "lab.cli.pytest_plugin", "-rsf", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    "workers", [[], pytest.param(["-p", "xdist.plugin", "-n", "2"], marks=pytest.mark.slow)]
)
def test_a_gpu_suite_runs_with_its_kernels_checked(tmp_path, workers):
    (tmp_path / "test_suite.py").write_text(SUITE)
    (tmp_path / "conftest.py").write_text(CONFTEST)
    text = run(tmp_path, "--virtual-gpu", "--virtual-card=A100", *workers).stdout
    assert "2 failed, 3 passed, 2 skipped" in text
    assert "test_suite.py:6: race: " in text and "test_suite.py:9: note: padding: " in text
    assert text.count("too large for the virtual GPU") == 2


def test_without_the_flag_nothing_is_imported(tmp_path):
    test = "import sys\ndef test(): assert not {'torch', 'triton', 'numpy'} & set(sys.modules)"
    (tmp_path / "test_plain.py").write_text(test)
    assert "1 passed" in run(tmp_path).stdout
