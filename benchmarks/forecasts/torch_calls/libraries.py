"""Calls of Liger 0.8.7 and of fla-core 0.5.2, with the torch ops inside them."""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch

from benchmarks.forecasts.torch_calls.inputs import Call, Calls, below, floats, halves, trained


def liger(name: str, *more: Any) -> Any:
    """`more` follows the tensors."""
    fn = resolve_name(f"liger_kernel.transformers.functional:liger_{name}")
    return lambda *tensors: fn(*tensors, *more)


def fla(path: str, *tensors: torch.Tensor, **options: Any) -> Call:
    return partial(resolve_name(f"fla.{path}"), *tensors, **options)


def heads(*shape: int) -> list[torch.Tensor]:
    return [halves(*shape) for _ in "qkv"]


def ragged() -> Call:
    starts = torch.tensor([0, *[96] * 20, 4096, *[40] * 11], device="cuda").cumsum(0)
    tensors = heads(1, int(starts[-1]), 8, 64)
    return fla("ops.retention:fused_recurrent_retention", *tensors, cu_seqlens=starts)


CALLS: Calls = {
    "RMS norm, trained": lambda: trained(
        liger("rms_norm", 1e-6), halves(12_288, 5120), halves(5120)
    ),
    "layer norm, trained": lambda: trained(
        liger("layer_norm", 1e-5), halves(24_000, 1536), halves(1536), halves(1536)
    ),
    "SwiGLU, trained": lambda: trained(liger("swiglu"), halves(6000, 11008), halves(6000, 11008)),
    "GeGLU": lambda: partial(liger("geglu"), halves(4096, 9216), halves(4096, 9216)),
    "rotary embedding": lambda: partial(
        liger("rope"), halves(4, 32, 2048, 128), halves(4, 8, 2048, 128), *halves(2, 1, 2048, 128)
    ),
    "cross entropy, trained": lambda: trained(
        liger("cross_entropy"), halves(2048, 128_256), below(128_256, 2048)
    ),
    "linear cross entropy, trained": lambda: trained(
        liger("fused_linear_cross_entropy"),
        halves(4096, 2048),
        halves(32000, 2048),
        below(32000, 4096),
    ),
    "KL divergence": lambda: partial(liger("kl_div"), -floats(1024, 32000), floats(1024, 32000)),
    "softmax, trained": lambda: trained(liger("softmax"), floats(16_000, 2000)),
    "group norm": lambda: partial(
        liger("group_norm", 256, 32, 1e-5), floats(32, 256, 4096), floats(256), floats(256)
    ),
    "L2 norm": lambda: fla("modules.l2norm:l2norm", halves(8, 4096, 16, 128)),
    "gated recurrence": lambda: fla(
        "ops.hgrn:fused_recurrent_hgrn", halves(8, 2048, 2048), -halves(8, 2048, 2048).abs()
    ),
    "retention in chunks": lambda: fla("ops.retention:chunk_retention", *heads(4, 4096, 16, 128)),
    "retention in a ragged batch": ragged,
}
