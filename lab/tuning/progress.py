"""How far a sweep has got, and a bar that shows it in a terminal."""

import sys
import time
from dataclasses import dataclass

from lab.tuning.sweep_format import Log


@dataclass(frozen=True)
class Progress:
    log: Log | None  # None until the workers have started
    done: int
    total: int
    stage: str = ""  # in place of the time left
    seconds_left: float | None = None

    def __str__(self) -> str:
        left = "" if self.seconds_left is None else f"about {_duration(self.seconds_left)} left"
        return ", ".join(
            filter(None, [f"{self.done:,} of {self.total:,} points", self.stage or left])
        )


class Clock:
    """Counts from the first point, since starting the workers says nothing of the pace."""

    def __init__(self) -> None:
        self._start, self._points = 0.0, 0

    def seconds_for(self, remaining: int) -> float | None:
        """Call it once after each point."""
        self._points += 1
        if self._points == 1:
            self._start = time.monotonic()
            return None
        return remaining * (time.monotonic() - self._start) / (self._points - 1)


class TerminalBar:
    WIDTH = 24
    LOG_SECONDS = 10  # between lines, where the output goes to a file

    def __init__(self) -> None:
        self._shown = 0.0

    def __call__(self, progress: Progress) -> None:
        filled = self.WIDTH * progress.done // progress.total
        line = f"[{'#' * filled:-<{self.WIDTH}}] {progress}"
        if sys.stderr.isatty():
            print(
                f"\r\x1b[K{line}", end="\n" if progress.stage else "", file=sys.stderr, flush=True
            )
        elif progress.stage or time.monotonic() - self._shown > self.LOG_SECONDS:
            self._shown = time.monotonic()
            print(line, file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
