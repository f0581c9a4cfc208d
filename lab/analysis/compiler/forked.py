"""Run a function in a forked child, where native code can crash or spin without harm.

A fork, because the kernel may live only in a notebook's memory, and because a fresh Python would
take ten times as long to start as the compiler takes to run.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TypeVar

from lab.processes import Child, fork
from lab.processes import ChildFailed as ChildFailed

T = TypeVar("T")


def run_forked(function: Callable[[], T], seconds: float) -> tuple[T, str]:
    """What `function` returned, and all that it or its native code printed."""
    with closing(Child(partial(fork, lambda channel: channel.send(function())))) as child:
        return child.receive(seconds), child.printed()
