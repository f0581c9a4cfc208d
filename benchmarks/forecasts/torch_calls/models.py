"""Steps of whole models."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lab
from benchmarks.forecasts import llama
from benchmarks.forecasts.torch_calls.inputs import Call, Calls, below, halves

NOTEBOOK = Path(__file__).parents[3] / "notebooks" / "12_whole_step.ipynb"


def training(model: nn.Module, *args: Any, is_compiled: bool = False, **kwargs: Any) -> Call:
    weights = list(model.to("cuda", torch.bfloat16).parameters())
    run: Any = torch.compile(model) if is_compiled else model
    return lambda: torch.autograd.grad(out := run(*args, **kwargs), weights, out)


def course_step(norm: str) -> Call:
    """Made by the notebook's own first cells, since it quotes these times."""
    names: dict[str, Any] = {}
    cells = [cell for cell in nbformat.read(NOTEBOOK, 4).cells if cell.cell_type == "code"]
    exec("\n".join(cell.source for cell in cells[:2]).replace("%load_ext lab", ""), names)
    exercise, plain = lab.EXERCISES["RowNorm"], names["norm_in_torch"]
    layer = exercise.defined(exercise.solution)
    norms = {"eager": plain, "compiled": torch.compile(plain), "ours": lambda *x: layer.apply(*x)}
    with torch.device("cuda"):
        model = nn.Sequential(*(names["Layer"](norms[norm]) for _ in range(2))).bfloat16()
    x = halves(16, 1024, names["WIDTH"]).requires_grad_()
    return lambda: torch.autograd.grad(y := model(x), [x, *model.parameters()], y)


def short_llama(is_compiled: bool) -> Call:
    with torch.device("cuda"):
        model = llama.Llama(llama.by_hand, layers=1)
    tokens = below(llama.WORDS, llama.BATCH * llama.LENGTH)
    return training(model, tokens, is_compiled=is_compiled)


def encoder(width: int, layers: int, dropout: float) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, dropout, batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def padded_encoder() -> Call:
    padding = torch.arange(384, device="cuda") > 200 + below(184, 48, 1)
    return training(encoder(768, 3, 0.1), halves(48, 384, 768), src_key_padding_mask=padding)


class Lambda(nn.Module):
    def __init__(self, fn: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.fn = fn

    def forward(self, x: Tensor) -> Tensor:
        return self.fn(x)


def vision_transformer() -> Call:
    patches = nn.Conv2d(3, 384, 16, 16), Lambda(lambda x: x.flatten(2).mT)
    return training(nn.Sequential(*patches, encoder(384, 4, 0)), halves(128, 3, 224, 224))


def convolutions() -> Call:
    widths = (32, 64), (64, 128), (128, 256)
    stages = [
        (nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
        for a, b in widths
    ]
    return training(nn.Sequential(*sum(stages, ())), halves(64, 32, 96, 96))


def decoding() -> Call:
    """One new token for each of 32 sequences, through six layers with caches of 2,048."""
    shapes = (2048, 2048), (2048, 2048), (8192, 2048), (2048, 8192), *[(32, 16, 2048, 128)] * 2
    layers = [[halves(*shape) for shape in shapes] for _ in range(6)]

    def step(x: Tensor) -> Tensor:
        for query, out, up, down, keys, values in layers:
            q = F.linear(F.layer_norm(x, (2048,)), query).view(32, 16, 1, 128)
            x = x + F.linear(F.scaled_dot_product_attention(q, keys, values).view(x.shape), out)
            x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, (2048,)), up)), down)
        return x

    return partial(step, halves(32, 2048))


CALLS: Calls = {
    **{f"the course's step, {x}": partial(course_step, x) for x in ("eager", "compiled", "ours")},
    "a Llama of one layer": partial(short_llama, False),
    "a Llama of one layer, compiled": partial(short_llama, True),
    "an encoder with padding and dropout": padded_encoder,
    "a vision transformer": vision_transformer,
    "a convolutional net": convolutions,
    "decoding": decoding,
}
