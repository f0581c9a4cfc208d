"""Starts a real JupyterLab on loopback, and drives it with Chromium, for tests and benchmarks."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat

REPOSITORY = Path(__file__).parents[1]
PATIENCE_MS = 120_000

_SETTLE = """async (patience) => {
    const { sessionContext } = jupyterapp.shell.currentWidget;
    const start = performance.now();
    for (let quiet = 0, before; quiet < 6; ) {
        if (performance.now() > start + patience) throw new Error("it never came to rest");
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 80)));
        const now = [...document.querySelectorAll(".kl-view")].map((el) => el.dataset.draws ?? "?");
        const busy = sessionContext.kernelDisplayStatus != "idle" || now.includes("?")
            || document.querySelector(".kl-view[aria-busy=true], .kl-pending");
        quiet = busy || `${now}` != before ? 0 : quiet + 1;
        before = `${now}`;
    }
}"""

Server = tuple[str, str]  # its address and its token


@contextmanager
def serve(folder: Path) -> Iterator[Server]:
    """Serves `folder` with settings of its own."""
    home = folder / ".jupyter-home"
    token = secrets.token_hex()
    environment = {
        **os.environ,
        **{f"JUPYTER_{name}_DIR": str(home / name) for name in ("CONFIG", "DATA", "RUNTIME")},
        "JUPYTER_TOKEN": token,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(REPOSITORY), os.getenv("PYTHONPATH")])),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={folder}"),
        *("--expose-app-in-browser", "--LabApp.news_url=", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    quiet = home / "CONFIG/lab/user-settings/@jupyterlab/apputils-extension"
    quiet.mkdir(parents=True, exist_ok=True)
    (quiet / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    log = folder / "jupyterlab.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    try:
        yield _address(server, home / "RUNTIME" / f"jpserver-{server.pid}.json", log), token
    finally:
        server.terminate()
        server.wait(60)


def _address(server: subprocess.Popen[bytes], announcement: Path, log: Path) -> str:
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while server.poll() is None and time.monotonic() < deadline:
        if announcement.exists() and (text := announcement.read_text()).endswith("}"):
            return json.loads(text)["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{log.read_text()}")


@contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import sync_playwright  # only here: `make test` does without it

    with sync_playwright() as playwright:
        # With no Chromium on the PATH, Playwright looks for its own.
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        try:
            yield browser
        finally:
            browser.close()


def write_notebook(path: Path, *cells: str) -> None:
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    code = [nbformat.v4.new_code_cell(cell) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata=kernel), path)


class Notebook:
    """One notebook, open in a window 1280 pixels wide."""

    def __init__(self, browser: Any, server: Server, name: str, height: int = 1000) -> None:
        address, token = server
        self.page = browser.new_page(viewport={"width": 1280, "height": height})
        self.page.set_default_timeout(PATIENCE_MS)
        self.errors: list[str] = []
        self.outside_requests: list[str] = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self._note_request(request.url, address))
        workspace = secrets.token_hex(4)
        self.page.goto(f"{address}lab/workspaces/{workspace}/tree/{name}?token={token}")
        self.wait_for_kernel()

    def _note_request(self, url: str, address: str) -> None:
        if not url.startswith((address, "blob:", "data:")):
            self.outside_requests.append(url)

    def wait_for_kernel(self) -> None:
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus == 'idle'"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def settle(self) -> None:
        """Wait until the kernel is idle, and no view has been busy or redrawn for a while."""
        self.page.evaluate(_SETTLE, PATIENCE_MS)

    def command(self, name: str, **arguments: Any) -> None:
        run = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(run, [name, arguments])

    def run_all(self) -> None:
        self.command("notebook:run-all-cells")

    def run_cell(self, index: int, source: str | None = None, wait: bool = True) -> None:
        self.page.evaluate(
            """([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = index;
                if (source) notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [index, source],
        )
        if wait:
            self.command("notebook:run-cell")
        else:
            self.page.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")

    def scroll_to(self, selector: str) -> Any:
        """The first match. JupyterLab lays out only the cells that are in view."""
        found = self.page.locator(selector).first
        cells = "jupyterapp.shell.currentWidget.content"
        for index in range(self.page.evaluate(f"{cells}.widgets.length")):
            self.page.evaluate(f"{cells}.scrollToItem({index}, 'start')")
            self.page.wait_for_timeout(300)
            if found.is_visible():
                found.scroll_into_view_if_needed()
                return found
        raise LookupError(f"no cell shows {selector}")

    def use_theme(self, name: str) -> None:
        self.command("apputils:change-theme", theme=name)
        self.page.wait_for_selector(f"body[data-jp-theme-name='{name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def close(self) -> None:
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.close()
