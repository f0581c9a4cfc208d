"""Runs every variant on ragged inputs, for NVIDIA's compute-sanitizer to watch.

compute-sanitizer --tool memcheck python -m benchmarks.sanitize
compute-sanitizer --tool racecheck python -m benchmarks.sanitize
"""

import os
from contextlib import ExitStack
from typing import Any
from unittest import mock

import torch

import kernels
from benchmarks.op_workloads import ALWAYS, clustered, near_copies, normal, pairs

# N, M and D for each path of the gradient, and the constants that make so small a call take it.
BY_DOT = {"fast.MIN_GRADIENT_WORK": ALWAYS, "fast.MIN_WORK": ALWAYS}
LARGE: dict[str, Any] = BY_DOT | {
    "fast.gradient_by_dot.LARGE_TILE_START": 0,
    "anchors.MIN_WORK": 0,
    "anchors.MIN_ROWS": 0,
}
GRADIENTS: dict[tuple[int, int, int], dict[str, Any]] = {
    (301, 294, 3): {},
    (37, 30, 40): {},
    (301, 294, 70): BY_DOT,
    (250, 123, 256): LARGE,
    (256, 240, 128): LARGE,
}


def differentiate(n: int, m: int, depth: int, dtype: torch.dtype) -> None:
    x = clustered(n, depth, 3)[0].to(dtype).requires_grad_()
    with ExitStack() as stack:
        for name, value in GRADIENTS[n, m, depth].items():
            stack.enter_context(mock.patch(f"kernels.ops.euclidean_dist.{name}", value))
        kernels.euclidean_dist(x, x[:m] + 1e-3).backward(normal(n, m, dtype=dtype))


def main() -> None:
    # Otherwise a stray access would land, unseen, inside the allocator's own large blocks.
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    repeated = normal(2, 40).repeat(35, 1)
    calls: dict[str, list[tuple[Any, ...]]] = {
        "diff": [(normal(37, 131), 2), (normal(37, 131), 1, 0)],
        "diag": [(normal(67), 2), (normal(300, 290), -3)],
        "gcd": [pairs(1100), pairs(1100, dtype=torch.int8)],
        "histc": [(normal(9001), 20, -2, 2), (normal(9001), 1000, -2, 2)],
        "euclidean_dist": [clustered(70, 40, 3), near_copies(70, 40), (repeated, repeated)],
    }
    for op, variants in kernels.VARIANTS.items():
        for variant in (None, *variants):
            for args in calls[op]:
                getattr(kernels, op)(*args, variant=variant)
            torch.cuda.synchronize()
            print(op, variant or "default", flush=True)
    for length in 9001, 1_700_001:  # few values for each bin, and many
        kernels.histc(normal(length), 50_000, -2, 2)
    for dim in 0, 1:
        kernels.diff(normal(2051, 4112), 3, dim)
    kernels.euclidean_dist(*near_copies(20, 2100))
    x = normal(37, 131).requires_grad_()
    kernels.diff(x, 2, prepend=x[:, :1], append=x[:, :3]).sum().backward()
    for shape in GRADIENTS:
        for dtype in torch.float32, torch.float16, torch.float64:
            differentiate(*shape, dtype)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
