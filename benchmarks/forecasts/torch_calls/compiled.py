"""Small functions under torch.compile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.forecasts.torch_calls.eager import by_hand_norm, gated, rotated
from benchmarks.forecasts.torch_calls.inputs import Call, Calls, below, floats, halves, trained


def compiled(fn: Callable[..., Any], *args: Tensor) -> Call:
    return partial(torch.compile(fn, dynamic=False), *args)


def compiled_training(fn: Callable[..., Any], *args: Tensor) -> Call:
    return trained(torch.compile(fn, dynamic=False), *args)


def focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    plain = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (plain * (logits.sigmoid() - targets).square()).mean()


def momentum(weight: Tensor, gradient: Tensor, speed: Tensor) -> None:
    weight.sub_(speed.mul_(0.9).add_(gradient), alpha=0.01)


def nearest(points: Tensor, centres: Tensor) -> Tensor:
    return (points[:, None] - centres).square().sum(-1).argmin(1)


def blurred(x: Tensor) -> Tensor:
    return x[1:-1, 1:-1] + (x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]) / 4


CALLS: Calls = {
    "rotary embedding": lambda: compiled(rotated, halves(6, 12, 3072, 128), halves(3072, 128)),
    "norm, trained": lambda: compiled_training(by_hand_norm, halves(12_000, 2560), halves(2560)),
    "gated MLP, trained": lambda: compiled_training(
        gated, halves(6144, 1536), halves(8192, 1536), halves(1536, 4096)
    ),
    "cross entropy, trained": lambda: compiled_training(
        lambda x, labels: F.cross_entropy(x, labels), halves(3000, 32000), below(32000, 3000)
    ),
    "focal loss": lambda: compiled(focal_loss, floats(200_000, 80), floats(200_000, 80)),
    "group norm": lambda: compiled(lambda x: F.silu(F.group_norm(x, 32)), halves(16, 320, 64, 64)),
    "unit rows": lambda: compiled(lambda x: F.normalize(x), floats(100_000, 384)),
    "dropout and residual": lambda: compiled(
        lambda x, y: F.dropout(x, 0.1) + y, halves(10_000, 2048), halves(10_000, 2048)
    ),
    "bags of words": lambda: compiled(
        lambda table, words: table[words].mean(1), floats(200_000, 128), below(200_000, 8192, 40)
    ),
    "momentum": lambda: compiled(momentum, *(floats(20_000_000) for _ in range(3))),
    "nearest centre": lambda: compiled(nearest, floats(200_000, 3), floats(512, 3)),
    "stencil": lambda: compiled(blurred, floats(5002, 5002)),
    "logsumexp of columns": lambda: compiled(lambda x: x.logsumexp(0), floats(10_000, 3000)),
    "symmetric part": lambda: compiled(lambda x: (x + x.T) / 2, floats(6000, 6000)),
    "a small norm": lambda: compiled(by_hand_norm, halves(16, 4096), halves(4096)),
}
