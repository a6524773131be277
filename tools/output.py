"""Text, tables and quantities for the subcommands, on a terminal or down a pipe."""

import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

_PROSE_WIDTH = 96
_UNLIMITED_WIDTH = 10_000


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means a wrong result.


def _console() -> Console:
    # A pipe has no width, and a row that stays on one line can be searched for.
    width = None if sys.stdout.isatty() else _UNLIMITED_WIDTH
    return _Console(width=width, markup=False, highlight=False, emoji=False)


def heading(text: str) -> None:
    console = _console()
    console.print()
    console.print(text, style="bold")


def say(text: str, style: str | None = None) -> None:
    console = _console()
    console.print(textwrap.fill(text, min(console.width, _PROSE_WIDTH)), style=style)


def quote(text: str) -> None:
    """Indent the text, and keep its lines as they are."""
    _console().print(f"\n{textwrap.indent(text, '    ')}\n", soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column names each row, and the others hold its figures."""
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, header in enumerate(headers):
        grid.add_column(header, justify="right" if position else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    _console().print("", grid, "")


def facts(pairs: Iterable[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold")
    grid.add_column(overflow="fold")
    for pair in pairs:
        grid.add_row(*pair)
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    for line in captured.get().splitlines():
        print(line.rstrip())  # rich pads every row to the longest.


def duration(seconds: float | None) -> str:
    """To three significant figures, in ASCII."""
    if seconds is None:
        return "unmeasured"
    for unit, scale in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"
