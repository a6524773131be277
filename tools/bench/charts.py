"""A run as an SVG chart: a bar for each row, for how its weakest case stands to its goal."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

from weftline.tools.bench.results import RowResult

_WIDTH, _LINE, _TOP = 760, 20, 56
_LABELS_END, _GOAL_AT, _DOUBLING = 330, 490, 64  # The last is in pixels.
_TICKS = {-2: "0.25", -1: "0.5", 0: "goal", 1: "2", 2: "4", 3: "8"}
_MET, _MISSED, _INK, _FAINT = "#2f7d8c", "#c8553d", "#24292f", "#d0d7de"


class Bar(NamedTuple):
    margin: float  # What the goal allows, divided by what the case took.
    label: str


def draw(results: Sequence[RowResult], cpu: str) -> str:
    bars = sorted(filter(None, map(_bar_for, results)), reverse=True)
    height = _TOP + _LINE * len(bars) + 12
    title = f"Each row's weakest case against its goal, on {cpu}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_WIDTH / 2, 20, title, "middle"),
    ]
    for doublings, name in _TICKS.items():
        x, colour = _GOAL_AT + doublings * _DOUBLING, _FAINT if doublings else _INK
        parts.append(f'<path d="M{x} {_TOP - 6}V{height - 8}" stroke="{colour}"/>')
        parts.append(_text(x, _TOP - 12, name, "middle"))
    for number, bar in enumerate(bars):
        parts += _drawn(bar, _TOP + number * _LINE)
    return "\n".join([*parts, "</svg>\n"])


def _bar_for(row: RowResult) -> Bar | None:
    judged = (case for case in row.everything if case.strain > 0)
    if weakest := max(judged, key=lambda case: case.strain, default=None):
        return Bar(1 / weakest.strain, f"{row.name}: {weakest.label}")
    return None


def _drawn(bar: Bar, top: int) -> list[str]:
    shown = min(max(bar.margin, 2 ** min(_TICKS)), 2 ** max(_TICKS))
    length, colour = math.log2(shown) * _DOUBLING, _MET if bar.margin >= 1 else _MISSED
    place = f'x="{_GOAL_AT + min(length, 0):.1f}" y="{top}" width="{abs(length):.1f}"'
    return [
        _text(_LABELS_END, top + 11, bar.label, "end"),
        f'<rect {place} height="14" fill="{colour}"/>',
        _text(_GOAL_AT + max(length, 0) + 6, top + 11, f"{bar.margin:.2f}", "start"),
    ]


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
