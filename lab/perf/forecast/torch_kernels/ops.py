"""An op of torch as it was called, and a kernel that it would launch."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lab.executor import span_of

STREAMING = "streaming"  # the family that only its bytes limit
UNKNOWN = "unknown"
HALVES = torch.float16, torch.bfloat16


class Kernel(NamedTuple):
    family: str
    units: float  # what its family's rate is for: elements, or the operations of a product
    read: float  # bytes
    written: float
    launches: int = 1


def multiplies(family: str) -> bool:
    return any(word in family for word in ("products", "attention", "convolutions"))


@dataclass(frozen=True)
class Op:
    name: str
    named: dict[str, Any]
    inputs: list[Tensor]
    outputs: list[Tensor]

    def kernel(self, family: str, units: float = 0, passes: float = 1, launches: int = 1) -> Kernel:
        return Kernel(
            family, units, passes * total_bytes(self.inputs), total_bytes(self.outputs), launches
        )

    def along(self) -> tuple[Tensor, int, int]:
        """The input, the length of the op's axis, and the elements that lie inside that axis."""
        x = torch.atleast_1d(self.inputs[0]) if not self.inputs[0].dim() else self.inputs[0]
        axis = self.named.get("dim", -1) % x.dim()
        return x, x.shape[axis], math.prod(x.shape[axis + 1 :])


def bytes_of(tensor: Tensor) -> int:
    return min(tensor.numel(), span_of(tensor)) * tensor.itemsize


def total_bytes(tensors: list[Tensor]) -> int:
    return sum(map(bytes_of, tensors))
