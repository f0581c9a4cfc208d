"""Fits the gradient's weights into fp16, whose products run at twice the rate of tf32's.

A sample sets their scale. A weight that still does not fit is treated as a close pair's, so a poor
sample costs time and never accuracy.
"""

import triton
import triton.language as tl

from kernels.ops.euclidean_dist.shares import weights_of
from kernels.ops.euclidean_dist.tiles import load_points

SMALLEST, LARGEST = tl.constexpr(2.0**-14), tl.constexpr(65504.0)  # with all 11 bits
TYPICAL = tl.constexpr(64.0)  # above the middle, since weights near 0 are commoner than huge ones
SAMPLES = tl.constexpr(256)


@triton.jit
def scale_for_weights(
    distances_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    distances_strides: tl.tuple,
    grad_strides: tl.tuple,
    batch: tl.tensor,
    n: tl.tensor,
    m: tl.tensor,
) -> tl.tensor:
    """What makes the geometric mean of some scattered weights TYPICAL."""
    k = tl.arange(0, SAMPLES).to(tl.int64)
    rows, cols = k * n // SAMPLES, k * 40503 % 65536 * m >> 16
    distances = load_points(distances_ptr, distances_strides, batch, rows, cols, rows < n)
    grad = load_points(grad_ptr, grad_strides, batch, rows, cols, rows < n)
    exponents = tl.log2(tl.abs(weights_of(grad, distances)))
    usable = tl.abs(exponents) < float("inf")
    mean = tl.sum(tl.where(usable, exponents, 0.0)) / tl.maximum(tl.sum(usable.to(tl.int32)), 1)
    return TYPICAL * tl.exp2(-mean)


@triton.jit
def fits_fp16(weights: tl.tensor) -> tl.tensor:
    return (weights == 0) | ((tl.abs(weights) >= SMALLEST) & (tl.abs(weights) <= LARGEST))
