"""Teaches autograd and vmap an op, from inside the dispatcher, where torch's own ops learn it.

Whatever reaches the op by any route, a compiled or exported graph included, then gets the same
rules. torch.library.register_autograd would drop forward mode's tangents without a word.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction


def autograd_kernel(
    op: Any,
    remember: Callable[..., None],
    backward: Callable[..., Any],
    jvp: Callable[..., Any],
) -> Callable[..., torch.Tensor]:
    """The op's kernel for the Autograd key, from the parts of an autograd.Function."""

    def below(keys: torch.DispatchKeySet, *args: Any) -> torch.Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & torch._C._after_autograd_keyset, *args)

    # A Function turns both modes off, but an outer transform of torch.func still needs them.
    def forward(ctx: Any, *args: Any) -> torch.Tensor:
        *args, (keys, reverse_mode, forward_mode) = args  # type: ignore[assignment]
        with torch.set_grad_enabled(reverse_mode), forward_ad._set_fwd_grad_enabled(forward_mode):
            result = below(keys, *args)
        remember(ctx, args, result)
        return result

    def tangent(ctx: Any, *tangents: Any) -> torch.Tensor:
        with forward_ad._set_fwd_grad_enabled(True):
            return jvp(ctx, *tangents[:-1])

    def gradients(ctx: Any, grad: torch.Tensor) -> tuple[Any, ...]:
        return *backward(ctx, grad), None

    parts: dict[str, Any] = {"forward": forward, "jvp": tangent, "backward": gradients}
    members = {name: staticmethod(part) for name, part in parts.items()}
    function: Any = type(op._opname, (_SingleLevelFunction,), members)

    def kernel(keys: torch.DispatchKeySet, *args: Any) -> torch.Tensor:
        reverse_mode = torch.is_grad_enabled()
        with enable_single_level_autograd_function():
            return function.apply(*args, (keys, reverse_mode, forward_ad._is_fwd_grad_enabled()))

    return kernel


def vmap_rule(op: Any, batched: Callable[..., torch.Tensor] | None) -> Callable[..., Any]:
    """`batched` takes the op's arguments with a batch axis in front of every tensor.

    Without it, the op is called once for each sample.
    """

    def rule(info: Any, axes: Any, *args: Any) -> tuple[torch.Tensor, int]:
        def in_front(x: Any, axis: int | None) -> Any:
            if not isinstance(x, torch.Tensor):
                return x
            return x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)

        def sample(pick: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
            return op(*(pick(x) if isinstance(x, torch.Tensor) else x for x in batch))

        batch = list(map(in_front, args, axes))
        if batched is not None:
            return batched(*batch), 0
        if info.batch_size == 0:  # a sample of zeros shows the shape, and keeps autograd's graph
            return sample(lambda x: x.sum(0, dtype=x.dtype))[None][:0], 0
        return torch.stack([sample(operator.itemgetter(k)) for k in range(info.batch_size)]), 0

    return rule
