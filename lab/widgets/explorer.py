"""`lab.explore`: a kernel's config and inputs, linked to its pictures, its costs and its timing."""

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ipywidgets
from IPython import get_ipython

from lab.checks.comparison import like_reference
from lab.perf.forecast.results import Advice
from lab.runtime.records import Trace
from lab.tools.check import check
from lab.tools.compare import Comparison, compare_apart, compare_trace
from lab.tools.trace import trace
from lab.tuning.measurements import Point, Trial
from lab.tuning.subjects.built_in import find_op
from lab.tuning.subjects.launchers import of_launcher, with_params
from lab.tuning.subjects.subject import Control, Subject, label_of
from lab.tuning.subjects.workloads import OWN_INPUT, Workload
from lab.tuning.times import Times
from lab.views import theme
from lab.views.frames import Frames
from lab.widgets import controls, pages
from lab.widgets.advice import AdviceButton
from lab.widgets.figure import FigureView, Panel
from lab.widgets.saved_explorer import explorer_frames
from lab.widgets.scenes import Scene, Stops, Timed
from lab.widgets.show import show
from lab.widgets.stopping import stoppable
from lab.widgets.timing_panel import TimingPanel
from lab.widgets.viewer import Viewer, explain, shared_cache

LIKE_THE_PICTURE = "like the picture"  # the timed workload, where none of the op's own is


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

    `view`, `config` and `workload` choose the tab, the config and the timed input to start with.
    """
    op = find_op(target)
    if op is None:
        if not isinstance(config, Mapping | None):
            raise TypeError(f"config={config!r} is not a dict; try config={{'BLOCK': 128}}")
        timed = {OWN_INPUT: args} if workloads is None else workloads
        subject = of_launcher(target, timed, reference, rtol, atol)
        subject = with_params(subject, args, {**kwargs, **(config or {})}, space)
        advice = _sliders_advice(subject, len(args)) if space is None else ""
        return Explorer(subject, variant, None, view, workload, advice)
    judging = {"reference": reference, "rtol": rtol, "atol": atol, "workloads": workloads}
    for name, value in {"space": space, **judging}.items():
        if value is not None:
            raise TypeError(f"{name}= is for a launcher of your own; {op.name} brings its own")
    return Explorer(op.with_example(args, kwargs), variant, config, view, workload)


def _sliders_advice(subject: Subject, positional: int) -> str:
    """How to get the sliders that a launcher's parameters did not get by their names."""
    sliders = subject.variants.top.space
    parameters = list(inspect.signature(subject.function).parameters.values())[positional:]
    left = [each for each in parameters if each.name not in sliders and type(each.default) is int]
    params = {each.name: each.default for each in left if each.name.isupper() or not sliders}
    if params:
        space = {name: [start, 2 * start or 1] for name, start in params.items()}
        return f"For a slider on {', '.join(params)}, list the values to try: space={space}."
    example = "space={'BLOCK': [64, 128]}"
    return "" if sliders else f"For sliders, list the values of its parameters: {example}."


_cached_scene = shared_cache(200_000_000, weigh=lambda scene: scene.weight)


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
        self._subject, self._times = subject, Times(subject)
        self._code, self._edits = subject.code_hashes(), 0
        self._chosen = workload and subject.workload(workload).name  # else it follows the picture
        self._scene: Scene | None = None  # while a move has not been traced
        self._moved_param: str | None = None
        self._loading = True
        self._sliders: dict[str, dict[str, Any]] = {}  # each variant remembers its own

        views = [*subject.own_views, *pages.TRACE_VIEWS, "result", "time"]
        self._viewer = Viewer(views, view or "tiling", {}, self._current_scene, self._time_scene)
        self._timing = TimingPanel(subject, self._viewer.dim_tabs)
        names = [LIKE_THE_PICTURE] if subject.is_op else []
        names += [each.name for each in subject.workloads]
        self._workload = controls.dropdown("timed on", options=names)
        self._variant = controls.dropdown("variant", options=list(subject.variants))
        self._idea, self._param_row = FigureView(), controls.row()
        self._inputs = {each.name: self._input(each) for each in subject.controls}
        self._pin = ipywidgets.ToggleButton(
            description="pin",
            icon="thumb-tack",
            tooltip="Keep this setting's picture and timing beside the next ones",
            layout={"width": "auto"},
        )
        self.check_button = controls.button("check other inputs", "Run lab.check on this setting")
        self._verdict, self._old = ipywidgets.VBox(), FigureView()
        self.advice = AdviceButton(self._advise)
        opening = [FigureView(theme.note(advice))] if advice else []
        super().__init__([*opening, *self._rows()], f"<explorer of {subject.name}>")

        self._variant.observe(lambda change: self._refresh(), "value")
        self._workload.observe(self._workload_chosen, "value")
        self._timing.line.on_link(self._viewer.follow)
        self._old.on_link(lambda link: self._refresh())
        self._pin.observe(self._pin_toggled, "value")
        self.check_button.on_click(self._check_other_inputs)
        self.advice.words.on_link(self._viewer.follow)
        self._viewer.tabs.observe(self._offer_advice, "value")
        self._offer_advice()
        self.load(variant, config)
        if view is None:
            self._viewer.tabs.value = pages.first_view(self._current_scene())
        if not subject.is_op and (shell := get_ipython()):
            shell.events.register("post_run_cell", self._say_if_old)

    @property
    def controls(self) -> dict[str, Any]:
        """The ipywidgets by name: variant, each parameter and input, view, program, pin, etc."""
        fixed = {"variant": self._variant, "view": self._viewer.tabs, "pin": self._pin}
        timed = {"workload": self._workload}
        return self._viewer.pickers.by_name | fixed | timed | self._inputs | self._params()

    def load(self, variant: str | None = None, config: Mapping[str, Any] | None = None) -> None:
        """Move to a variant and config in one step. As for the op, a lone config tunes the top."""
        subject = self._subject
        if subject.is_op and (variant, config) != (None, None):
            variant = str(subject.variants.request(variant, config)[0])
            config = subject.variants[variant].complete(config)
        variant = variant or self._variant.value
        if variant not in subject.variants:
            raise ValueError(f"{subject.name} has no variant {variant!r}; leave variant= out")
        offered = dict(subject.variants[variant].space)
        for name, value in (config or {}).items():
            if value not in offered.get(name, ()):
                raise ValueError(f"{name}={value!r} is not on a slider; they offer {offered}")
        with self._quietly():
            self._variant.value = variant
            for name, value in (config or {}).items():
                self._params()[name].value = value
        self._refresh()

    def wait(self, timeout: float | None = None) -> Point | None:
        """The time of the current setting, once it has been measured or forecast."""
        return self._timing.wait(timeout)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Controls that are moved in here draw nothing."""
        self._loading = True
        try:
            yield
        finally:
            self._loading = False

    def _rows(self) -> list[ipywidgets.Widget]:
        self._idea.layout.flex = "1"
        choice = [controls.row([self._variant, self._idea])] if self._subject.is_op else []
        label = ipywidgets.Label("small input:")
        inputs = [controls.row([label, *self._inputs.values()])] if self._inputs else []
        chooser = [self._workload] if len(self._workload.options) > 1 else []
        return [
            *choice,
            self._param_row,
            *inputs,
            controls.row([*chooser, self._timing.line, self._pin, self.check_button]),
            self._verdict,
            self._old,
            ipywidgets.VBox([self._viewer, self.advice]),
            self._timing.chart,
        ]

    def _input(self, control: Control) -> Any:
        widget = controls.selector(control.label, control.values, control.default)
        widget.observe(lambda change: self._refresh(), "value")
        return widget

    def _params(self, variant: str | None = None) -> dict[str, Any]:
        variant = variant or self._variant.value
        if variant not in self._sliders:
            chosen = self._subject.variants[variant]
            self._sliders[variant] = {
                param: controls.slider(param, values, chosen.defaults[param])
                for param, values in chosen.space.items()
            }
            for slider in self._sliders[variant].values():
                slider.observe(self._param_moved, "value")
        return self._sliders[variant]

    def _param_moved(self, change: Any) -> None:
        if not self._loading:
            self._moved_param = change.owner.description
            self._refresh()

    def _workload_chosen(self, change: Any) -> None:
        if not self._loading:
            self._chosen = None if change.new == LIKE_THE_PICTURE else change.new
            self._refresh()

    def _timed_workload(self) -> Workload:
        if self._chosen or not self._subject.is_op:
            return self._subject.workload(self._chosen)
        return self._subject.workload_like(_values(self._inputs))

    def _pin_toggled(self, change: Any) -> None:
        self._pin.description = "unpin" if change.new else "pin"
        self._viewer.pin(change.new)
        self._timing.pin(change.new)

    def _check_other_inputs(self, button: Any) -> None:
        if self._is_old():
            self._refresh()
        subject, setting = self._subject, (self._variant.value, _values(self._params()))
        args, keywords = subject.given or (subject.example(**_values(self._inputs)), {})
        # An op's tolerance is for its own check, and not for torch's rougher answer.
        within = {} if subject.is_op else {"rtol": subject.rtol, "atol": subject.atol}
        self._verdict.children = (FigureView(theme.note("Trying other inputs…", "pending")),)
        try:
            fn = subject.bound(*setting)
            with stoppable():
                shown = show(check(fn, *args, reference=subject.reference, **within, **keywords))
        except KeyboardInterrupt:
            shown = FigureView(theme.note("Stopped before the check was done.", "warning"))
        except Exception as error:  # raised in a callback, it would reach nobody
            shown = FigureView(theme.note(explain(error), "error"))
        shown.layout.border, shown.layout.padding = "1px solid #888", "0 8px"
        self._verdict.children = (shown,)

    def _offer_advice(self, change: Any = None) -> None:
        controls.set_visible(self.advice, self._viewer.tabs.value == "time")

    def _advise(self, outdated: threading.Event) -> tuple[Advice, ...]:
        workload = self._timed_workload()
        trial = Trial(workload.name, self._variant.value, _values(self._params()))
        return self._times.advise(workload, trial, outdated)

    def _refresh(self) -> None:
        if self._loading:
            return
        self.advice.clear()
        self._scene, self._verdict.children = None, ()
        name = self._timed_workload().name
        with self._quietly():
            self._workload.value = name if name in self._workload.options else LIKE_THE_PICTURE
        self._param_row.children = tuple(self._params().values())
        self._idea.show(theme.note(self._subject.variants[self._variant.value].idea))
        self._viewer.draw()

    def _current_scene(self) -> Scene:
        try:
            if self._scene and self._is_old():
                self._scene = None
            self._scene = self._scene or self._new_scene()
        except Exception as error:  # raised in a callback, it would reach nobody
            return Scene(None, problem=explain(error))
        return self._scene

    def _new_scene(self) -> Scene:
        self._notice_edits()
        variant, params = self._variant.value, self._params()
        rest = variant, self._edits, self._chosen, *(each.index for each in self._inputs.values())
        stops = Stops({each.model_id: each.index for each in params.values()}, rest)
        return replace(self._scene_at(variant, _values(params)), stops=stops)

    def _time_scene(self) -> None:
        if self._scene is None:
            self._timing.clear()
        else:
            self._timing.request(self._scene, self._moved_param)

    def _scene_at(self, variant: str, config: dict[str, Any]) -> Scene:
        scene, workload = self._traced(variant, config), self._timed_workload()
        is_larger = not self._subject.is_op and workload.name != OWN_INPUT
        timed = Timed(self._times, workload, Trial(workload.name, variant, config), is_larger)
        return replace(scene, timed=timed)

    def _frames(self) -> list[Frames]:
        if self._is_old():
            self._refresh()
        self.wait()
        variants = dict.fromkeys([self._variant.value, *self._subject.variants])
        starts = {variant: _values(self._params(variant)) for variant in variants}
        inputs = [f"{name}={label_of(value)}" for name, value in _values(self._inputs).items()]
        above = [theme.note(f"The picture's input: {', '.join(inputs)}.")] if inputs else []
        standing = self._viewer.tabs.options, self._viewer.standing(), self._moved_param
        return [explorer_frames(self._subject, starts, self._scene_at, *standing, above)]

    def _is_old(self) -> bool:
        try:
            subject = self._subject.refreshed()
            return subject is not self._subject or subject.code_hashes() != self._code
        except Exception:  # the next draw gives the reason
            return True

    def _say_if_old(self, result: object) -> None:
        if not self._old.parts and self._is_old():
            self._viewer.picture.stops = {}
            text = "This is old: the code has changed since it was drawn."
            self._old.show(theme.note(text, "warning"), theme.link("again", "Draw the new code"))

    def _notice_edits(self) -> None:
        if self._is_old():
            self._subject = self._subject.refreshed()
            self._times, self._code = Times(self._subject), self._subject.code_hashes()
            self._edits, self._verdict.children = self._edits + 1, ()
            self._timing.forget()
        self._old.show()

    def _traced(self, variant: str, config: dict[str, Any]) -> Scene:
        subject, inputs = self._subject, _values(self._inputs)
        named = [f"{name}={label_of(value)}" for name, value in (config | inputs).items()]
        setting = (variant, *named, f"version {self._edits + 1} of the code")
        main = next((each.__name__ for each in subject.variants[variant].kernels), "")

        def run() -> Trace:
            return trace(subject.example_call(variant, config, inputs))

        def reference() -> Trace:
            return Trace(subject.answer(*subject.example(**inputs)), (), ())

        def judge(own: Trace, right: Trace) -> Comparison:
            return compare_trace(own, like_reference(right.result, subject.rtol, subject.atol))

        def make() -> Scene:
            traced = run()
            try:
                if subject.reference and not subject.is_op:
                    comparison = compare_apart(traced, run, reference, judge)
                    return Scene(comparison.trace, setting, "", main, comparison)
                checker = subject.example_checker(inputs)
            except Exception as error:  # the reference's fault, so the picture stands
                return Scene(traced, setting, explain(error), main)
            return Scene(traced, setting, "", main, checker and compare_trace(traced, checker))

        try:
            return _cached_scene((self.model_id, setting), make)
        except Exception as error:  # raised in a callback, it would reach nobody
            return Scene(None, setting, explain(error), main)


def _values(widgets: Mapping[str, Any]) -> dict[str, Any]:
    return {name: widget.value for name, widget in widgets.items()}
