"""The model: a bound for each resource of the card, and a soft maximum of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from lab.analysis.compiler.report import Report
from lab.analysis.forecast.caches import Crowd, kept_after
from lab.analysis.forecast.machine_code import Stretch, machine_code, route
from lab.analysis.forecast.memory import LineTraffic, Queue, traffic_of
from lab.analysis.forecast.rates import Rates
from lab.analysis.forecast.sample import Sample
from lab.analysis.forecast.timeline import Timeline
from lab.analysis.forecast.units import SCHEDULERS, Spills, Units, width_in_words
from lab.executor.cards import KIB, WARP_SIZE

# The powers of the two soft maxima. An SM's units get in each other's way, since each warp needs
# them in turn. The rest of the card works from queues, and so overlaps almost perfectly.
SOFT, HARD = 2.5, 6
_INSIDE_SM = ("arithmetic", "special functions", "tensor cores", "L1")
SPILLING = 0.01  # of the instructions; a stack that is hardly touched is no spill
_L1_BEYOND_SHARED = 28 * KIB  # an SM's memory that can never be shared memory
_L1_USABLE = 0.6

Lines = Counter[int]


@dataclass(frozen=True)
class Demands:
    """What a typical program asks of each resource: nanoseconds, by source line."""

    crowd: Crowd
    of_sm: Mapping[str, Lines]
    of_card: Mapping[str, Lines]
    alone: Lines  # its own time on an idle card
    parts: float  # of it that move on their own
    cold_ns: float  # for the first program to fetch its code
    slowing: float  # the share by which that grows when DRAM is fully busy
    traffic: Mapping[tuple[str, int], LineTraffic]
    queue: Queue
    instructions: float  # of one warp
    busiest_unit: str
    spill_share: float  # of its instructions
    unevenness: float
    widest_block: int  # in lanes
    has_loop: bool
    is_queued: bool  # whether the queue decides the atomics' time
    is_irregular: bool  # whether its addresses scatter
    without_spills: Callable[[], "Demands"]


def demands_of(sample: Sample, report: Report, rates: Rates, warm: Collection[object]) -> Demands:
    assert report.occupancy and report.warps and report.shared_bytes is not None
    card, warps = report.card, report.warps
    per_sm = min(report.occupancy.programs_per_sm, math.ceil(report.programs / card.sms))
    l1 = card.shared_bytes_per_sm + _L1_BEYOND_SHARED - per_sm * report.shared_bytes
    x, y, z = report.grid
    crowd = Crowd((x, y, z), card.sms, per_sm, _L1_USABLE * l1, rates.l2_bytes)
    traffic, queue = traffic_of(sample, report, crowd, rates, warm)
    way = route(machine_code(report.cubin, report.ptx), sample.activity)
    return _demands(way, sample, crowd, traffic, queue, rates, warps, report.spill_bytes or 0)


def _without_spills(way: Stretch) -> Stretch:
    kept = (
        each for each in way.steps if isinstance(each, Stretch) or each.name not in ("STL", "LDL")
    )
    return Stretch(
        [_without_spills(each) if isinstance(each, Stretch) else each for each in kept], way.times
    )


def _demands(
    way: Stretch,
    sample: Sample,
    crowd: Crowd,
    traffic: Mapping[tuple[str, int], LineTraffic],
    queue: Queue,
    rates: Rates,
    warps: int,
    spill_bytes: int,
) -> Demands:
    def unspilled() -> Demands:
        return _demands(_without_spills(way), sample, crowd, traffic, queue, rates, warps, 0)

    stack = spill_bytes * warps * WARP_SIZE
    missed = max(0, 1 - crowd.l1_bytes / (stack * crowd.per_sm)) if stack else 0
    # A spilled value waits while the data of a turn of the loop, or of the whole program, passes.
    streamed = sum(each.dram_read + each.dram_written for each in traffic.values()) / max(
        sample.activity.turns.values(), default=1
    )
    lost = 1 - float(kept_after((stack + streamed) * crowd.resident, rates.l2_bytes))
    units = Units(rates, way, traffic, warps, sample.products, Spills(missed, lost))

    clocks: dict[str, Lines] = defaultdict(Counter)
    spills: dict[str, Lines] = {"STL": Counter(), "LDL": Counter()}  # bytes
    spill_runs = barriers = 0.0
    met = 0  # instructions that run at all
    for each, times in way.executed():
        use, line, times = units(each), each.line or 0, times * warps
        clocks["issue"][line] += times / SCHEDULERS
        clocks[use.unit][line] += times * use.clocks / SCHEDULERS
        clocks["L1"][line] += times * use.l1
        clocks["link " + ("write" if each.name[:2] in ("ST", "RE", "AT") else "read")][line] += (
            times * use.link
        )
        barriers += times / warps * (each.name == "BAR")
        met += times > 0
        if each.name in spills:
            spills[each.name][line] += times * 4 * WARP_SIZE * width_in_words(each.text.split()[0])
            spill_runs += times
    clocks["fp32"].update({line: n / 2 for line, n in clocks["multiply"].items()})  # one unit
    busiest = max(
        ("issue", "fp32", "multiply", "integer", "fp64"),
        key=lambda unit: clocks[unit].total(),
    )
    link = max(clocks["link read"], clocks["link write"], key=Counter.total)
    of_sm = {
        "arithmetic": clocks[busiest],
        "special functions": clocks["special"],
        "tensor cores": clocks["tensor"],
        "L1": clocks["L1"],
        "SM's link": link,
    }
    of_sm = {name: _scaled(lines, 1 / rates.clock_ghz) for name, lines in of_sm.items()}
    of_sm["starting programs"] = Counter({0: rates.start_ns})

    reads: Lines = _scaled(spills["LDL"], missed * rates.l2_read_sector / 32e3)
    writes: Lines = _scaled(spills["STL"], rates.l2_write_sector / 32e3)
    read, written = _scaled(spills["LDL"], missed * lost), _scaled(spills["STL"], lost)
    scattered: Lines = Counter()
    atomics: Lines = Counter()
    for (kind, line), each in traffic.items():
        {"load": reads, "store": writes, "atomic": atomics}[kind][line] += each.l2_ps / 1e3
        read[line] += each.dram_read
        written[line] += each.dram_written
        scattered[line] += each.dram_scattered
    dram_ns = (
        dram_us(
            rates,
            read.total() * crowd.programs,
            written.total() * crowd.programs,
            scattered.total() * crowd.programs,
        )
        * 1e3
        / crowd.programs
    )
    moved = read + written
    if is_queued := queue.ns / crowd.programs > atomics.total():
        atomics = Counter({queue.line: queue.ns / crowd.programs})
    of_card = {
        "DRAM": _scaled(moved, dram_ns / (moved.total() or 1)),
        "L2": max(reads, writes, key=Counter.total),
        "atomics": atomics,
    }
    # In a loop with no barrier the warps drift apart, and overlap as separate programs would.
    turns = max(sample.activity.turns.values(), default=0)
    in_step = min(warps, SCHEDULERS) if turns > 8 and barriers < turns / 2 else warps
    alone = _scaled(Timeline(units, rates, in_step).clocks(way), 1 / rates.clock_ghz)
    queued = replace(rates, dram_ns=rates.dram_ns + rates.dram_queue_ns)
    busy = Timeline(
        Units(queued, way, traffic, warps, sample.products, Spills(missed, lost)), rates, in_step
    ).clocks(way)
    issued = clocks["issue"].total() * SCHEDULERS
    return Demands(
        crowd,
        of_sm,
        of_card,
        alone,
        warps / in_step,
        rates.cold_start_ns + met * rates.cold_code_ns,
        busy.total() / rates.clock_ghz / alone.total() - 1,
        traffic,
        queue,
        issued / warps,
        busiest,
        spill_runs / issued,
        sample.unevenness,
        sample.widest_block,
        bool(sample.activity.turns),
        is_queued,
        scattered.total() > 0.3 * moved.total(),
        unspilled,
    )


def dram_us(rates: Rates, read: float, written: float, scattered: float = 0) -> float:
    """Turning the bus round between reads and writes costs most where they are even."""
    if not (total := read + written):
        return 0
    share = written / total
    plain = (1 - share) / rates.dram_read + share / rates.dram_write
    turning = 1 / rates.dram_copy - (1 / rates.dram_read + 1 / rates.dram_write) / 2
    ps = (total - scattered) * (
        plain + 4 * share * (1 - share) * turning
    ) + scattered / rates.dram_scattered
    # Reads push out what was last written, for as long as L2 still holds any of it.
    pushed = min(1, read / (rates.l2_bytes * 2.5)) * max(0, 1 - 2 * share)
    return ps / 1e6 + pushed * rates.write_back_us


def launch_times(demands: Demands, rates: Rates) -> tuple[float, dict[str, float]]:
    """A launch's microseconds beyond its fixed cost, and the bound of each resource."""
    crowd = demands.crowd
    waves, left = divmod(crowd.programs, crowd.resident)
    times: Counter[str] = Counter()
    for count, programs in [(waves, crowd.resident), (1, left)][: 1 + bool(left)]:
        times.update(
            {name: count * ns / 1e3 for name, ns in _wave(demands, rates, programs).items()}
        )
    tail = demands.alone.total() * (demands.unevenness - 1) / 1e3
    times.update({"latency": tail, "all": tail + (demands.cold_ns - rates.turnover_ns) / 1e3})
    return times.pop("all"), dict(times)


def _wave(demands: Demands, rates: Rates, programs: int) -> dict[str, float]:
    """The nanoseconds of programs that run together: each bound, and "all"."""
    on_sm = math.ceil(programs / demands.crowd.sms)
    bounds = {name: lines.total() * on_sm for name, lines in demands.of_sm.items()}
    bounds |= {name: lines.total() * programs for name, lines in demands.of_card.items()}
    inside, outside = (
        [ns for name, ns in bounds.items() if (name in _INSIDE_SM) == side]
        for side in (True, False)
    )
    # A program's own turn at a unit of its SM is part of its latency already.
    others = _soft_maximum(inside, SOFT) * (1 - (on_sm * demands.parts) ** -SOFT) ** (1 / SOFT)
    total = math.inf
    for _ in range(4):  # the busier DRAM is, the longer each load waits, which makes it less busy
        latency = rates.turnover_ns + demands.alone.total() * (
            1 + demands.slowing * bounds["DRAM"] / total
        )
        longest = _soft_maximum([_soft_maximum([latency, others], SOFT), *outside], HARD)
        total = longest if total == math.inf else (total + longest) / 2
    return bounds | {"latency": latency, "all": longest}


def _soft_maximum(times: list[float], power: float) -> float:
    return sum(time**power for time in times) ** (1 / power)


def _scaled(lines: Lines, factor: float) -> Lines:
    return Counter({line: amount * factor for line, amount in lines.items() if amount})
