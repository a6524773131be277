"""`Recording`: what happened while it was on. Several can be on at once, and share the journal."""

from __future__ import annotations

import bisect
import math
import os
import time
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from weftline import engine
from weftline.engine import hooks
from weftline.jit.locks import RLock
from weftline.profiler.blocks import Ledger
from weftline.profiler.dependencies import Dependencies
from weftline.profiler.operations import Operation

journal = hooks.journal

MAX_EVENTS = 500_000
_ROOM_FOR_EVENT = 200  # Bytes in the journal. An operator with a few variables takes less.
_SLACK = 2**26  # Each busy thread has a large page that is not full yet.
_PATIENCE, _LOOK_EVERY = 5.0, 0.002  # Seconds.
_WHILE_RUNNING = 12  # Times the patience. It has a limit too: an operator may await the reporter.

lock = RLock()
"""Guards every recording, and is held while a report is made of one."""

_recordings: weakref.WeakSet[Recording] = weakref.WeakSet()


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Span(NamedTuple):
    """A stretch of time on one thread, or with `thread` 0 on a track of its category."""

    name: str
    category: str
    start: int
    end: int
    thread: int = 0


class Sample(NamedTuple):
    """A counter's value, or with `scope` a marker."""

    name: str
    category: str
    time: int
    value: float = 0
    scope: str | None = None


API, COMPILE = "API", "compile"


def check_limit(max_events: object) -> None:
    if type(max_events) is not int or not 1 <= max_events < 2**50:
        raise ValueError(f"max_events must be a whole number, 1 or more, got {max_events!r}")


class Recording:
    def __init__(self, max_events: int = MAX_EVENTS) -> None:
        check_limit(max_events)
        self.max_events, self.patience = max_events, _PATIENCE
        self.clear()

    def clear(self) -> None:
        self.operations: list[Operation] = []  # Those that have ended.
        self.unfinished: dict[int, Operation] = {}
        self.spans: list[Span] = []
        self.samples: list[Sample] = []
        self.memory = Ledger()
        self.dropped = self.read_until = 0
        self.switches: list[int] = []  # When it went on, off, on, ...
        self._room = self.max_events
        self._innermost: dict[int, list[Operation]] = {}  # What each thread is running.
        self._dependencies = Dependencies()

    @property
    def is_on(self) -> bool:
        return len(self.switches) % 2 == 1

    @property
    def end(self) -> float:
        """When it went off, or when its last operator ended if that was later."""
        if self.is_on or self.unfinished:
            return math.inf
        return max([0, *self.switches[-1:], *(each.ended_at for each in self.operations[-1:])])

    def turn_on(self) -> None:
        with lock:
            if not self.is_on:
                collect()  # The journal gets new room, so what it holds would add up without limit.
                _recordings.add(self)
                self.switches.append(now())
                _adjust_journal()

    def turn_off(self) -> None:
        """What was pushed until now is still followed to its end."""
        with lock:
            if self.is_on:
                self.switches.append(now())
                _adjust_journal()

    def settle(self) -> None:
        """Catch up. If it is off, wait for its operators, for as long as some keep ending."""
        collect()
        ended, quiet_since = -1, 0.0
        while self.unfinished and not self.is_on and engine.current_worker() is None:
            if ended != len(self.operations):
                ended, quiet_since = len(self.operations), time.monotonic()
            elif time.monotonic() - quiet_since > self._longest_quiet():
                return
            time.sleep(_LOOK_EVERY)
            collect()

    def _longest_quiet(self) -> float:
        return self.patience * (_WHILE_RUNNING if any(self._innermost.values()) else 1)

    def notes(self) -> list[str]:
        """What it lacks."""
        lacks = [
            (self.dropped, f"events were dropped, since a recording keeps {self.max_events:,}"),
            (len(self.unfinished), "operators had not ended"),
        ]
        return [f"{count:,} {what}." for count, what in lacks if count]

    def _take(self, entries: Iterable[Any], dropped: int, names: dict[int, str]) -> None:
        if self.end >= self.read_until:
            self.dropped += dropped
        else:  # It may go on again, and must then know which of its blocks are gone.
            entries = [x for x in entries if type(x) is journal.Freed] if self.memory.live else ()
        for entry in entries:
            kind = type(entry)
            if kind is journal.Pushed:
                self._push(entry)
            elif kind is journal.Started or kind is journal.Ended:
                self._advance(entry, names)
            elif kind in (journal.Claimed, journal.Taken, journal.Freed):
                self._account(entry)
            elif kind is journal.Split:
                if self._room > 0:  # Or no user of the parts could be recorded.
                    self._dependencies.split(entry.whole, entry.parts)
            elif kind is journal.Noted:
                self._annotate(entry)
            else:
                self._add_detail(entry)

    def _was_on(self, moment: int) -> bool:
        return bisect.bisect(self.switches, moment) % 2 == 1

    def _admits(self, moment: int, parent: Operation | None) -> bool:
        """Whether an event belongs here and fits. If it does, it takes up its room."""
        if parent is None and not self._was_on(moment):
            return False
        self._room -= 1
        self.dropped += self._room < 0
        return self._room >= 0

    def _push(self, entry: Any) -> None:
        parent = self.unfinished.get(entry.parent)
        if not self._admits(entry.time, parent):
            return
        self.unfinished[entry.operator] = operation = Operation(entry, parent)
        operation.predecessors = self._dependencies.add(operation)

    def _advance(self, entry: Any, names: dict[int, str]) -> None:
        operation = self.unfinished.get(entry.operator)
        if operation is None:
            return
        if type(entry) is journal.Started:
            operation.started_at, operation.thread = entry.time, entry.thread
            operation.worker = name_of(entry.thread, names)
            if not operation.entry.is_asynchronous:
                self._innermost.setdefault(entry.thread, []).append(operation)
            return
        operation.ended_at, operation.outcome = entry.time, entry.outcome
        if operation.worker is None:
            operation.started_at, operation.thread = entry.time, entry.thread
        elif not operation.entry.is_asynchronous:
            running = self._innermost[operation.thread]
            running.remove(operation)
            if running:  # As in naive mode, it ran inside another.
                _extend(running[-1], "pauses", (operation.started_at, entry.time))
        self.operations.append(self.unfinished.pop(entry.operator))

    def _account(self, entry: Any) -> None:
        kind = type(entry)
        if kind is journal.Claimed and entry.block not in self.memory.live:
            is_wanted = self._admits(entry.time, self.unfinished.get(entry.operator))
        else:  # A result takes its memory as its operator starts, which may be after the end.
            is_in_flight = kind is journal.Taken and bool(self.unfinished)
            is_wanted = kind is journal.Freed or is_in_flight or self._was_on(entry.time)
        if is_wanted:
            self.memory.take(entry)

    def _add_detail(self, entry: Any) -> None:
        kind, operation = type(entry), self.unfinished.get(entry.operator)
        if kind is journal.Loop:
            if operation is not None and (not operation.loops or self._admits(0, operation)):
                _extend(operation, "loops", entry)
        elif kind is journal.Chunk:
            if operation is not None and self._admits(0, operation):
                _extend(operation, "chunks", entry)
        else:
            if operation is not None:
                _extend(operation, "pauses", (entry.start, entry.time))
            if self._admits(entry.start, operation):
                is_wait = kind is journal.Waited
                name = entry.name if is_wait else f"compile {entry.name}"
                category = API if is_wait else COMPILE
                self.spans.append(Span(name, category, entry.start, entry.time, entry.thread))

    def _annotate(self, entry: Any) -> None:
        """It takes the journal's time, so that it falls on one side of each `read_until`."""
        content = entry.content
        if not self._admits(entry.time, self.unfinished.get(entry.operator)):
            return
        if isinstance(content, Span):
            start = max(content.start, self.switches[0])
            self.spans.append(content._replace(start=start, end=entry.time))
        else:
            self.samples.append(content._replace(time=entry.time))


def name_of(thread: int, names: dict[int, str]) -> str:
    return names.get(thread) or f"thread {abs(thread)}"


def collect() -> None:
    """Hand every recording what is new in the journal."""
    with lock:
        moment, (entries, dropped) = now(), journal.read()
        moment = max(moment, entries[-1].time) if entries else moment
        names = journal.thread_names()
        for recording in [*_recordings]:
            recording._take(entries, dropped, names)
            recording.read_until = moment


def _adjust_journal() -> None:
    wanted = [each.max_events for each in _recordings if each.is_on]
    if wanted:
        journal.turn_on(max(wanted) * _ROOM_FOR_EVENT + _SLACK)
    else:
        journal.turn_off()


def _extend(operation: Operation, field: str, item: object) -> None:
    """Most operations have none, and share one empty tuple."""
    if not getattr(operation, field):
        setattr(operation, field, [])
    getattr(operation, field).append(item)


def _restart_in_child() -> None:
    """A recording that was on goes on, with nothing of the parent's."""
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    for recording in [*_recordings]:
        recording.unfinished.clear()
        if recording.is_on:
            recording.clear()
            recording.switches.append(now())
    _adjust_journal()


os.register_at_fork(after_in_child=_restart_in_child)
