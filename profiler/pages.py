"""A run as one HTML page: the files of `page/`, with the run's data packed inside.

The data is JSON in columns, deflated and then in Base64. So no text of a user's is ever read as
markup, and a notebook that holds the page stays small. `page/run.js` unpacks it. Times are in
nanoseconds from the recording's start.
"""

from __future__ import annotations

import base64
import collections
import html
import itertools
import json
import string
import zlib
from collections.abc import Hashable, Iterable, Sequence
from importlib import resources
from typing import Any, TypeAlias

from weftline.profiler import analysis, tables, timelines
from weftline.profiler.operations import INTERIM, MILLISECOND, SECOND, Operation
from weftline.profiler.recordings import API, COMPILE
from weftline.profiler.timelines import Slice, Track
from weftline.profiler.views import View

Json: TypeAlias = dict[str, Any]

# They become one module, in this order.
_SCRIPTS = (
    *("text", "run", "viewport", "rows", "pen", "slices", "curves", "timeline", "gestures"),
    *("details", "search", "summary", "table", "main"),
)
_MOST_HOLDERS = 200
# In pixels: all that lies around the tracks, one track, and the most that a notebook is asked for.
_FRAME_HEIGHT, _TRACK_HEIGHT, _TALLEST_FRAME = 640, 26, 900


def as_html(view: View) -> str:
    return _page(view, timelines.tracks_of(view))


def as_frame(view: View) -> str:
    """For a notebook. The page may run its script, and cannot reach the notebook's."""
    tracks = timelines.tracks_of(view)
    rows = len(tracks) + 3 * len(view.curves)
    height = min(_FRAME_HEIGHT + _TRACK_HEIGHT * rows, _TALLEST_FRAME) if rows else 280
    style = f"width:100%;height:{height}px;border:1px solid #8884;box-sizing:border-box"
    return (
        f'<iframe title="Weftline profile" sandbox="allow-scripts" style="{style}" '
        f'srcdoc="{html.escape(_page(view, tracks))}"></iframe>'
    )


def _page(view: View, tracks: Sequence[Track]) -> str:
    def read(name: str) -> str:
        return (resources.files("weftline.profiler") / "page" / name).read_text("utf-8")

    # Escaped to ASCII, so that a lone surrogate survives.
    text = json.dumps(_data(view, tracks), separators=(",", ":"), allow_nan=False)
    return string.Template(read("page.html")).substitute(
        style=read("page.css"),
        script="\n".join(read(f"{name}.js") for name in _SCRIPTS),
        data=base64.b64encode(zlib.compress(text.encode("ascii"), 4)).decode(),
    )


class _Numbering(dict[Hashable, int]):
    """Gives each distinct key the next number."""

    def __missing__(self, key: Hashable) -> int:
        self[key] = number = len(self)
        return number


def _data(view: View, tracks: Sequence[Track]) -> Json:
    strings = _Numbering()
    summary, path = analysis.summarise(view), analysis.critical_path(view.operations)
    slices = [each for track in tracks for each in track.slices]
    places = {each.operation: at for at, each in enumerate(slices) if each.operation}
    arrows = [(at, places[x]) for op, at in places.items() for x in op.predecessors if x in places]
    markers = sorted((x for x in view.samples if x.scope), key=lambda x: x.time)
    data = {
        "notes": view.notes,
        "summary": {
            "wall": summary.wall * SECOND,
            "critical": summary.critical * SECOND,
            "available": summary.available,
            "achieved": summary.achieved,
        },
        "tracks": [
            {
                "group": track.group,
                "name": track.name,
                "busy": summary.utilisation.get(track.name) if track.thread else None,
                "depths": track.depths,
            }
            for track in tracks
        ],
        "slices": _columns(slices, view.origin, strings),
        "arrows": {
            "later": _steps(later for later, _ in arrows),
            "earlier": _steps(earlier for _, earlier in arrows),
        },
        "path": _steps(places[each] for each in path),
        "memory": _memory(view),
        "counters": _counters(view),
        "markers": {
            "time": _steps(x.time - view.origin for x in markers),
            "name": [strings[x.name] for x in markers],
            "category": [strings[x.category] for x in markers],
        },
        "totals": _totals(view, path, strings),
    }
    return data | {"strings": [*strings]}


def _steps(values: Iterable[int]) -> list[int]:
    """Each as its difference from the one before, which is shorter."""
    return [b - a for a, b in itertools.pairwise(itertools.chain([0], values))]


def _columns(slices: Sequence[Slice], origin: int, strings: _Numbering) -> Json:
    details = _Numbering()
    waits = [each.operation.waits if each.operation else (0, 0) for each in slices]
    columns = {
        "start": _steps(each.start - origin for each in slices),
        "length": [each.end - each.start for each in slices],
        "name": [strings[each.name] for each in slices],
        "category": [strings[each.category] for each in slices],
        "kind": [strings[_kind(each)] for each in slices],
        "dependencyWait": [wait for wait, _ in waits],
        "workerWait": [wait for _, wait in waits],
        "details": [details[_details(each, strings)] for each in slices],
    }
    return columns | {"distinctDetails": [*details]}


def _kind(each: Slice) -> str:
    if each.operation is not None:
        return each.operation.outcome
    return "overhead" if each.category in (API, COMPILE) else "span"


def _details(each: Slice, strings: _Numbering) -> tuple[int, ...]:
    """Keys and values in turn. Without the waits, which have columns, many slices share them."""
    found = timelines.details_of(each.operation) if each.operation else each.details or {}
    numbers: list[int] = []
    for key, value in found.items():
        if not isinstance(value, float):
            text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            numbers += strings[key], strings[text]
    return tuple(numbers)


def _curve(name: str, points: Sequence[tuple[int, float]], origin: int) -> Json:
    return {
        "name": name,
        "time": _steps(moment - origin for moment, _ in points),
        "value": [value for _, value in points],
    }


def _memory(view: View) -> list[Json]:
    peaks, curves = view.memory.peaks(), []
    for device, points in view.curves.items():
        nbytes, holders = peaks[device]
        listed = [*itertools.islice(holders.items(), _MOST_HOLDERS)]
        peak = {"peak": nbytes, "holders": listed, "unlisted": len(holders) - len(listed)}
        curves.append(_curve(str(device), points, view.origin) | peak)
    return curves


def _counters(view: View) -> list[Json]:
    curves: dict[tuple[str, str], list[tuple[int, float]]] = collections.defaultdict(list)
    for each in sorted(view.samples, key=lambda x: x.time):
        if not each.scope:
            curves[each.category, each.name].append((each.time, each.value))
    return [
        _curve(name, points, view.origin) | {"category": category}
        for (category, name), points in curves.items()
    ]


def _totals(view: View, path: Sequence[Operation], strings: _Numbering) -> Json:
    """The table's columns. Unlike `tables.times`, it has a row for a name that never ran."""
    sums: dict[tuple[str, str], dict[str, int]] = collections.defaultdict(dict)
    for category, names in tables.times(view).items():
        for name, figures in names.items():
            times = {x.lower(): round(figures[x] * MILLISECOND) for x in ("Total", "Min", "Max")}
            sums[category, name] = {"count": figures["Count"], **times}
    on_path = set(path)
    for each in view.operations:
        row = sums[each.category, each.name.removesuffix(INTERIM)]
        amounts = dict(zip(("dependencyWait", "workerWait"), each.waits, strict=True))
        amounts["critical"] = each.elapsed if each in on_path else 0
        amounts[each.outcome] = 1
        for key, amount in amounts.items():
            row[key] = row.get(key, 0) + amount
    keys = "count total min max dependencyWait workerWait critical failed skipped"
    return {
        "category": [strings[category] for category, _ in sums],
        "name": [strings[name] for _, name in sums],
        **{key: [row.get(key) for row in sums.values()] for key in keys.split()},
    }
