"""The `kernel-lab` command, which is also `python -m lab`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

# name: (the module whose main(argv) runs it, what it does). A module is imported only when its
# command is asked for, so that `doctor` still starts where torch or Triton is broken.
COMMANDS = {
    "init": ("lab.cli.init", "copy the course's notebooks into a folder"),
    "start": ("lab.cli.start", "open the course in JupyterLab"),
    "doctor": ("lab.cli.doctor", "check this installation, and name the fix for each problem"),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(
        prog="kernel-lab",
        description="Learn and tune Triton kernels, with or without a GPU.",
        epilog="Each command has its own --help.",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    module, _ = COMMANDS[parser.parse_args(argv[:1] or ["--help"]).command]
    try:
        return importlib.import_module(module).main(argv[1:])
    except KeyboardInterrupt:
        return 130
