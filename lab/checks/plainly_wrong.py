"""Whether a result is wrong on an input that nobody chose a tolerance for.

It must be further off than rounding can explain: in the kernel, or in its inputs' last bits.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from lab.checks.comparison import Expectation, Pair

# By the narrowest dtype of a call, as a share of an element's size and of a typical one's.
ROUNDING = {torch.float64: 1e-8, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}
OF_FP8, OF_TF32 = 0.15, 5e-3
_QUANTISED = (torch.int8, torch.uint8, torch.int16)
_MORE_WAYS, _FEW = range(3, 15), 1e-3  # to nudge, for a result of which at most this share is off
Parts = Mapping[str, Any]


def rounding_of(tensors: Sequence[torch.Tensor]) -> float:
    floats = (x.dtype.to_real() for x in tensors if x.is_floating_point() or x.is_complex())
    return max((ROUNDING.get(dtype, OF_FP8) for dtype in floats), default=0)


def nudged(x: Any, way: int) -> Any:
    """Each value moves by its last bit: oppositely in ways 0 and 1, and anew in each after 2.

    Way 2 parts ties.
    """
    if not torch.is_tensor(x) or x.dtype not in ROUNDING:
        return x
    generator = torch.Generator().manual_seed(way if way > 2 else 0)
    signs = torch.randint(2, x.shape, generator=generator) * 2 - 1
    step = signs * (-1) ** way * torch.finfo(x.dtype).eps
    scale = x.detach() if way != 2 else 64 * torch.rand(x.shape, generator=generator)
    moved = x.detach().double() + step.double() * scale
    return moved.to(x.dtype).requires_grad_(x.requires_grad)


def size_of(x: torch.Tensor) -> float:
    """The root mean square of its finite values."""
    x = (x.abs() if x.is_complex() else x).detach().double()
    finite = x[x.isfinite()]
    return float(finite.square().mean().sqrt()) if finite.numel() else 0


@dataclass(frozen=True, eq=False, kw_only=True)
class PlainlyWrong(Expectation):
    """`expected` and the result are both parts, by their labels."""

    share: float
    usual: Mapping[str, float] = field(default_factory=dict)  # each part's size for the given input
    passes_nan_on: bool = False  # an input has one, which must not vanish
    has_masked_row: bool = False  # an input has one of -inf, whose -inf must not turn to NaN
    has_finite_inputs: bool = True
    nudge: Callable[[int], Parts | None] = lambda way: None  # the expected parts, after `nudged`

    def pairs(self, result: Parts) -> Iterator[Pair | str]:
        if result.keys() != self.expected.keys():
            yield f"It gives {', '.join(result)}, but should give {', '.join(self.expected)}."
            return
        nudge = functools.cache(self.nudge)
        for label, expected in self.expected.items():
            for pair in Expectation(expected, 0, 0, True, label).pairs(result[label]):
                is_suspect = isinstance(pair, Pair) and pair.wrong.any()
                yield self._judged(pair, nudge) if is_suspect else pair  # type: ignore[arg-type]

    def _judged(self, pair: Pair, nudge: Callable[[int], Parts | None]) -> Pair:
        def nearby(*ways: int) -> Iterator[torch.Tensor]:
            others = (torch.as_tensor(parts[pair.label]) for parts in map(nudge, ways) if parts)
            return (x.detach() for x in others if x.shape == pair.expected.shape)

        wrong = pair.wrong
        if not (pair.got.is_floating_point() or pair.got.is_complex()):
            # What NaN or an infinity is quantised to is undefined.
            wrong = wrong & (self.has_finite_inputs or pair.got.dtype not in _QUANTISED)
            for other in nearby(0, 1, 2):
                wrong = wrong & (other == pair.expected)
            return replace(pair, wrong=wrong)
        wide = torch.complex128 if pair.got.is_complex() else torch.float64
        got, expected = pair.got.detach().to(wide), pair.expected.to(wide)
        size, usual = size_of(expected), self.usual.get(pair.label, 0)
        if size < usual * 1e-3:  # its terms have cancelled, as a gradient's often do
            size = usual * (1 if pair.label.endswith(".grad") else 1e-2)
        rtol = self.share if self.rtol is None else self.rtol
        atol = self.share * size if self.atol is None else self.atol * max(1, size / (usual or 1))
        atol = max(atol, torch.finfo(pair.got.dtype).smallest_normal)
        error = (got - expected).abs().nan_to_num(nan=torch.inf)
        wrong = expected.isfinite() & (error > atol + rtol * expected.abs())
        # Among many elements, the first ways miss a few sensitive ones, by moving two terms alike.
        ways = (0, 1, *_MORE_WAYS) if wrong.sum() <= wrong.numel() * _FEW else (0, 1)
        for other in (x for way in ways if wrong.any() for x in nearby(way)):
            moves = (other.to(wide) - expected).abs().nan_to_num(nan=torch.inf)
            wrong &= ~(error.isfinite() & (error <= 4 * (moves + size_of(moves))) & (moves > 0))
        if self.passes_nan_on and got.isfinite().all():
            wrong |= expected.isnan()
        if self.has_masked_row:
            wrong |= (expected == -torch.inf) & got.isnan()
        return replace(pair, wrong=wrong, rtol=rtol, atol=float(f"{atol:.2g}"))
