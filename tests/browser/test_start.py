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
from tools.jupyterlab import PATIENCE_MS, REPOSITORY, chromium


def status_of(address):
    """JupyterLab prints its address a moment before it listens."""
    for _ in range(PATIENCE_MS // 100):
        try:
            return urllib.request.urlopen(address).status
        except urllib.error.HTTPError as error:
            return error.code
        except urllib.error.URLError:
            time.sleep(0.1)
    raise TimeoutError(address)


@pytest.mark.browser
def test_the_printed_address_opens_the_course_and_needs_its_token(tmp_path):
    main(["init", str(tmp_path / "course")])
    environment = {**os.environ, "HOME": str(tmp_path), "PYTHONPATH": str(REPOSITORY)}
    command = [sys.executable, "-m", "lab", "start", "--no-browser"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            printed = (
                re.search(r"(http://127.0.0.1:\d+)/lab\?token=\w+", x) for x in server.stderr
            )
            address = next(filter(None, printed))
            assert status_of(f"{address[1]}/api/contents") == 403
            with chromium() as browser:
                page = browser.new_page()
                page.set_default_timeout(PATIENCE_MS)
                page.goto(address[0])
                page.locator(".jp-DirListing-item").first.dblclick()
                page.locator("strong", has_text="Goals:").wait_for()
                assert not page.get_by_text("Jupyter news").count()
        finally:
            server.terminate()
