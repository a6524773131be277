"""`View`: the part of a recording that a report is about."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from weftline.engine import Device, hooks
from weftline.profiler.blocks import Ledger
from weftline.profiler.operations import CUSTOM, Operation
from weftline.profiler.recordings import API, Recording, Sample, Span


@dataclasses.dataclass(frozen=True)
class Choice:
    """Custom operators and the user's own spans are always shown."""

    imperative: bool = True
    symbolic: bool = True  # The nodes of graphs.
    memory: bool = True
    api: bool = True
    since: int = 0

    def shows(self, operation: Operation) -> bool:
        is_node = isinstance(operation.entry.name, hooks.Label)
        is_chosen = self.symbolic if is_node else self.imperative
        return operation.ended_at > self.since and (is_chosen or operation.category == CUSTOM)


EVERYTHING = Choice()


class View:
    """It is good while `recordings.lock` is held."""

    def __init__(self, recording: Recording, choice: Choice = EVERYTHING) -> None:
        since = self._since = choice.since
        self._until = recording.end
        chosen = filter(choice.shows, recording.operations)
        self.operations: Sequence[Operation] = sorted(chosen, key=lambda each: each.entry.time)
        self.spans: Sequence[Span] = [
            x for x in recording.spans if x.end > since and (choice.api or not _is_wait(x))
        ]
        self.samples: Sequence[Sample] = [x for x in recording.samples if x.time > since]
        self.memory = recording.memory if choice.memory else Ledger()
        self.origin = recording.switches[0] if recording.switches else 0
        self.notes, self.dropped = recording.notes(), recording.dropped
        self.thread_names = hooks.journal.thread_names()

    @functools.cached_property
    def curves(self) -> dict[Device, list[tuple[int, int]]]:
        recent = {
            device: [point for point in curve if self._since < point[0] <= self._until]
            for device, curve in self.memory.curves().items()
        }
        return {device: curve for device, curve in recent.items() if curve}


def _is_wait(span: Span) -> bool:
    return span.category == API and span.thread != 0
