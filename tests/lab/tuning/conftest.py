import threading
from types import SimpleNamespace

import pytest

from lab.executor.cards import CARDS
from lab.tuning import local_runner
from lab.tuning.bench import Outcome
from lab.tuning.bench_process import Gpu
from lab.tuning.measurements import Baseline, Roofs, Timing


def taking(microseconds, spread=0.001):
    timing = Timing(microseconds, microseconds * (1 - spread), microseconds * (1 + spread), 10)
    return Outcome("ok", timing=timing)


@pytest.fixture
def pretend(monkeypatch):
    """Bench processes that start no worker, for testing all that surrounds a measurement.

    Set `gpus`, and `outcome(trial, times_tried_before)`; read `tried`.
    """
    world = SimpleNamespace(
        gpus=[Gpu("0", "a", CARDS["H100"])],
        outcome=lambda trial, before: taking(trial.config["BLOCK"]),
        taking=taking,
        tried=[],
    )
    counting = threading.Lock()

    class BenchProcess:
        def __init__(self, gpu, stop):
            self.gpu = gpu

        def roofs(self):
            return Roofs(3e12, 5e13, 3e14)

        def survey(self, parcel):
            return Baseline(parcel.workload, parcel.hash, "float32[1000]", 1000, 8000)

        def stand_ins(self, parcel):
            return b""

        def attempt(self, parcel, trial, timeout):
            with counting:
                before = sum(earlier.id == trial.id for _, earlier in world.tried)
                world.tried.append((self.gpu, trial))
            return world.outcome(trial, before)

        def close(self):
            pass

    monkeypatch.setattr(local_runner, "BenchProcess", BenchProcess)
    monkeypatch.setattr(local_runner, "find_gpus", lambda: tuple(world.gpus))
    monkeypatch.setattr(local_runner.LocalRunner, "_compile", lambda *args: Outcome("ok"))
    return world
