"""Run a function in a forked child, where native code can crash or spin without harm.

A fork, because the kernel may live only in a notebook's memory, and because a fresh Python would
take ten times as long to start as the compiler takes to run.
"""

import contextlib
import gc
import os
import pickle
import select
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import IO, NoReturn, TypeVar

T = TypeVar("T")


class ChildFailed(Exception):
    """The child crashed, or ran out of time."""


def run_forked(function: Callable[[], T], seconds: float) -> tuple[T, str]:
    """What `function` returned, and all that it or its native code printed."""
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as output:
        listen, announce = os.pipe()
        with warnings.catch_warnings():
            # Python warns of locks that other threads hold. The time limit covers that case.
            warnings.simplefilter("ignore", DeprecationWarning)
            child = os.fork()
        if child == 0:
            _serve(function, seconds, answer, output, announce)
        try:
            os.close(announce)
            waiting = select.poll()
            waiting.register(listen, select.POLLIN)
            if not waiting.poll(1000 * seconds):
                raise ChildFailed(f"was still running after {seconds:g} s")
            finished = os.read(listen, 1)
        finally:
            os.close(listen)
            _end(child)
        output.seek(0)
        printed = output.read().decode(errors="replace")
        if not finished:
            raise ChildFailed(f"crashed: {printed.strip()[:500] or 'it gave no reason'}")
        answer.seek(0)
        return pickle.load(answer), printed


def _serve(
    function: Callable[[], object],
    seconds: float,
    answer: IO[bytes],
    output: IO[bytes],
    announce: int,
) -> NoReturn:
    try:
        gc.freeze()  # the parent's garbage, GPU memory among it, is not the child's to release
        os.setpgid(0, 0)  # so that the programs it starts end with it
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(int(seconds) + 5)  # in case the parent is killed while it waits
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="replace")
        pickle.dump(function(), answer)
        answer.flush()
        os.write(announce, b".")
    except BaseException as error:
        print(repr(error))
    finally:
        os._exit(0)


def _end(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    with contextlib.suppress(ProcessLookupError):  # it had no group of its own yet
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
