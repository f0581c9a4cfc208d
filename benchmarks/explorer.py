"""How quickly the explorer answers, in a real JupyterLab: `python -m benchmarks.explorer`.

Prints the table of docs/explorer.md, rewrites it with --write, and fails if a target is missed.
"""

import argparse
import compileall
import os
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tools.jupyterlab import REPOSITORY, Notebook, chromium, serve, write_notebook

# For each op, a variant whose first slider changes the picture at every notch.
OPS = {
    "diff": "row_tiles",
    "diag": "one_pass",
    "gcd": "binary_block",
    "histc": "global_atomics",
    "euclidean_dist": "direct_tiles",
}
AFTER_IMPORTS_S, NEW_TRACE_MS, SEEN_MS, MEMORY_MB = 1, 120, 50, 1000
DOCUMENT = REPOSITORY / "docs" / "explorer.md"
REPEATS = 3

# By the page's own clock, from a key press to the frame after `selector` has a new label or text.
TIME_NEXT_PRESS = """(selector) => {
    const shown = (node = document.querySelector(selector)) => node?.ariaLabel ?? node?.textContent;
    const before = shown();
    window.repaint = new Promise((resolve, reject) => addEventListener('keydown', (press) => {
        setTimeout(reject, 120000, `${selector} did not change`);
        const drawn = new MutationObserver(() => {
            if (shown() === before) return;
            drawn.disconnect();
            const report = () => resolve(performance.now() - press.timeStamp);
            requestAnimationFrame(() => setTimeout(report));
        });
        const changes = { subtree: true, childList: true, attributeFilter: ['aria-label'] };
        drawn.observe(document, changes);
    }, { once: true, capture: true }));
}"""
PICTURE, PRINTED = ".kl-pair .kl-figure[aria-label]", ".jp-OutputArea-output pre"
IMPORTS = "import torch, triton\nprint('imported')"
PEAK_MEMORY = "import resource; print('peak', resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"


@dataclass(frozen=True)
class Row:
    op: str
    first_picture_s: float
    after_imports_s: float
    new_trace_ms: float
    seen_ms: float
    memory_mb: float

    @property
    def met(self) -> bool:
        return (
            self.after_imports_s <= AFTER_IMPORTS_S
            and self.new_trace_ms <= NEW_TRACE_MS
            and self.seen_ms <= SEEN_MS
            and self.memory_mb <= MEMORY_MB
        )

    def __str__(self) -> str:
        return (
            f"| {self.op} | {self.first_picture_s:.1f} s | {self.after_imports_s:+.1f} s "
            f"| {self.new_trace_ms:.0f} ms | {self.seen_ms:.0f} ms | {self.memory_mb:.0f} MB |"
        )


def first_cell_seconds(notebook: Notebook, output: str) -> float:
    notebook.settle()
    notebook.page.evaluate(TIME_NEXT_PRESS, output)
    notebook.page.locator(".jp-Cell").first.press("Control+Enter")
    return notebook.page.evaluate("window.repaint") / 1000


def cold_seconds(notebook: Notebook, output: str) -> float:
    """The first cell's, with Triton's cache empty, as on a new installation."""
    shutil.rmtree(os.environ["TRITON_CACHE_DIR"], ignore_errors=True)
    with closing(notebook):
        return first_cell_seconds(notebook, output)


def measure(opened: Callable[[str], Notebook], op: str) -> Row:
    starts = [
        (
            cold_seconds(opened("imports.ipynb"), PRINTED),
            cold_seconds(opened(f"{op}.ipynb"), PICTURE),
        )
        for _ in range(REPEATS)
    ]
    imports, first_picture = map(statistics.median, zip(*starts, strict=True))
    with closing(opened(f"{op}.ipynb")) as notebook:
        return Row(op, first_picture, first_picture - imports, *moves_and_memory(notebook))


def moves_and_memory(notebook: Notebook) -> tuple[float, float, float]:
    page = notebook.page
    first_cell_seconds(notebook, PICTURE)
    list(_there_and_back(notebook))  # compiles each setting
    new, seen = [], []
    for _ in range(REPEATS):
        page.evaluate("document.querySelector('.kl-pair').classList.add('old')")
        notebook.run_cell(0)  # a new explorer, which has no traces
        page.wait_for_selector(".kl-pair:not(.old) .gtitle")
        times = list(_there_and_back(notebook))
        new += times[:2]
        seen += times[2:]

    for tab in page.locator(".kl-tabs button").all():
        tab.click()
        notebook.settle()
    notebook.run_cell(1)
    peak = page.wait_for_selector("text=/^peak \\d+/").inner_text()
    return statistics.median(new), statistics.median(seen), int(peak.split()[1]) / 1000


def _there_and_back(notebook: Notebook) -> Iterator[float]:
    """Moves the first slider two notches and back, and yields each repaint's milliseconds."""
    page = notebook.page
    handle = page.get_by_role("slider").first
    keys = ["ArrowLeft", "ArrowRight"]
    there, back = keys if float(handle.get_attribute("aria-valuenow")) >= 2 else keys[::-1]
    for key in (there, there, back, back):
        notebook.settle()
        page.evaluate(TIME_NEXT_PRESS, PICTURE)
        handle.press(key)
        yield page.evaluate("window.repaint")


def table(rows: list[Row]) -> str:
    cores = len(os.sched_getaffinity(0))
    return "\n".join(
        [
            "| op | first picture | against imports | new trace | seen before | kernel's memory |",
            "| --- | --- | --- | --- | --- | --- |",
            *map(str, rows),
            f"| target | | +{AFTER_IMPORTS_S} s | {NEW_TRACE_MS} ms | {SEEN_MS} ms "
            f"| {MEMORY_MB} MB |",
            f"\nMeasured on {cores} cores, shared by the kernel, the server and headless Chromium.",
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="update docs/explorer.md")
    parser.add_argument("--ops", nargs="+", choices=OPS, default=OPS)
    options = parser.parse_args()
    rows = []
    for package in ("lab", "kernels"):
        compileall.compile_dir(REPOSITORY / package, quiet=1)  # as pip does, and has done for torch
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["TRITON_CACHE_DIR"] = str(folder / ".triton")
        with serve(folder) as server, chromium() as browser:
            write_notebook(folder / "imports.ipynb", IMPORTS)
            for op in options.ops:
                write_notebook(
                    folder / f"{op}.ipynb",
                    f"import lab\nlab.explore({op!r}, variant={OPS[op]!r})",
                    PEAK_MEMORY,
                )
                rows.append(measure(partial(Notebook, browser, server), op))
    print(table(rows))
    if options.write:
        between = r"(?s)(?<=<!-- generated -->\n).*(?=<!-- end -->)"
        DOCUMENT.write_text(re.sub(between, table(rows) + "\n", DOCUMENT.read_text()))
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
