"""The rate of each family of torch's kernels, and the host's costs, from a call of its own."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, product
from typing import Any

import torch
import torch.nn.functional as F

from lab.perf.forecast.torch_kernels import memory, products
from lab.tuning.calibration import probes

Call = Callable[[], Any]
Probe = tuple[str, Call, float, int]  # the family, a call, and its units and launches


def torch_rates(
    time_us: Callable[[Call], float], first_us: float, next_us: float
) -> dict[str, float]:
    """Picoseconds for each unit of a family. A launch takes `first_us`, or else `next_us`."""
    tiny = partial(torch.mm, _random(128, 64), _random(64, 128))
    start_us = time_us(tiny) - time_us(partial(torch.neg, _random(128, 64)))
    rates = {
        family: 1e6 * (time_us(call) - first_us - (launches - 1) * next_us) / units
        for family, call, units, launches in chain(
            _memory_probes(), _image_probes(), _product_probes(), _attention_probes()
        )
    }
    fixed_us = {"starting a product": max(start_us, 0)} | _host_us()
    return rates | {name: 1e6 * us for name, us in fixed_us.items()}


def _random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def _backward(result: torch.Tensor, *inputs: torch.Tensor) -> Call:
    return partial(torch.autograd.grad, result, inputs, torch.ones_like(result), retain_graph=True)


def _memory_probes() -> Iterator[Probe]:
    """Most are of 16-bit values, on which the memory's speed is furthest from being the limit."""
    x = _random(2**13, 2**12)
    n, row, floats, short = x.numel(), x[0].clone(), x.float(), x.view(-1, 512)
    yield "strided", lambda: x * row, n, 1
    yield "strided casting", lambda: x * floats[0], n, 1
    yield "casting", x.float, n, 1
    yield "transposing", x.T.contiguous, n, 1
    yield "random", torch.empty_like(x).uniform_, n, 1
    yield "reducing rows", lambda: x.sum(1), n, 1
    yield "reducing columns", lambda: x.sum(0), n + len(x) * memory.COLUMN_SUM_ROW, 1
    yield "reducing pairs", lambda: x.std(1), n, 1
    yield "softmax of short rows", lambda: short.softmax(1), n, 1
    yield "softmax of long rows", lambda: x.view(-1, 2**13).softmax(1), n, 1
    yield "softmax of columns", lambda: x.view(64, 128, -1).softmax(1), n, 1
    yield "norm", lambda: F.layer_norm(x, row.shape, row, row), n + len(x) * memory.NORM_ROW, 1
    free, weight = x.clone().requires_grad_(), row.clone().requires_grad_()
    yield "norm's gradient", _backward(F.layer_norm(free, row.shape, row), free), n, 1
    yield "short norm's gradient", _backward(F.layer_norm(y := free.view(-1, 512), (512,)), y), n, 1
    yield "norm's weights", _backward(F.layer_norm(x, row.shape, weight), weight), n, 1
    yield "scanning a vector", lambda: floats.view(-1).cumsum(0), n, 2
    yield "scanning rows", lambda: floats.cumsum(1), n, 1
    yield "scanning columns", lambda: floats.cumsum(0), len(x), 1
    yield "sorting short rows", floats.view(-1, 1024)[:8192].sort, n, 3
    yield "sorting long rows", floats.view(-1, 2**15)[:256].sort, n, 12
    yield "sorting a vector", floats.view(-1)[: n // 4].sort, n, 12
    yield "selecting in short rows", lambda: floats.view(-1, 512)[:16384].topk(8), n, 2
    yield "selecting", lambda: floats.view(-1, 2**15)[:512].topk(16), 2 * n, 22
    places = torch.randint(2**12, x.shape, device="cuda")
    yield "gathering", lambda: x.gather(1, places), n, 1
    yield "scattering", partial(floats.clone().index_add_, 0, places[:, 0], floats), n, 1


def _product_probes() -> Iterator[Probe]:
    def tf32(a: torch.Tensor, b: torch.Tensor) -> None:
        torch.set_float32_matmul_precision("high")
        torch.mm(a, b)
        torch.set_float32_matmul_precision("highest")

    for family, dtype, side, multiply in (
        ("half", torch.bfloat16, 5120, torch.mm),
        ("unaligned", torch.bfloat16, 3071, torch.mm),
        ("tf32", torch.float32, 3072, tf32),
        ("float", torch.float32, 3072, torch.mm),
        ("double", torch.float64, 3072, torch.mm),
    ):
        yield (
            f"{family} products",
            partial(multiply, *_random(2, side, side, dtype=dtype)),
            2 * side**2 * (side + products.PRODUCT_STEP),
            1,
        )


def _attention_probes() -> Iterator[Probe]:
    kinds = (torch.half, 64, 4096), (torch.half, 128, 4096), (torch.float, 64, 2048)
    for (dtype, depth, length), is_masked, dropout in product(kinds, (False, True), (0, 0.1)):
        q, k, v = [_random(1, 33, length, depth, dtype=dtype).requires_grad_() for _ in "qkv"]
        mask = _random(length, length, dtype=dtype) if is_masked else None
        attend = partial(F.scaled_dot_product_attention, q, k, v, mask, dropout)
        family, per_key = products.attention_family(q, mask, dropout), 4 * q.numel()
        yield family, attend, per_key * length, 1
        backward = _backward(attend(), q, k, v)
        yield f"{family}, backward", backward, per_key * (length + products.ATTENTION_STEP), 3


def _image_probes() -> Iterator[Probe]:
    planar = _random(48, 192, 48, 48).requires_grad_()
    n, last = planar.numel(), planar.contiguous(memory_format=torch.channels_last)
    norm = torch.nn.BatchNorm2d(192, device="cuda", dtype=planar.dtype)
    pool = torch.nn.MaxPool2d(2)
    for family, layer, x, launches in (
        ("planar batch norm", norm, planar, 3),
        ("batch norm", norm, last, 3),
        ("pooling", pool, planar, 1),
    ):
        yield family, partial(layer, x), n, launches
        yield f"{family}'s gradient", _backward(layer(x), x), n, launches
    weight = _random(192, 192, 3, 3).contiguous(memory_format=torch.channels_last)
    for family, dtype in ("half", torch.bfloat16), ("tf32", torch.float32):
        convolve = partial(F.conv2d, last.detach().to(dtype), weight.to(dtype), padding=1)
        yield f"{family} convolutions", convolve, 2 * n * weight[0].numel(), 1


def _host_us() -> dict[str, float]:
    def wall_us(call: Call) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            call()
        return 1e4 * (time.perf_counter() - start)

    x = _random(1, 1, 64, 64).requires_grad_()
    matrix, compiled = x[0, 0].detach().requires_grad_(), torch.compile(torch.sin)
    calls: dict[str, Call] = {
        "op": lambda: x + x,
        "view": lambda: x.view(-1, 8),
        "product": lambda: matrix @ matrix,
        "cuDNN call": lambda: F.scaled_dot_product_attention(x, x, x),
        "launch": lambda: probes.nothing[(1,)](x),
        "compiled call": partial(compiled, x.detach()),
        "backward pass": _backward(x.sin(), x),
    }
    return {
        f"the host's {name}": sorted(wall_us(call) for _ in range(7))[3]
        for name, call in calls.items()
    }
