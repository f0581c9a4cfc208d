"""`kernel-lab start`, as a learner meets it."""

import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request

import pytest

from lab.cli import main
from tools.jupyterlab import PATIENCE_MS, REPOSITORY


def address_and_status(log):
    """The printed address, and the answer to a request with no token once the server listens."""
    for _ in range(PATIENCE_MS // 100):
        time.sleep(0.1)
        if address := re.search(r"(http://127.0.0.1:\d+)/lab\?token=\w+\s", log.read_text()):
            try:
                answer = urllib.request.urlopen(f"{address[1]}/api/contents", timeout=60)
            except urllib.error.HTTPError as refusal:
                answer = refusal
            except urllib.error.URLError:
                continue
            return address[0].strip(), answer.status
    raise TimeoutError(log.read_text())


@pytest.mark.browser
def test_the_printed_address_opens_the_course_and_needs_its_token(tmp_path, browser):
    main(["init", str(tmp_path / "course")])
    environment = {**os.environ, "HOME": str(tmp_path), "PYTHONPATH": str(REPOSITORY)}
    command = [sys.executable, "-m", "lab", "start", "--no-browser"]
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=log)
    try:
        address, status = address_and_status(tmp_path / "log")
        assert status == 403
        with browser.new_page() as page:
            page.set_default_timeout(PATIENCE_MS)
            page.goto(address)
            page.locator(".jp-DirListing-item").first.dblclick()
            page.locator("strong", has_text="Goals:").wait_for()
            assert not page.get_by_text("Jupyter news").count()
    finally:
        # A polite shutdown can hang, and the kernel ends with its parent anyway.
        server.kill()
        server.wait()
