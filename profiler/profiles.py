"""`profile()`: a recording of one `with` block, and its reports."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Self

from weftline.engine import Device
from weftline.profiler import analysis, blocks, files, pages, recordings, tables, traces
from weftline.profiler.events import OperatorEvent, event_for
from weftline.profiler.files import PathLike
from weftline.profiler.recordings import MAX_EVENTS, Recording
from weftline.profiler.views import View


class Profile:
    """What was pushed in its `with` block, by any thread, with all that those operators push.

    Leaving the block does not wait. Each report first waits for those operators, for as long as
    some keep ending, and raises none of their failures. Inside the block it has what has ended.
    """

    __module__ = "weftline.profiler"

    def __init__(self, *, max_events: int = MAX_EVENTS) -> None:
        self._recording = Recording(max_events)

    def __enter__(self) -> Self:
        if self._recording.is_on:
            raise RuntimeError("this profile is recording already")
        self._recording.turn_on()
        return self

    def __exit__(self, *exception: object) -> None:
        self._recording.turn_off()

    def __repr__(self) -> str:
        """It does not wait, as the reports do."""
        state = "recording" if self._recording.is_on else "not recording"
        return f"<Profile, {state}; see .table(), .summary() and .save_html(path)>"

    @property
    def events(self) -> list[OperatorEvent]:
        """One for each operator that has ended, in the order of the pushes."""
        with self._view() as view:
            return [*map(event_for, view.operations)]

    @property
    def dropped(self) -> int:
        """How many events did not fit in `max_events`."""
        self._recording.settle()
        return self._recording.dropped

    def critical_path(self) -> list[OperatorEvent]:
        """The chain of dependent operators that ran for longest, in order."""
        with self._view() as view:
            return [*map(event_for, analysis.critical_path(view.operations))]

    def summary(self) -> analysis.Summary:
        """The run's times, its parallelism, and how busy each worker was."""
        with self._view() as view:
            return analysis.summarise(view)

    def peak_memory(self) -> dict[Device, blocks.Peak]:
        """For each device, the most bytes that were held at once, and who held them."""
        with self._view() as view:
            return view.memory.peaks()

    def table(self, sort_by: str = "total", ascending: bool = False) -> str:
        """The totals for each name, and then where operators waited and what limited the run."""
        tables.check_order(sort_by)
        with self._view() as view:
            return tables.explained(view, sort_by, ascending)

    def save_trace(self, path: PathLike) -> None:
        """As JSON, for Perfetto or chrome://tracing."""
        with self._view() as view:
            files.write(path, traces.as_json(view))

    def save_html(self, path: PathLike) -> None:
        """As one page that needs no other file and no network."""
        with self._view() as view:
            files.write(path, [pages.as_html(view)])

    def save_memory(self, path: PathLike) -> None:
        """As CSV, with a row for each block of memory."""
        with self._view() as view:
            files.write(path, [blocks.as_csv(view.memory.blocks)])

    def _repr_html_(self) -> str:
        with self._view() as view:
            return pages.as_frame(view)

    @contextlib.contextmanager
    def _view(self) -> Iterator[View]:
        self._recording.settle()
        with recordings.lock:
            yield View(self._recording)


def profile(*, max_events: int = MAX_EVENTS) -> Profile:
    """`with profile() as p:` records the block. Past `max_events` it only counts what it drops."""
    return Profile(max_events=max_events)
