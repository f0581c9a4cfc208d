"""Views as a browser gets them, and as one HTML file that needs no network and no Python."""

import base64
import html
import os
import re
import secrets
import zlib
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from lab.views.frames import Frames, to_json
from lab.views.theme import Figure, Part, escape


def _read(*names: str) -> str:
    return "".join(
        Path(__file__).with_name("browser").joinpath(n).read_text("utf-8") for n in names
    )


STYLE = _read("style.css")
SCRIPT = _read("fit.js", "phone.js", "draw.js")
FRAMES_STYLE = STYLE + _read("frames.css")
FRAMES_SCRIPT = SCRIPT + _read("controls.js", "frames.js")

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
<body class="kl-document">
<h1>{title}</h1>
<noscript><p>The pictures need JavaScript. Open this file in a browser.</p></noscript>
{body}
<script type="module">{script}
playAll((el) => el.dataset.frames);
inflate("{plotly}").then((text) => {{
  document.head.append(Object.assign(document.createElement("script"), {{ text }}));
  shared.resolve(globalThis.Plotly);
}});
</script>
</body>
</html>
"""


def encode(parts: Iterable[Part]) -> str:
    """Parts as the JSON that the script draws."""
    return to_json(list(parts))


def plotly_script() -> bytes:
    return (files("plotly") / "package_data" / "plotly.min.js").read_bytes()


def title_of(figure: Figure) -> str:
    text = figure.get("layout", {}).get("title", {}).get("text", "")
    return html.unescape(" ".join(re.findall("<b>(.*?)</b>", text)) or text)


def placeholder(frames: Frames) -> str:
    """HTML that stands until the frames are drawn: the first one's text, and room for figures."""
    return "".join(
        part
        if isinstance(part, str)
        else f'<p class="kl-note" style="height: {part.get("layout", {}).get("height", 0)}px">'
        f"{escape(title_of(part))}</p>"
        for part in frames.opening()
    )


def page_path(given: str | os.PathLike[str]) -> Path:
    """Where a page would be saved. Ask before drawing it, which may take a minute."""
    path = Path(given).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"a web page is saved, so {str(path)!r} must end in .html")
    path = path.resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ValueError(f"{given} cannot be written; name a file in a folder that exists")
    if not all(os.access(each, os.W_OK) for each in (path.parent, path) if each.exists()):
        raise PermissionError(f"{given} is read-only, or its folder is; name another")
    return path


def write_page(path: Path, title: str, body: Iterable[str | Frames]) -> None:
    """A text in the `body` is a heading. An earlier file stays until the new one is whole."""
    body = list(body)
    has_figures = any(each.has_figures for each in body if isinstance(each, Frames))
    page = _PAGE.format(
        title=escape(title),
        style=FRAMES_STYLE,
        body="\n".join(map(_section, body)),
        script=FRAMES_SCRIPT,
        plotly=base64.b64encode(zlib.compress(plotly_script() if has_figures else b"")).decode(),
    )
    draft = path.with_name(f".{secrets.token_hex(8)}.html")
    try:
        draft.write_text(page, "utf-8", errors="replace")
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}; nothing was saved as", str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _section(each: str | Frames) -> str:
    if isinstance(each, str):
        return f"<h2>{escape(each)}</h2>"
    return f'<div class="kl-frames" data-frames="{each.packed()}">{placeholder(each)}</div>'
