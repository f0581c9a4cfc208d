"""Views as a browser gets them, and as one HTML file that needs no network and no Python."""

import json
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

from plotly.utils import PlotlyJSONEncoder

from lab.views.theme import Part, escape

_BROWSER = Path(__file__).with_name("browser")
STYLE = (_BROWSER / "style.css").read_text("utf-8")
SCRIPT = "".join((_BROWSER / name).read_text("utf-8") for name in ("fit.js", "draw.js"))

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<style>{style}</style>
<body class="kl-document">
<h1>{title}</h1>
{body}
<script>{plotly}</script>
<script type="module">{script}
shared.resolve(Plotly);
for (const parts of document.querySelectorAll("script[type='application/json']")) {{
  const fold = parts.parentElement;
  const show = () => (fold.view ??= mount(element(fold, ""), {{ content: () => parts.text }}));
  if (fold.open) show();
  else fold.addEventListener("toggle", show);
}}
</script>
</body>
</html>
"""


def encode(parts: Iterable[Part]) -> str:
    """Parts as the JSON that the script draws."""
    return json.dumps(list(parts), cls=PlotlyJSONEncoder, separators=(",", ":"), ensure_ascii=False)


def plotly_script() -> bytes:
    return (files("plotly") / "package_data" / "plotly.min.js").read_bytes()


def save_html(path: Path, title: str, sections: Mapping[str, Mapping[str, Sequence[Part]]]) -> None:
    """Each section is a heading over its named views. The first is open, and the rest folded."""
    body = []
    for heading, views in sections.items():
        body.append(f"<h2>{escape(heading)}</h2>")
        for index, (name, parts) in enumerate(views.items()):
            content = encode(parts).replace("<", r"\u003c")  # or "</script>" would end it early
            body.append(
                f"<details{' open' * (index == 0)}><summary>{escape(name)}</summary>"
                f'<script type="application/json">{content}</script></details>'
            )
    scripts = {"script": SCRIPT, "plotly": plotly_script().decode()}
    page = _PAGE.format(title=escape(title), style=STYLE, body="\n".join(body), **scripts)
    path.write_text(page, "utf-8")
