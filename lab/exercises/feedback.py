"""A verdict as a widget: what went wrong, its picture, then hints and the solution on request."""

import re

import ipywidgets

from lab.exercises.cases import describe
from lab.exercises.checker import Verdict
from lab.exercises.picture import picture
from lab.views import theme
from lab.views.source import listing
from lab.widgets.figure import FigureView, Panel
from lab.widgets.show import show


class Feedback(Panel):
    def __init__(self, verdict: Verdict) -> None:
        self._exercise = verdict.exercise
        self._hints_shown = 0
        self._solution_shown = False
        self.help = FigureView()
        self.hint = ipywidgets.Button()
        self.solution = ipywidgets.Button(description="Show our solution")
        self.hint.on_click(self._next_hint)
        self.solution.on_click(self._show_solution)
        buttons = ipywidgets.HBox([self.solution] if verdict.passed else [self.hint, self.solution])
        rows = [*_explanation(verdict), *_printout(verdict), buttons, self.help]
        super().__init__(rows, text=verdict.headline)
        self._redraw()

    def _next_hint(self, _button: object) -> None:
        self._hints_shown = min(self._hints_shown + 1, len(self._exercise.hints))
        self._redraw()

    def _show_solution(self, _button: object) -> None:
        self._solution_shown = True
        self._redraw()

    def _redraw(self) -> None:
        hints, shown = self._exercise.hints, self._hints_shown
        self.hint.disabled = shown == len(hints)
        self.hint.description = (
            "No more hints" if self.hint.disabled else f"Hint {shown + 1} of {len(hints)}"
        )
        self.solution.disabled = self._solution_shown
        parts = [_note(f"Hint {number}. {hint}") for number, hint in enumerate(hints[:shown], 1)]
        if self._solution_shown:
            parts.append(listing(self._exercise.solution))
        self.help.show(*parts)


def _explanation(verdict: Verdict) -> list[ipywidgets.Widget]:
    attempt, tone = verdict.attempt, "good" if verdict.passed else "warning"
    if attempt and attempt.findings:
        text = f"{verdict.headline}. The smallest case that fails has {describe(attempt.sizes)}."
        return [FigureView(_note(text, tone)), show(attempt.trace, "findings")]
    note = _note(repr(verdict), tone)
    if attempt is None:
        return [FigureView(note)]
    if verdict.view:
        return [FigureView(note), show(attempt.trace, verdict.view)]
    return [FigureView(note, picture(attempt))]


def _printout(verdict: Verdict) -> list[FigureView]:
    launches = verdict.attempt.trace.launches if verdict.attempt else ()
    return [
        FigureView(_note("In this case, your kernel printed:"), listing(text, short=True))
        for launch in launches
        if (text := "\n".join(launch.printed))
    ]


def _note(text: str, tone: str = "plain") -> str:
    """A note in which `backticks` mark code."""
    return re.sub("`(.+?)`", r"<code>\1</code>", theme.note(text, tone))
