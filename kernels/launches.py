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
    """Let a repeated launch skip specialising its arguments, which is most of a small call.

    The kernel takes its tensors first, by position, under names that end in `_ptr`.
    """
    kernel.__class__ = _Remembering
    return kernel


class _Remembering(JITFunction):
    @functools.cached_property
    def _pointers(self) -> int:
        return sum(name.endswith("_ptr") for name in self.arg_names)

    def __getitem__(self, grid: Any) -> Any:
        if are_intercepted() or type(grid) is not tuple:
            return super().__getitem__(grid)

        def launch(*args: Any, **named: Any) -> None:
            device, scalars = torch._C._cuda_getDevice(), args[self._pointers :]
            key, addresses = [self.fn, device, grid, scalars, *named.items()], []
            for x in args[: self._pointers]:
                address = None if x is None else x.data_ptr()
                addresses.append(address)
                key.append(None if address is None else (x.dtype, x.is_cuda, address % 16))
            if known := _slot(*key):
                stream = torch._C._cuda_getCurrentRawStream(device)
                known[0](*addresses, *scalars, *known[1], stream=stream)
            elif compiled := self.run(*args, grid=grid, warmup=False, **named):  # None if hooked
                rest = [named.get(each.name, each.default) for each in self.params[len(args) :]]
                known += compiled[(*grid, 1, 1)[:3]], rest

        return launch


@functools.lru_cache(maxsize=4096)
def _slot(*launch: Any) -> list[Any]:
    """Where the compiled kernel's launcher and its named arguments are kept, for this launch."""
    return []
