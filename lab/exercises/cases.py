"""One launch that an answer must get right: its grid, its arguments and the expected outputs."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from lab.analysis.comparison import mismatches

Sizes = Mapping[str, Any]
SEEDS = (0, 1)


@dataclass(frozen=True)
class Output:
    """Stands in the arguments for a tensor that the kernel must fill."""

    expected: torch.Tensor
    start: float | None = None  # what it holds before the launch; None for torch.empty
    rtol: float = 1e-5
    atol: float = 1e-5

    def allocate(self, device: str) -> torch.Tensor:
        tensor = torch.empty(self.expected.shape, dtype=self.expected.dtype, device=device)
        return tensor if self.start is None else tensor.fill_(self.start)

    def wrong(self, got: torch.Tensor) -> torch.Tensor:
        """True where `got` is not the expected value. A NaN is always wrong."""
        return mismatches(got.cpu(), self.expected, self.rtol, self.atol)


@dataclass(frozen=True)
class Case:
    grid: tuple[int, ...]
    arguments: Mapping[str, Any]  # by the names of the starter's parameters

    @property
    def outputs(self) -> dict[str, Output]:
        return {name: v for name, v in self.arguments.items() if isinstance(v, Output)}

    @property
    def inputs(self) -> dict[str, torch.Tensor]:
        return {name: v for name, v in self.arguments.items() if isinstance(v, torch.Tensor)}

    def launch(
        self, kernel: Any, names: Mapping[str, str], device: str = "cpu"
    ) -> dict[str, torch.Tensor]:
        """Run `kernel`, which calls our parameters `names`, and return its tensors afterwards."""
        tensors = {name: _copy_with_strides(x, device) for name, x in self.inputs.items()}
        tensors |= {name: output.allocate(device) for name, output in self.outputs.items()}
        kernel[self.grid](**{names[n]: tensors.get(n, v) for n, v in self.arguments.items()})
        return tensors


class Draw:
    """Seeded inputs. Seed 0 gives whole numbers, which a reader can check in their head."""

    def __init__(self, seed: int) -> None:
        self._whole = seed == 0
        self._generator = torch.Generator().manual_seed(seed)

    def floats(self, *shape: int) -> torch.Tensor:
        values = 4 * torch.randn(shape, generator=self._generator, dtype=torch.float32)
        return values.round() + 0.0 if self._whole else values  # + 0.0 turns -0 into 0

    def integers(self, low: int, high: int, *shape: int) -> torch.Tensor:
        return torch.randint(low, high, shape, generator=self._generator, dtype=torch.int32)

    def matrix(self, rows: int, cols: int, layout: str) -> torch.Tensor:
        """A "contiguous" matrix, a "transposed" one, or a "sliced" one with gaps on both axes."""
        if layout == "transposed":
            return self.floats(cols, rows).T
        if layout == "sliced":
            return self.floats(rows, 2 * cols + 3)[:, : 2 * cols : 2]
        return self.floats(rows, cols)


def every(**values: Iterable[Any]) -> tuple[Sizes, ...]:
    """Every combination of the values."""
    return tuple(dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))


def smallest_first(
    make_case: Callable[..., Case], sizes: Iterable[Sizes]
) -> list[tuple[Sizes, Case]]:
    cases = [(size, make_case(Draw(seed), **size)) for size in sizes for seed in SEEDS]
    return sorted(cases, key=lambda pair: sum(x.numel() for x in pair[1].inputs.values()))


def describe(sizes: Sizes) -> str:
    return ", ".join(f"{name}={value}" for name, value in sizes.items())


def _copy_with_strides(x: torch.Tensor, device: str) -> torch.Tensor:
    # .clone() and .to() would close the gaps of a sliced view, and the gaps are the test.
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device).copy_(x)


# Tiny, ragged, exactly one block, one past a block, and many blocks.
VECTORS = every(n=(1, 3, 4, 5, 11, 64, 203), BLOCK=(4, 32)) + every(n=(300,), BLOCK=(128,))
# One row, one column, square, wide and tall; within one tile, filling tiles, and ragged.
SHAPES = ((1, 1), (1, 3), (3, 1), (2, 3), (3, 2), (4, 8), (5, 7), (9, 6), (19, 37))
