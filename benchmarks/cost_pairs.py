"""The kernel and config pairs that benchmarks.costs compares. Run alone, it launches each once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl

import kernels


@triton.jit
def strided_copy(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    read_step: tl.tensor,
    write_step: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index < n
    x = tl.load(x_ptr + index * read_step, mask=inside)
    tl.store(out_ptr + index * write_step, x, mask=inside)


@triton.jit
def gather(x_ptr: tl.tensor, index_ptr: tl.tensor, out_ptr: tl.tensor, BLOCK: tl.constexpr) -> None:
    lanes = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + lanes, tl.load(x_ptr + tl.load(index_ptr + lanes)))


@triton.jit
def transpose(x_ptr: tl.tensor, out_ptr: tl.tensor, n: tl.tensor, TILE: tl.constexpr) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inside = (rows < n) & (cols < n)
    tile = tl.load(x_ptr + rows * n + cols, mask=inside)
    tl.store(out_ptr + cols * n + rows, tile, mask=inside)


@triton.jit
def matmul(
    a_ptr: tl.tensor, b_ptr: tl.tensor, out_ptr: tl.tensor, n: tl.tensor, TILE: tl.constexpr
) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    cols = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, n, 32):
        inner = start + tl.arange(0, 32)
        a = tl.load(a_ptr + rows * n + inner[None, :])
        b = tl.load(b_ptr + inner[:, None] * n + cols)
        total = tl.dot(a, b, total)
    tl.store(out_ptr + rows * n + cols, total)


def sample(device: str, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """The same values, from 0 to 1000, on either device."""
    values = 1000 * torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values.to(dtype).to(device)


def run_copy(
    device: str,
    n: int = 2**16,
    read_step: int = 1,
    write_step: int = 1,
    skip: int = 0,
    dtype: torch.dtype = torch.float32,
    block: int = 1024,
) -> None:
    x = sample(device, skip + n * read_step, dtype=dtype)[skip:]
    out = x.new_zeros(n * write_step)
    strided_copy[(triton.cdiv(n, block),)](x, out, n, read_step, write_step, BLOCK=block)


def run_gather(device: str) -> None:
    index = sample(device, 2**16, dtype=torch.int32)
    gather[(256,)](sample(device, 1000), index, torch.empty(2**16, device=device), BLOCK=256)


def run_transpose(device: str, n: int, tile: int) -> None:
    x = sample(device, n, n)
    transpose[(triton.cdiv(n, tile),) * 2](x, torch.empty_like(x), n, TILE=tile)


def run_matmul(device: str, tile: int, stages: int) -> None:
    x, out = sample(device, 512, 512, dtype=torch.float16), torch.empty(512, 512, device=device)
    matmul[(512 // tile,) * 2](x, x, out, 512, TILE=tile, num_stages=stages)


def op(
    function: Callable[..., Any], *shapes: tuple[int, ...], dtype: Any = torch.float32, **kw: Any
) -> Callable[[str], Any]:
    return lambda device: function(*(sample(device, *shape, dtype=dtype) for shape in shapes), **kw)


histc = partial(kernels.histc, bins=100, min=0, max=1000)
PAIRS: dict[str, Callable[[str], Any]] = {
    "contiguous": run_copy,
    "odd length": partial(run_copy, n=2**16 - 1),
    "one element off alignment": partial(run_copy, skip=1),
    "reads every 2nd": partial(run_copy, read_step=2),
    "reads every 3rd, fp16": partial(run_copy, read_step=3, dtype=torch.float16),
    "reads every 32nd": partial(run_copy, n=2**14, read_step=32),
    "writes every 5th, fp64": partial(run_copy, write_step=5, dtype=torch.float64),
    "BLOCK=16, smaller than a warp": partial(run_copy, n=2**12, read_step=2, block=16),
    "random indices": run_gather,
    "256², TILE=32": partial(run_transpose, n=256, tile=32),
    "250², TILE=16": partial(run_transpose, n=250, tile=16),
    "fp16, TILE=64, 1 stage": partial(run_matmul, tile=64, stages=1),
    "fp16, TILE=128, 3 stages": partial(run_matmul, tile=128, stages=3),
    "diff, last axis": op(kernels.diff, (256, 512), variant="row_tiles"),
    "diff, first axis": op(kernels.diff, (256, 512), dim=0, variant="flat_grid"),
    "diff, n=3": op(kernels.diff, (2**16,), n=3, variant="fused_orders"),
    "diag of a matrix": op(kernels.diag, (512, 512), variant="fill_then_scatter"),
    "diag of a vector": op(kernels.diag, (512,), variant="one_pass"),
    "gcd, int32": op(kernels.gcd, (2**14,), (2**14,), dtype=torch.int32, variant="float_quotients"),
    "histc, 100 bins": op(histc, (2**15,), variant="global_atomics"),
    "histc, 4 bins": op(histc, (2**15,), bins=4, variant="global_atomics"),
    "histc, 1,000 bins": op(histc, (2**15,), bins=1000, variant="global_atomics"),
    "histc, a table declared in PTX": op(histc, (2**16,), variant="shared_counters"),
    "distances, direct": op(kernels.euclidean_dist, (128, 32), (192, 32), variant="direct_tiles"),
}

if __name__ == "__main__":
    for run in PAIRS.values():
        run("cuda")
    torch.cuda.synchronize()
