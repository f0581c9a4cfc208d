"""Ops that are one kernel on a card, and several on a CPU, where they would count as several.

Where their values are made up anyway, they are swapped for an op that costs the same on both.
"""

import contextlib
import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.library import Library, fallthrough_kernel

from lab.runtime.shapes import is_large
from lab.runtime.virtual.machine import thread

Call = Callable[..., Any]

_KEY_NAME = "AutocastXLA"  # a dispatch key that is unused, and above autograd
_KEY = torch._C._dispatch_key_parse(_KEY_NAME)
_aten = torch.ops.aten


def as_on_cuda() -> AbstractContextManager[Any]:
    inside = contextlib.ExitStack()
    if thread.machine and thread.machine.sandbox and thread.machine.sandbox.is_active:
        _libraries()
        inside.enter_context(torch._C._IncludeDispatchKeyGuard(_KEY))
        inside.enter_context(torch._C._SetExcludeDispatchKeyGuard(_KEY, False))
    return inside


def _dropout(x: torch.Tensor, p: float, train: bool) -> Any:
    return _aten.native_dropout(x, p, True)[0] if train and 0 < p < 1 else x


def _rms_norm(x: torch.Tensor, shape: Any, weight: Any = None, eps: Any = None) -> Any:
    if thread.is_compiling:  # Inductor starts from its parts on either
        return _aten.rms_norm(x, shape, weight, eps)
    return _aten.layer_norm(x, shape, weight)


def _attention(
    q: Any, k: Any, v: Any, mask: Any = None, p: float = 0, is_causal: bool = False, **named: Any
) -> Any:
    """For dropout the CPU would take it apart. Its fused op refuses dropout only when it is run."""
    is_learnt = mask is not None and mask.requires_grad
    if not p or is_learnt or q.dim() != 4 or q.shape[-1] != v.shape[-1]:
        return _aten.scaled_dot_product_attention(q, k, v, mask, 0.0, is_causal, **named)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, q.new_zeros(()), -torch.inf)
    fused = _aten._scaled_dot_product_flash_attention_for_cpu
    return fused(q, k, v, p, is_causal, attn_mask=mask, scale=named.get("scale"))[0]


@functools.cache
def _libraries() -> tuple[Library, Library]:
    library, others = Library("aten", "IMPL"), Library("_", "IMPL")
    others.fallback(fallthrough_kernel, _KEY_NAME)
    for op, swapped in (
        (_aten.dropout.default, _dropout),
        (_aten.rms_norm.default, _rms_norm),
        (_aten.scaled_dot_product_attention.default, _attention),
    ):
        library.impl(op, functools.partial(_run, op, swapped), _KEY_NAME)
    return library, others


def _run(op: Call, swapped: Call, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(_KEY)):
        return (swapped if is_large(args[:1]) else op)(*args, **kwargs)  # type: ignore[arg-type]
