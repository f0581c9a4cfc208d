"""Draw the README's first picture, from a trace and a forecast of a learner's kernel.

python -m tools.readme_picture
"""

import runpy
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

import lab
from lab.views import theme
from lab.views.findings import remark
from lab.views.forecast import time_view
from lab.views.source import listing
from tools.jupyterlab import REPOSITORY
from tools.stills import camera

PICTURE = REPOSITORY / "docs" / "own-kernel.png"
WIDTH = 800  # a little under GitHub's for a README, so the text is not shrunk
SMALL, LARGE = (4, 50), (16384, 4000)

SOURCE = """\
import torch, triton, triton.language as tl

@triton.jit
def softmax_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * n + cols, mask=cols < n, other=-float("inf"))
    e = tl.exp(x - tl.max(x))
    tl.store(out_ptr + row * n + cols, e / tl.sum(e))

def softmax(x):
    (rows, n), out = x.shape, torch.empty(x.shape, device="cuda")
    softmax_kernel[(rows,)](x, out, n, BLOCK=triton.next_power_of_2(n))
    return out
"""
MENDED = SOURCE.replace("tl.sum(e))", "tl.sum(e), mask=cols < n)")


def parts() -> list[theme.Part]:
    with tempfile.TemporaryDirectory() as folder:
        trace = lab.trace(_launcher(SOURCE, Path(folder, "faulty.py")), torch.zeros(SMALL))
        mended = _launcher(MENDED, Path(folder, "mended.py"))
        forecast = lab.forecast(mended, torch.zeros(LARGE))
    (finding,) = trace.findings
    assert finding.line is not None
    bars, limit, *_ = time_view(forecast)
    return [
        _step("Your own kernel, as you wrote it for a GPU"),
        listing(SOURCE, focus={finding.line}, faulty=True),
        _step("Checked with no GPU", f"lab.trace(softmax, torch.zeros{SMALL})"),
        remark(finding),
        _step("Once mended, timed with no GPU", f"lab.forecast(softmax, torch.zeros{LARGE})"),
        bars,
        limit,
    ]


def _launcher(source: str, file: Path) -> Callable[..., torch.Tensor]:
    file.write_text(source, "utf-8")  # Triton reads a kernel from its file
    return runpy.run_path(str(file))["softmax"]


def _step(title: str, call: str = "") -> str:
    style = "margin: 0; padding: 6px 8px; background: #1f4e79; color: white; display: flex"
    return (
        f'<p style="{style}; justify-content: space-between; align-items: baseline">'
        f'<b style="font-size: 16px">{theme.escape(title)}</b><code>{theme.escape(call)}</code></p>'
    )


def main() -> None:
    shown = parts()
    with camera(WIDTH, scale=2) as photograph:
        PICTURE.write_bytes(photograph(shown))
    print(f"{PICTURE.name}: {PICTURE.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
