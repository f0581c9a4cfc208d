"""`kernel-lab calibrate`: measure the constants that forecasts for this card are made from."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="default: $KERNEL_LAB_CALIBRATIONS, or else ~/.local/share/kernel-lab/cards",
    )
    parser.epilog = (
        "It needs a GPU with 4 GB free and no other work, and takes about a minute. "
        "Forecasts for that card then use the file."
    )


def run(arguments: argparse.Namespace) -> int:
    from lab.tuning.calibration.saving import calibrate

    path = calibrate(arguments.out)
    print(path.read_text("utf-8"), f"Saved as {path}", sep="")
    return 0
