"""A sweep's progress in a notebook: a bar with the time left, and a chart that fills in."""

import threading

import ipywidgets
from IPython.display import display

from lab.tuning.progress import Progress
from lab.views import theme
from lab.views.sweeps.overview import failures, results_chart
from lab.widgets import controls
from lab.widgets.figure import FigureView, Panel

REDRAW_SECONDS = 0.5


class ProgressPanel(Panel):
    def __init__(self, subject: str) -> None:
        self.bar = ipywidgets.IntProgress(description="sweep")
        self.sentence, self.chart = FigureView(), FigureView()
        self.sentence.layout.flex = "1"
        self._latest: Progress | None = None  # set while a redraw is due
        self._lock = threading.Lock()
        rows = [controls.row([self.bar, self.sentence]), self.chart]
        super().__init__(rows, f"<progress of the sweep of {subject}>")

    @classmethod
    def displayed(cls, subject: str) -> "ProgressPanel":
        panel = cls(subject)
        display(panel)
        return panel

    def report(self, progress: Progress) -> None:
        """A new stage shows at once. Points are gathered, so that drawing takes little time."""
        with self._lock:
            is_due, self._latest = self._latest is not None, progress
        if progress.stage:
            self._redraw()
        elif not is_due:
            threading.Timer(REDRAW_SECONDS, self._redraw).start()

    def _redraw(self) -> None:
        with self._lock:
            progress, self._latest = self._latest, None
            if progress is None:
                return
            self.bar.max, self.bar.value = progress.total, progress.done
            self.sentence.show(theme.note(str(progress)))
            if (log := progress.log) and log.points:
                slots = progress.total // len(log.workloads)
                chart = results_chart(log, log.points[-1].workload, slots)
                self.chart.show(chart, *failures(log.points))
