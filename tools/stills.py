"""Photographs a view in Chromium, drawn by the same script that draws it in a notebook."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from PIL import Image

from lab.views.document import SCRIPT, STYLE, encode, plotly_script
from lab.views.theme import Part
from tools.jupyterlab import chromium

WIDTH = 860

# A still cannot scroll, so listings are shown whole.
_PAGE = """<!doctype html>
<body style="margin: 0; background: white; color: #212121; font-family: system-ui, sans-serif">
<style>body .kl-source { max-height: none; } body .kl-link { display: none; }</style>
<div id="still"></div>
"""

_DRAW = """
(content) => {
  shared.resolve(Plotly);
  globalThis.view?.remove();
  const el = document.createElement("div");
  document.getElementById("still").replaceChildren(el);
  globalThis.view = mount(el, { content: () => content });
}
"""


@contextmanager
def camera(width: int = WIDTH, scale: int = 1) -> Iterator[Callable[[list[Part]], bytes]]:
    """Yields a function from a view's parts to a PNG, `scale` times `width` pixels wide."""
    with chromium() as browser:
        page = browser.new_page(viewport={"width": width, "height": 720}, device_scale_factor=scale)
        page.set_content(_PAGE)
        page.add_style_tag(content=STYLE)
        page.add_script_tag(content=plotly_script().decode())
        page.add_script_tag(content=SCRIPT)

        def photograph(parts: list[Part]) -> bytes:
            page.evaluate(_DRAW, encode(parts))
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
