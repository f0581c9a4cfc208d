"""The gradients of the row norm: one for each element of x, and a sum over rows for the weight."""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from lab.checks.comparison import Check, close_to
from lab.tuning.subjects.projects import row_norm
from lab.tuning.subjects.projects.project import Project, Steps, normal, step
from lab.tuning.subjects.workloads import Args, Workload, copy_floor, tensor_bytes


@triton.jit
def row_gradient(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    dweight_ptr: tl.tensor,
    cols: tl.tensor,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    scale = tl.load(scale_ptr + row)
    products = tl.zeros((BLOCK,), WIDE)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        at, inside = row * cols + col, col < cols
        dy = tl.load(dy_ptr + at, mask=inside, other=0.0).to(WIDE)
        x = tl.load(x_ptr + at, mask=inside, other=0.0).to(WIDE)
        weight = tl.load(weight_ptr + col, mask=inside, other=0.0).to(WIDE)
        products += dy * weight * x
    pull = scale * scale * tl.sum(products) / cols
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        at, inside = row * cols + col, col < cols
        dy = tl.load(dy_ptr + at, mask=inside).to(WIDE)
        x = tl.load(x_ptr + at, mask=inside).to(WIDE)
        weight = tl.load(weight_ptr + col, mask=inside).to(WIDE)
        tl.store(dx_ptr + at, scale * (dy * weight - pull * x), mask=inside)
        tl.atomic_add(dweight_ptr + col, dy * x * scale, mask=inside, sem="relaxed")


@triton.jit
def tile_gradient(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    dweight_ptr: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    ROWS: tl.constexpr,
    COPIES: tl.constexpr,
    BLOCK: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    dweight_ptr += tl.program_id(0) % COPIES * cols
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    scale = tl.load(scale_ptr + row, mask=row < rows, other=0.0)
    products = tl.zeros((ROWS, 1), WIDE)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        at, inside = row * cols + col, (row < rows) & (col < cols)
        dy = tl.load(dy_ptr + at, mask=inside, other=0.0).to(WIDE)
        x = tl.load(x_ptr + at, mask=inside, other=0.0).to(WIDE)
        weight = tl.load(weight_ptr + col, mask=col < cols, other=0.0).to(WIDE)
        products += tl.sum(dy * weight * x, 1, keep_dims=True)
    pull = scale * scale * products / cols
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)[None, :]
        at, inside = row * cols + col, (row < rows) & (col < cols)
        # This is their last use, so they need no place in the cache.
        dy = tl.load(dy_ptr + at, mask=inside, other=0.0, eviction_policy="evict_first").to(WIDE)
        x = tl.load(x_ptr + at, mask=inside, other=0.0, eviction_policy="evict_first").to(WIDE)
        weight = tl.load(weight_ptr + col, mask=col < cols).to(WIDE)
        tl.store(dx_ptr + at, scale * (dy * weight - pull * x), mask=inside)
        mine = tl.sum(dy * x * scale, 0, keep_dims=True)
        tl.atomic_add(dweight_ptr + col, mine, mask=col < cols, sem="relaxed")


def _launch(
    dy: Tensor, x: Tensor, weight: Tensor, scale: Tensor, *, kernel: Any, **config: int
) -> tuple[Tensor, Tensor]:
    dy, x, weight, scale = (each.contiguous() for each in (dy, x, weight, scale))
    rows, cols = x.shape
    dx, dweight = torch.empty_like(x), scale.new_zeros(config.get("COPIES", 1), cols)
    grid = (triton.cdiv(rows, config.get("ROWS", 1)),)
    sizes = (rows, cols) if "ROWS" in config else (cols,)
    kernel[grid](dy, x, weight, scale, dx, dweight, *sizes, WIDE=tl.float32, **config)
    return dx, dweight.sum(0) if len(dweight) > 1 else dweight[0]


def gradients(dy: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, ...]:
    """By autograd, in fp64."""
    x, weight = (each.detach().double().requires_grad_() for each in (x, weight))
    with torch.enable_grad():
        y = x * scale_of(x, eps)[:, None] * weight
    return torch.autograd.grad(y, (x, weight), dy.double())


def scale_of(x: Tensor, eps: float) -> Tensor:
    return (x.double().square().mean(1) + eps).rsqrt()


def _checker(dy: Tensor, x: Tensor, weight: Tensor, scale: Tensor) -> Check:
    dx, dweight = gradients(dy, x, weight, row_norm.EPS)
    # The sums of dweight reach several hundreds, and some cancel to almost nothing.
    return close_to((dx.to(x.dtype), dweight.float()), rtol=1e-2, atol=1e-5 * len(x) ** 0.5)


def _moved_bytes(args: Args, result: Any) -> int:
    return tensor_bytes(args, args[1])  # dx is like x; with no reference, there is no result yet


def _floor(args: Args, result: Any) -> Callable[[], Any]:
    return copy_floor(args, args[1])


def _inputs(device: str = "cpu") -> Args:
    x, weight = row_norm.inputs(device)
    _, dy, scale = normal(x.dtype, device, (1,), x.shape, (len(x),))
    return dy, x, weight, (scale if x.is_meta else scale_of(x, row_norm.EPS)).float()


_SPACE = {"BLOCK": (128, 1024, 2048), "num_warps": (4, 8)}
_DEFAULTS = {"BLOCK": 2048, "num_warps": 8}

ROW_NORM_BACKWARD = Project(
    name="row_norm_backward",
    steps=Steps(
        step(
            row_gradient,
            _launch,
            "A program for each row, which adds its part of the weight's gradient with atomics.",
            _SPACE,
            _DEFAULTS,
        ),
        step(
            tile_gradient,
            _launch,
            "Shorten the queues: sum several rows in registers, and add to one of several copies.",
            {"ROWS": (2, 4, 8), "COPIES": (1, 4, 16)} | _SPACE,
            {"ROWS": 4, "COPIES": 16} | _DEFAULTS,
        ),
    ),
    reference=None,
    exact_checker=_checker,
    floor=_floor,
    moved_bytes=_moved_bytes,
    build_example=_inputs,
    workloads=(Workload("long rows", _inputs, row_norm.ABOUT),),
)
