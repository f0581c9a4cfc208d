"""Trace, check, time and draw Triton kernels, with or without a GPU."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lab.analysis.compiler.reporting import compile_report as compile_report
    from lab.analysis.tracing.tracer import trace as trace
    from lab.exercises import EXERCISES as EXERCISES
    from lab.widgets.explorer import explore as explore
    from lab.widgets.show import show as show
    from lab.widgets.sweeps import load_sweep as load_sweep
    from lab.widgets.sweeps import sweep as sweep
    from lab.workers.errors import SweepError as SweepError

# Each name is imported on first use, so that worker processes never load the widgets, and
# `kernel-lab doctor` starts even where torch does not.
_HOMES = {
    "compile_report": "lab.analysis.compiler.reporting",
    "EXERCISES": "lab.exercises",
    "explore": "lab.widgets.explorer",
    "load_sweep": "lab.widgets.sweeps",
    "sweep": "lab.widgets.sweeps",
    "SweepError": "lab.workers.errors",
    "show": "lab.widgets.show",
    "trace": "lab.analysis.tracing.tracer",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lab' has no attribute {name!r}; it has {', '.join(__all__)}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


def _display_trace(trace: Any) -> None:
    from IPython.display import display

    display(__getattr__("show")(trace))


# A trace is plain data from below the widgets, so IPython is told here how to draw one.
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _shell.display_formatter.ipython_display_formatter.for_type_by_name(
        "lab.analysis.tracing.trace", "Trace", _display_trace
    )
