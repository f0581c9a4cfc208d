"""What it costs to forecast a training step of a 7B Llama, on meta tensors. Needs no GPU.

python -m benchmarks.forecasts.llama

It runs once with torch's ops alone, and once with the course's Triton norm in all 65 places.
"""

import resource
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import lab

MAX_SECONDS, MAX_BYTES = 60, 3e9
WIDTH, HEADS, HIDDEN, LAYERS, WORDS = 4096, 32, 11008, 32, 32000
BATCH, LENGTH = 2, 4096

Normalise = Callable[[Tensor, Tensor], Tensor]


def by_hand(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class Norm(nn.Module):
    def __init__(self, normalise: Normalise) -> None:
        super().__init__()
        self.normalise, self.weight = normalise, nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        return self.normalise(x, self.weight)


class Layer(nn.Module):
    def __init__(self, normalise: Normalise) -> None:
        super().__init__()
        self.first_norm, self.second_norm = Norm(normalise), Norm(normalise)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        y = self.first_norm(x)
        q, k, v = (
            f(y).view(BATCH, LENGTH, HEADS, -1).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        q, k = (z * cos + torch.cat((-z[..., 64:], z[..., :64]), -1) * sin for z in (q, k))
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        y = self.second_norm(x := x + self.out(y.transpose(1, 2).reshape(x.shape)))
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    def __init__(self, normalise: Normalise, layers: int = LAYERS) -> None:
        super().__init__()
        self.embedding, self.norm = nn.Embedding(WORDS, WIDTH), Norm(normalise)
        self.layers = nn.ModuleList(Layer(normalise) for _ in range(layers))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens)
        angles = x.new_ones(LENGTH, WIDTH // HEADS)
        cos, sin = angles.cos(), angles.sin()
        for layer in self.layers:
            x = layer(x, cos, sin)
        return F.cross_entropy(self.head(self.norm(x)).float(), tokens)


def seconds_to_forecast(name: str, normalise: Normalise) -> float:
    start = time.perf_counter()
    with torch.device("meta"):
        model, tokens = Llama(normalise).bfloat16(), torch.zeros(BATCH * LENGTH, dtype=torch.int64)
    said = lab.forecast(lambda tokens: model(tokens).backward(), tokens, card="H100")
    seconds = time.perf_counter() - start
    print(
        f"{name}: {len(said.steps):,} steps forecast in {seconds:.1f} s, at {said.us / 1e3:.0f} ms"
    )
    return seconds


def main() -> int:
    exercise = lab.EXERCISES["RowNorm"]
    layer = exercise.defined(exercise.solution)
    norms = {"torch": by_hand, "Triton norm": lambda x, weight: layer.apply(x, weight)}
    seconds = max(seconds_to_forecast(*each) for each in norms.items())
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"At most {seconds:.1f} s (target {MAX_SECONDS}) and {peak / 1e9:.2f} GB (target 3).")
    return int(seconds > MAX_SECONDS or peak > MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
