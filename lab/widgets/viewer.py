"""The views of a trace behind tabs, with their own controls, and a pinned trace beside them.

Callbacks draw before they return. ipywidgets holds back a control's changes while the kernel is
busy with the last one, and then sends only the newest, so a fast drag leaves no backlog.
The browser may lay the page out again for each message, so the picture goes ahead of the rest.
"""

import json
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cachetools
import ipywidgets

from kernels.variants import Refused
from lab.views import theme
from lab.views.document import encode
from lab.views.findings import headline
from lab.views.frames import Control, Frames, Row
from lab.widgets import controls, pages
from lab.widgets.figure import FigureView, Savable
from lab.widgets.pickers import Pickers
from lab.widgets.picks import Choice, Picker, checked
from lab.widgets.prerender import MAX_BYTES, MAX_FRAMES, control_of, prerender
from lab.widgets.scenes import Scene
from lab.widgets.stopping import STOPPED, stoppable
from lab.widgets.tabs import Tabs, check_offered, tooltip

_AGAIN = "again"  # a link that leads to no view


@dataclass(frozen=True)
class _Page:
    content: str
    choices: tuple[Choice, ...] = ()
    failed: bool = False


def shared_cache(budget: int, weigh: Callable[[Any], int]) -> Callable[..., Any]:
    """`get(key, make)`. Widgets outlive the cells that made them, so they all share one budget."""
    kept: Any = cachetools.LRUCache(budget, weigh)
    lock = threading.Lock()  # JupyterLab runs a widget's callbacks beside the cells
    return cachetools.cached(kept, lambda key, make: key, lock)(lambda key, make: make())


_cached_page = shared_cache(40_000_000, weigh=lambda page: len(page.content) + 10_000)


def explain(error: BaseException) -> str:
    """An error, with the line that raised it if that is in the user's own notebook."""
    if isinstance(error, Refused):
        return f"This setting is refused: {error}"
    frames = traceback.walk_tb(error.__traceback__)
    own = [entry for entry in frames if entry[0].f_globals.get("__name__") == "__main__"]
    places = traceback.StackSummary.extract(iter(own[-1:]))
    where = "".join(f"\nin {place.name}, line {place.lineno}: {place.line}" for place in places)
    return f"{type(error).__name__}: {error}{where}"


class Viewer(Savable):
    def __init__(
        self,
        views: Sequence[str],
        view: str,
        picks: Mapping[str, Any],
        scene: Callable[[], Scene],
        on_drawn: Callable[[], None] = lambda: None,
    ) -> None:
        """`scene` is asked at every draw, so no picture is ever of an earlier setting."""
        check_offered(view, views if len(views) > 1 else pages.VIEWS)
        self.pickers = Pickers(checked(picks), self.draw)
        self._scene_now, self._on_drawn = scene, on_drawn
        self._shown = Scene(None)
        self._pinned: Scene | None = None

        self.tabs = Tabs({name: each for name, each in pages.VIEWS.items() if name in views}, view)
        self.picture, self.pinned_picture = FigureView(), FigureView()
        self._pair = ipywidgets.HBox([self.picture, self.pinned_picture]).add_class("kl-pair")
        controls.set_visible(self.pinned_picture, False)
        tabs = [self.tabs] if len(views) > 1 else []
        super().__init__([*tabs, self.pickers.row, self._pair])

        self.tabs.observe(lambda change: self.draw(), "value")
        self.picture.on_click(self._clicked)
        for picture in (self.picture, self.pinned_picture):
            picture.on_link(self.follow)

    def pin(self, pinned: bool) -> None:
        self._pinned = self._scene_now() if pinned else None
        controls.set_visible(self.pinned_picture, pinned)
        self.draw()

    def draw(self) -> None:
        self.picture.busy = "Working…"
        try:
            with stoppable():
                self._show(self._scene_now())
        except KeyboardInterrupt:
            self.pickers.row.children, self.picture.stops = (), {}
            self.picture.show(theme.note(STOPPED, "warning"), theme.link(_AGAIN, "Try again"))
            self.pinned_picture.show()
            raise
        finally:
            self.picture.busy = ""
            self._on_drawn()

    def dim_tabs(self) -> None:
        self.tabs.dim(pages.empty_views(self._shown))

    def follow(self, link: str) -> None:
        if link in self.tabs.options:
            self.tabs.value = link
        else:
            self.draw()

    def standing(self) -> dict[str, Any]:
        """The tab and the picks that another setting would be drawn with."""
        return self.pickers.picks | self._kept_access() | {"view": self.tabs.value}

    def _kept_access(self) -> dict[str, Any]:
        """A view opens on the most wasteful access. A slider should show what becomes of it."""
        picker = self.pickers.by_name.get("access")
        return {"access": picker.value} if picker and picker in self.pickers.row.children else {}

    def _frames(self) -> list[Frames]:
        picks = self.pickers.picks | {"view": self.tabs.value}
        return [scene_frames(self._scene_now(), self.tabs.options, picks)]

    def _show(self, scene: Scene) -> None:
        if scene.identity is not self._shown.identity:
            self.pickers.picks |= self._kept_access()
        self._shown = scene
        page = self._page(scene, _caption("Now", scene, self._pinned))
        pinned = self._pinned and self._page(self._pinned, _caption("Pinned", self._pinned, scene))
        self.pickers.lay_out(page.choices)  # which decides how much room the picture has
        now, before = _to_one_scale(page, pinned) if pinned else (page.content, "[]")
        with self.picture.hold_sync():
            self.picture.content, self.picture.busy = now, ""
            self.picture.stops = self._stops(scene, page)
        self.pinned_picture.content = before
        self.pickers.offer(page.choices)
        self.dim_tabs()

    def _stops(self, scene: Scene, page: _Page) -> dict[str, Any]:
        """Nothing, unless a move back to this setting is sure to draw this very picture."""
        keeps_access = any(choice.name == "access" for choice in page.choices)
        if not (scene.stops and scene.trace) or page.failed or self._pinned or keeps_access:
            return {}
        rest = *scene.stops.rest, self.tabs.value, self.pickers.picks
        return {"sliders": scene.stops.sliders, "rest": repr(rest)}

    def _page(self, scene: Scene, caption: str) -> _Page:
        view, picks = self.tabs.value, dict(self.pickers.picks)
        pick, timed_on = Picker(picks), scene.timed and scene.timed.workload.name
        opening: list[theme.Part] = [theme.heading(caption)] if caption else []
        opening += _alerts(scene, view)

        def make() -> _Page:
            return _Page(encode([*opening, *pages.draw(view, scene, pick)]), tuple(pick.asked))

        try:
            return _cached_page(
                (scene.identity, timed_on, caption, view, *sorted(picks.items())), make
            )
        except Exception as error:  # raised in a callback, it would reach nobody
            content = encode([*opening, theme.note(explain(error), "error")])
            return _Page(content, tuple(pick.asked), failed=True)

    def _clicked(self, point: Mapping[str, Any]) -> None:
        program = point.get("customdata")
        if self.tabs.value == "tiling" and isinstance(program, int):
            self.pickers.pick("program", program)


def scene_frames(
    scene: Scene,
    views: Sequence[str],
    picks: Mapping[str, Any],
    most: int = MAX_FRAMES,
    max_bytes: int = MAX_BYTES,
) -> Frames:
    frames = Frames()
    for rows in tabbed_frames(frames, scene, views, picks, most, max_bytes, {}):
        frames.add(*rows)
    return frames


def tabbed_frames(
    frames: Frames,
    scene: Scene,
    views: Sequence[str],
    picks: Mapping[str, Any],
    most: int,
    max_bytes: int,
    absent: Mapping[str, str],
) -> list[tuple[Row, ...]]:
    """Each frame's tabs, controls and picture. An `absent` view has a sentence in its place."""
    empty = pages.empty_views(scene)

    def page(pick: Picker) -> list[theme.Part]:
        view = views[pick.option("view", views)]
        try:
            parts = [theme.note(absent[view])] if view in absent else pages.draw(view, scene, pick)
        except Exception as error:  # one view's fault, which should not cost the others
            parts = [theme.note(explain(error), "error")]
        return [*_alerts(scene, view), *parts]

    def tab(at: int) -> Control:
        name, view = views[at], pages.VIEWS[views[at]]
        about = view.group, tooltip(view, name in empty), name in empty or name in absent
        return Control("view", "tab", at, len(views), name, *about)

    return [
        ([tab(view.value)], [*map(control_of, asked)], kept)
        for (view, *asked), kept in prerender(frames, page, picks, most, max_bytes)
    ]


def _to_one_scale(*pages: _Page) -> list[str]:
    sides = [json.loads(page.content) for page in pages]
    theme.share_scales([part for parts in sides for part in parts])
    return list(map(encode, sides))


def _caption(role: str, scene: Scene, other: Scene | None) -> str:
    """What tells a scene from the one beside it, if there is one."""
    if other is None:
        return ""
    differing = [each for each in scene.setting if each not in other.setting]
    return f"{role}: {', '.join(differing or scene.setting[:1])}"


def _alerts(scene: Scene, view: str) -> list[theme.Part]:
    """What is wrong, so that no view of a faulty kernel passes for one of a sound kernel."""
    alerts: list[theme.Part] = [theme.note(scene.problem, "error")] if scene.problem else []
    if scene.trace and scene.trace.launches and scene.findings and view != "findings":
        found = "; ".join(map(headline, scene.findings))
        refusals = [each.problem for each in scene.findings if each.kind == "out-of-resources"]
        text = " ".join([f"Findings: {found}.", *refusals[:1], "The findings view explains."])
        alerts.append(theme.note(text, "error"))
    if scene.is_wrong and not scene.findings and view != "result":
        assert scene.comparison is not None
        causes = [note.problem for note in scene.comparison.notes]
        text = " ".join([scene.comparison.headline, *causes[:1], "The result view explains."])
        alerts.append(theme.note(text, "error"))
    return alerts
