"""A rung of an op's ladder, and how `variant=` and `config=` choose one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from kernels.launches import quick_launch

Config = Mapping[str, int]


class Refused(ValueError):
    """A rung cannot serve this input, or this combination of knobs. Nothing was written."""


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    idea: str  # what this rung adds to the one before, in a sentence
    launcher: Callable[..., Any]  # takes the knobs as keyword arguments
    kernels: tuple[Any, ...]  # the @triton.jit functions that it launches, the main one first
    space: Mapping[str, tuple[int, ...]]
    defaults: Config

    def complete(self, config: Config | None) -> Config:
        """The defaults, overridden by `config`, whose knobs and values must be in the space."""
        if config is None:
            return self.defaults
        if not isinstance(config, Mapping):
            raise TypeError(f"config={config!r} is not a dict; try {dict(self.defaults)}")
        for knob, value in config.items():
            if knob not in self.space:
                raise ValueError(
                    f"{self.name} has no knob {knob!r}; its knobs are {', '.join(self.space)}"
                )
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if not whole or value not in self.space[knob]:
                raise ValueError(
                    f"{knob}={value!r} is not offered by {self.name}; "
                    f"try one of {', '.join(map(str, self.space[knob]))}"
                )
        return {knob: int(config.get(knob, default)) for knob, default in self.defaults.items()}


class Ladder(dict[str, Variant]):
    """An op's variants by name, from the plain algorithm to the tuned one."""

    def __init__(self, *rungs: Variant) -> None:
        super().__init__((rung.name, rung) for rung in rungs)
        self.top = rungs[-1]
        for rung in rungs:
            for kernel in rung.kernels:
                quick_launch(kernel)

    def __repr__(self) -> str:
        return "\n".join(f"{rung.name}: {rung.idea}" for rung in self.values())

    def request(
        self, variant: str | None, config: Config | None
    ) -> tuple[str | None, list[int] | None]:
        """Check a caller's choice, and spell it in types that a torch.library op can carry.

        A config with no variant tunes the top rung.
        """
        if variant is None and config is None:
            return None, None
        if variant is not None and not (isinstance(variant, str) and variant in self):
            raise ValueError(f"there is no variant {variant!r}; try one of {', '.join(self)}")
        rung = self.top if variant is None else self[variant]
        return rung.name, list(rung.complete(config).values())

    def launch(self, variant: str, knobs: Sequence[int], *args: Any) -> None:
        """Run the rung and the knobs that `request` returned."""
        rung = self[variant]
        rung.launcher(*args, **dict(zip(rung.defaults, knobs, strict=True)))
