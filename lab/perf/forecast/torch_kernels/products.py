"""The ops that multiply matrices."""

import math
from collections.abc import Iterator

import torch

from lab.perf.forecast.torch_kernels.ops import (
    HALVES,
    STREAMING,
    UNKNOWN,
    Kernel,
    Op,
    total_bytes,
)
from lab.runtime.virtual import tf32

# Starting and storing a tile takes as long as one more iteration of its loop.
PRODUCT_STEP, ATTENTION_STEP = 64, 128


def _padded(side: int, tile: int) -> int:
    return max(-(-side // tile) * tile, 1)


def product(op: Op) -> Iterator[Kernel]:
    (*batch, m, k), b = op.inputs[-2].shape, op.inputs[-1]
    n, is_half = b.shape[-1], b.dtype in HALVES
    rows, cols = map(_padded, sorted((m, n)), (8, 64))
    if is_half or b.itemsize == 1:
        is_aligned = all(max(x.stride()[-2:]) % 8 == 0 for x in op.inputs[-2:]) and n % 8 == 0
        family = "half products" if is_aligned else "unaligned products"
    else:
        wide = "tf32 products" if tf32.is_allowed() else "float products"
        family = "double products" if b.dtype == torch.float64 else wide
    depth = (k / 2 if b.itemsize == 1 else k) + PRODUCT_STEP
    yield op.kernel(family, 2 * math.prod(batch) * rows * cols * depth)


def attention(op: Op) -> Iterator[Kernel]:
    query, keys = op.named["query"], op.named["key"].shape[-2]
    if op.named.get("is_causal"):  # tiles on the diagonal are worked out whole
        keys = min(keys, keys / 2 + ATTENTION_STEP)
    family = attention_family(query, op.named.get("attn_mask"), op.named.get("dropout_p", 0))
    if op.name.endswith("backward"):
        yield op.kernel(f"{family}, backward", 4 * query.numel() * (keys + ATTENTION_STEP))
        # One kernel multiplies the result by its gradient, and one narrows the queries' fp32 sums.
        yield Kernel(STREAMING, 0, 8 * query.numel(), 6 * query.numel(), launches=2)
    else:
        yield op.kernel(family, 4 * query.numel() * keys)


def attention_family(query: torch.Tensor, mask: torch.Tensor | None, dropout: float) -> str:
    kind = "float" if query.itemsize > 2 else "narrow" if query.shape[-1] <= 64 else "wide"
    return f"{kind} attention{'' if mask is None else ', masked'}{', dropout' if dropout else ''}"


def convolution(op: Op) -> Iterator[Kernel]:
    """cuDNN multiplies tiles of 64 channels, which it first moves to the last axis."""
    x, weight = op.named["input"], op.named["weight"]
    y, passes = op.named.get("grad_output", op.outputs[0]), op.named.get("output_mask", [True])[:2]
    if op.named["groups"] > 1 or op.named["transposed"] or x.dtype == torch.float64:
        yield op.kernel(UNKNOWN)
        return
    (outputs, inputs, *window), moved = weight.shape, total_bytes([x, y, weight])
    points = y.numel() / outputs * math.prod(window)
    units = 2 * points * _padded(outputs, 64) * _padded(inputs, 64)
    family = "half convolutions" if x.dtype in HALVES else "tf32 convolutions"
    for _ in filter(None, passes):
        yield Kernel(family, units, moved / 2, moved / 2)
        if x.stride(1) > 1 and math.prod(window) > 1:
            yield Kernel(STREAMING, 0, moved, moved, launches=3)
