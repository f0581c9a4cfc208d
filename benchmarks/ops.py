"""Times the ops beside their peers, the last release and the floor, and rewrites the docs' tables.

    python -m benchmarks.ops [TEXT]    # with TEXT, only prints the workloads that contain it

It needs a GPU, and exits with 1 if an answer is wrong, a target is missed, or a row takes over 5%
longer than in the last release.
"""

import argparse
import itertools
import re
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import triton
from triton import KernelInterface
from triton.testing import do_bench

import kernels
from benchmarks import copies
from benchmarks.op_workloads import (
    HEADLINES,
    MECHANISMS,
    OTHER_SHAPES,
    Args,
    Mechanism,
    Race,
    normal,
    pairs,
)
from benchmarks.peers import Call, backward, peers_of
from lab.executor import intercepting
from lab.tuning.subjects.ops import OPS

PAGE, README = copies.ROOT / "docs" / "speed.md", copies.ROOT / "README.md"
MAX_EXTRA_HOST_US = 15
MAX_OVER_RELEASE, MAX_ROUNDS = 1.05, 5
FAILURES = {"WRONG", "missed", "slower"}
COLUMNS = (
    "op",
    "workload",
    "µs",
    "best peer, µs",
    "peer / ours",
    "torch / ours",
    "ours / floor",
    "ours / release",
    "scratch MiB",
    "target",
)

Row = tuple[Any, ...]  # its last cell is the verdict


def microseconds(call: Call) -> float:
    return 1000 * do_bench(call, warmup=3, rep=20, return_mode="median")


def is_right(race: Race, args: Args, result: Any) -> bool:
    if not race.backward:
        check = OPS[race.op].checker(*args)
        return check is not None and check(result) is None
    if race.op == "diff":
        return torch.equal(result[0], backward(torch.diff, args)()[0])
    # A few rows of the first gradient, by direct differences in fp64.
    (x1, x2), rows = args, slice(None, None, args[0].shape[-2] // 8)
    seed = normal(*x1.shape[:-1], x2.shape[-2], dtype=x1.dtype, seed=7)[..., rows, :]
    gaps = x1[..., rows, None, :].double() - x2[..., None, :, :]
    true = ((seed / gaps.norm(dim=-1)).nan_to_num(0, 0, 0)[..., None] * gaps).sum(-2)
    tolerance = max(1e-4, 4 * torch.finfo(x1.dtype).eps)
    errors = (result[0][..., rows, :] - true).norm(dim=-1)
    return bool((errors <= tolerance * true.norm(dim=-1)).all())


def call_of(package: ModuleType, race: Race, args: Args) -> Call:
    function = getattr(package, race.op)
    return backward(function, args) if race.backward else partial(function, *args)


def in_turn(
    timer: Callable[[Call], float], ours: Call, other: Call, most: float = MAX_OVER_RELEASE
) -> tuple[float, float]:
    """The best time of each. A busy host only adds time, so a loss is measured again."""
    mine, theirs = timer(ours), timer(other)
    for _ in range(MAX_ROUNDS - 1):
        if mine > most * theirs:
            mine, theirs = min(mine, timer(ours)), min(theirs, timer(other))
    return mine, theirs


def verdict(meets_targets: bool, over_release: float) -> str:
    return "missed" if not meets_targets else "slower" if over_release > MAX_OVER_RELEASE else "met"


def speed_row(release: ModuleType, race: Race) -> Row:
    torch.manual_seed(0)
    try:
        args = race.build()
    except ImportError as error:
        return race.op, race.title, *[""] * 7, f"needs {error.name}"
    call = call_of(kernels, race, args)
    torch.cuda.reset_peak_memory_stats()
    result = call()
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    ours, released = in_turn(microseconds, call, call_of(release, race, args))
    times = {name: microseconds(peer) for name, peer in peers_of(race, args).items()}
    best = min(times, key=times.__getitem__)
    over_torch, over_peer, floor = times["torch"] / ours, times[best] / ours, ""
    fast = over_peer >= race.over_peer and over_torch >= (race.over_torch or 0)
    if race.over_floor:
        ratio = ours / microseconds(OPS[race.op].floor(args, result))
        fast, floor = fast and ratio <= race.over_floor, f"{ratio:.2f} ({race.over_floor})"
    return (
        race.op,
        race.title,
        f"{ours:.0f}",
        f"{best} {times[best]:.0f}",
        f"{over_peer:.2f} ({race.over_peer})",
        f"{over_torch:.2f}" + (f" ({race.over_torch})" if race.over_torch else ""),
        floor,
        f"{ours / released:.2f}",
        f"{scratch / 2**20:.0f}",
        verdict(fast, ours / released) if is_right(race, args, result) else "WRONG",
    )


def mechanism_row(mechanism: Mechanism) -> Row:
    torch.manual_seed(0)
    race, without = mechanism.race, copies.altered(mechanism.constant, mechanism.off)
    args = race.build()
    calls = call_of(kernels, race, args), call_of(without, race, args)
    ours, other = in_turn(microseconds, *calls, most=1 / MAX_OVER_RELEASE)
    gains = "met" if other > MAX_OVER_RELEASE * ours else "missed"
    return mechanism.about, race.title, f"{ours:.0f}", f"{other:.0f}", gains


def host_microseconds(call: Call, repeats: int = 200) -> float:
    def batch() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        return 1e6 * (time.perf_counter() - start) / repeats

    return min(batch() for _ in range(7))


def host_row(release: ModuleType, name: str, args: tuple[Any, ...]) -> Row:
    """Against a wrapper that only allocates, and makes the same launch in Triton's own way."""
    ours, launches = partial(getattr(kernels, name), *args), []
    with intercepting(lambda *launch: launches.append(launch)):
        result = ours()
    ((kernel, grid, bound),) = launches

    def plain() -> None:
        out = torch.empty_like(result)
        KernelInterface.__getitem__(kernel, grid)(*bound.named.values(), **bound.options)
        if name == "histc":
            out.zero_()

    mine, released = in_turn(host_microseconds, ours, partial(getattr(release, name), *args))
    bare = host_microseconds(plain)
    outcome = verdict(mine - bare <= MAX_EXTRA_HOST_US, mine / released)
    return name, f"{mine:.1f}", f"{bare:.1f}", f"{mine / released:.2f}", outcome


def host_rows(release: ModuleType) -> Iterable[Row]:
    x = normal(32, 32)
    calls = {"diff": (x,), "diag": (x[0],), "gcd": pairs(32, 32), "histc": (x, 10, -1, 1)}
    return (host_row(release, *call) for call in (calls | {"euclidean_dist": (x, x)}).items())


def line(row: Iterable[str]) -> str:
    return f"| {' | '.join(row)} |"


def table(title: str, header: Row, rows: Iterable[Row]) -> str:
    """Markdown, which is also printed as it is measured."""
    lines = [f"\n### {title}\n", line(header), line(["---"] * len(header))]
    print(*lines, sep="\n")
    for row in rows:
        lines.append(line(row))
        print(lines[-1], flush=True)
    return "\n".join(lines)


def rewrite(page: Path, text: str) -> None:
    between = r"(?s)(<!-- generated by python -m benchmarks.ops -->\n).*(<!-- end -->)"
    written, count = re.subn(between, lambda m: f"{m[1]}{text}\n{m[2]}", page.read_text())
    if not count:
        raise ValueError(f"{page} has lost the two comments that mark its tables; restore them")
    page.write_text(written)


def write_pages(card: str, setting: str, headlines: str, *others: str) -> None:
    rewrite(PAGE, "\n".join([f"{card}, {setting}", headlines, *others]))
    lines = headlines.splitlines()[-len(HEADLINES) - 2 :]
    wanted = [True, True, *(race.in_readme for race in HEADLINES)]  # with the header and its rule
    cells = (each.strip("| ").split(" | ") for each in itertools.compress(lines, wanted))
    rewrite(README, "\n".join([f"{card}:\n", *(line(row[:4]) for row in cells)]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="")
    parser.add_argument(
        "--release",
        default=copies.LAST_RELEASE,
        help="the git revision to compare with, or a folder that holds its `kernels`",
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("there is no GPU here; docs/speed.md has the figures of an H100")
    groups = {
        title: [race for race in races if arguments.text in f"{race.op} {race.title}"]
        for title, races in (("Headline workloads", HEADLINES), ("Other shapes", OTHER_SHAPES))
    }
    if not any(groups.values()):
        parser.error(f"no workload contains {arguments.text!r}; try an op's name")
    try:
        release = copies.release(arguments.release)
    except ValueError as error:
        parser.error(f"--release: {error}")

    measure = partial(speed_row, release)
    parts = [table(title, COLUMNS, map(measure, races)) for title, races in groups.items()]
    if not arguments.text:
        gains = "mechanism", "workload", "µs", "µs without it", "gains 5%"
        parts.append(table("What each mechanism gains", gains, map(mechanism_row, MECHANISMS)))
        host = "op", "µs", "plain wrapper µs", "ours / release", "target"
        parts.append(table("Host time", host, host_rows(release)))
        versions = f"torch {torch.__version__}, Triton {triton.__version__}"
        card, name = torch.cuda.get_device_name(), Path(arguments.release).name
        write_pages(card, f"{versions}. The release is {name}.", *parts)
    return int(any(f"| {failure} |" in part for part in parts for failure in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
