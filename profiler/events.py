"""`OperatorEvent`: what users may read of an `Operation`."""

from __future__ import annotations

import weakref

from weftline.engine import Device, Var
from weftline.profiler import recordings
from weftline.profiler.operations import SECOND, Operation


class OperatorEvent:
    """One run of an operator. Its times are in seconds, on the clock of `time.monotonic`.

    One that was skipped or cancelled has no `worker`, and starts as it ends.
    """

    __slots__ = ("__weakref__", "_operation")

    def __init__(self, operation: Operation) -> None:
        self._operation = operation

    def __repr__(self) -> str:
        return f"<{self.name!r} on {self.device}: {self.outcome}, {self.running * 1e3:.3f} ms>"

    @property
    def name(self) -> str:
        return self._operation.name

    @property
    def category(self) -> str:
        return self._operation.category

    @property
    def device(self) -> Device:
        return self._operation.entry.device

    @property
    def lane(self) -> str:
        return self._operation.entry.lane

    @property
    def reads(self) -> tuple[Var, ...]:
        return self._operation.entry.reads

    @property
    def writes(self) -> tuple[Var, ...]:
        return self._operation.entry.writes

    @property
    def pushed_at(self) -> str:
        return self._operation.place

    @property
    def outcome(self) -> str:
        return self._operation.outcome

    @property
    def worker(self) -> str | None:
        return self._operation.worker

    @property
    def predecessors(self) -> tuple[OperatorEvent, ...]:
        """Those that it waited for directly."""
        return tuple(map(event_for, self._operation.predecessors))

    @property
    def pushed(self) -> float:
        return self._operation.entry.time / SECOND

    @property
    def ready(self) -> float:
        """When the last operator that it depended on had ended, or else when it was pushed."""
        return self._operation.ready_at / SECOND

    @property
    def start(self) -> float:
        return self._operation.started_at / SECOND

    @property
    def end(self) -> float:
        return self._operation.ended_at / SECOND

    @property
    def dependency_wait(self) -> float:
        return self._operation.waits[0] / SECOND

    @property
    def worker_wait(self) -> float:
        return self._operation.waits[1] / SECOND

    @property
    def running(self) -> float:
        """From its start to its end. For a custom operator's body, without its waits."""
        return self._operation.duration / SECOND


_in_use = weakref.WeakValueDictionary[Operation, OperatorEvent]()


def event_for(operation: Operation) -> OperatorEvent:
    """The same object, for as long as anyone holds it."""
    with recordings.lock:
        return _in_use.setdefault(operation, OperatorEvent(operation))
