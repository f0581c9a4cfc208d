"""`lab.explore`: a kernel's knobs and inputs, linked to its pictures, its costs and its timing."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ipywidgets

from lab.analysis.diagnosis import compare_trace
from lab.analysis.tracing.tracer import trace
from lab.subjects.launchers import OWN_INPUT, of_launcher, with_knobs
from lab.subjects.ops import find_op
from lab.subjects.subject import Control, Subject, label_of
from lab.views import theme
from lab.widgets import controls, pages
from lab.widgets.figure import FigureView, Panel
from lab.widgets.pages import Scene
from lab.widgets.timing_panel import TimingPanel
from lab.widgets.viewer import Viewer, explain, shared_cache


def explore(
    target: str | Callable[..., Any],
    /,
    *args: Any,
    variant: str | None = None,
    config: Mapping[str, Any] | None = None,
    view: str | None = None,
    workload: str | None = None,
    space: Mapping[str, Iterable[Any]] | None = None,
    reference: Callable[..., Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    workloads: Any = None,
    **kwargs: Any,
) -> "Explorer":
    """Sliders for a kernel, linked to pictures of its trace, its costs and its time on a GPU.

    `explore("histc", variant="global_atomics", bins=16, data="constant")` opens one of the lab's
    ops; the keywords are where its controls start.

    `explore(launch, x, y, space={"BLOCK": [32, 64, 128]})` opens your own launcher, which is
    called as `launch(x, y, **kwargs, **config)` on copies of the inputs. Without `space`, its
    parameters named like BLOCK, TILE, num_warps and num_stages get sliders. `reference(x, y)`
    gives the right answer, within `rtol` and `atol`, and `workloads` are larger inputs to time,
    all as in `lab.sweep`.

    `view`, `config` and `workload` choose the tab, the knobs and the timed input to start with.
    """
    op = find_op(target)
    if op is None:
        if not isinstance(config, Mapping | None):
            raise TypeError(f"config={config!r} is not a dict; try config={{'BLOCK': 128}}")
        timed = {OWN_INPUT: args} if workloads is None else workloads
        subject = of_launcher(target, timed, reference, rtol, atol)
        subject = with_knobs(subject, args, {**kwargs, **(config or {})}, space)
        advice = _sliders_advice(subject, len(args)) if space is None else ""
        return Explorer(subject, variant, None, view, workload, advice)
    judging = {"reference": reference, "rtol": rtol, "atol": atol, "workloads": workloads}
    for name, value in {"space": space, **judging}.items():
        if value is not None:
            raise TypeError(f"{name}= is for a launcher of your own; {op.name} brings its own")
    return Explorer(op.with_example(args, kwargs), variant, config, view, workload)


def _sliders_advice(subject: Subject, positional: int) -> str:
    """How to get the sliders that a launcher's parameters did not get by their names."""
    sliders = subject.ladder.top.space
    parameters = list(inspect.signature(subject.function).parameters.values())[positional:]
    left = [each for each in parameters if each.name not in sliders and type(each.default) is int]
    knobs = {each.name: each.default for each in left if each.name.isupper() or not sliders}
    if knobs:
        space = {name: [start, 2 * start or 1] for name, start in knobs.items()}
        return f"For a slider on {', '.join(knobs)}, list the values to try: space={space}."
    example = "space={'BLOCK': [64, 128]}"
    return (
        "" if sliders else f"For sliders, give the launcher knobs and list their values: {example}."
    )


def _weight(scene: Scene) -> int:
    """Roughly the bytes that a scene keeps alive."""
    launches = scene.trace.launches if scene.trace else ()
    lanes = sum(access.lanes.size + 50 for launch in launches for access in launch.accesses)
    held = sum(each.span * each.itemsize for launch in launches for each in launch.tensors.values())
    return 100_000 + 16 * lanes + 4 * held


_cached_scene = shared_cache(200_000_000, weigh=_weight)


class Explorer(Panel):
    """What `explore` returns. Its controls are ipywidgets: set a `.value` to move one."""

    def __init__(
        self,
        subject: Subject,
        variant: str | None = None,
        config: Mapping[str, Any] | None = None,
        view: str | None = None,
        workload: str | None = None,
        advice: str = "",
    ) -> None:
        self._subject = subject
        self._code = subject.code_hashes()
        self._scene: Scene | None = None  # while a move has not been traced
        self._moved_knob: str | None = None
        self._loading = True
        self._sliders: dict[str, dict[str, Any]] = {}  # each rung remembers its own

        views = [*subject.own_views, *pages.TRACE_VIEWS, "result"]
        self._viewer = Viewer(views, view or "tiling", {}, self._current_scene)
        self._timing = TimingPanel(subject, workload)
        self._rung = controls.dropdown("rung", options=list(subject.ladder))
        self._idea, self._knob_row = FigureView(), controls.row()
        self._inputs = {each.name: self._input(each) for each in subject.controls}
        self._pin = ipywidgets.ToggleButton(
            description="pin",
            icon="thumb-tack",
            tooltip="Keep this setting's picture and timing beside the next ones",
            layout={"width": "auto"},
        )
        super().__init__(
            [*[FigureView(theme.note(advice))] * bool(advice), *self._rows()],
            f"<explorer of {subject.name}>",
        )

        self._rung.observe(lambda change: self._refresh(), "value")
        self._timing.workload.observe(lambda change: self._refresh(), "value")
        self._pin.observe(self._pin_toggled, "value")
        if workload is None:
            self._follow_inputs()
        self.load(variant, config)
        if view is None:
            self._viewer.tabs.value = pages.first_view(self._current_scene())

    @property
    def controls(self) -> dict[str, Any]:
        """The ipywidgets by name: variant, the knobs, the inputs, view, program, pin and so on."""
        fixed = {"variant": self._rung, "view": self._viewer.tabs, "pin": self._pin}
        timed = {"workload": self._timing.workload}
        return self._viewer.pickers | fixed | timed | self._inputs | self._knobs()

    def load(self, variant: str | None = None, config: Mapping[str, Any] | None = None) -> None:
        """Move to a rung and its knobs in one step. As for the op, a lone config tunes the top."""
        subject = self._subject
        if subject.is_op and (variant, config) != (None, None):
            variant = str(subject.ladder.request(variant, config)[0])
            config = subject.ladder[variant].complete(config)
        variant = variant or self._rung.value
        if variant not in subject.ladder:
            raise ValueError(f"{subject.name} has no variant {variant!r}; leave variant= out")
        offered = dict(subject.ladder[variant].space)
        for name, value in (config or {}).items():
            if value not in offered.get(name, ()):
                raise ValueError(f"{name}={value!r} is not on a slider; they offer {offered}")
        self._loading = True
        self._rung.value = variant
        for name, value in (config or {}).items():
            self._knobs()[name].value = value
        self._loading = False
        self._refresh()

    def _rows(self) -> list[ipywidgets.Widget]:
        self._idea.layout.flex = "1"
        ladder = [controls.row([self._rung, self._idea])] if self._subject.is_op else []
        label = ipywidgets.Label("small input:")
        inputs = [controls.row([label, *self._inputs.values()])] if self._inputs else []
        self._timing.headline.children += (self._pin,)
        return [
            *ladder,
            self._knob_row,
            *inputs,
            self._timing.headline,
            self._viewer,
            self._timing.chart,
        ]

    def _input(self, control: Control) -> Any:
        widget = controls.selector(control.label, control.values, control.default)
        widget.observe(self._input_moved, "value")
        return widget

    def _knobs(self) -> dict[str, Any]:
        variant = self._rung.value
        if variant not in self._sliders:
            rung = self._subject.ladder[variant]
            self._sliders[variant] = {
                knob: controls.slider(knob, values, rung.defaults[knob])
                for knob, values in rung.space.items()
            }
            for slider in self._sliders[variant].values():
                slider.observe(self._knob_moved, "value")
        return self._sliders[variant]

    def _knob_moved(self, change: Any) -> None:
        if not self._loading:
            self._moved_knob = change.owner.description
            self._refresh()

    def _input_moved(self, change: Any) -> None:
        name = next(name for name, widget in self._inputs.items() if widget is change.owner)
        self._follow_inputs({**_values(self._inputs), name: change.old})
        self._refresh()

    def _follow_inputs(self, before: Mapping[str, Any] | None = None) -> None:
        """Time the workload that is like the small input, if that has become another one."""
        if (op := self._subject).is_op:
            like = op.workload_like(_values(self._inputs))
            if before is None or like is not op.workload_like(before):
                self._loading = True
                self._timing.workload.value = like.name
                self._loading = False

    def _pin_toggled(self, change: Any) -> None:
        self._pin.description = "unpin" if change.new else "pin"
        self._viewer.pin(change.new)
        self._timing.pin(change.new)

    def _refresh(self) -> None:
        if self._loading:
            return
        self._scene = None
        self._timing.clear()
        self._knob_row.children = tuple(self._knobs().values())
        self._idea.show(theme.note(self._subject.ladder[self._rung.value].idea))
        self._viewer.draw()

    def _current_scene(self) -> Scene:
        if self._scene is None:
            variant, config = self._rung.value, _values(self._knobs())
            scene = self._scene_of(variant, config, _values(self._inputs))
            self._timing.request(variant, config, self._moved_knob, _veto(scene))
            self._scene = scene
        return self._scene

    def _scene_of(self, variant: str, config: dict[str, Any], inputs: dict[str, Any]) -> Scene:
        named = [f"{name}={label_of(value)}" for name, value in (config | inputs).items()]
        setting = (variant, *named)

        def make() -> Scene:
            traced = trace(self._subject.example_call(variant, config, inputs))
            main = next((each.__name__ for each in self._subject.ladder[variant].kernels), "")
            try:
                check = self._subject.example_checker(inputs)
            except Exception as error:  # the reference's fault, so the picture stands
                return Scene(traced, setting, explain(error), main)
            return Scene(traced, setting, "", main, check and compare_trace(traced, check))

        try:
            self._subject = self._subject.refreshed()
            if (code := self._subject.code_hashes()) != self._code:
                self._code = code
                self._timing.forget(self._subject)
            return _cached_scene((self.model_id, *code.values(), setting), make)
        except Exception as error:  # raised in a callback, it would reach nobody
            return Scene(None, setting, explain(error))


def _values(widgets: Mapping[str, Any]) -> dict[str, Any]:
    return {name: widget.value for name, widget in widgets.items()}


def _veto(scene: Scene) -> str:
    """Why this setting should not run on a GPU. What the CPU cannot execute is no mistake."""
    findings = scene.trace.findings if scene.trace else ()
    if any(finding.kind != "unsupported" for finding in findings):
        return "a kernel with findings is not run on the GPU. Mend it first."
    if not findings and scene.comparison is not None and not scene.comparison.matches:
        return "a wrong result is not timed. Mend it first."
    return ""
