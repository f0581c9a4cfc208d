"""One input to try, as changes to the given one; the smallest that still fails; and its code."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._pytree import tree_unflatten

from lab.checks.inputs.arguments import Arguments, Invalid, Sizes
from lab.checks.inputs.gradients import Backward
from lab.checks.inputs.variations import Variation, evaluated

MAX_LITERAL = 32  # elements of an integer tensor that a line of code spells out


@dataclass(frozen=True)
class Case:
    sizes: Sizes = field(default_factory=dict)
    at: int = -1  # the argument that is varied
    variation: Variation | None = None
    number: float | None = None  # or what is put in its place
    backward: Backward | None = None

    def of(self, given: Arguments) -> Arguments:
        return self._varied(given.resized(self.sizes) if self.sizes else given)

    def written(self, given: Arguments) -> tuple[str, Arguments]:
        """As code that draws values of its own, and the arguments which that gives."""
        plain = given.resized(self.sizes)
        texts = list(map(literal, plain.values))
        fresh = {at: evaluated(texts[at]) for at in plain.tensors}
        drawn = replace(plain, values=tuple(fresh.get(*each) for each in enumerate(plain.values)))
        if self.variation:
            x = plain.values[self.at]
            texts[self.at] = self.variation.text(x, texts[self.at], plain.bound_of(x))
        elif self.number is not None:
            texts[self.at] = repr(self.number)
        for at, x in plain.tensors.items():
            if x.requires_grad:
                texts[at] += ".requires_grad_()"
                drawn.values[at].requires_grad_()
        args, kwargs = tree_unflatten(map(_Code, texts), given.spec)
        listed = [*map(repr, args), *(f"{name}={x!r}" for name, x in kwargs.items())]
        return ", ".join(listed), self._varied(drawn)

    def _varied(self, arguments: Arguments) -> Arguments:
        if self.variation is None:
            return arguments if self.number is None else arguments.with_value(self.at, self.number)
        x = arguments.values[self.at]
        if not x.numel() or not self.variation.suits(x):
            raise Invalid
        try:
            return arguments.with_value(self.at, self.variation.of(x, arguments.bound_of(x)))
        except (RuntimeError, TypeError):  # torch lacks the op for this dtype, or there is no bound
            raise Invalid from None


def shrunk(case: Case, given: Arguments, shows: Callable[[Case], bool], kept: Any = ()) -> Case:
    """With each size but the `kept` ones as small as still `shows` the problem."""
    for size in sorted(given.sizes().keys() - kept, reverse=True):
        smaller = (
            replace(case, sizes={**case.sizes, size: n})
            for n in small_sizes(case.sizes.get(size, size))
        )
        case = next(filter(shows, smaller), case)
    return case


def small_sizes(below: int) -> Iterator[int]:
    return (n for n in (1, 2, 3, 4, 16, 17, 64) if n < below)


class _Code(str):
    __repr__ = str.__str__


def literal(x: Any) -> str:
    if not torch.is_tensor(x):
        return getattr(x, "__name__", None) or repr(x)
    dtype = "" if x.dtype in (torch.float32, torch.int64) else f".to({x.dtype})"
    if x.is_floating_point() or x.is_complex():
        with contextlib.suppress(RuntimeError):
            if x.numel() and (x == x.flatten()[0]).all() and x.flatten()[0] in (0, 1):
                return f"torch.{'ones' if x.any() else 'zeros'}({tuple(x.shape)}){dtype}"
            if x.numel() > 8 and (x >= 0).all():
                return f"torch.rand({tuple(x.shape)}){dtype}"
        return f"torch.randn({tuple(x.shape)}){dtype}"
    if 0 < x.numel() <= MAX_LITERAL:
        return f"torch.tensor({x.tolist()}){dtype}"
    low, high = (int(x.min()), int(x.max())) if x.numel() else (0, 0)
    return f"torch.randint({low}, {high + 1}, {tuple(x.shape)}){dtype}"
