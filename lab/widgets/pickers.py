"""The row of controls that a page has asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets

from lab.widgets import controls
from lab.widgets.picks import Choice


class Pickers:
    """`picks` is what the reader has picked, and `on_pick` is called whenever that changes."""

    def __init__(self, picks: Mapping[str, Any], on_pick: Callable[[], None]) -> None:
        self.picks, self._on_pick, self._is_offering = dict(picks), on_pick, False
        self.by_name: dict[str, Any] = {}
        self.row = controls.row()
        self.back = controls.button("◀ back", "The step before")
        self.forward = controls.button("next ▶", "The step after")
        self.back.on_click(lambda button: self._step(-1))
        self.forward.on_click(lambda button: self._step(1))

    def pick(self, name: str, value: Any) -> None:
        if not self._is_offering:
            self.picks[name] = value
            self._on_pick()

    def offer(self, choices: Sequence[Choice]) -> None:
        """Show the controls that the page asked for, set to what it drew."""
        self._is_offering = True
        try:
            for choice in choices:
                if choice.count > 1 or choice.name in self.by_name:
                    _set(self._picker(choice), choice)
        finally:
            self._is_offering = False
        self.row.children = self._shown(choices)

    def lay_out(self, choices: Sequence[Choice]) -> None:
        """Offer them now if they are other controls than the row has."""
        if self._shown(choices) != list(self.row.children):
            self.offer(choices)

    def _shown(self, choices: Sequence[Choice]) -> list[ipywidgets.Widget]:
        shown = []
        for choice in choices:
            if choice.count > 1:
                buttons = [self.back, self.forward] if choice.name == "step" else []
                shown += [self._picker(choice), *buttons]
        return shown

    def _picker(self, choice: Choice) -> Any:
        if choice.name not in self.by_name:
            picker = (controls.dropdown if choice.labels else controls.counter)(choice.label)
            picker.observe(lambda change: self.pick(choice.name, change.new), "value")
            self.by_name[choice.name] = picker
        return self.by_name[choice.name]

    def _step(self, by: int) -> None:
        self.by_name["step"].value += by


def _set(picker: Any, choice: Choice) -> None:
    if choice.labels:
        with picker.hold_sync():
            picker.options, picker.index = choice.labels, choice.value
        return
    # In three messages, none of which leaves the value out of range. The browser would clamp it
    # and send that back, as if the reader had picked it.
    picker.max = max(picker.max, choice.count - 1)
    picker.value = choice.value
    picker.max = max(choice.count - 1, 1)
