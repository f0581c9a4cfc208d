"""What it takes to run or compile a traced launch again. It is live code, so a Trace lacks it."""

import weakref

from lab.analysis.tracing.trace import Launch
from lab.executor import Replay

_RERUNS: weakref.WeakKeyDictionary[Launch, Replay] = weakref.WeakKeyDictionary()


def keep_rerun(launch: Launch, replay: Replay) -> None:
    _RERUNS[launch] = replay


def rerun_of(launch: Launch) -> Replay:
    if launch not in _RERUNS:
        raise ValueError(
            f"this trace of {launch.name} is a copy, which holds no kernel to compile or to step "
            "through; call lab.trace again here"
        )
    return _RERUNS[launch]
