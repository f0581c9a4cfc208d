"""What it takes to run or compile a traced launch again. It is live code, so a Trace lacks it."""

import weakref

from lab.analysis.compiler.report import Report
from lab.analysis.compiler.reporting import report_on
from lab.analysis.tracing.trace import Launch
from lab.executor import Card, Replay, using_card

RERUNS: weakref.WeakKeyDictionary[Launch, Replay] = weakref.WeakKeyDictionary()


def rerun_of(launch: Launch) -> Replay:
    if launch not in RERUNS:
        raise ValueError(
            f"this trace of {launch.name} is a copy, which holds no kernel to compile or to step "
            "through; call lab.trace again here"
        )
    return RERUNS[launch]


def report_of(launch: Launch, card: str | Card | None = None) -> Report:
    """The report of a launch that was traced, by default for the card that it was traced for."""
    with using_card(card or launch.card):
        call = rerun_of(launch).call
        return report_on(call.kernel, call.grid, call.bound)
