"""The forecast of one launch, or of one op of torch, as the first step of a call."""

import math
import weakref
import zlib
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from lab.executor import Buffer, Call
from lab.ir.report import Report
from lab.perf.forecast.demands import demands_of, dram_us, work_of
from lab.perf.forecast.explaining import amount, bounds_of
from lab.perf.forecast.hints import hints_for
from lab.perf.forecast.model import launch_times, ragged_times
from lab.perf.forecast.rates import Rates
from lab.perf.forecast.results import Code, LaunchForecast, ResourceBound
from lab.perf.forecast.sample import Sample
from lab.perf.forecast.torch_kernels.ops import STREAMING, UNKNOWN, Kernel, multiplies
from lab.runtime.sandbox import Sandbox

# The range, as factors of the time. It is narrow where one well-measured rate decides.
_STEADY_LIMITS = ("DRAM", "starting programs", "special functions")
_NARROW, _USUAL, _WIDE = (0.88, 1.2), (0.77, 1.34), (0.6, 1.9)
_UNMODELLED = 0.9, 10
_MAX_HASHED_BYTES = 1 << 23


def launch_forecast(
    call: Call, sample: Sample, report: Report, rates: Rates, warm: Collection[Any]
) -> LaunchForecast:
    work, crowd = work_of(sample, report, rates, warm)
    demands, fixed = demands_of(work, crowd, rates), rates.launch_us
    if sample.loads is None:
        us, times = launch_times(demands, rates)
    else:
        us, times = ragged_times(demands, rates, sample.loads)
    bounds = bounds_of(work, demands, times, report, sample.loads)
    is_scattered = any(
        each.dram_scattered > 0.3 * each.dram_read
        for each in work.traffic.values()
        if each.dram_read
    )
    is_steady = bounds[0].name in _STEADY_LIMITS and bounds[0].us > 0.93 * us and us > 4 * fixed
    is_steady &= sample.loads is None
    spread = _WIDE if sample.cut_short else _NARROW if is_steady and not is_scattered else _USUAL
    step = _step(report.name, call.grid, us, fixed, bounds, spread, rates)
    widths = sorted({site.bytes_per_thread for site in report.sites if site.kind == "load"})
    return replace(
        step,
        hints=() if us < fixed else tuple(hints_for(work, demands, report, step.limit)),
        assumptions=(sample.cut_short,) if sample.cut_short else (),
        code=Code(report.registers, report.spill_bytes, tuple(widths)),
    )


def identity_of(call: Call, sandbox: Sandbox, warm: Collection[Any]) -> Hashable:
    """Launches of one compiled kernel take the same time if they agree in this."""
    buffers = call.memory.buffers

    def values(buffer: Buffer) -> Hashable:
        is_float, is_hollow = "float" in buffer.dtype, hasattr(buffer.storage, "repeats")
        if is_float and sandbox.origin(buffer):
            return None
        if is_float and not is_hollow and len(buffer.bytes) > _MAX_HASHED_BYTES:
            return weakref.ref(buffer.storage)  # a write to so large a one makes its values up
        return zlib.crc32(buffer.storage.repeats() if is_hollow else buffer.bytes.data)

    def place(buffer: Buffer) -> Hashable:
        first = next(each for each in buffers if each.storage is buffer.storage)
        return (
            first.name,
            buffer.address - first.address,
            buffer.address % 32,
            buffer.storage in warm,
        )

    numbers = tuple(value.tobytes() for value in call.values)
    return call.grid, numbers, tuple((x.shape, x.strides, place(x), values(x)) for x in buffers)


def torch_forecast(
    name: str, kernels: Sequence[Kernel], rates: Rates, is_in_l2: bool
) -> LaunchForecast:
    """Each kernel takes the time of its bytes, or its family's if that is longer.

    A product loses some of the shorter one too, as its tiles wait for their loads and stores.
    """
    read, written = sum(each.read for each in kernels), sum(each.written for each in kernels)
    memory = [dram_us(rates, 0 if is_in_l2 else each.read, each.written) for each in kernels]
    work = [rates.torch.get(each.family, 0) * each.units / 1e6 for each in kernels]
    family = kernels[work.index(max(work))].family
    moved = f"It reads {amount(read)} and writes {amount(written)}."
    bounds = [ResourceBound("DRAM", sum(memory), moved)]
    if any(work):
        unit = "arithmetic" if "float" in family else "tensor cores"
        pace = f"That is the pace of torch's kernels of this kind: {family}."
        bounds.append(
            ResourceBound(unit if multiplies(family) else "torch's kernel", sum(work), pace)
        )
    bounds.sort(key=lambda bound: -bound.us)
    start_us = rates.torch["starting a product"] / 1e6
    us = rates.dram_ns / 1e3 if read else 0
    for kernel, *times in zip(kernels, memory, work, strict=True):
        us += math.hypot(*times) + start_us if multiplies(kernel.family) else max(times)
    fixed = rates.launch_us + (sum(each.launches for each in kernels) - 1) * rates.next_launch_us
    spread = {STREAMING: _NARROW, UNKNOWN: _UNMODELLED}.get(family, _USUAL)
    said = (f"torch's {name} has no model, so only its bytes count.",) if family == UNKNOWN else ()
    shown = "torch." + name.replace("_for_cpu", "")
    return replace(_step(shown, (), us, fixed, tuple(bounds), spread, rates), assumptions=said)


def _step(
    name: str,
    grid: tuple[int, ...],
    work_us: float,
    fixed_us: float,
    bounds: tuple[ResourceBound, ...],
    spread: tuple[float, float],
    rates: Rates,
) -> LaunchForecast:
    low, high = spread if rates.checked else (min(spread[0], _WIDE[0]), max(spread[1], _WIDE[1]))
    us = fixed_us + work_us
    return LaunchForecast(name, grid, us, us * low, us * high, fixed_us, bounds)
