"""Calls of eager torch."""

from functools import partial

import torch
import torch.nn.functional as F

from benchmarks.forecasts.torch_calls.inputs import Calls, below, floats, halves, trained


def rotated(x: torch.Tensor, cos: torch.Tensor) -> torch.Tensor:
    return x * cos + torch.cat((-x[..., 64:], x[..., :64]), -1) * cos


def by_hand_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def gated(x: torch.Tensor, up: torch.Tensor, down: torch.Tensor) -> torch.Tensor:
    gate, value = F.linear(x, up).chunk(2, -1)
    return F.linear(F.silu(gate) * value, down)


causal = partial(F.scaled_dot_product_attention, is_causal=True)
CALLS: Calls = {
    "rotary embedding": lambda: partial(rotated, halves(4, 16, 2048, 128), halves(2048, 128)),
    "norm by hand": lambda: partial(by_hand_norm, halves(6000, 3072), halves(3072)),
    "norm by hand, trained": lambda: trained(by_hand_norm, halves(4096, 2560), halves(2560)),
    "gated MLP": lambda: partial(
        gated, halves(3000, 2048), halves(11008, 2048), halves(2048, 5504)
    ),
    "gated MLP, trained": lambda: trained(
        gated, halves(4096, 1024), halves(5632, 1024), halves(1024, 2816)
    ),
    "cross entropy, trained": lambda: trained(
        F.cross_entropy, floats(1500, 32000), below(32000, 1500)
    ),
    "causal attention": lambda: partial(causal, *halves(3, 2, 16, 4096, 128)),
    "causal attention, trained": lambda: trained(
        causal, *map(torch.clone, halves(3, 6, 8, 1536, 64))
    ),
    "softmax of 300": lambda: partial(torch.softmax, floats(100_000, 300), -1),
    "softmax of 5,000": lambda: partial(torch.softmax, halves(7000, 5000), -1),
    "layer norm of 768": lambda: partial(F.layer_norm, halves(40_000, 768), (768,)),
    "mean of columns": lambda: partial(torch.mean, floats(20_000, 1500), 0),
    "argmax": lambda: partial(torch.argmax, halves(1024, 32000), -1),
    "running sum of rows": lambda: partial(torch.cumsum, floats(3000, 10_000), 1),
    "sorted rows": lambda: partial(torch.sort, floats(64, 50_000)),
    "top 2 of 64": lambda: partial(torch.topk, floats(32768, 64), 2),
    "top 100": lambda: partial(torch.topk, halves(256, 128_000), 100),
    "embedding": lambda: partial(F.embedding, below(30_000, 16, 2048), halves(30_000, 768)),
    "scatter": lambda: partial(
        torch.scatter_add, floats(4096, 512), 1, below(512, 4096, 2048), floats(4096, 2048)
    ),
    "transpose": lambda: floats(5000, 6000).T.contiguous,
    "thin product": lambda: partial(torch.mm, halves(64, 8192), halves(8192, 8192)),
    "batched product": lambda: partial(torch.bmm, floats(64, 384, 256), floats(64, 256, 384)),
    "a small norm by hand": lambda: partial(by_hand_norm, halves(8, 2048), halves(2048)),
    "a small MLP, trained": lambda: trained(
        gated, halves(64, 256), halves(1024, 256), halves(256, 512)
    ),
}
