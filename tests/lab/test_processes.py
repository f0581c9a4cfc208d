import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.processes import ChildFailed, run_forked


def test_the_result_and_the_output_come_back(capfd):
    def speak():
        print("from Python")
        os.write(2, b"from native code\n")
        return bytes(1 << 20)

    assert run_forked(speak, 30) == (bytes(1 << 20), "from Python\nfrom native code\n")
    assert capfd.readouterr() == ("", "")


def test_it_works_from_a_widgets_thread():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(run_forked, lambda: 7, 30).result() == (7, "")


def test_a_crash_is_reported():
    def crash():
        os.write(2, b"last words")
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(ChildFailed, match="crashed: last words"):
        run_forked(crash, 30)


def test_a_child_that_overruns_is_ended(tmp_path):
    def stall():
        (tmp_path / "pid").write_text(str(os.getpid()))
        time.sleep(600)

    with pytest.raises(ChildFailed, match="still running after 2 s"):
        run_forked(stall, 2)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
