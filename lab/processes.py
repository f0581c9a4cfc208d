"""The life of a forked child, in which native code can crash or spin without harm."""

import contextlib
import ctypes
import gc
import math
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

POLL_SECONDS = 0.05
_LIBC, _PR_SET_PDEATHSIG = ctypes.CDLL(None), 1
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

is_child = False  # then its owner keeps the time, and ends all that it has started


class Stopped(Exception):
    """The caller no longer wants the answer."""


class ChildFailed(Exception):
    """It gave no answer. The message follows a subject, as in "the compiler ..."."""


class ChildTimedOut(ChildFailed):
    pass


class ChildKilled(ChildFailed):
    """By someone else's hand, so perhaps through no fault of what it was running."""


def fork(life: Callable[[Connection], object], channel: int, output: int) -> int:
    """Start a child that talks on `channel` and prints to `output`, and return its pid."""
    global is_child
    with warnings.catch_warnings():
        # Python warns of locks that other threads hold. The time limit covers that case.
        warnings.simplefilter("ignore", DeprecationWarning)
        if pid := os.fork():
            return pid
    try:
        gc.freeze()  # the parent's garbage, GPU memory among it, is not the child's to release
        for descriptor in (1, 2):
            os.dup2(output, descriptor)
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="replace")
        if not is_child:
            os.setpgid(0, 0)  # so that the programs it starts, such as ptxas, end with it
        is_child = True
        if sys.platform == "linux":
            _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is routine, and a dump is huge
        os.set_inheritable(channel, False)
        life(Connection(os.dup(channel)))
    except BaseException as error:
        print(repr(error))
    finally:
        os._exit(1)


def end(pid: int) -> int:
    """Kill a child if it still runs, wait until it is gone, and return its exit code."""
    os.kill(pid, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):  # it has no group of its own
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Child:
    """The owner's handle. `start` and `end` are as above, but may ask another process to do it."""

    def __init__(self, start: Callable[[int, int], int], end: Callable[[int], int] = end) -> None:
        self._channel, theirs = Pipe()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed with the child
        with theirs:
            self._pid, self._end = start(theirs.fileno(), self._output.fileno()), end

    @property
    def is_closed(self) -> bool:
        return self._channel.closed

    def send(self, request: object) -> None:
        """What it printed before is forgotten."""
        self._output.truncate(self._output.seek(0))
        with contextlib.suppress(ConnectionError):  # `receive` will say how it died
            self._channel.send(request)

    def receive(self, seconds: float, stop: threading.Event | None = None) -> Any:
        deadline = math.inf if is_child else time.monotonic() + seconds
        try:
            while not self._channel.poll(POLL_SECONDS):
                if stop is not None and stop.is_set():
                    raise Stopped
                if time.monotonic() > deadline:
                    raise ChildTimedOut(f"was still running after {seconds:g} s")
            return self._channel.recv()
        except (EOFError, ConnectionError):
            words, code = self.last_words(), self.close()
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            kind = ChildKilled if -code in _SENT_FROM_OUTSIDE else ChildFailed
            raise kind(f"crashed: {words} ({how})" if words else f"crashed: {how}") from None

    def printed(self) -> str:
        self._output.seek(0)
        return self._output.read(2**24).decode(errors="replace")

    def last_words(self) -> str:
        """The start of what it printed, such as the text of a failed assertion."""
        return "\n".join(self.printed()[:2000].strip().splitlines()[:3])

    def close(self) -> int:
        """End it, wait until it has let go of the GPU, and return its exit code."""
        if self.is_closed:
            return 0
        with self._channel, self._output:
            return self._end(self._pid)


def run_forked(function: Callable[[], Any], seconds: float) -> tuple[Any, str]:
    """What `function` returned, and all that it or its native code printed.

    A fork sees a kernel that lives only in a notebook's memory, and starts in milliseconds.
    """
    with contextlib.closing(
        Child(partial(fork, lambda channel: channel.send(function())))
    ) as child:
        return child.receive(seconds), child.printed()
