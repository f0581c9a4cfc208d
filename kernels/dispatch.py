"""Makes a pair of functions into a torch op, and finds the cheapest way to call it."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from kernels.hardware import executor
from kernels.launches import are_intercepted
from kernels.outputs import Blank, coincides, deliver, overlaps
from kernels.transforms import autograd_kernel, vmap_rule

_LIBRARY = torch.library.Library("kernel_lab", "DEF")
_NOT_TENSORS = frozenset((int, float, type(None)))  # quicker to rule out than by isinstance


class Operator:
    """An op whose first argument is a tensor, and whose arguments are already checked.

    `blank(*args)` describes the result, and `fill(out, *args)` launches the kernels that write
    it. An `elementwise` op may write over its own input. `batched` serves vmap in one call.
    """

    def __init__(
        self,
        schema: str,
        blank: Callable[..., Blank],
        fill: Callable[..., None],
        *,
        elementwise: bool = False,
        batched: Callable[..., torch.Tensor] | None = None,
    ) -> None:
        self.name = _LIBRARY.define(schema)
        self.blank, self.fill, self.elementwise = blank, fill, elementwise
        self.registered = getattr(torch.ops.kernel_lab, self.name).default
        _LIBRARY.impl(self.name, self._compute, "CompositeExplicitAutograd")
        torch.library.register_fake(self.registered, self._allocate, lib=_LIBRARY)
        rule = vmap_rule(self.registered, batched)
        torch.library.register_vmap(self.registered, rule, lib=_LIBRARY)

    def differentiate(
        self, remember: Callable[..., None], backward: Callable[..., Any], jvp: Callable[..., Any]
    ) -> None:
        """Give the op derivatives, as an autograd.Function whose setup_context is `remember`."""
        kernel = autograd_kernel(self.registered, remember, backward, jvp)
        _LIBRARY.impl(self.name, kernel, "Autograd", with_keyset=True)

    def __call__(self, *args: Any, out: torch.Tensor | None = None) -> torch.Tensor:
        if out is not None:
            return self._write(out, args)
        if not is_plain_call(*args):
            return self.registered(*args)
        return self._compute(*args)  # the dispatcher would cost as much again as all the checks

    def _allocate(self, *args: Any) -> torch.Tensor:
        return self.blank(*args).allocate(args[0])

    def _compute(self, *args: Any) -> torch.Tensor:
        return launch_on_device(self.name, self.fill, self._allocate(*args), *args)

    def _write(self, out: torch.Tensor, args: tuple[Any, ...]) -> torch.Tensor:
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        if torch.is_grad_enabled() and any(x.requires_grad for x in (out, *tensors)):
            raise RuntimeError(
                f"{self.name}: out= does not support automatic differentiation, but an argument "
                "requires grad; drop out=, or detach the argument"
            )
        if not self._fits(out, args, tensors):
            return deliver(self.name, self(*args), out)
        torch.autograd.graph.increment_version(out)
        return launch_on_device(self.name, self.fill, out, *args)

    def _fits(self, out: torch.Tensor, args: tuple[Any, ...], tensors: list[torch.Tensor]) -> bool:
        """Whether the kernels can write straight into `out`."""
        if not is_plain_call(out, *tensors) or not out.is_contiguous():
            return False
        if out.is_inference() and not torch.is_inference_mode_enabled():
            return False  # torch's copy raises the error
        shape, dtype, _ = self.blank(*args)
        apart = all(
            not overlaps(out, x) or (self.elementwise and coincides(out, x)) for x in tensors
        )
        return apart and out.dtype == dtype and out.shape == tuple(shape)


def launch_on_device(
    op: str, fill: Callable[..., None], out: torch.Tensor, *args: Any
) -> torch.Tensor:
    """Call `fill(out, *args)` so that its kernels run where `out` is."""
    if not out.numel():
        return out
    if out.is_cuda:
        if not are_intercepted() and out.get_device() == torch._C._cuda_getDevice():
            fill(out, *args)
        else:
            with torch.cuda.device(out.device):  # Triton launches on the current device
                fill(out, *args)
    elif out.is_cpu or out.is_meta:  # meta comes only from a compile report, which runs nothing
        with executor().executing():
            fill(out, *args)
    else:
        raise NotImplementedError(
            f"{op} has no kernel for {out.device}; move the tensors to 'cuda' or 'cpu'"
        )
    return out


def is_plain_call(*args: Any) -> bool:
    """Whether the tensors are just their memory, and no part of torch is watching the call."""
    if torch.compiler.is_compiling():
        return False
    for x in args:
        if type(x) in _NOT_TENSORS:
            continue
        if isinstance(x, torch.Tensor) and (
            type(x) is not torch.Tensor
            or (x.requires_grad and torch.is_grad_enabled())
            or x.is_meta
            or not torch._C._has_storage(x)
            or x.is_neg()
            or x.is_conj()
        ):
            return False
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._autograd._profiler_enabled()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )
