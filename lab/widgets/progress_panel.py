"""A sweep's progress in a notebook: a bar with the time left, and a chart that fills in."""

import threading
from typing import Any

import ipywidgets
from IPython import get_ipython
from IPython.display import display

from lab.tuning.progress import Progress
from lab.views import theme
from lab.views.sweeps.overview import failures, results_chart
from lab.widgets import controls
from lab.widgets.figure import FigureView, Panel

REDRAW_SECONDS = 0.5


class ProgressPanel(Progress):
    OPENING = ""

    def __init__(self, subject: str, total: int) -> None:
        self._bar = ipywidgets.IntProgress(description="sweep", max=total)
        self._sentence, self._chart = FigureView(), FigureView()
        self._sentence.layout.flex = "1"
        self._is_due, self._drawing = False, threading.Lock()
        rows = [controls.row([self._bar, self._sentence]), self._chart]
        self._panel, self._cell = Panel(rows, f"<progress of the sweep of {subject}>"), _cell()
        display(self._panel)
        super().__init__(total)

    def add_point(self) -> None:
        """Points are gathered, so that drawing takes little time. A new stage shows at once."""
        super().add_point()
        if not self._is_due:
            self._is_due = True
            threading.Timer(REDRAW_SECONDS, self.display).start()

    def end_with(self, results: ipywidgets.Widget) -> None:
        """Put the finished sweep, whose points can be clicked, in place of the chart."""
        self._panel.children = (self._panel.children[0], results)

    def make_way(self) -> None:
        """The sweep is about to be shown. In its own cell, once is enough."""
        if _cell() == self._cell:
            self._panel.children = self._panel.children[:1]

    def close(self) -> None:
        self.disable = True

    def display(self, *_: Any, **__: Any) -> None:
        with self._drawing:
            self._is_due, self._bar.value = False, self.n
            self._sentence.show(theme.note(str(self)))
            if (log := self.log) and log.points:
                slots = self._bar.max // len(log.workloads)
                chart = results_chart(log, log.points[-1].workload, slots)
                self._chart.show(chart, *failures(log.points))


def _cell() -> int | None:
    return getattr(get_ipython(), "execution_count", None)
