"""What diff accepts, the shape of its result and its gradient, whichever rung runs."""

from typing import Any

import torch

from kernels import checks
from kernels.dispatch import Operator
from kernels.indexing import memory_order
from kernels.ops.diff import LADDER, launch_fastest
from kernels.outputs import Blank, check_no_partial_overlap, check_out, deliver
from kernels.variants import Config

_COMPLEX = (torch.complex32, torch.complex64, torch.complex128)
_DTYPES = (*checks.FLOATS, *checks.INTEGERS, torch.bool, *_COMPLEX)


def diff(
    input: torch.Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: torch.Tensor | None = None,
    append: torch.Tensor | None = None,
    *,
    out: torch.Tensor | None = None,
    variant: str | None = None,
    config: Config | None = None,
) -> torch.Tensor:
    """The n-th forward difference along `dim`, as `torch.diff`.

    `variant` names a rung of `VARIANTS["diff"]`, and `config` sets its knobs.
    """
    checks.check_tensor("diff", "input", input)
    n, dim = checks.whole_number("diff", "n", n), checks.whole_number("diff", "dim", dim)
    choice = LADDER.request(variant, config)
    rank = input.dim()
    if rank == 0:
        raise RuntimeError("diff expects input to be at least one-dimensional; use .reshape(1)")
    if n < 0:
        raise RuntimeError(f"diff: order must be non-negative but got {n}; pass n=0 or more")
    has_ends = prepend is not None or append is not None
    if (n > 0 or has_ends) and not -rank <= dim < rank:
        raise IndexError(f"diff: dim={dim} is out of range; choose from {-rank} to {rank - 1}")
    dim %= rank
    if has_ends:
        _check_end("prepend", prepend, input, dim)
        _check_end("append", append, input, dim)

    if n == 0:  # nothing to subtract, and torch leaves the ends off
        if out is None:
            return input.clone()
        check_out("diff", out, input, input.dtype, casts=False)
        return deliver("diff", input.clone(), out)
    if has_ends:
        input = torch.cat([part for part in (prepend, input, append) if part is not None], dim)
    checks.check_dtype("diff", input.dtype, _DTYPES)
    if out is not None:
        check_out("diff", out, input, input.dtype, casts=True)
        if n == 1 and (kept := input.shape[dim] - 1) > 0:
            operands = input.narrow(dim, 0, kept), input.narrow(dim, 1, kept)
            check_no_partial_overlap("diff", out, *operands)
    return _DIFF(input, n, dim, *choice, out=out)


def _check_end(name: str, end: torch.Tensor | None, input: torch.Tensor, dim: int) -> None:
    if end is None:
        return
    checks.check_tensor("diff", name, end)
    checks.check_same_device("diff", name, end, input)
    others = [axis for axis in range(input.dim()) if axis != dim]
    if end.dim() != input.dim() or any(end.shape[axis] != input.shape[axis] for axis in others):
        raise RuntimeError(
            f"diff: {name} has shape {tuple(end.shape)}; give it the input's shape, "
            f"{tuple(input.shape)}, on every axis but {dim}"
        )


def _blank(x: torch.Tensor, n: int, dim: int, *choice: Any) -> Blank:
    shape = list(x.shape)
    shape[dim] = shape[dim] - n if shape[dim] > n else 0
    return Blank(shape, x.dtype, memory_order(x))


def _fill(out: torch.Tensor, x: torch.Tensor, n: int, dim: int, variant: Any, knobs: Any) -> None:
    if order := memory_order(out):  # a transposed input is read in the order in which it lies
        x, out, dim = x.permute(order), out.permute(order), order.index(dim)
    if variant is None:
        launch_fastest(x, out, n, dim)
    else:
        LADDER.launch(variant, knobs, x, out, n, dim)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, n, ctx.dim, *ctx.choice = inputs
    ctx.n = n if n < x.shape[ctx.dim] else x.shape[ctx.dim]


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    # The transpose of a difference is the difference of the zero-padded gradient, negated.
    padding = [0, 0] * (grad.dim() - 1 - ctx.dim) + [ctx.n, ctx.n]
    padded = torch.constant_pad_nd(-grad if ctx.n % 2 else grad, padding)
    return _DIFF(padded, ctx.n, ctx.dim, *ctx.choice), None, None, None, None


def _jvp(ctx: Any, tangent: torch.Tensor, *others: None) -> torch.Tensor:
    return _DIFF(tangent, ctx.n, ctx.dim, *ctx.choice)


_DIFF = Operator(
    "diff(Tensor input, SymInt n, int dim, str? variant, int[]? knobs) -> Tensor", _blank, _fill
)
_DIFF.differentiate(_remember, _backward, _jvp)
