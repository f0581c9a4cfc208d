"""The explorer's timings: live from a worker process with a GPU, and replayed without one."""

import threading
from collections.abc import Mapping
from typing import Any

import ipywidgets

from lab.subjects.launchers import OWN_INPUT
from lab.subjects.subject import Subject
from lab.tuning import live, replay
from lab.tuning.measurements import Reading, Trial
from lab.views import theme, timing
from lab.widgets import controls
from lab.widgets.figure import FigureView
from lab.widgets.viewer import explain

NO_GPU = (
    "there is no GPU here, and time on a CPU says nothing about a kernel. The reuse, coalescing "
    "and compiler views show its costs."
)
SMALL = (
    "These timings are of the picture's own input. If it is small they show only the cost of a "
    "launch: pass workloads= with millions of elements."
)


class TimingPanel:
    """`headline` belongs beside the sliders and `chart` below the picture."""

    def __init__(self, subject: Subject, workload: str | None) -> None:
        self._subject = subject
        self._live = live.has_gpu()
        self._lock = threading.RLock()
        self._thread: threading.Thread | None = None
        self._waiting: Trial | None = None  # only the newest request is worth measuring
        self._current: Trial | None = None
        self._pinned: Trial | None = None  # a Reading, once it has one
        self._timer: live.LiveTimer | None = None
        self._knob: str | None = None
        self.readings: dict[str, Reading] = {}  # every setting tried, by its id

        names, start = [each.name for each in subject.workloads], subject.workload(workload).name
        self.workload = controls.dropdown("timed on", options=names, value=start)
        self._sentence, self.chart = FigureView(), FigureView()
        self._sentence.layout.flex = "1"
        chooser = [self.workload] if subject.is_op or self._live else []
        self.headline: ipywidgets.Widget = controls.row([*chooser, self._sentence])

    def request(self, variant: str, config: Mapping[str, Any], knob: str | None, veto: str) -> None:
        """Time a setting and chart it along `knob`, unless a `veto` says why not."""
        trial = Trial(self.workload.value, variant, config)
        with self._lock:
            self._current, self._knob, self._waiting = trial, knob, None
            if veto:
                self._arrived(trial.untimed("missing", veto))
            elif self._live:
                self._measure(trial)
            elif not self._subject.is_op:
                self._arrived(trial.untimed("missing", NO_GPU))
            else:
                self._arrived(replay.replay(self._subject.name, trial.workload, variant, config))

    def clear(self) -> None:
        """The setting has changed, and its time is not known yet."""
        with self._lock:
            self._current = self._waiting = None
            self._sentence.show(theme.note("No time yet for this setting."))
            self.chart.busy = "No time yet"

    def pin(self, pinned: bool) -> None:
        with self._lock:
            self._pinned = self._current if pinned else None
            if self._thread is None:
                self._pinned = self._pinned and self.readings.get(self._pinned.id)
                self._draw()

    def forget(self, subject: Subject) -> None:
        """Drop the timings of a kernel that has been edited since, but for the pinned one."""
        with self._lock:
            self._subject, self.readings, self._timer = subject, {}, None

    def wait(self, timeout: float | None = None) -> Reading | None:
        """The current setting's reading, once it has been measured."""
        if thread := self._thread:
            thread.join(timeout)
        return self.readings.get(self._current.id) if self._current else None

    def _measure(self, trial: Trial) -> None:
        self._waiting = trial
        self._sentence.show(theme.note("Timing this setting on the GPU…"))
        self.chart.busy = "Timing…"
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="lab timing", daemon=True)
            self._thread.start()

    def _work(self) -> None:
        while trial := self._next():
            readings = self.readings
            try:
                timer = self._timer = self._timer or live.LiveTimer(self._subject)
                reading = timer.measure(trial.workload, trial.variant, trial.config)
            except Exception as error:  # raised in this thread, it would reach nobody
                reading = trial.untimed("failed", explain(error))
            with self._lock:
                if readings is self.readings or trial is self._pinned:  # else edited meanwhile
                    self._arrived(reading)

    def _next(self) -> Trial | None:
        with self._lock:
            trial, self._waiting = self._waiting, None
            if trial is None and not isinstance(self._pinned, Reading):
                trial = self._pinned
            if trial is None:
                self._draw()
                self._thread = None
            return trial

    def _arrived(self, reading: Reading) -> None:
        self.readings[reading.id] = reading
        if type(self._pinned) is Trial and self._pinned.id == reading.id:
            self._pinned = reading
        if self._waiting is None:
            self._draw()

    def _draw(self) -> None:
        reading = self.readings.get(self._current.id) if self._current else None
        if reading is None:
            return
        subject, known = self._subject, list(self.readings.values())
        if subject.is_op and not self._live:
            recorded = replay.recorded(subject.name, reading.workload)
            known = [each for each in known if each.variant != reading.variant]
            known += [each for each in recorded if each.variant == reading.variant]
        knobs = subject.ladder[reading.variant].space
        knob = self._knob if self._knob in knobs else next(iter(knobs), None)
        pinned = self._pinned if isinstance(self._pinned, Reading) else None
        peer = "torch" if subject.is_op else "the reference"
        parts = timing.timing_view(reading, known, knob, knobs.get(knob or "", ()), pinned, peer)
        if parts and reading.workload == OWN_INPUT:
            parts.append(theme.note(SMALL, "warning"))
        self._sentence.show(timing.headline(reading, peer))
        self.chart.show(*parts)
        self.chart.busy = ""
