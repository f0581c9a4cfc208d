"""What a triton.autotune does around its trial runs."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from lab.executor.internals.launchers import run_config


def named_arguments(tuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(tuner.arg_names, args, strict=False), **kwargs)


def tuning_key(tuner: Any, named: Mapping[str, Any]) -> Hashable:
    """Launches that differ in this are tuned apart."""
    dtypes = [str(value.dtype) for value in named.values() if hasattr(value, "dtype")]
    return id(tuner), repr([named.get(name) for name in tuner.keys]), *dtypes


def zeroed_and_restored(tuner: Any) -> tuple[list[str], list[str]]:
    """The arguments that Triton's own hooks see to. A user's pre_hook replaces them both."""
    if tuner.user_defined_pre_hook:
        return [], []
    return tuner.reset_to_zero, [] if tuner.user_defined_post_hook else tuner.restore_value


def run_trial(tuner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """The last trial of a tuning, with the user's own hooks and none of Triton's."""
    named = named_arguments(tuner, args, kwargs) | config.all_kwargs()
    if tuner.user_defined_pre_hook:
        tuner.pre_hook(named)
    run_config(tuner, config, args, kwargs)
    if tuner.user_defined_post_hook:
        tuner.post_hook(named, exception=None)
    if tuner.user_defined_pre_hook:
        tuner.pre_hook(named, reset_only=True)
