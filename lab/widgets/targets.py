"""What an explorer explores: one of the lab's ops, or a user's own launcher."""

import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kernels.variants import Variant
from lab.analysis.comparison import Check, close_to
from lab.executor.jit import is_jitted
from lab.subjects import subject as subjects
from lab.subjects.fingerprint import fingerprint
from lab.subjects.ops.op import Control, Op
from lab.widgets.controls import label_of

OWN_INPUT = "small input"  # the workload of a launcher that is given none
# The sliders that a launcher gets unasked, by the names of its parameters.
USUAL_KNOBS = {
    r"(?i)(.*_)?(block|tile)(_.*)?": (16, 32, 64, 128, 256, 512, 1024),
    "num_warps": (1, 2, 4, 8, 16),
    "num_stages": (1, 2, 3, 4),
}


@dataclass(frozen=True)
class Rung:
    idea: str
    knobs: tuple[Control, ...]
    main_kernel: str = ""


@dataclass(frozen=True)
class Call:
    """One setting made ready to trace, on inputs of its own that it may overwrite."""

    run: Callable[[], Any]
    checker: Callable[[], Check] | None


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    rungs: Mapping[str, Rung]
    inputs: tuple[Control, ...]
    call: Callable[[str, Mapping[str, Any], Mapping[str, Any]], Call]  # rung, config and inputs
    code: Callable[[], Hashable]  # changes when the user edits the kernel
    subject: Callable[[], subjects.Subject]  # for timing
    op: Op | None = None


def of_op(op: Op, args: tuple[Any, ...], settings: Mapping[str, Any]) -> Target:
    """With `args`, the picture is of those, and `settings` are the op's other arguments."""
    inputs: tuple[Control, ...] = ()
    if args:
        own = subjects.moved((args, dict(settings)), "cpu")
    else:
        known = [control.name for control in op.controls]
        for name in settings.keys() - known:
            remedy = f"it has {', '.join(known)}, and knobs go in config={{'BLOCK': 256}}"
            raise TypeError(f"{op.name} has no setting {name!r}; {remedy}")
        inputs = tuple(
            starting_at(each, settings.get(each.name, each.default)) for each in op.controls
        )

    def call(variant: str, config: Mapping[str, Any], values: Mapping[str, Any]) -> Call:
        given, named = subjects.moved(own, "cpu") if args else (op.example(**values), {})
        run = functools.partial(op.function, *given, **named, variant=variant, config=config)
        return Call(run, None if args else functools.partial(op.checker, *given))

    rungs = {name: _rung(variant) for name, variant in op.ladder.items()}
    return Target(op.name, rungs, inputs, call, tuple, lambda: subjects.of_op(op), op)


def _rung(variant: Variant) -> Rung:
    knobs = (
        Control(knob, knob, tuple(values), variant.defaults[knob])
        for knob, values in variant.space.items()
    )
    return Rung(variant.idea, tuple(knobs), variant.kernels[0].__name__)


def of_launcher(
    launcher: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    space: Mapping[str, Iterable[Any]] | None,
    reference: Callable[..., Any] | None,
    rtol: float | None,
    atol: float | None,
    workloads: Any,
) -> Target:
    if is_jitted(launcher) or not callable(launcher):
        raise TypeError(
            "explore needs an op's name, or the Python function that launches a kernel, not a "
            f"{type(launcher).__name__}; try explore(launch, x), where launch calls "
            "kernel[grid](...)"
        )
    name = getattr(getattr(launcher, "func", launcher), "__name__", type(launcher).__name__)
    signature = inspect.signature(launcher)
    knobs = _knobs(signature, len(args), kwargs, space)
    fixed = {key: value for key, value in kwargs.items() if key not in knobs}
    try:
        signature.bind(*args, **fixed, **knobs)
    except TypeError as error:
        remedy = "give explore its arguments, and name in space= only knobs that it takes"
        raise TypeError(f"{name}{signature} cannot be called: {error}; {remedy}") from None
    own = subjects.moved((args, fixed), "cpu")

    def expected() -> Check:
        assert reference is not None
        return close_to(reference(*subjects.moved(own[0], "cpu")), rtol, atol)

    def call(variant: str, config: Mapping[str, Any], values: Mapping[str, Any]) -> Call:
        given, named = subjects.moved(own, "cpu")
        run = functools.partial(launcher, *given, **named, **config)
        return Call(run, expected if reference else None)

    def subject() -> subjects.Subject:
        timed = {OWN_INPUT: own[0]} if workloads is None else workloads
        return subjects.of_launcher(
            functools.partial(launcher, **fixed), timed, reference, rtol, atol
        )

    rungs = {name: Rung("", tuple(knobs.values()))}
    return Target(name, rungs, (), call, lambda: fingerprint(launcher), subject)


def starting_at(control: Control, value: Any) -> Control:
    """The control with `value` as its default, added to its values if need be."""
    value = tuple(value) if isinstance(value, list) else value
    for offered in control.values:
        if value in (offered, label_of(offered)):
            return replace(control, default=offered)
    if isinstance(value, str) or not isinstance(value, type(control.values[0])):
        choices = ", ".join(map(label_of, control.values))
        raise ValueError(f"{control.name}={value!r} is not offered; try one of {choices}")
    values = (*control.values, value)
    return replace(
        control, default=value, values=tuple(sorted(values)) if type(value) is int else values
    )


def _knobs(
    signature: inspect.Signature,
    positional: int,
    kwargs: Mapping[str, Any],
    space: Mapping[str, Iterable[Any]] | None,
) -> dict[str, Control]:
    parameters = list(signature.parameters.values())[positional:]
    starts = {each.name: each.default for each in parameters} | dict(kwargs)
    if space is None:
        space = dict(_usual_space(starts))
    if not isinstance(space, Mapping):
        raise TypeError(f"space={space!r} is not a dict; try space={{'BLOCK': [32, 64, 128]}}")
    knobs = {}
    for name, offered in space.items():
        listed = isinstance(offered, Iterable) and not isinstance(offered, str)
        if not (values := tuple(dict.fromkeys(offered)) if listed else ()):
            raise ValueError(f"space gives {name}={offered!r}; give a list of values to try")
        start = starts.get(name)
        knob = Control(name, name, values, start if start in values else values[0])
        given = name in kwargs and not isinstance(kwargs[name], list | tuple | range)
        knobs[name] = starting_at(knob, kwargs[name]) if given else knob
    return knobs


def _usual_space(starts: Mapping[str, Any]) -> Iterator[tuple[str, Iterable[Any]]]:
    """Knobs for a launcher that came with no space, from its parameters and their values."""
    for name, start in starts.items():
        usual = next((each for key, each in USUAL_KNOBS.items() if re.fullmatch(key, name)), None)
        if usual is None:
            continue
        if start is inspect.Parameter.empty:
            yield name, usual
        elif isinstance(start, list | tuple | range):
            yield name, start
        elif type(start) is int:
            yield name, sorted({*usual, start})
