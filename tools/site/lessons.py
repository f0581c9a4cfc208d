"""A notebook as the site shows it: frames for its widgets, and folds for its answers."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_output

import lab
from lab.views.theme import escape
from lab.widgets.figure import FRAMES_TYPE
from tools.refresh_notebooks import fold_answers

_CHECKED = re.compile(r"""EXERCISES\[["'](\w+)["']\]\.check\(""")
_FOREWORD = """
```{note}
This page is for reading. Its controls move between pictures that were drawn ahead. To run a cell,
answer an exercise, change an explorer's input or open a sweep's point,
[install the lab](../README.md).
```
"""


def as_lesson(notebook: NotebookNode, folder: Path) -> NotebookNode:
    """Changes the notebook in place. Frames are written below `folder`, where its page will be."""
    fold_answers(notebook)
    cells = []
    for cell in notebook.cells:
        cells.append(cell)
        if cell.cell_type != "code":
            continue
        cell.outputs = [shown for output in cell.outputs for shown in _shown(output, folder)]
        if names := dict.fromkeys(_CHECKED.findall(cell.source)):
            _fold(cell, "the checker's verdict on this code")
            cells += [new_markdown_cell(_help(name)) for name in names]
        elif cell.metadata.get("collapsed"):
            _fold(cell, "the answer")
    opening, *sections = re.split("(?m)^(?=## )", cells[0].source, maxsplit=1)
    cells[0].source = "\n".join([opening, _FOREWORD, *sections])
    notebook.cells = cells
    notebook.metadata.setdefault("language_info", {})["pygments_lexer"] = "ipython3"
    return notebook


def _shown(output: NotebookNode, folder: Path) -> Iterator[NotebookNode]:
    if FRAMES_TYPE in output.get("data", ()):
        for frames in output.data[FRAMES_TYPE]:
            file = _write_frames(frames["packed"], folder)
            html = f'<div class="kl-frames" data-file="{file}">{frames["placeholder"]}</div>'
            yield new_output("display_data", {"text/html": html})
    elif output.get("data") != {}:
        yield output


def _write_frames(packed: str, folder: Path) -> str:
    """As a script, which is all that a page opened from disk may load."""
    file = f"frames/{hashlib.sha256(packed.encode()).hexdigest()[:16]}.js"
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(f'document.currentScript.packed = "{packed}";\n')
    return file


def _fold(cell: NotebookNode, what: str) -> None:
    cell.metadata.tags = [*cell.metadata.get("tags", ()), "hide-output"]
    cell.metadata.mystnb = {"code_prompt_show": f"Show {what}", "code_prompt_hide": f"Hide {what}"}


def _help(name: str) -> str:
    exercise = lab.EXERCISES[name]
    folds = {
        f"Hint {number}": re.sub("`(.+?)`", r"<code>\1</code>", f"<p>{escape(hint)}</p>")
        for number, hint in enumerate(exercise.hints, 1)
    }
    folds["Our solution"] = f"```python\n{exercise.solution.strip()}\n```"
    return "\n\n".join(
        f'<details class="kl-help"><summary>{summary}</summary>\n\n{text}\n\n</details>'
        for summary, text in folds.items()
    )
