"""A run in Chrome's trace event format, within the rules by which Perfetto drops nothing.

Processes and threads have small numbers. Slices on a thread nest. An arrow's end is bound to the
slice that began last, even if that is over, so it lies just after its operator's start.
"""

from __future__ import annotations

import collections
import itertools
import json
from collections.abc import Iterator
from typing import Any, TypeAlias

from weftline.profiler import analysis, timelines
from weftline.profiler.operations import Operation
from weftline.profiler.timelines import ANNOTATIONS, Slice
from weftline.profiler.views import View

TraceEvent: TypeAlias = dict[str, Any]

_COLOURS = {"failed": "terrible", "skipped": "grey"}  # As Chrome's viewer names them.
_SCOPES = {"global": "g", "process": "p", "thread": "t"}
_BATCH = 4096


def as_json(view: View) -> Iterator[str]:
    """In parts, so that the whole is never in memory."""
    events = _Writer(view).events()
    yield '{"traceEvents":['
    separator = "\n"
    while batch := [*itertools.islice(events, _BATCH)]:
        yield separator + _encoded(batch)[1:-1]
        separator = ",\n"
    yield '\n],"displayTimeUnit":"ms"'
    if view.notes:
        yield ',"otherData":' + _encoded({"notes": view.notes, "dropped": view.dropped})
    yield "}\n"


def _encoded(value: object) -> str:
    """Perfetto refuses the whole file if a string ends in a backslash with the usual escape."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
    return text.replace(r"\\", r"\u005c")


class _Writer:
    def __init__(self, view: View) -> None:
        self._view, self._tracks = view, timelines.tracks_of(view)
        self._critical = set(analysis.critical_path(view.operations))
        groups = [*(track.group for track in self._tracks), *map(str, view.curves)]
        groups += [ANNOTATIONS] * bool(view.samples or view.notes)
        self._processes = {group: pid for pid, group in enumerate(dict.fromkeys(groups), 1)}
        # Perfetto takes a thread whose number is that of a process for that process's main thread.
        self._thread_numbers = itertools.count(len(self._processes) + 1)
        self._places: dict[Operation, tuple[TraceEvent, Slice]] = {}

    def events(self) -> Iterator[TraceEvent]:
        for group, pid in self._processes.items():
            yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": group}}
        for track in self._tracks:
            where = {"pid": self._processes[track.group], "tid": next(self._thread_numbers)}
            yield {"ph": "M", "name": "thread_name", **where, "args": {"name": track.name}}
            yield from (self._slice(each, where) for each in track.slices)
        yield from self._arrows()
        yield from self._samples()
        for device, curve in self._view.curves.items():
            name, pid = f"Memory: {device.kind}/{device.index}", self._processes[str(device)]
            common = {"ph": "C", "name": name, "cat": "Device Storage", "pid": pid}
            yield from (common | {"ts": self._time(at), "args": {"bytes": x}} for at, x in curve)

    def _slice(self, each: Slice, where: TraceEvent) -> TraceEvent:
        event = {"ph": "X", "name": each.name, "cat": each.category, **where}
        event |= {"ts": self._time(each.start), "dur": (each.end - each.start) / 1000}
        if (operation := each.operation) is not None:
            self._places[operation] = where, each
            event["args"] = timelines.details_of(operation)
            event["args"]["on the critical path"] = operation in self._critical
            event |= {"cname": _COLOURS[operation.outcome]} if operation.outcome in _COLOURS else {}
        elif each.details:
            event["args"] = each.details
        return event

    def _arrows(self) -> Iterator[TraceEvent]:
        numbers = itertools.count(1)
        for operation, (there, later) in self._places.items():
            for here, earlier in filter(None, map(self._places.get, operation.predecessors)):
                arrow = {"name": "releases", "cat": "dependency", "id": next(numbers)}
                yield {"ph": "s", **arrow, **here, "ts": self._time(earlier.start + 1)}
                yield {"ph": "f", "bp": "e", **arrow, **there, "ts": self._time(later.start + 1)}

    def _samples(self) -> Iterator[TraceEvent]:
        if not (self._view.samples or self._view.notes):
            return
        where = {"pid": self._processes[ANNOTATIONS], "tid": next(self._thread_numbers)}
        yield {"ph": "M", "name": "thread_name", **where, "args": {"name": "markers"}}
        counters = {(x.name, x.category) for x in self._view.samples if x.scope is None}
        namesakes = collections.Counter(name for name, _ in counters)
        for name, category, moment, value, scope in self._view.samples:
            kind: TraceEvent = {"ph": "C", "args": {name: value}}
            if scope is not None:
                kind = {"ph": "i", "s": _SCOPES[scope]}
            elif namesakes[name] > 1:  # A viewer ignores the category, and would plot them as one.
                kind["args"] = {category: value}
            yield {**kind, "name": name, "cat": category, **where, "ts": self._time(moment)}
        for note in self._view.notes:
            yield {"ph": "i", "s": "g", "name": note, "cat": "profiler", **where, "ts": 0}

    def _time(self, moment: int) -> float:
        """In microseconds. Counted from the recording's start, a float holds each nanosecond."""
        return (moment - self._view.origin) / 1000
