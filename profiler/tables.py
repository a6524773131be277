"""Totals for each name, as MXNet's table and JSON, and the text that explains a run."""

from __future__ import annotations

import collections
import json
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from weftline.profiler import analysis
from weftline.profiler.operations import INTERIM, MILLISECOND, Operation
from weftline.profiler.views import View

Totals: TypeAlias = dict[str, dict[str, dict[str, Any]]]
"""By category, then name, then "Count", "Total", "Min", "Max" or "Avg"."""

_SORT_KEYS = ("total", "avg", "min", "max", "count")
_KILOBYTE = 1000
_TIME_HEADS = ("Total Count", "Time (ms)", "Min Time (ms)", "Max Time (ms)", "Avg Time (ms)")
_MEMORY_HEADS = ("Total Count", "Min Use (kB)", "Max Use (kB)", "Avg Use (kB)")
_MOST_LISTED = 10


def check_order(sort_by: object) -> None:
    if sort_by not in _SORT_KEYS:
        raise ValueError(f"sort_by must be one of {', '.join(_SORT_KEYS)}; got {sort_by!r}")


def times(view: View, sort_by: str = "total", ascending: bool = False) -> Totals:
    """In milliseconds. An operator that never ran is not counted."""
    found: dict[str, dict[str, list[int]]] = collections.defaultdict(dict)
    for each, duration in _calls(view.operations):
        found[each.category].setdefault(each.name.removesuffix(INTERIM), []).append(duration)
    for span in view.spans:
        found[span.category].setdefault(span.name, []).append(span.end - span.start)
    return {
        category: _sorted(
            {name: _figures(x, MILLISECOND, with_total=True) for name, x in names.items()},
            sort_by,
            ascending,
        )
        for category, names in found.items()
    }


def _calls(operations: Sequence[Operation]) -> Iterator[tuple[Operation, int]]:
    """One call may push several operators. It counts as the last ends, with all their time."""
    interim: dict[Operation, int] = {}
    for each in operations:
        if each.worker is not None:
            earlier = [x for x in each.predecessors if x in interim and _feeds(x, each)]
            duration = each.duration + sum(map(interim.pop, earlier))
            if "interim" in each.details and each.outcome == "completed":
                interim[each] = duration
            else:
                yield each, duration


def _feeds(earlier: Operation, later: Operation) -> bool:
    return not {*earlier.entry.writes}.isdisjoint(later.entry.reads + later.entry.writes)


def _memory(view: View, sort_by: str = "total", ascending: bool = False) -> Totals:
    """In kilobytes, over the amounts that were held after each change."""
    rows = {
        f"Memory: {device.kind}/{device.index}": _figures([held for _, held in curve], _KILOBYTE)
        for device, curve in view.curves.items()
    }
    sort_by = "max" if sort_by == "total" else sort_by
    return {"Device Storage": _sorted(rows, sort_by, ascending)} if rows else {}


def _waits(view: View) -> dict[str, tuple[float, float, float]]:
    """For each name, the milliseconds spent waiting for dependencies, for a worker, and running."""
    sums: dict[str, list[int]] = collections.defaultdict(lambda: [0, 0, 0])
    for each in view.operations:
        for column, amount in enumerate((*each.waits, each.duration)):
            sums[each.name][column] += amount
    ordered = sorted(sums.items(), key=lambda item: -item[1][2])
    return {
        name: (a / MILLISECOND, b / MILLISECOND, c / MILLISECOND) for name, (a, b, c) in ordered
    }


def as_json(view: View, sort_by: str, ascending: bool) -> str:
    report: dict[str, object] = {
        "Time": times(view, sort_by, ascending),
        "Memory": _memory(view, sort_by, ascending),
        "Unit": {"Time": "ms", "Memory": "kB"},
    }
    return json.dumps(report | ({"Notes": view.notes} if view.notes else {}), indent=2)


def as_text(view: View, sort_by: str = "total", ascending: bool = False) -> str:
    kinds = (times, _TIME_HEADS), (_memory, _MEMORY_HEADS)
    sections = [
        _table(category, heads, {name: [*x.values()] for name, x in rows.items()})
        for totals, heads in kinds
        for category, rows in totals(view, sort_by, ascending).items()
    ]
    return "\n".join(["Profile Statistics:", *view.notes, "", *sections])


def explained(view: View, sort_by: str, ascending: bool) -> str:
    return "\n".join([as_text(view, sort_by, ascending), *_explanations(view)])


def _explanations(view: View) -> Iterator[str]:
    summary, path = analysis.summarise(view), analysis.critical_path(view.operations)
    if view.operations:
        heads = "For Dependencies (ms)", "For a Worker (ms)", "Running (ms)"
        yield _table("Waiting", heads, _waits(view))
        on_path: collections.Counter[str] = collections.Counter()
        for each in path:
            on_path[each.name] += each.elapsed
        longest = {name: [x / MILLISECOND] for name, x in on_path.most_common(_MOST_LISTED)}
        yield _table("Critical path", ["Time (ms)"], longest)
        shares = {name: [100 * share] for name, share in summary.utilisation.items()}
        yield _table("Workers", ["Busy (%)"], shares)
    for device, peak in view.memory.peaks().items():
        held = {name: [x / _KILOBYTE] for name, x in [*peak.holders.items()][:_MOST_LISTED]}
        yield _table(
            f"Peak memory of {device}: {peak.nbytes / _KILOBYTE:,.1f} kB", ["Held (kB)"], held
        )
    outcomes = collections.Counter(each.outcome for each in view.operations)
    yield (
        f"{len(view.operations):,} operators in {summary.wall * 1e3:.3f} ms, of which "
        f"{outcomes['failed']:,} failed and {outcomes['skipped']:,} were skipped. "
        f"The critical path has {len(path):,}, and takes {summary.critical * 1e3:.3f} ms.\n"
        f"Parallelism: {summary.available:.2f} available, {summary.achieved:.2f} achieved.\n"
    )


def _figures(values: Sequence[int], unit: int, *, with_total: bool = False) -> dict[str, Any]:
    total = {"Total": sum(values) / unit} if with_total else {}
    spread = {"Min": min(values), "Max": max(values), "Avg": statistics.fmean(values)}
    return {"Count": len(values), **total, **{key: x / unit for key, x in spread.items()}}


def _sorted(rows: dict[str, Any], sort_by: str, ascending: bool) -> dict[str, Any]:
    key = sort_by.capitalize()
    return dict(sorted(rows.items(), key=lambda row: row[1][key], reverse=not ascending))


def _table(title: str, heads: Sequence[str], rows: dict[str, Any]) -> str:
    def cell(value: float) -> str:
        return str(value) if isinstance(value, int) else f"{value:.4f}"

    heads = ["Name", *heads]
    lines = [heads, ["-" * len(head) for head in heads]]
    lines += [[_printable(name), *map(cell, values)] for name, values in rows.items()]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    body = ("  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in lines)
    return "\n".join([_printable(title), "=" * len(title), *body, ""])


def _printable(name: str) -> str:
    """A line break would split a row, and an escape code would reach the terminal."""
    return name if name.isprintable() else repr(name)[1:-1]
