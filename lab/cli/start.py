"""`kernel-lab start [DIR]`: JupyterLab on the course, on loopback and behind a token."""

import argparse
import importlib.util
import os
import shlex
import sys
from pathlib import Path
from typing import NoReturn

from lab.cli.init import course_notebooks

OPTIONS = (
    "--ip=127.0.0.1",
    "--allow-root",
    "--log-level=WARN",  # leaves the address as the only thing printed
    # The course needs no network, and neither should the page around it.
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
)


def main(argv: list[str]) -> NoReturn:
    parser = argparse.ArgumentParser(
        prog="kernel-lab start",
        description="Open the course in JupyterLab, which listens on this machine only.",
        epilog="Any other --option=value goes to JupyterLab.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "folder", metavar="DIR", type=Path, nargs="?", help="default: the course here or one below"
    )
    parser.add_argument("--port", type=int, help="default: the first free one from 8888")
    arguments, others = parser.parse_known_args(argv)
    folder = arguments.folder.expanduser() if arguments.folder else _find_course()
    if not folder.is_dir():
        _fail(f"{folder} is not a folder; make it with: kernel-lab init {shlex.quote(str(folder))}")
    if importlib.util.find_spec("jupyterlab") is None:
        _fail(
            f"JupyterLab is missing; run: {shlex.quote(sys.executable)} -m pip install jupyterlab"
        )

    options = [*OPTIONS, f"--ServerApp.root_dir={folder.resolve()}"]
    if arguments.port is not None:
        options.append(f"--port={arguments.port}")
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        options.append("--no-browser")  # or a text browser would take over the terminal
    # Jupyter refuses an option that is given twice.
    overridden = {option.partition("=")[0] for option in others}
    options = [option for option in options if option.partition("=")[0] not in overridden]

    print(f"Starting JupyterLab in {folder.resolve()}. Stop it with Ctrl-C, twice.", flush=True)
    # Notebooks must run in this environment, even if the user has another `python3` kernel.
    environment = {**os.environ, "JUPYTER_PREFER_ENV_PATH": "1"}
    os.execve(sys.executable, [sys.executable, "-m", "jupyterlab", *options, *others], environment)


def _find_course() -> Path:
    names = [notebook.name for notebook in course_notebooks()]
    if any(Path(name).exists() for name in names):
        return Path()
    below = sorted({copy.parent for name in names for copy in Path().glob(f"[!.]*/{name}")})
    if len(below) > 1:
        _fail(f"the course is in {' and '.join(map(str, below))}; name one: kernel-lab start DIR")
    if not below:
        _fail(
            f"there is no course in {Path.cwd()}. Name its folder (kernel-lab start DIR), "
            "or copy it out first (kernel-lab init DIR)"
        )
    return below[0]


def _fail(reason: str) -> NoReturn:
    sys.exit(f"kernel-lab start: {reason}")
