"""Winning configs, written as Python."""

from collections.abc import Iterable

from lab.tuning.measurements import Config, Point

_LAUNCH_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def config_code(point: Point, subject: str) -> str:
    rung = "" if point.variant == subject else f"variant={point.variant!r}, "
    return f"{rung}config={dict(point.config)!r}"


def autotune_code(points: Iterable[Point], key: Iterable[str]) -> str:
    configs = dict.fromkeys(_triton_config(point.config) for point in points)
    return "\n".join(
        [
            "@triton.autotune(",
            "    configs=[",
            *(f"        {config}," for config in configs),
            "    ],",
            f"    key={[key] if isinstance(key, str) else list(key)!r},",
            "    # If the kernel adds to its output, name that in reset_to_zero.",
            ")",
        ]
    )


def _triton_config(config: Config) -> str:
    constants = {knob: value for knob, value in config.items() if knob not in _LAUNCH_OPTIONS}
    options = "".join(f", {knob}={config[knob]!r}" for knob in _LAUNCH_OPTIONS if knob in config)
    return f"triton.Config({constants!r}{options})"
