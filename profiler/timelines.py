"""Laying a run out on tracks. On each, two slices are either apart or one lies within the other."""

from __future__ import annotations

import collections
import heapq
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from weftline.profiler.operations import MILLISECOND, Operation
from weftline.profiler.recordings import name_of
from weftline.profiler.views import View

CALLERS, ANNOTATIONS = "callers", "annotations"
CHUNK, CUSTOM_CALL = "chunk", "Custom Operator call"
_MARKS = ("custom", "interim")  # Details that show in an operator's name instead.
_SHORTEST = 4  # Nanoseconds. An operator's slice needs an inside, for its arrows to hold on to.


class Slice(NamedTuple):
    start: int  # In nanoseconds.
    end: int
    name: str
    category: str
    operation: Operation | None = None  # If this is its whole run.
    details: dict[str, object] | None = None


class Track(NamedTuple):
    group: str  # A device, CALLERS or ANNOTATIONS.
    name: str
    thread: int  # 0 if it is no thread's own.
    slices: list[Slice]  # By their starts, and the outer before the inner.
    depths: list[int]


def tracks_of(view: View) -> list[Track]:
    rows: dict[Any, list[Slice]] = collections.defaultdict(list)  # By thread, or group and name.
    groups: dict[int, str] = {}
    for each in view.operations:
        device = str(each.entry.device)
        is_apart = each.entry.is_asynchronous or each.worker is None
        kind = "not run" if each.worker is None else "asynchronous"
        rows[(device, kind) if is_apart else each.thread] += _slices_of(each)
        groups.setdefault(0 if is_apart else each.thread, device)
        for chunk in each.chunks:
            details: dict[str, object] = {
                "operator": each.name,
                "iterations": str(chunk.iterations),
            }
            rows[chunk.thread].append(Slice(chunk.start, chunk.time, CHUNK, CHUNK, None, details))
            groups.setdefault(chunk.thread, device)
    for name, category, start, end, thread in view.spans:
        rows[thread or (ANNOTATIONS, category)].append(Slice(start, end, name, category))
    tracks = []
    for key, slices in rows.items():
        if isinstance(key, int):
            group = groups.get(key, CALLERS) if key < 0 else CALLERS
            tracks += _untangled(group, name_of(key, view.thread_names), key, slices)
        else:
            tracks += _untangled(key[0], key[1], 0, slices)
    return sorted(tracks, key=lambda x: (x.group == ANNOTATIONS, x.group, len(x.name), x.name))


def details_of(operation: Operation) -> dict[str, object]:
    """What there is to know about it, beyond its name and its place in time."""
    entry = operation.entry
    details: dict[str, object] = {"device": str(entry.device), "outcome": operation.outcome}
    details |= {str(key): str(x) for key, x in operation.details.items() if key not in _MARKS}
    details["pushed at"] = operation.place
    if made_at := getattr(entry.name, "made_at", None):
        details["made at"] = made_at
    for role, variables in (("reads", entry.reads), ("writes", entry.writes)):
        if names := [each.name for each in variables if each.name]:
            details[role] = names
    for awaited, wait in zip(("dependencies", "a worker"), operation.waits, strict=True):
        details[f"waited for {awaited} (ms)"] = wait / MILLISECOND
    if operation.loops:
        details["tuner"] = "; ".join(dict.fromkeys(map(_choice, operation.loops)))
    return details


def _choice(loop: Any) -> str:
    how = "serial" if loop.threads == 1 else f"parallel on {loop.threads} threads"
    estimate = f", expecting {loop.expected / 1e3:.1f} us of work" if loop.expected else ""
    return f"{how} for {loop.iterations:,} iterations{estimate}"


def _slices_of(operation: Operation) -> Iterator[Slice]:
    """A custom operator's body is cut where it waits, inside a slice for the whole call."""
    start, end = operation.started_at, max(operation.ended_at, operation.started_at + _SHORTEST)
    if not operation.is_body:
        yield Slice(start, end, operation.name, operation.category, operation)
        return
    yield Slice(start, end, str.__str__(operation.entry.name), CUSTOM_CALL, operation)
    for first, last in operation.stretches():
        if last - first > _SHORTEST:
            yield Slice(first + 2, last - 2, operation.name, operation.category)


def _untangled(group: str, name: str, thread: int, slices: Sequence[Slice]) -> list[Track]:
    """A slice that would straddle the end of another goes to a further track.

    So does any operator that overlaps another without being on its thread.
    """
    tracks = [Track(group, name, thread, [], [])]
    ends: list[int] = []  # Of the first track's open slices.
    further: list[tuple[int, int]] = []  # A heap of when each other track is free, and its place.
    for each in sorted(slices, key=lambda x: (x.start, -x.end)):
        while ends and ends[-1] <= each.start:
            ends.pop()
        may_nest = thread != 0 or each.operation is None
        if not ends or (may_nest and each.end <= ends[-1]):
            at, depth = 0, len(ends)
            ends.append(each.end)
        else:
            is_free = further and further[0][0] <= each.start
            at, depth = heapq.heappop(further)[1] if is_free else len(tracks), 0
            heapq.heappush(further, (each.end, at))
        if at == len(tracks):
            tracks.append(Track(group, f"{name} ({at + 1})", 0, [], []))
        tracks[at].slices.append(each)
        tracks[at].depths.append(depth)
    return tracks
