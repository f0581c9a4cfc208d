"""A process that holds one object and runs its methods, and that may die at any moment."""

import contextlib
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from lab.tuning.measurements import SweepError
from lab.workers.fork_server import fork_server

POLL_SECONDS = 0.05
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Stopped(Exception):
    """The caller no longer wants the answer."""


class WorkerTimedOut(SweepError):
    pass


class WorkerDied(SweepError):
    pass


class WorkerKilled(WorkerDied):
    """By someone else's hand, so perhaps through no fault of what it was running."""


class Worker:
    """Starts at first need, and again after it has ended."""

    def __init__(self, gpu: str | None, stop: threading.Event, niceness: int = 0) -> None:
        """`gpu`, if given, is its CUDA_VISIBLE_DEVICES. Setting `stop` abandons any call."""
        self._gpu, self._stop, self._niceness = gpu, stop, niceness
        self._pid: int | None = None
        self.loaded: object = None  # the key of the object that it holds

    def run(self, function: Callable[..., Any], *args: Any, seconds: float) -> Any:
        """What `function(*args)` returns there. An exception comes back as a SweepError."""
        if self._pid is None:
            self._start()
        return self._exchange((function, args), seconds)

    def load(self, key: object, factory: Callable[..., Any], *args: Any, seconds: float) -> None:
        """Hold `factory(*args)` from now on, unless the object under this key is held already."""
        if self.loaded != key:
            self.loaded = None
            self.run(_hold, factory, *args, seconds=seconds)
            self.loaded = key

    def call(self, method: str, *args: Any, seconds: float) -> Any:
        """Call a method of the object that it holds."""
        return self.run(_call_held, method, *args, seconds=seconds)

    def printed(self) -> str:
        """The start of what the last call printed, such as the text of a failed assertion."""
        text = os.pread(self._output, 2000, 0).decode(errors="replace")
        return "\n".join(text.strip().splitlines()[:3])

    def close(self) -> int:
        """End the process, wait until it has let go of the GPU, and return its exit code."""
        if self._pid is None:
            return 0
        pid, self._pid, self.loaded = self._pid, None, None
        try:
            return self._server.end(pid)
        finally:
            self._channel.close()
            os.close(self._output)

    def _start(self) -> None:
        self._server = fork_server()
        self._channel, theirs = Pipe()
        with tempfile.TemporaryFile() as output:
            self._output = os.dup(output.fileno())
        with theirs:
            self._pid = self._server.fork(theirs.fileno(), self._output)
        visible = {} if self._gpu is None else {"CUDA_VISIBLE_DEVICES": self._gpu}
        settings = (os.environ | visible, Path.cwd(), sys.path, self._niceness)
        self._exchange((_settle, settings), seconds=60)

    def _exchange(self, request: tuple[Any, ...], seconds: float) -> Any:
        os.ftruncate(self._output, 0)
        os.lseek(self._output, 0, os.SEEK_SET)
        try:
            self._channel.send(request)
            self._wait(seconds)
            succeeded, answer = self._channel.recv()
        except (EOFError, ConnectionError):
            printed = self.printed()
            raise _death(self.close(), printed) from None
        except BaseException:
            self.close()
            raise
        if not succeeded:
            raise SweepError(answer)
        return answer

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self._channel.poll(POLL_SECONDS):
            if self._stop.is_set():
                raise Stopped
            if time.monotonic() > deadline:
                raise WorkerTimedOut(f"It was still running after {seconds:g} s.")


def _death(code: int, printed: str) -> WorkerDied:
    how = f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
    kind = WorkerKilled if -code in _SENT_FROM_OUTSIDE else WorkerDied
    return kind(f"The worker process {how}. {printed}".strip())


_held: object = None


def _hold(factory: Callable[..., Any], *args: Any) -> None:
    global _held
    _held = None  # free the old inputs before building new ones
    _held = factory(*args)


def _call_held(method: str, *args: Any) -> Any:
    return getattr(_held, method)(*args)


def serve(descriptor: int) -> None:
    """The worker's side: answer requests until the channel closes."""
    channel = Connection(descriptor)
    while True:
        function, args = channel.recv()
        try:
            reply = pickle.dumps((True, function(*args)))
        except SystemExit as leaving:
            os._exit(leaving.code if isinstance(leaving.code, int) else 1)
        except Exception as error:
            reply = pickle.dumps((False, summary(error)))
        channel.send_bytes(reply)


def summary(error: BaseException) -> str:
    if isinstance(error, SweepError):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()


def _settle(environment: Mapping[str, str], folder: Path, path: list[str], niceness: int) -> None:
    """Take on the owner's surroundings, which may have changed since the fork server started."""
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:] = path
    os.nice(niceness)
    with contextlib.suppress(OSError):
        os.chdir(folder)
