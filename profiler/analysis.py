"""Why a run took as long as it did: its critical path, its parallelism, and its workers' load."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from weftline.profiler.operations import SECOND, Operation
from weftline.profiler.recordings import COMPILE, name_of
from weftline.profiler.views import View


class Summary(NamedTuple):
    """Times are in seconds."""

    wall: float  # From the first start to the last end.
    work: float  # What all threads spent on operators.
    critical: float  # The length of the critical path.
    available: float  # The parallelism that the dependencies allow: `work / critical`.
    achieved: float  # `work / wall`
    utilisation: dict[str, float]  # For each thread that ran any, its share of `wall`.


def critical_path(operations: Sequence[Operation]) -> list[Operation]:
    """The chain of dependent operators that ran for longest. They come in the order of pushes."""
    lengths: dict[Operation, int] = {}
    before: dict[Operation, Operation | None] = {}
    for each in operations:
        known = [x for x in each.predecessors if x in lengths]
        before[each] = longest = max(known, key=lengths.__getitem__, default=None)
        lengths[each] = each.elapsed + (lengths[longest] if longest else 0)
    path, last = [], max(lengths, key=lengths.__getitem__, default=None)
    while last is not None:
        path.append(last)
        last = before[last]
    return path[::-1]


def summarise(view: View) -> Summary:
    operations = view.operations
    busy: collections.Counter[int] = collections.Counter()  # By thread.
    for each in operations:
        if each.worker is not None:
            busy[each.thread] += each.busy
        for chunk in each.chunks:
            if chunk.thread != each.thread:
                busy[chunk.thread] += chunk.time - chunk.start
    for span in view.spans:
        if span.category == COMPILE and span.thread < 0:  # Inside an operator.
            busy[span.thread] += span.end - span.start
    first = min((each.started_at for each in operations), default=0)
    wall, work = max((each.ended_at for each in operations), default=0) - first, busy.total()
    critical = sum(each.elapsed for each in critical_path(operations))
    return Summary(
        wall=wall / SECOND,
        work=work / SECOND,
        critical=critical / SECOND,
        available=work / max(critical, 1),
        achieved=work / max(wall, 1),
        utilisation={name: busy[x] / max(wall, 1) for name, x in _named(busy, view.thread_names)},
    )


def _named(threads: Iterable[int], names: dict[int, str]) -> Iterator[tuple[str, int]]:
    """Sorted by name. The workers of two engines have the same names, and are told apart."""
    seen: collections.Counter[str] = collections.Counter()
    for name, thread in sorted((name_of(each, names), each) for each in threads):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} #{seen[name]}", thread
