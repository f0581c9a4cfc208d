"""Places in a kernel's source code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """A place in the user's code. Inside Triton's own library, it is the place of the call."""

    file: str
    line: int
    place: tuple[int, int]  # the compiler's line and column, which match the locations in TTGIR
    text: str  # the whole line, stripped


@dataclass(frozen=True)
class Source:
    """The text of one @triton.jit function, decorators included."""

    name: str
    file: str
    first_line: int
    lines: tuple[str, ...]

    def holds(self, file: str, line: int) -> bool:
        return file == self.file and 0 <= line - self.first_line < len(self.lines)
