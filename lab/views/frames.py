"""Pictures drawn ahead, each under the controls that lead to it, for a page with no Python.

browser/frames.js is the other half: it offers the positions that some frame has, and shows the
frame that they pick.
"""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lab.views.theme import Part

_PLAIN = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)
_NUMBER = re.compile("(0|[1-9][0-9]{0,8})")
_MAX_SHRINKING = 25
_ROOMY = 15_000_000  # characters kept, after which a large picture loses its hover text
_LARGE = 12_000  # cells
_NO_HOVER = "The cells' details were left out, to keep this page small.<extra></extra>"
_SHORTEST_SHARED = 48  # characters; a shorter text costs less than a reference to it


def to_json(value: Any) -> str:
    try:
        return _PLAIN.encode(value)
    except (TypeError, ValueError):  # an array, a `go.Figure` or a NaN
        from plotly.utils import PlotlyJSONEncoder  # slow to import, and few views need it

        return PlotlyJSONEncoder(separators=(",", ":"), ensure_ascii=False).encode(value)


@dataclass(frozen=True)
class Control:
    """A control as it stands in one frame: at `position` of `count`, which reads `label`."""

    name: str
    kind: Literal["list", "slider", "counter", "tab"]  # a counter slides over 0, 1, 2, ...
    position: int
    count: int
    label: str
    group: str = ""  # this and the next two are a tab's
    tooltip: str = ""
    is_dim: bool = False


# Controls side by side, or the number that `Frames.keep` gave to some parts.
Row = Sequence[Control] | int


class Frames:
    """The first frame is the one that opens, and under any control the first is its default.

    Frames differ little, so each piece of JSON is kept once, as a line, and is referred to by its
    number between two NULs, which JSON itself never holds.
    """

    def __init__(self) -> None:
        self._frames: list[Sequence[Row]] = []
        self._lines: dict[str, int] = {}
        self._packer = zlib.compressobj()
        self._packed = bytearray()
        self._length = 0
        self.has_figures = False

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Frames":
        """One frame, with no controls."""
        frames = cls()
        frames.add(frames.keep(parts))
        return frames

    @property
    def size(self) -> int:
        """The bytes taken so far. A browser must unpack them, so there is a floor to that."""
        return max(len(self._packed), self._length // _MAX_SHRINKING)

    def keep(self, parts: Iterable[Part]) -> int:
        parts = list(parts if self._length < _ROOMY else map(_lighter, parts))
        self.has_figures |= not all(isinstance(part, str) for part in parts)
        return self._line(f"[{','.join(map(self._text, parts))}]")

    def add(self, *rows: Row) -> None:
        self._frames.append(rows)

    def opening(self) -> list[Part]:
        """The parts of the first frame."""
        lines = list(self._lines)

        def whole(number: int) -> str:
            pieces = lines[number].split("\0")
            return "".join(whole(int(each)) if at % 2 else each for at, each in enumerate(pieces))

        kept = [row for row in self._frames[0] if isinstance(row, int)]
        return [part for row in kept for part in json.loads(whole(row))]

    def packed(self) -> str:
        """The lines and then the list of frames, deflated, in base 64."""
        packer = self._packer.copy()
        listed = json.dumps(self._frames, default=vars, separators=(",", ":"))
        return base64.b64encode(
            self._packed + packer.compress(listed.encode()) + packer.flush()
        ).decode()

    def _text(self, value: Any) -> str:
        if isinstance(value, dict):
            items = (f"{to_json(str(key))}:{self._text(each)}" for key, each in value.items())
            text = f"{{{','.join(items)}}}"
        elif isinstance(value, list) and value and isinstance(value[0], list | dict):
            text = f"[{','.join(map(self._text, value))}]"
        else:
            text = to_json(value)
        return text if len(text) < _SHORTEST_SHARED else f"\0{self._line(text)}\0"

    def _line(self, text: str) -> int:
        if text not in self._lines:
            self._lines[text] = len(self._lines)
            self._length += len(text)
            self._packed += self._packer.compress(f"{_by_steps(text)}\n".encode(errors="replace"))
        return self._lines[text]


def _lighter(part: Part) -> Part:
    """Hover text is nine tenths of a picture of tensors, and would crowd out other frames."""
    if isinstance(part, str):
        return part
    labelled = [each for each in part["data"] if "z" in each and "hovertemplate" in each]
    if sum(len(row) for each in labelled for row in each["z"]) < _LARGE:
        return part
    bare = {"text": None, "hovertemplate": _NO_HOVER}
    return part | {"data": [each | bare if each in labelled else each for each in part["data"]]}


def _by_steps(text: str) -> str:
    """Each number as its step from the last one that followed the same words, between two SOHs.

    Most of a picture is its cells' hover text, whose numbers count up. As steps they repeat.
    """
    pieces, last = _NUMBER.split(text), dict[str, int]()
    for at in range(1, len(pieces), 2):
        words, number = pieces[at - 1], int(pieces[at])
        pieces[at], last[words] = str(number - last.get(words, 0)), number
    return "\1".join(pieces)
