"""Photographs a view in Chromium, drawn by the same script that draws it in a notebook."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files

from PIL import Image

from lab.views.theme import Part
from tools.jupyterlab import chromium

WIDTH = 860

# A still cannot scroll, so listings are shown whole.
_PAGE = f"""<!doctype html>
<body style="margin: 0; background: white; color: #212121; font-family: system-ui, sans-serif">
<style>body .kl-source {{ max-height: none; }}</style>
<div id="still" style="width: {WIDTH}px"></div>
"""

_DRAW = """
async ([script, content]) => {
  globalThis.kernelLab ??= { promise: Promise.resolve(Plotly) };
  const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  const { mount } = await import(url);
  const el = document.createElement("div");
  globalThis.removeView?.();
  document.getElementById("still").replaceChildren(el);
  const state = { content, busy: "" };
  globalThis.removeView = mount({ el, model: { get: (key) => state[key], on() {}, off() {} } });
}
"""


@contextmanager
def camera() -> Iterator[Callable[[list[Part]], bytes]]:
    """Yields a function from a view's parts to a PNG."""
    widgets = files("lab.widgets")
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(_PAGE)
        page.add_style_tag(content=(widgets / "style.css").read_text())
        page.add_script_tag(path=str(files("plotly") / "package_data" / "plotly.min.js"))

        def photograph(parts: list[Part]) -> bytes:
            page.evaluate(_DRAW, [(widgets / "figure.js").read_text(), json.dumps(parts)])
            page.wait_for_selector("[data-draws], .kl-status:not(:empty)", state="attached")
            if failure := page.text_content(".kl-status"):
                raise RuntimeError(failure)
            return _with_palette(page.locator("#still").screenshot())

        yield photograph


def _with_palette(png: bytes) -> bytes:
    """A third of the size, which keeps a notebook small enough for a code host to show."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    smaller = io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        smaller, "PNG", optimize=True
    )
    return smaller.getvalue()
