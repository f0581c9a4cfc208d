"""What each part of a card can do: measured by `kernel-lab calibrate`, or else as published."""

import json
import operator
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from lab.ir.cards import CARDS, Card
from lab.perf.forecast.torch_kernels.ops import multiplies

SHIPPED = Path(__file__).with_name("cards")
FOLDER_VARIABLE = "KERNEL_LAB_CALIBRATIONS"


@dataclass(frozen=True)
class Rates:
    clock_ghz: float
    launch_us: float  # an empty launch between two events
    next_launch_us: float  # each further one
    start_ns: float  # between two programs' starts on one SM
    turnover_ns: float  # from a program's end to the first instruction of the one in its place

    # Results, or for the tensor cores fp16 operations, of one SM in one clock.
    fp32: float
    integer: float
    fp64: float
    special: float
    tensor: float
    warp_tensor: float  # by the older instructions, which small tiles get
    l1_lines: float  # of 128 bytes, looked up
    sm_read_bytes: float  # from L2
    sm_write_bytes: float
    transposing_clocks: float  # of L1, for a request that copies a row into a column

    # Latencies.
    l1_ns: float
    l2_ns: float
    dram_ns: float
    fence_ns: float  # what an atomic's release and acquire add
    shuffle_ns: float
    special_ns: float
    barrier_ns: float

    # Picoseconds of the whole card for a sector of 32 bytes, or for a request to a line of four.
    l2_read_sector: float
    l2_common_sector: float  # one that many SMs read at the same time
    l2_read_line: float
    l2_write_sector: float
    l2_write_line: float
    atomic_sector: float
    atomic_line: float
    l2_bytes: float  # what it holds for all SMs together, less than its size
    slice_atomic_ns: float  # between atomics on one 512 bytes
    float_atomic_ns: float  # between float atomics on one sector

    # Terabytes a second.
    dram_read: float
    dram_write: float
    dram_copy: float
    dram_scattered: float  # 64 bytes at a time
    write_back_us: float  # for what was left in L2 before the call, as reads push it out

    # Picoseconds, by family of torch's kernels, for an element or an operation; and the host's.
    torch: dict[str, float] = field(default_factory=dict, hash=False)

    # These two are not measured, and not saved.
    checked: bool = True
    narrow_gain: float = 1  # as in Peaks


def rates_of(card: Card) -> Rates:
    peaks, rates = _named(card).peaks, _found(card)
    of_torch = _torch_like_the_h100(rates, card) | rates.torch
    return replace(rates, narrow_gain=peaks.narrow_gain if peaks else 1, torch=of_torch)


def _torch_like_the_h100(rates: Rates, card: Card) -> dict[str, float]:
    h100 = _read(SHIPPED / "h100.json")
    slowing = CARDS["H100"].sms * h100.clock_ghz / (card.sms * rates.clock_ghz)

    def factor(family: str) -> float:
        unit = "fp64" if "double" in family else "fp32" if "float" in family else "tensor"
        if multiplies(family):
            return float(slowing * getattr(h100, unit) / getattr(rates, unit))
        return 1 if "host" in family or family == "scanning columns" else slowing

    return {family: ps * factor(family) for family, ps in h100.torch.items()}


def _found(card: Card) -> Rates:
    for folder in calibrations_folder(), SHIPPED:
        if (path := folder / file_name(card)).exists():
            return _read(path)
    if (card := _named(card)).name not in CARDS:
        raise ValueError(
            f"the {card.name} has no constants for a forecast; run `kernel-lab calibrate` on it, "
            'or name another card, such as card="H100"'
        )
    return _scaled(_read(SHIPPED / "h100.json"), card)


def calibrations_folder() -> Path:
    data = platformdirs.user_data_path("kernel-lab", appauthor=False).expanduser()
    return Path(os.environ.get(FOLDER_VARIABLE) or data / "cards")


def file_name(card: Card) -> str:
    return f"{re.sub(r'[^a-z0-9]+', '-', _named(card).name.lower())}.json"


def _named(card: Card) -> Card:
    """A driver's name for a card is longer than the lab's."""
    alike = (each for each in CARDS.values() if each == replace(card, name=each.name))
    return next((each for each in alike if each.name in card.name), card)


def rates_text(rates: Rates, machine: str) -> str:
    def brief(values: dict[str, float]) -> dict[str, float]:
        return {name: float(f"{value:.4g}") for name, value in values.items()}

    apart = "torch", "checked", "narrow_gain"
    own = brief({name: value for name, value in vars(rates).items() if name not in apart})
    saved = {"measured on": machine, "rates": own, "torch": brief(rates.torch)}
    return json.dumps(saved, indent=2) + "\n"


def _read(path: Path) -> Rates:
    try:
        saved = json.loads(path.read_bytes())
        values, of_torch = saved["rates"], saved.get("torch", {})
        if not all(value >= 0 for value in (*values.values(), *of_torch.values())):
            raise ValueError("a rate is negative")
        return Rates(**values, torch=of_torch)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(
            f"{path} does not hold a card's constants ({error}); delete it, or run "
            "`kernel-lab calibrate` again"
        ) from None


def _scaled(h100: Rates, card: Card) -> Rates:
    """Published peaks, reached as nearly as the H100 reaches its own. The rest goes by the SMs."""
    model = CARDS["H100"]
    assert card.peaks and model.peaks
    fp32, fp64, tensor, _ = map(operator.truediv, card.peaks, model.peaks)
    clock, dram = card.clocks[0] / model.clocks[0], card.bytes_per_s / model.bytes_per_s
    l2 = card.l2_bytes / model.l2_bytes
    factors = {"clock_ghz": clock, "fp32": fp32, "fp64": fp64, "tensor": tensor}
    factors |= {"l2_bytes": l2, "write_back_us": l2 / dram}
    for name in vars(h100):
        if name.endswith(("_sector", "_line")):
            factors[name] = model.sms / card.sms / clock
        elif name.startswith("dram_") and name != "dram_ns":
            factors[name] = dram
    changed = {name: getattr(h100, name) * factor for name, factor in factors.items()}
    # Only Hopper and the B200 have a newer kind of instruction than the one that small tiles get.
    warp_tensor = h100.warp_tensor if card.capability == 100 else changed["tensor"]
    return replace(h100, **changed, warp_tensor=warp_tensor, torch={}, checked=False)
