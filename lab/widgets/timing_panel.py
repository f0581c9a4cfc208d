"""The explorer's time: live with a GPU, else recorded, else forecast.

Only a recording comes at once. The rest is waited for in a thread, so the picture never is.
"""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from lab.tuning import replay, times
from lab.tuning.measurements import Point
from lab.tuning.subjects.subject import Subject
from lab.tuning.subjects.workloads import OWN_INPUT
from lab.views import theme, timing
from lab.views.findings import headline
from lab.widgets.figure import FigureView
from lab.widgets.scenes import Scene, Timed
from lab.widgets.stopping import stoppable
from lab.widgets.viewer import explain

SMALL = (
    "This time is for the picture's own input. If that is small it shows only the cost of a "
    "launch: pass workloads= with millions of elements."
)
_STOPPED = "it was stopped. Move a slider to ask again."
PAUSE_SECONDS = 0.25  # for the picture to be drawn, and for a drag to move on


@dataclass(eq=False)
class _Request:
    timed: Timed
    point: Point | None = None


class TimingPanel:
    """`line` belongs beside the sliders and `chart` below the picture."""

    def __init__(self, subject: Subject, on_findings: Callable[[], None]) -> None:
        self._subject, self._on_findings = subject, on_findings
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._current: _Request | None = None  # only the newest is worth the wait
        self._pinned: _Request | None = None
        self._param: str | None = None
        self._points: dict[str, Point] = {}  # every setting tried, by its id
        self.line, self.chart = FigureView(), FigureView()
        self.line.add_class("kl-time")
        self.chart.add_class("kl-chart")

    def request(self, scene: Scene, param: str | None) -> None:
        """Time a setting, and chart it along `param`, unless it is the current one already."""
        assert scene.timed
        if self._current and self._current.timed is scene.timed:
            return
        point = _at_once(scene, scene.timed)
        with self._lock:
            self._current, self._param = _Request(scene.timed, point), param
            self._draw()
            if point is None and self._thread is None:
                self._thread = threading.Thread(target=self._work, name="lab timing", daemon=True)
                self._thread.start()

    def clear(self) -> None:
        """The setting has changed, and could not be traced."""
        with self._lock:
            self._current = None
            self._draw()

    def pin(self, pinned: bool) -> None:
        with self._lock:
            self._pinned = self._current if pinned else None
            self._draw()

    def forget(self) -> None:
        """Drop the times of a kernel that has been edited since, but for the pinned one."""
        with self._lock:
            self._points = {}

    def wait(self, timeout: float | None = None) -> Point | None:
        """The current setting's point, once it has come."""
        if thread := self._thread:
            thread.join(timeout)
        return self._current.point if self._current else None

    def _work(self) -> None:
        while request := self._next():
            try:
                with stoppable():
                    self._time(request)
            except KeyboardInterrupt:
                with self._lock:
                    for each in filter(None, (self._current, self._pinned)):
                        each.point = each.point or each.timed.trial.untimed("missing", _STOPPED)
                    self._draw()

    def _time(self, request: _Request) -> None:
        points, timed = self._points, request.timed
        if timed.trial.id not in points:
            time.sleep(PAUSE_SECONDS)
        if request not in (self._current, self._pinned):
            return
        point = _best(timed)
        with self._lock:
            request.point = points[point.id] = point
            self._draw()
        if request is self._current and timed.check():
            with self._lock:
                self._draw()
            self._on_findings()

    def _next(self) -> _Request | None:
        with self._lock:
            for request in (self._current, self._pinned):
                if request and request.point is None:
                    return request
            self._thread = None
            return None

    def _draw(self) -> None:
        request = self._current
        if request and request.point is None:
            doing = "Timing" if times.has_gpu() else "Forecasting"
            about = request.timed.about
            self.line.show(theme.note(f"{doing} this setting on {about}…", "pending"))
            self.chart.busy = f"{doing}…" if self.chart.parts else ""
            return
        timed, point = (request.timed, request.point) if request else (None, None)
        if point and point.state in ("recorded", "stale"):
            self._points[point.id] = point
        pinned = self._pinned.point if self._pinned else None
        tried = self._points.values()
        line, chart = time_parts(self._subject, timed, point, tried, self._param, pinned)
        self.line.show(line)
        self.chart.show(*chart)
        self.chart.busy = ""


def point_of(scene: Scene) -> Point | None:
    """Waits for a setting's time, and for its check at full size."""
    if (timed := scene.timed) is None:
        return None
    if point := _at_once(scene, timed):
        return point
    timed.check()
    return _best(timed)


def time_parts(
    subject: Subject,
    timed: Timed | None,
    point: Point | None,
    tried: Iterable[Point],
    param: str | None,
    pinned: Point | None = None,
) -> tuple[theme.Part, list[theme.Part]]:
    """The line beside the sliders, and the chart of the settings `tried`, along `param`."""
    if timed is None or point is None:
        return theme.note("No time for this setting."), []
    if found := "; ".join(map(headline, timed.findings)):
        text = f"Findings at full size, on {timed.about}: {found}. The findings view explains."
        return theme.note(text, "error"), []
    if point.state == "missing":  # another setting's bars would pass for its own
        return timing.headline(point), []
    known = {each.id: each for each in (*tried, point)}
    if subject.is_op and not times.has_gpu():
        recorded = replay.recorded(subject.name, point.workload)
        known |= {each.id: each for each in recorded if each.variant == point.variant}
    params = subject.variants[point.variant].space
    param = param if param in params else next(iter(params), None)
    peer = "torch" if subject.is_op else "the reference"
    values = params.get(param or "", ())
    chart = timing.timing_view(point, [*known.values()], param, values, pinned, peer)
    if chart and point.workload == OWN_INPUT:
        chart.append(theme.note(SMALL, "warning"))
    return timing.headline(point, peer), chart


def _at_once(scene: Scene, timed: Timed) -> Point | None:
    """A recording, or why the setting gets no time."""
    if scene.why_untimed:
        return timed.trial.untimed("missing", scene.why_untimed)
    return None if times.has_gpu() else timed.recorded()


def _best(timed: Timed) -> Point:
    try:
        return timed.best()
    except Exception as error:  # raised in the timing thread, it would reach nobody
        return timed.trial.untimed("failed", explain(error))
