"""Places in the user's source, and the error that points at one."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple


class Location(NamedTuple):
    """A span of one source line. Columns count characters from 0."""

    filename: str
    function: str
    line: int
    text: str = ""
    column: int = 0
    end_column: int = 0


class CompileError(Exception):
    """Code that the compiler does not support. The message shows the file, line and a caret."""

    __module__ = "weftline.jit"

    def __init__(self, reason: str, location: Location) -> None:
        super().__init__(reason, location)
        self.reason = reason
        self.filename = location.filename
        self.line = location.line
        self.column = location.column
        self._location = location

    def __str__(self) -> str:
        where = self._location
        heading = f"{where.filename}:{where.line}: in {where.function}: {self.reason}"
        code = where.text.strip()
        if not code:
            return heading
        indent = len(where.text) - len(where.text.lstrip())
        caret = " " * (where.column - indent) + "^" * max(1, where.end_column - where.column)
        return f"{heading}\n    {code}\n    {caret}"


class Refusal(Exception):
    """Raised by a typing rule, which knows no location. Its caller makes it a CompileError."""


@contextlib.contextmanager
def blaming(location: Location, context: str = "") -> Iterator[None]:
    """Make any refusal inside the block a CompileError at `location`."""
    try:
        yield
    except Refusal as refusal:
        raise CompileError(f"{context}{refusal}", location) from None
