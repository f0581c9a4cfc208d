"""What the views draw: a trace of a small input, and the same setting on the timed workload."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from lab.runtime.records import Finding, Trace
from lab.tools.compare import Comparison
from lab.tuning.measurements import Point, Trial
from lab.tuning.subjects.workloads import OWN_INPUT, SOLE_WORKLOAD, Workload

if TYPE_CHECKING:
    from lab.tuning.times import Times


@dataclass(eq=False)
class Timed:
    """One setting at full size. All but `recorded` may wait for a worker."""

    times: "Times"
    workload: Workload
    trial: Trial
    needs_check: bool  # whether full size may have mistakes that the picture lacks
    findings: tuple[Finding, ...] = ()  # as far as they are known yet

    @property
    def about(self) -> str:
        plain = {OWN_INPUT: "the picture's own input", SOLE_WORKLOAD: "your workload"}
        name = self.workload.name
        return self.workload.about or plain.get(name, f"the workload “{name}”")

    def recorded(self) -> Point | None:
        return self.times.recorded(self.workload, self.trial)

    def best(self) -> Point:
        return self.times.best(self.workload, self.trial)

    def estimate(self, card: str | None = None) -> Point:
        return self.times.estimate(self.workload, self.trial, card)

    def check(self) -> tuple[Finding, ...]:
        if self.needs_check:
            with suppress(Exception):  # the time's line gives the reason
                self.findings = self.estimate().findings
        return self.findings


@dataclass(frozen=True)
class Stops:
    """Where an explorer's sliders stand, by their model ids, and all else that made its scene."""

    sliders: dict[str, int]
    rest: tuple[object, ...]


@dataclass(frozen=True)
class Scene:
    """A trace to look at, or else the error that took its place."""

    trace: Trace | None
    setting: tuple[str, ...] = ()  # the variant, each parameter and input, and the code's version
    problem: str = ""  # an error of the launcher's, or of the reference's
    main: str = ""  # the kernel to show first
    comparison: Comparison | None = None  # if there is a reference
    timed: Timed | None = None  # only in an explorer
    stops: Stops | None = None  # likewise
    identity: object = field(default_factory=object)  # a cache key that keeps no trace alive

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.trace.findings if self.trace else ()

    @property
    def is_wrong(self) -> bool:
        return self.comparison is not None and not self.comparison.matches

    @property
    def why_untimed(self) -> str:
        """What the CPU cannot execute is no mistake."""
        if any(finding.kind != "unsupported" for finding in self.findings):
            return "a kernel with findings is not timed. Mend it first."
        is_wrong = self.is_wrong and not self.findings
        return "a wrong result is not timed. Mend it first." if is_wrong else ""

    @property
    def weight(self) -> int:
        """Roughly the bytes that it keeps alive."""
        launches = self.trace.launches if self.trace else ()
        lanes = sum(access.lanes.size + 50 for launch in launches for access in launch.accesses)
        tensors = [tensor for launch in launches for tensor in launch.tensors.values()]
        return 100_000 + 16 * lanes + 4 * sum(each.span * each.itemsize for each in tensors)
