"""`kernel[grid](...)`, less the time that Triton takes to find the compiled kernel again."""

import functools
from typing import Any

import torch
from triton import JITFunction

_TRITONS_OWN = JITFunction.__init__.__globals__


def are_intercepted() -> bool:
    """Whether some tool has put its own `run` in place of Triton's, so as to see every launch."""
    return getattr(JITFunction.run, "__globals__", None) is not _TRITONS_OWN


def quick_launch(kernel: Any) -> Any:
    """Let a repeated launch skip specialising its arguments, which is most of a small call."""
    kernel.__class__ = _Remembering
    return kernel


class _Remembering(JITFunction):
    def __getitem__(self, grid: Any) -> Any:
        if are_intercepted() or type(grid) is not tuple:
            return super().__getitem__(grid)
        return functools.partial(self._launch, grid)

    def _launch(self, grid: tuple[int, ...], *args: Any, **named: Any) -> None:
        values, kinds = list(args), list(args)
        for place, x in enumerate(args):
            if type(x) is not int and isinstance(x, torch.Tensor):
                values[place] = address = x.data_ptr()
                kinds[place] = x.dtype, x.is_cuda, address % 16
        device = torch.cuda.current_device()
        if known := _slot(self.fn, device, grid, *kinds, **named):
            known[0](*values, *known[1], stream=torch._C._cuda_getCurrentRawStream(device))
        elif compiled := self.run(*args, grid=grid, warmup=False, **named):  # a hook may stop it
            rest = [named.get(each.name, each.default) for each in self.params[len(args) :]]
            known += compiled[(*grid, 1, 1)[:3]], rest


@functools.lru_cache(maxsize=4096, typed=True)
def _slot(*launch: Any, **named: Any) -> list[Any]:
    """Where the compiled kernel's launcher and its named arguments are kept, for this launch."""
    return []
