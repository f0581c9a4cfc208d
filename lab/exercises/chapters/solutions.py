"""A project's exercise takes its solution from the kernel that was recorded."""

import textwrap
from typing import Any

from lab.executor.internals.functions import text_of


def starter_and_solution(kernel: Any, heading: str, opening: str) -> dict[str, Any]:
    """Both begin with `heading`, which has none of the kernel's annotations for mypy."""
    heading, opening = (textwrap.dedent(text).strip("\n") + "\n" for text in (heading, opening))
    body = text_of(kernel).partition(" -> None:\n")[2]
    return {
        "starter": f"\n{heading}{textwrap.indent(opening, '    ')}",
        "solution": f"\n{heading}{body}",
    }
