"""`Operation`: all that a recording knows about one operator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from weftline.engine import hooks

SECOND, MILLISECOND = 10**9, 10**6
OPERATOR, CUSTOM = "operator", "Custom Operator"
INTERIM = " (interim)"  # Ends the name of an operator that only prepares for a later one.


class Operation:
    """One run of an operator. Its times are in nanoseconds, which keeps the reports exact.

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
        self.started_at = self.ended_at = self.thread = 0
        self.worker: str | None = None
        self.outcome = "unfinished"
        self.predecessors: Sequence[Operation] = ()
        self.pauses: Sequence[tuple[int, int]] = ()  # While its thread waited, or did other work.
        self.loops: Sequence[hooks.journal.Loop] = ()
        self.chunks: Sequence[hooks.journal.Chunk] = ()

    @property
    def place(self) -> str:
        """Of its push."""
        return str(self.entry.place or "")

    @property
    def details(self) -> Mapping[str, object]:
        return getattr(self.entry.name, "details", {})

    @property
    def is_body(self) -> bool:
        return "custom" in self.details

    @property
    def ready_at(self) -> int:
        return max([self.entry.time, *[each.ended_at for each in self.predecessors]])

    @property
    def waits(self) -> tuple[int, int]:
        """For its dependencies, and then for a worker."""
        ready = self.ready_at
        return ready - self.entry.time, self.started_at - ready

    @property
    def elapsed(self) -> int:
        return self.ended_at - self.started_at

    @property
    def duration(self) -> int:
        """What the totals count. A custom operator's body is not charged for its pauses."""
        return self.busy if self.is_body else self.elapsed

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
