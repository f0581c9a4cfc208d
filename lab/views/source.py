"""Source code as HTML, with line numbers, coloured by the notebook's own theme."""

from collections.abc import Collection
from functools import lru_cache

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from lab.views.theme import escape

_STYLES = (
    (Keyword, "keyword"),
    (Operator.Word, "keyword"),
    (Name.Decorator, "keyword"),
    (String, "string"),
    (Comment, "comment"),
    (Number, "literal"),
)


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
