"""What the lab needs to know of an op in order to draw it, check it and time it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

import kernels
from kernels.variants import Ladder
from lab.analysis.comparison import Check

Args = tuple[Any, ...]  # a call's arguments, all positional


@dataclass(frozen=True)
class Control:
    """One thing that the explorer lets the reader change about the small input or the call."""

    name: str
    label: str
    values: tuple[Any, ...]
    default: Any


@dataclass(frozen=True, eq=False)
class Workload:
    """Inputs to time. On the CPU an op's own workloads shrink to a size that is quick to check."""

    name: str
    build: Callable[[str], Args]  # from "cuda" or "cpu"
    about: str = ""  # what it is on a GPU
    like: Mapping[str, Any] = field(default_factory=dict)  # the control values that it stands for


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    peer: Callable[..., Any]  # torch's own version, which takes the same arguments
    checker: Callable[..., Check]  # works out the right answer for these arguments, once
    floor: Callable[[Args, torch.Tensor], Callable[[], Any]]  # torch moving the same bytes
    moved_bytes: Callable[[Args, torch.Tensor], int]  # the least traffic that the op needs
    operations: Callable[[Args, torch.Tensor], int]  # and the least arithmetic
    controls: tuple[Control, ...]
    build_example: Callable[..., Args]  # takes every control by name
    workloads: tuple[Workload, ...]  # the first is the default
    own_views: tuple[str, ...] = ()  # views that make sense for this op alone

    @property
    def function(self) -> Callable[..., torch.Tensor]:
        return getattr(kernels, self.name)

    @property
    def ladder(self) -> Ladder:
        return kernels.VARIANTS[self.name]

    def example(self, **settings: Any) -> Args:
        """Small CPU arguments, the same each time. Controls left out keep their defaults."""
        defaults = {control.name: control.default for control in self.controls}
        for name in settings.keys() - defaults.keys():
            raise ValueError(f"{self.name} has no setting {name!r}; it has {', '.join(defaults)}")
        return self.build_example(**defaults | settings)

    def workload(self, name: str) -> Workload:
        for workload in self.workloads:
            if workload.name == name:
                return workload
        names = ", ".join(repr(workload.name) for workload in self.workloads)
        raise ValueError(f"{self.name} has no workload {name!r}; try one of {names}")

    def workload_like(self, settings: Mapping[str, Any]) -> Workload:
        """The workload that these control values call for, or else the default one."""
        fitting = [each for each in self.workloads if each.like.items() <= settings.items()]
        return max(fitting, key=lambda each: len(each.like), default=self.workloads[0])


def tensor_bytes(args: Args, result: Any) -> int:
    """The traffic of reading each input once and writing each output once."""
    outputs = result if isinstance(result, tuple | list) else (result,)
    return sum(each.nbytes for each in (*args, *outputs) if isinstance(each, torch.Tensor))
