"""`Operation`: all that a recording knows about one operator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from weftline.engine import hooks

SECOND = 10**9
OPERATOR, CUSTOM = "operator", "Custom Operator"
INTERIM = " (interim)"  # Ends the name of an operator that only prepares for a later one.


class Operation:
    """One run of an operator. Its public times are in seconds, on the clock of `time.monotonic`.

    One that was skipped or cancelled has no `worker`, and starts as it ends.
    """

    __slots__ = (
        "category",
        "chunks",
        "custom",
        "ended_at",
        "entry",
        "loops",
        "name",
        "outcome",
        "pauses",
        "predecessors",
        "started_at",
        "thread",
        "worker",
    )

    def __init__(self, entry: hooks.journal.Pushed, parent: Operation | None) -> None:
        self.entry, self.name, self.category = entry, str.__str__(entry.name), OPERATOR
        # The custom operator that it is, or is part of.
        self.custom: Any = self.details.get("custom") or (parent and parent.custom)
        if self.custom is not None:
            self.name = f"{self.custom}::{'pure_python' if self.is_body else self.name}"
            self.category = CUSTOM
        if "interim" in self.details:
            self.name += INTERIM
        self.started_at = self.ended_at = self.thread = 0  # The times are nanoseconds.
        self.worker: str | None = None
        self.outcome = "unfinished"
        self.predecessors: Sequence[Operation] = ()
        self.pauses: Sequence[tuple[int, int]] = ()  # While its thread waited, or did other work.
        self.loops: Sequence[hooks.journal.Loop] = ()
        self.chunks: Sequence[hooks.journal.Chunk] = ()

    def __repr__(self) -> str:
        return f"<{self.name!r} on {self.device}: {self.outcome}, {self.running * 1e3:.3f} ms>"

    @property
    def device(self) -> Any:
        return self.entry.device

    @property
    def lane(self) -> str:
        return self.entry.lane

    @property
    def reads(self) -> tuple[Any, ...]:
        return self.entry.reads

    @property
    def writes(self) -> tuple[Any, ...]:
        return self.entry.writes

    @property
    def pushed_at(self) -> str:
        return str(self.entry.place or "")

    @property
    def details(self) -> Mapping[str, object]:
        return getattr(self.entry.name, "details", {})

    @property
    def is_body(self) -> bool:
        return "custom" in self.details

    @property
    def pushed(self) -> float:
        return self.entry.time / SECOND

    @property
    def ready(self) -> float:
        """When the last operator that it depended on had ended, or else when it was pushed."""
        return self.ready_at / SECOND

    @property
    def start(self) -> float:
        return self.started_at / SECOND

    @property
    def end(self) -> float:
        return self.ended_at / SECOND

    @property
    def dependency_wait(self) -> float:
        return (self.ready_at - self.entry.time) / SECOND

    @property
    def worker_wait(self) -> float:
        return (self.started_at - self.ready_at) / SECOND

    @property
    def running(self) -> float:
        """From its start to its end. For a custom operator's body, without its waits."""
        return self.duration / SECOND

    # The reports work in nanoseconds, which are exact.

    @property
    def ready_at(self) -> int:
        return max([self.entry.time, *[each.ended_at for each in self.predecessors]])

    @property
    def duration(self) -> int:
        return self.busy if self.is_body else self.ended_at - self.started_at

    @property
    def busy(self) -> int:
        """The time for which it had its own thread. An asynchronous operator needs none."""
        if self.entry.is_asynchronous:
            return 0
        return sum(end - start for start, end in self.stretches())

    def stretches(self) -> Iterator[tuple[int, int]]:
        """Those between its pauses, which may lie within one another."""
        start = self.started_at
        for begin, end in sorted(self.pauses):
            if begin > start:
                yield start, begin
            start = max(start, end)
        yield min(start, self.ended_at), self.ended_at
