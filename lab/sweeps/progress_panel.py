"""A sweep's progress in a notebook: a bar with the time left, and a chart that fills in."""

import time

import ipywidgets
from IPython.display import display

from lab.sweeps.progress import Progress
from lab.sweeps.views.overview import failures, results_chart
from lab.views import theme
from lab.widgets import controls
from lab.widgets.figure import FigureView, Panel

REDRAW_SECONDS = 0.5


class ProgressPanel(Panel):
    def __init__(self, subject: str) -> None:
        self.bar = ipywidgets.IntProgress(description="sweep")
        self.sentence, self.chart = FigureView(), FigureView()
        self.sentence.layout.flex = "1"
        self._next_redraw = 0.0
        rows = [controls.row([self.bar, self.sentence]), self.chart]
        super().__init__(rows, f"<progress of the sweep of {subject}>")

    @classmethod
    def displayed(cls, subject: str) -> "ProgressPanel":
        panel = cls(subject)
        display(panel)
        return panel

    def report(self, progress: Progress) -> None:
        started = time.monotonic()
        if started < self._next_redraw and not progress.stage:
            return
        self.bar.max, self.bar.value = progress.total, progress.done
        self.sentence.show(theme.note(str(progress)))
        if (log := progress.log) and log.points:
            workload = log.points[-1].workload
            slots = progress.total // len(log.workloads)
            self.chart.show(results_chart(log, workload, slots), *failures(log.points))
        # A chart of thousands of points must not take its time from the sweep.
        self._next_redraw = started + max(REDRAW_SECONDS, 10 * (time.monotonic() - started))
