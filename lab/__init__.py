"""Trace, check, time and draw Triton kernels, with or without a GPU."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lab.analysis.compiler.reporting import compile_report as compile_report
    from lab.analysis.diagnosis import compare as compare
    from lab.analysis.forecast.forecasting import forecast as forecast
    from lab.analysis.tracing.spot_check import spot_check as spot_check
    from lab.analysis.tracing.tracer import trace as trace
    from lab.analysis.virtual_gpu import virtual_gpu as virtual_gpu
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
    "compare": "lab.analysis.diagnosis",
    "forecast": "lab.analysis.forecast.forecasting",
    "spot_check": "lab.analysis.tracing.spot_check",
    "virtual_gpu": "lab.analysis.virtual_gpu",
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


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext lab`: where there is no GPU, the notebook gets a virtual one."""
    importlib.import_module("lab.widgets.extension").load_ipython_extension(shell)


def unload_ipython_extension(shell: Any) -> None:
    importlib.import_module("lab.widgets.extension").unload_ipython_extension(shell)


def _display(data: Any) -> None:
    from IPython.display import display

    display(__getattr__("show")(data))


# These are plain data from below the widgets, so IPython is told here how to draw them.
_DRAWN = {
    "Trace": "lab.analysis.tracing.trace",
    "Comparison": "lab.analysis.diagnosis",
    "Forecast": "lab.analysis.forecast.results",
}
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    for _name, _home in _DRAWN.items():
        _shell.display_formatter.ipython_display_formatter.for_type_by_name(_home, _name, _display)
