"""`kernel[grid](...)`, less the time that Triton takes to find the compiled kernel again."""

import functools
from typing import Any

import torch

from lab import executor


def run(
    kernel: Any,
    grid: tuple[int, ...],
    tensors: tuple[Any, ...],
    scalars: tuple[Any, ...],
    num_warps: int = 4,
    num_stages: int = 3,
) -> None:
    """Launch `kernel[grid](*tensors, *scalars)`. Any tensor but the first may be None.

    On a small input, specialising the arguments is most of the call, so a repeat skips that.
    """
    if executor.is_routing():
        kernel[grid](*tensors, *scalars, num_warps=num_warps, num_stages=num_stages)
        return
    addresses, kinds = [], []
    for x in tensors:
        address = None if x is None else x.data_ptr()
        addresses.append(address)
        kinds.append(None if address is None else (x.dtype, address % 16))
    device = tensors[0].get_device()
    known = _slot(kernel.fn, device, grid, scalars, num_warps, num_stages, *kinds)
    if known:
        known[0](*addresses, *scalars, stream=torch._C._cuda_getCurrentRawStream(device))
    else:
        compiled = kernel[grid](*tensors, *scalars, num_warps=num_warps, num_stages=num_stages)
        if compiled is not None:  # a user's hook may have stopped the launch
            known.append(compiled[(*grid, 1, 1)[:3]])


@functools.lru_cache(maxsize=4096)
def _slot(*launch: Any) -> list[Any]:
    """Where the launcher of the compiled kernel is kept, for these exact arguments."""
    return []
