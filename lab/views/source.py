"""Source code as HTML, with line numbers, coloured by the notebook's own theme."""

from collections.abc import Collection
from functools import lru_cache

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from lab.analysis.tracing.trace import Launch
from lab.views.theme import Part, counted, escape, heading, note

MOST_PRINTED = 200

_STYLES = (
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Decorator, "keyword"),
    (String, "string"),
    (Comment, "comment"),
    (Number, "literal"),
)


def source_view(launch: Launch) -> list[Part]:
    """The kernel with the lines that touch memory marked, its helpers, and what it printed."""
    given = ", ".join(f"{name}={value!r}" for name, value in launch.scalars.items())
    opening = f"Launched on a grid of {launch.grid}{f', with {given}' * bool(given)}."
    parts: list[Part] = [note(f"{opening} The marked lines touch memory.")]
    sites = {access.site for access in launch.accesses}
    for source in launch.sources:
        lines = {site.line for site in sites if source.holds(site.file, site.line)}
        code = listing("\n".join(source.lines), source.first_line, lines)
        if source is not launch.sources[0]:
            summary = f"<summary>the helper <b>{escape(source.name)}</b></summary>"
            code = f'<details class="kl-helper"{" open" * bool(lines)}>{summary}{code}</details>'
        parts.append(code)
    if printed := launch.printed:
        title = f"tl.device_print: {counted(len(printed), 'line')}"
        title += f", of which the first {MOST_PRINTED}" * (len(printed) > MOST_PRINTED)
        parts += [heading(title), listing("\n".join(printed[:MOST_PRINTED]), short=True)]
    return parts


def listing(
    text: str,
    first_line: int = 1,
    focus: Collection[int] = (),
    *,
    faulty: bool = False,
    short: bool = False,
) -> str:
    """Python source with the `focus` lines marked, and scrolled to if the listing is `short`."""
    lines = "".join(
        f'<span class="kl-line{" kl-focus" if number in focus else ""}">'
        f'<span class="kl-number">{number}</span>{line}</span>'
        for number, line in enumerate(_highlighted(text), first_line)
    )
    return f'<pre class="kl-source{" kl-faulty" * faulty}{" kl-short" * short}">{lines}</pre>'


@lru_cache(maxsize=64)
def _highlighted(text: str) -> tuple[str, ...]:
    lines = [""]
    for token, value in PythonLexer(stripnl=False).get_tokens(text.rstrip()):
        style = next((style for family, style in _STYLES if token in family), None)
        for index, piece in enumerate(map(escape, value.split("\n"))):
            if index:
                lines.append("")
            lines[-1] += f'<span class="kl-{style}">{piece}</span>' if style and piece else piece
    return tuple(lines[:-1])
