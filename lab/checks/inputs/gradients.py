"""Ways to run a call's backward pass."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from lab.checks.inputs.variations import BROADCAST, TRANSPOSED, Variation
from lab.checks.results import parts_of
from lab.checks.shared_results import snapshot

_SUMMED = Variation("", "", "{x}.flatten()[:1].view(()).expand({shape})")
# Not a seed that a caller would pick: a norm's gradient cancels if the upstream one is its input.
_SEED = 0x5EED_D1FF


@dataclass(frozen=True)
class Backward:
    label: str  # to follow "with"
    assumption: str  # to follow "takes"
    outputs: tuple[str, ...]  # the parts of the result that get an upstream gradient
    layout: Variation | None = None
    passes: int = 1
    frozen: str = ""  # an argument that needs no gradient
    is_plain: bool = False  # the same values, contiguous and once: what the others must agree with
    is_uniform: bool = False

    @property
    def remedy(self) -> str:
        if self.layout:
            return "Pass the upstream gradient's strides, or call .contiguous() on it."
        if self.passes > 1:
            return "Write to no saved tensor, and to no upstream gradient, which may be used again."
        return ""

    def upstream(self, output: torch.Tensor, seed: int) -> torch.Tensor:
        values = torch.randn(output.shape, generator=torch.Generator().manual_seed(_SEED + seed))
        values = (torch.ones_like(values) if self.is_uniform else values).to(output.dtype)
        if self.layout and output.numel() and self.layout.suits(values):
            values = self.layout.of(values)
        return values.contiguous() if self.is_plain else values

    def run(self, call: Callable[[], Any], leaves: Mapping[str, torch.Tensor]) -> dict[str, Any]:
        """The result, and each leaf's gradient."""
        if self.frozen:
            leaves[self.frozen].requires_grad_(False)
        wanted = {name: x for name, x in leaves.items() if x.requires_grad}
        parts = dict(parts_of(call(), "result"))
        found = snapshot(parts)  # a backward pass may overwrite them
        outputs = [
            (seed, parts[name])
            for seed, name in enumerate(self.outputs)
            if parts[name].requires_grad
        ]
        grads: Any = list(map(torch.zeros_like, wanted.values()))
        upstream = [self.upstream(output, seed) for seed, output in outputs]
        for passes_left in reversed(range(1 if self.is_plain else self.passes)) if outputs else ():
            grads = torch.autograd.grad(
                [output for _, output in outputs],
                list(wanted.values()),
                upstream,
                retain_graph=passes_left > 0,
                materialize_grads=True,
            )
        return found | {f"{name}.grad": grad for name, grad in zip(wanted, grads, strict=True)}


def backward_passes(outputs: tuple[str, ...], leaves: list[str]) -> Iterator[Backward]:
    """The first is the one that an author has most likely tried, and the second the general one."""
    contiguous = "its upstream gradient for contiguous"
    yield Backward("an upstream gradient of ones", "", outputs, is_uniform=True)
    yield Backward("a dense upstream gradient", "its upstream gradient to be all ones", outputs)
    yield Backward(
        "the upstream gradient of a sum, whose strides are 0", contiguous, outputs, _SUMMED
    )
    yield Backward("an upstream gradient that repeats one row", contiguous, outputs, BROADCAST)
    yield Backward("a transposed upstream gradient", contiguous, outputs, TRANSPOSED)
    yield Backward(
        "a second backward pass",
        "its graph and its upstream gradient to be used only once",
        outputs,
        passes=2,
    )
    for name in outputs if len(outputs) > 1 else ():
        yield Backward(f"a gradient for {name} alone", "every output to get a gradient", (name,))
    for name in leaves if len(leaves) > 1 else ():
        yield Backward(
            f"no gradient wanted for {name}", "every input to need a gradient", outputs, frozen=name
        )
