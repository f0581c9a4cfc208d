"""Complex input. Only the top rung takes it, which keeps the other kernels short."""

import torch
import triton
import triton.language as tl

from kernels.variants import Refused


def refuse_complex(rung: str, x: torch.Tensor) -> None:
    if x.is_complex():
        raise Refused(f"{rung} does not take {x.dtype}; use variant='fused_orders'")


@triton.jit
def complex_difference(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Lanes hold real and imaginary parts in turn.

    torch computes a + (-1 + 0i) * b, so an infinite part of b makes the other part NaN.
    """
    real, imag = tl.split(b.reshape(b.shape[0] // 2, 2))
    return a + tl.interleave(-1.0 * real - 0.0 * imag, -1.0 * imag + 0.0 * real)
