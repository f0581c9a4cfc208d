"""Fits the gradient's weights into fp16, whose products run at twice the rate of tf32's.

A sample sets their scale. A weight that still does not fit is treated as a close pair's, so a poor
sample costs time and never accuracy.
"""

import triton
import triton.language as tl

from kernels.ops.euclidean_dist.shares import weights_of
from kernels.ops.euclidean_dist.tiles import load_points

SMALLEST, LARGEST = tl.constexpr(2.0**-14), tl.constexpr(65504.0)  # with all 11 bits
TOP = tl.constexpr(4096.0)  # leaves room for weights 16 times the largest of the sample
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
    """What brings the largest of some scattered weights to TOP."""
    k = tl.arange(0, SAMPLES).to(tl.int64)
    rows, cols = k * n // SAMPLES, (k + 1) * 40503 % 65536 * m >> 16  # seldom on the diagonal
    distances = load_points(distances_ptr, distances_strides, batch, rows, cols, rows < n)
    grad = load_points(grad_ptr, grad_strides, batch, rows, cols, rows < n)
    sizes = tl.abs(weights_of(grad, distances))
    largest = tl.max(tl.where(sizes < float("inf"), sizes, 0.0))
    return TOP / tl.where(largest > 0, largest, 1.0)


@triton.jit
def fits_fp16(weights: tl.tensor) -> tl.tensor:
    return (weights == 0) | ((tl.abs(weights) >= SMALLEST) & (tl.abs(weights) <= LARGEST))
