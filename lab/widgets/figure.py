"""The one widget that draws: plotly figures and HTML, with plotly.js loaded once per page."""

import json
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar

import anywidget
import ipywidgets
import traitlets

from lab.views import document
from lab.views.document import SCRIPT, STYLE, encode, plotly_script
from lab.views.frames import Frames
from lab.views.theme import Part
from lab.widgets.stopping import attend_stop

WIDGET_TYPE = "application/vnd.jupyter.widget-view+json"
# With this variable set, a displayed widget adds its figures to the cell's output under
# STILLS_TYPE, from which `make notebooks` makes the images that a code host shows.
STILLS_VARIABLE = "KERNEL_LAB_STILLS"
STILLS_TYPE = "application/vnd.kernel-lab.figures+json"
# With this one it adds its frames, from which `make site` makes its sliders.
FRAMES_VARIABLE = "KERNEL_LAB_FRAMES"
FRAMES_TYPE = "application/vnd.kernel-lab.frames+json"


def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


class _Library(ipywidgets.Box):
    """Carries plotly.js to the page. It is never displayed.

    The script is sent unasked, because a kernel busy with Run All could not answer a request. The
    page then says that it has it, and it leaves the widget's state, so no saved notebook holds it.
    A reloaded page asks again. On Colab it stays, since each output is a page of its own.
    """

    script = traitlets.Bytes().tag(sync=True)

    def __init__(self) -> None:
        super().__init__(script=plotly_script())
        self.on_msg(_Library._answer)

    def _answer(self, content: dict[str, Any], buffers: object) -> None:
        self.script = plotly_script() if content["wanted"] else b""


class Canvas(anywidget.AnyWidget):
    """Runs figure.js. All views share this one, and each of its elements draws its own parent.

    An anywidget must import its script within two seconds, which a page that is busy drawing
    cannot do. It then logs an error and drops every later message from the kernel. So there is
    only one, which starts before anything is drawn, and nothing that changes is kept in it.
    """

    _css = STYLE
    _esm = SCRIPT + "".join(map(_script, ["keyboard.js", "saving.js", "recall.js", "figure.js"]))
    own_id = traitlets.Unicode().tag(sync=True)
    library = traitlets.Unicode().tag(sync=True)
    _current: ClassVar["Canvas | None"] = None

    @classmethod
    def shared(cls) -> "Canvas":
        if cls._current is None or cls._current.comm is None:
            own_id = uuid.uuid4().hex
            cls._current = cls(model_id=own_id, own_id=own_id, library=_Library().model_id)
            attend_stop()
        return cls._current


class Savable(ipywidgets.VBox):
    """A widget that can be a cell's output, or a web page."""

    def save_html(self, path: str | os.PathLike[str]) -> Path:
        """Save this as one web page that needs no network and no Python, and return its path.

        It opens as this stands now, and its controls move between pictures that are drawn ahead.
        """
        target = document.page_path(path)
        document.write_page(target, self._title(), self._frames())
        return target

    def _title(self) -> str:
        return repr(self).partition(". ")[0].removeprefix("<").removesuffix(">")

    def _frames(self) -> list[Frames]:
        return [frames for child in self.children for frames in _frames_in(child)]

    _ipython_display_ = None  # ipywidgets 7 has one, which IPython would prefer

    def _repr_mimebundle_(self, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        self.add_class(f"kl-id-{self.model_id}")  # by which saving.js finds it on the page
        # On Colab, anywidget's metadata asks for the manager that can show custom widgets.
        bundle, metadata = Canvas.shared()._repr_mimebundle_()  # type: ignore[misc]
        bundle[WIDGET_TYPE]["model_id"], bundle["text/plain"] = self.model_id, repr(self)
        if os.environ.get(STILLS_VARIABLE):
            bundle[STILLS_TYPE] = _visible_parts(self)
        if os.environ.get(FRAMES_VARIABLE):
            bundle[FRAMES_TYPE] = [
                {"placeholder": document.placeholder(each), "packed": each.packed()}
                for each in self._frames()
            ]
        return bundle, metadata


class FigureView(Savable):
    """Shows parts one below another: plotly figures (dicts or `go.Figure`) and HTML strings.

    HTML is shown as it is, so text must have been through `theme.escape`.
    """

    content = traitlets.Unicode("[]").tag(sync=True)
    busy = traitlets.Unicode().tag(sync=True)  # while not empty, shown over the dimmed parts
    stops = traitlets.Dict().tag(sync=True)  # if recall.js may show the content again at these

    def __init__(self, *parts: Part, text: str | None = None) -> None:
        """`text` stands for the view where widgets cannot be shown; by default, its titles."""
        super().__init__(content=encode(parts), layout={"min_width": "0", "overflow": "visible"})
        self.children = (Canvas.shared(),)
        self._text = text

    def show(self, *parts: Part) -> None:
        self.content = encode(parts)

    @property
    def parts(self) -> list[Part]:
        return json.loads(self.content)

    def on_click(self, callback: Callable[[dict[str, Any]], None]) -> None:
        """Call back with a clicked point: its `part`, `curve`, `x`, `y` and `customdata`."""
        self.on_msg(lambda _view, sent, _buffers: None if "view" in sent else callback(sent))

    def on_link(self, callback: Callable[[str], None]) -> None:
        """Call back with the name of the view that a clicked `theme.link` leads to."""
        self.on_msg(
            lambda _view, sent, _buffers: callback(sent["view"]) if "view" in sent else None
        )

    def __repr__(self) -> str:
        titles = [document.title_of(part) for part in self.parts if isinstance(part, dict)]
        return self._text or f"<{'; '.join(titles) or 'view'}>"

    def _frames(self) -> list[Frames]:
        return [Frames.of(parts)] if (parts := self.parts) else []


class Panel(Savable):
    """A column of controls and views, whose text form is the same on every run and machine."""

    def __init__(self, children: Iterable[ipywidgets.Widget], text: str) -> None:
        super().__init__(tuple(children))
        self.add_class("kl-panel")
        self._text = text

    def wait(self, timeout: float | None = None) -> object:
        """Return once nothing more is on its way to the screen."""
        return None

    def __repr__(self) -> str:
        return self._text


def _frames_in(widget: ipywidgets.Widget) -> list[Frames]:
    if isinstance(widget, Savable):
        return widget._frames()
    return [frames for child in getattr(widget, "children", ()) for frames in _frames_in(child)]


def _visible_parts(widget: ipywidgets.Widget) -> list[Part]:
    if widget.layout.display == "none":
        return []
    if isinstance(widget, FigureView):
        return widget.parts
    if isinstance(widget, Panel):
        widget.wait()
    return [part for child in getattr(widget, "children", ()) for part in _visible_parts(child)]
