"""Times the ops beside torch and the memory floor, and rewrites the tables of docs/speed.md.

    python -m benchmarks.ops [TEXT]    # with TEXT, only prints the workloads that contain it

It needs a GPU, and exits with 1 if an answer is wrong or a target is missed.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
from triton.testing import do_bench

import kernels
from benchmarks.op_workloads import HEADLINES, OTHER_SHAPES, Workload, normal, pairs
from lab.executor import intercepting
from lab.subjects.ops import OPS

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
MARKER = "<!-- python -m benchmarks.ops writes everything below this line -->"
MOST_EXTRA_HOST_US = 15

Row = tuple[Any, ...]  # its last cell is the verdict


def microseconds(call: Callable[[], Any]) -> float:
    return 1000 * do_bench(call, warmup=3, rep=20, return_mode="median")


def speed_row(work: Workload) -> Row:
    torch.manual_seed(0)
    op, args = OPS[work.op], work.build()
    torch.cuda.reset_peak_memory_stats()
    result = op.function(*args)
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    ours = microseconds(partial(op.function, *args))
    theirs = microseconds(partial(op.reference, *args))
    fast, floor = theirs / ours >= work.speedup, ""
    if work.over_floor:
        ratio = ours / microseconds(op.floor(args, result))
        fast, floor = fast and ratio <= work.over_floor, f"{ratio:.2f} ({work.over_floor})"
    verdict = "WRONG" if op.checker(*args)(result) else "met" if fast else "missed"
    times = f"{ours:.0f}", f"{theirs:.0f}", f"{theirs / ours:.2f} ({work.speedup})", floor
    return work.op, work.about, *times, f"{scratch / 2**20:.0f}", verdict


def host_microseconds(call: Callable[[], Any], repeats: int = 200) -> float:
    def batch() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return 1e6 * (time.perf_counter() - start) / repeats

    return min(batch() for _ in range(7))


def host_row(name: str, args: tuple[Any, ...]) -> Row:
    """Against a wrapper that only allocates, and makes the same launch with `kernel[grid]`."""
    ours, launches = partial(getattr(kernels, name), *args), []
    with intercepting(lambda *launch: launches.append(launch)):
        result = ours()
    ((kernel, grid, kernel_args, options),) = launches

    def plain() -> None:
        out = torch.empty_like(result)
        kernel[grid](*kernel_args, **options)
        if name == "histc":
            out.zero_()

    mine, bare = host_microseconds(ours), host_microseconds(plain)
    verdict = "met" if mine - bare <= MOST_EXTRA_HOST_US else "missed"
    return name, f"{mine:.1f}", f"{bare:.1f}", verdict


def host_rows() -> Iterable[Row]:
    x = normal(32, 32)
    calls = {"diff": (x,), "diag": (x[0],), "gcd": pairs(32, 32), "histc": (x, 10, -1, 1)}
    return (host_row(*call) for call in (calls | {"euclidean_dist": (x, x)}).items())


def table(title: str, header: Row, rows: Iterable[Row]) -> str:
    """Markdown, which is also printed as it is measured."""
    lines = [f"\n### {title}\n", f"| {' | '.join(header)} |", "| --- " * len(header) + "|"]
    print(*lines, sep="\n")
    for row in rows:
        lines.append(f"| {' | '.join(row)} |")
        print(lines[-1], flush=True)
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="")
    text = parser.parse_args().text
    if not torch.cuda.is_available():
        parser.error("there is no GPU here; docs/speed.md has the figures of an H100")
    groups = {
        title: [work for work in workloads if text in f"{work.op} {work.about}"]
        for title, workloads in (("Headline workloads", HEADLINES), ("Other shapes", OTHER_SHAPES))
    }
    if not any(groups.values()):
        parser.error(f"no workload contains {text!r}; try an op's name")

    header = (
        "op",
        "workload",
        "µs",
        "torch µs",
        "torch / ours",
        "ours / floor",
        "scratch MiB",
        "target",
    )
    parts = [table(title, header, map(speed_row, works)) for title, works in groups.items()]
    if not text:
        parts.append(table("Host time", ("op", "µs", "plain wrapper µs", "target"), host_rows()))
        card = torch.cuda.get_device_name()
        setting = f"\n{card}, torch {torch.__version__}, Triton {triton.__version__}."
        prose = PAGE.read_text().partition(MARKER)[0]
        PAGE.write_text("\n".join([prose + MARKER, setting, *parts, ""]))
    return int(any(f"| {verdict} |" in part for part in parts for verdict in ("WRONG", "missed")))


if __name__ == "__main__":
    sys.exit(main())
