"""A user's kernel, with a launcher that can go wrong in every way that a sweep must survive."""

import os
import signal
import time

import torch
import triton
import triton.language as tl


@triton.jit
def twice(x):
    return 2 * x


@triton.jit(debug=True)
def double_kernel(x_ptr, out_ptr, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + index, mask=index < n)
    if FAULT == "assert":
        tl.device_assert(index < 0, "planted")
    if FAULT == "triples":
        x = 1.5 * x
    if FAULT == "skips":
        n = n - 1
    tl.store(out_ptr + index, twice(x), mask=index < n)


def double(x, BLOCK=128, num_warps=4, fault=None):
    if fault == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "hangs":
        time.sleep(600)
    if fault == "raises":
        raise KeyError("<b>planted</b>")
    out = torch.empty_like(x)
    grid = (triton.cdiv(len(x), BLOCK),)
    double_kernel[grid](x, out, len(x), fault, BLOCK, num_warps=num_warps)
    return out


def doubled(x):
    return 2 * x


def ramp(device):
    return (torch.arange(1.0, 1001.0, device=device),)


DOUBLING = {"reference": doubled, "workloads": ramp}
