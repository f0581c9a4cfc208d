"""Ways to change one tensor, for lab.check and for the exercises.

Each is an expression, so that a problem can be shown as code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from lab.runtime.undo import seeded


@dataclass(frozen=True)
class Variation:
    label: str  # to follow "with x"
    assumption: str  # to follow "takes x": what a call that fails on it has taken for granted
    code: str  # of the tensor {x}; `text` has the other fields
    suits: Callable[[torch.Tensor], Any] = lambda x: True
    repeats: bool = False  # several elements share memory, so nothing may write to it

    def __str__(self) -> str:
        return f"inputs {self.label}"

    def text(self, x: torch.Tensor, name: str, bound: int | None = None) -> str:
        return self.code.format(
            x=name,
            shape=tuple(x.shape),
            dtype=x.dtype,
            count=x.numel(),
            middle=f"torch.tensor([{x.numel() // 2}])",
            last_column=x.shape[-1] - 1 if x.dim() else 0,
            bound=bound,
        )

    def of(self, x: torch.Tensor, bound: int | None = None) -> torch.Tensor:
        return evaluated(self.text(x, "x", bound), x=x.detach())


def evaluated(code: str, **names: Any) -> Any:
    """With the same random numbers each time."""
    with seeded():
        return eval(code, {"torch": torch}, names)


def _has_rows(x: torch.Tensor) -> bool:
    return x.dim() > 1 and min(x.shape[-2:]) > 1


def _is_uniform(x: torch.Tensor) -> Any:
    return (x == x.flatten()[0]).all() and (x.numel() > 1 or not x.any())


def _one_element(value: str) -> str:
    return f"{{x}}.flatten().index_fill(0, {{middle}}, {value}).view({{shape}})"


_PAD, _CONTIGUOUS = "torch.nn.functional.pad", "for contiguous"
TRANSPOSED = Variation("transposed", _CONTIGUOUS, "{x}.mT.contiguous().mT", _has_rows)
BROADCAST = Variation(
    "broadcast",
    _CONTIGUOUS,
    "{x}[:1].expand({shape})",
    lambda x: x.dim() and len(x) > 1 and x.is_floating_point(),
    repeats=True,
)
SLICED = Variation(
    "in every other cell",
    _CONTIGUOUS,
    "{x}.repeat_interleave(2, -1)[..., ::2]",
    lambda x: x.dim() and x.shape[-1] > 1,
)
PADDED = Variation(
    "in padded rows",
    _CONTIGUOUS,
    _PAD + "({x}, (0, 16))[..., :-16]",
    lambda x: x.dim() > 1 and x.numel() > x.shape[-1],
)
LAYOUTS = (
    Variation(
        "made contiguous",
        "to have the given strides",
        "{x}.contiguous()",
        lambda x: not x.is_contiguous(),
    ),
    PADDED,
    TRANSPOSED,
    Variation(
        "with its first axes swapped in memory",
        _CONTIGUOUS,
        "{x}.transpose(0, 1).contiguous().transpose(0, 1)",
        lambda x: x.dim() > 2 and min(x.shape[:2]) > 1,
    ),
    SLICED,
    BROADCAST,
    Variation(
        "off its alignment", "to be aligned", _PAD + "({x}.flatten(), (1, 0))[1:].view({shape})"
    ),
)

_NOT_ZERO, _FINITE = "to have no row of zeros", "to have no infinity"
NAN = Variation("holding a NaN", "to have no NaN", _one_element("torch.nan"))
INFINITIES = (
    Variation("holding inf", _FINITE, _one_element("torch.inf")),
    Variation("holding -inf", _FINITE, _one_element("-torch.inf")),
)
NOT_FINITE = (NAN, *INFINITIES)
SPREAD = Variation("spread hundreds apart", "to be small", "({x} * 200)", lambda x: x.any())
NEGATIVE = Variation(
    "all negative",
    "to have a value above 0",
    "(-1 - {x}.abs())",
    lambda x: (x < 0).any() and (x > 0).any(),
)
_ZEROS = (
    Variation(
        "having a row of zeros",
        _NOT_ZERO,
        "{x}.index_fill(0, torch.tensor([0]), 0)",
        lambda x: x.dim() > 1 and x.any(),
    ),
    Variation("all zeros", _NOT_ZERO, "torch.zeros_like({x})", lambda x: x.any()),
)
_ONE_VALUE = "to keep the one value that it was given"
FLOAT_VALUES = (
    *_ZEROS,
    SPREAD,
    NEGATIVE,
    Variation("not all alike", _ONE_VALUE, "({x} + torch.rand_like({x}))", _is_uniform),
    *NOT_FINITE,
    # As masks leave scores.
    Variation(
        "having a row of -inf",
        _FINITE,
        "{x}.index_fill(0, torch.tensor([0]), -torch.inf)",
        lambda x: x.dim() > 1,
    ),
    Variation(
        "at -inf but for its last column",
        _FINITE,
        "{x}.index_fill(-1, torch.arange({last_column}), -torch.inf)",
        lambda x: x.dim() and x.shape[-1] > 2,
    ),
)
# For masks, codes and lengths. No value grows, except 0 to 1, so a length stays within its row.
WHOLE_VALUES = (
    *_ZEROS,
    Variation(
        "not all alike",
        _ONE_VALUE,
        "({x}.long() - 1 + torch.arange({count}).view({shape}) % 2).abs().to({dtype})",
        lambda x: _is_uniform(x) and x.min() >= 0,
    ),
)
# These are fair only where a task says what precision it wants, so lab.check leaves them out.
# The squares of the first two still fit a float32.
TINY = Variation("of tiny values", "", "{x} * 1e-15")
HUGE = Variation("of huge values", "", "{x} * 1e15")
EQUAL = Variation("all equal", "", "torch.full_like({x}, 3)")
FAR = Variation("near 10,000", "", "{x} + 10_000")
FAR_BELOW = Variation("near -1,000", "", "{x} - 1000")
HUGELY_NEGATIVE = Variation("hugely negative", "", "-1e38 - 5e36 * {x}.abs()")
LOWEST = Variation("at the lowest float32", "", "torch.full_like({x}, torch.finfo().min)")
EXTREME = Variation(
    "from all over float32's range",
    "",
    "{x}.sign() * (10 ** ({x}.abs() * 1000 % 85 - 30)).clamp(max=torch.finfo().max)",
)

REPEATED = Variation(
    "repeating one index",
    "to have no repeats",
    "{x}.flatten()[:1].repeat({x}.numel()).view({shape})",
    lambda x: x.numel() > 1,
)
INDEX_VALUES = (
    REPEATED,
    Variation("holding 0", "to hold no 0", _one_element("0"), lambda x: x.all()),
    Variation(
        "holding the last index", "to stop short of the last index", _one_element("{bound} - 1")
    ),
)
EMPTY_SEQUENCE = Variation(
    "having an empty sequence",
    "to have no empty sequence",
    "{x}.index_fill(0, torch.tensor([1]), 0)",
    lambda x: len(x) > 2,
)
