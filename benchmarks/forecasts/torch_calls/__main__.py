"""Forecasts of whole calls, beside an H100's times. It exits with 1 if a target is missed.

python -m benchmarks.forecasts.torch_calls [TEXT]             needs no GPU, and Triton 3.6
python -m benchmarks.forecasts.torch_calls [TEXT] --measure   on an H100, replaces the times
"""

import argparse
import json
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import lab
from benchmarks.forecasts.torch_calls import compiled, eager, libraries, models
from benchmarks.forecasts.torch_calls.inputs import Call, Calls
from lab.tuning.timer import time_torch

TIMES = Path(__file__).with_name("h100.json")
GROUPS = {"eager": eager, "compiled": compiled, "models": models, "libraries": libraries}
HOST = "with the host, where it is the limit"
# The most for the median error, and the least for the share within 1.5 times.
TARGETS = {
    "eager": (0.15, 0.85),
    "compiled": (0.15, 0.85),
    "models": (0.1, 1),
    "libraries": (0.1, 0.92),
    HOST: (0.4, 0.6),
}


def wall_us(call: Call) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - start)


def measure(calls: Calls) -> None:
    times = json.loads(TIMES.read_text())["times"]
    for name, build in calls.items():
        us = time_torch(call := build()).median_us
        times[name] = us, round(statistics.median(wall_us(call) for _ in range(21)), 1)
        TIMES.write_text(json.dumps({"torch": torch.__version__, "times": times}, indent=1) + "\n")


def compare(calls: Calls) -> bool:
    ratios, times = defaultdict(list), json.loads(TIMES.read_text())["times"]
    for name, build in calls.items():
        with lab.virtual_gpu():
            said, (us, with_host_us) = lab.forecast(build()), times[name]
        ratios[name.partition(":")[0]].append(said.us / us)
        if with_host_us > 1.5 * us:
            ratios[HOST].append(said.with_host_us / with_host_us)
        print(f"{name}: {said.us / us:.2f}; with the host, {said.with_host_us / with_host_us:.2f}")
    met = [meets(group, np.array(each)) for group, each in ratios.items()]
    return all(met)


def meets(group: str, ratios: np.ndarray) -> bool:
    error, within = np.median(abs(ratios - 1)), np.mean(abs(np.log(ratios)) <= np.log(1.5))
    print(f"{group}, {len(ratios)} calls: median error {error:.0%}; within 1.5 times, {within:.0%}")
    return bool(error <= TARGETS[group][0] and within >= TARGETS[group][1])


def calls_with(text: str) -> Calls:
    named = {f"{group}: {x}": y for group, each in GROUPS.items() for x, y in each.CALLS.items()}
    return {name: build for name, build in named.items() if text in name}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="only the calls that contain this")
    parser.add_argument("--measure", action="store_true")
    arguments = parser.parse_args()
    if not (calls := calls_with(arguments.text)):
        parser.error(f"no call contains {arguments.text!r}; try one of {', '.join(GROUPS)}")
    if arguments.measure:
        measure(calls)
        return 0
    return int(not compare(calls))


if __name__ == "__main__":
    sys.exit(main())
