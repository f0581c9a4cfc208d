import pytest

import lab
from tools.jupyterlab import Notebook, chromium, serve, write_notebook

pytestmark = pytest.mark.browser

KERNEL = """
import time, torch, triton, triton.language as tl, lab

@triton.jit
def double_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + index, 2 * tl.load(x_ptr + index, mask=index < n), mask=index < n)

def double(x, BLOCK, num_warps):
    if BLOCK == 16:
        raise ValueError('<img src=x onerror="window.injected = true">')
    if BLOCK == 2048:
        time.sleep(600)
    out = torch.empty_like(x)
    double_kernel[(triton.cdiv(len(x), BLOCK),)](x, out, len(x), BLOCK, num_warps=num_warps)
    return out
"""
SWEEP = """
space = {"BLOCK": [16, 128, 512, 1024, 2048], "num_warps": [1, 4]}
results = lab.sweep(
    double, reference=lambda x: 2 * x, space=space, workloads=torch.rand(3000), out="s.jsonl",
    timeout=500,
)
results.show("heat map")
"""
LAST_SWEEP = """
space = {"BLOCK": [128, 1024], "num_warps": [4]}
vector = lambda device: torch.rand(2**24 if device == "cuda" else 3000, device=device)
results = lab.sweep(double, reference=lambda x: 2 * x, space=space, workloads=vector)
"""


def test_a_cells_kernel_is_swept_interrupted_and_clicked_into_the_explorer(tmp_path):
    write_notebook(tmp_path / "sweep.ipynb", KERNEL, SWEEP)
    with serve(tmp_path) as server, chromium() as browser:
        notebook = Notebook(browser, server, "sweep.ipynb", height=2400)
        page = notebook.page
        page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells'); }")
        page.get_by_text("8 of 10 points, about").wait_for()
        page.locator(".kl-figure:has-text('6 ok')").wait_for()

        notebook.command("notebook:interrupt-kernel")
        page.get_by_text("the points so far are kept").wait_for()
        assert len(lab.load_sweep(tmp_path / "s.jsonl").points) == 8

        cells = page.locator(".kl-figure:has-text('by BLOCK and num_warps') .nsewdrag")
        size = cells.bounding_box()
        cells.click(position={"x": size["width"] * 0.6, "y": size["height"] * 0.2}, force=True)
        page.get_by_text("double with BLOCK=512, num_warps=4").wait_for()
        page.locator(".kl-figure:has-text('6 programs')").first.wait_for()
        assert not page.locator(".kl-figure:has-text('of each config')").count()

        notebook.run_cell(1, LAST_SWEEP)
        page.get_by_text("2 of 2 points, finished").wait_for()
        notebook.settle()
        chart = page.locator(".kl-figure:has-text('of each config')")
        assert chart.count() == 1
        mark = chart.locator(".scatterlayer .point").first.bounding_box()
        page.mouse.click(mark["x"] + mark["width"] / 2, mark["y"] + mark["height"] / 2)
        page.get_by_text("num_warps=4: ").first.wait_for()
        notebook.settle()
        assert not page.evaluate("window.injected")
        assert not notebook.errors
        notebook.close()
