"""What the calls are built from."""

from collections.abc import Callable
from typing import Any

import torch

Call = Callable[[], Any]
Calls = dict[str, Callable[[], Call]]  # by name: what builds the inputs, and gives the call


def halves(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").uniform_(-1, 1)


def floats(*shape: int) -> torch.Tensor:
    return torch.rand(shape, device="cuda")


def below(limit: int, *shape: int) -> torch.Tensor:
    return torch.randint(limit, shape, device="cuda")


def trained(fn: Callable[..., Any], *args: torch.Tensor) -> Call:
    leaves = [x.requires_grad_() for x in args if x.is_floating_point()]
    return lambda: torch.autograd.grad(out := fn(*args), leaves, out)
