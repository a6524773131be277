"""What is unfinished in an engine at one moment, and what each operator waits for."""

from __future__ import annotations

import collections
import ctypes
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from weftline.engine import compiled
from weftline.engine.core import census as core
from weftline.engine.core.state import (
    ASYNCHRONOUS,
    BRIDGE,
    CANCELLED,
    EXCLUDES,
    FOREIGN_ASYNCHRONOUS,
    READS,
    STARTED,
    WRITES,
    Signal,
)
from weftline.engine.device import Device, cpu
from weftline.engine.naming import Place, name_of, place_in
from weftline.engine.precedence import direct_predecessors
from weftline.engine.variables import Var
from weftline.jit import memory

_ROW = np.dtype([(name, np.int64) for name in core.Row.__annotations__])


class Pending(NamedTuple):
    """An unfinished operator.

    `state` is "waiting" for other operators, "ready" for a worker, "running" or "cancelled".
    `waits_for` has the names of the operators just ahead of it.
    """

    name: str
    device: Device
    state: str
    waits_for: tuple[str, ...]
    reads: tuple[Var, ...]
    writes: tuple[Var, ...]
    pushed_at: str


class Target(NamedTuple):
    """What a wait is for. See `core.state.Signal`."""

    owner: int
    epoch: int
    var: Var | None
    mode: int
    sequence: int

    @classmethod
    def of(cls, address: int) -> Target:
        signal = memory.view(Signal, address)
        var = memory.carrier_at(signal.variable)
        return cls(signal.owner, signal.epoch, var, signal.mode, signal.sequence)


class Entry:
    def __init__(self, row: tuple[int, ...], modes: list[int], objects: list[Any]) -> None:
        self.sequence, self.epoch, self.kind, self.stage, owner, group = row[:6]
        self._offset, at, first, count = row[6:]
        self.owners = owner, group
        self._callee, self._name, device, self._code = objects[at : at + core.ORIGIN_OBJECTS]
        self.device: Device = device or cpu(0)
        at += core.ORIGIN_OBJECTS
        pairs = zip(objects[at : at + count], modes[first : first + count], strict=True)
        self.modes: dict[Var, int] = {var: mode for var, mode in pairs if mode}
        self.ahead: dict[Entry, Var] = {}

    @property
    def name(self) -> str:
        return "partition" if self.kind == BRIDGE else name_of(self._callee, self._name)

    @property
    def is_asynchronous(self) -> bool:
        return self.kind in (ASYNCHRONOUS, FOREIGN_ASYNCHRONOUS)

    @property
    def pushed_at(self) -> Place | None:
        return place_in(self._code, self._offset)

    @property
    def state(self) -> str:
        if self.stage >= CANCELLED:
            return "running" if self.stage >= STARTED else "cancelled"
        return "waiting" if self.ahead else "ready"

    def as_pending(self) -> Pending:
        reads, writes = (
            tuple(var for var, mode in self.modes.items() if mode & wanted)
            for wanted in (READS, WRITES)
        )
        names = tuple(entry.name for entry in self.ahead)
        place = str(self.pushed_at or "")
        return Pending(self.name, self.device, self.state, names, reads, writes, place)


class Census:
    """`entries` is in push order.

    With `most`, of a long backlog it has only so many: the earliest that `about` needs.
    """

    def __init__(
        self, scheduler: int, *, most: int | None = None, about: Sequence[Target] = ()
    ) -> None:
        rows, modes, objects = _take(scheduler)
        # A bridge has the number of the operator that follows it.
        rows = rows[np.lexsort((rows["kind"] != BRIDGE, rows["sequence"]))]
        self.total = int(np.count_nonzero(rows["kind"] != BRIDGE))
        self.is_whole = most is None or len(rows) <= most
        if not self.is_whole:
            is_narrow = any(target.owner or target.var for target in about)
            rows = (rows[_needed(rows, modes, objects, about)] if is_narrow else rows)[:most]
        self.entries = [Entry(row, modes, objects) for row in rows.tolist()]
        self._by_key: dict[object, list[Entry]] = collections.defaultdict(list)
        links = direct_predecessors(entry.modes for entry in self.entries)
        for entry, ahead in zip(self.entries, links, strict=True):
            if entry.stage < STARTED:
                entry.ahead = {self.entries[position]: var for position, var in ahead.items()}
            for key in (*entry.owners, *entry.modes):
                self._by_key[key].append(entry)

    def awaited_by(self, target: Target) -> list[Entry]:
        if target.owner:
            return self._by_key[target.owner]
        if (var := target.var) is None:  # An entry has only 32 bits of its epoch's number.
            return [x for x in self.entries if (target.epoch - x.epoch) % 2**32 < 2**31]
        conflicts = (READS | WRITES) if target.mode & EXCLUDES else WRITES
        users = (entry for entry in self._by_key[var] if entry.modes[var] & conflicts)
        return [x for x in users if x.sequence - (x.kind == BRIDGE) < target.sequence]

    def needed_for(self, entries: Iterable[Entry]) -> list[Entry]:
        """These, and all that they wait for however indirectly."""
        needed = set(entries)
        for entry in reversed(self.entries):
            if entry in needed:
                needed.update(entry.ahead)
        return [entry for entry in self.entries if entry in needed]


def unfinished(scheduler: int) -> list[Entry]:
    """The operators that were pushed, which a bridge was not."""
    return [entry for entry in Census(scheduler).entries if entry.kind != BRIDGE]


def callees_on(scheduler: int, device: Device) -> list[object]:
    """Of the unfinished operators that were pushed to it by name. It is cheaper than a `Census`."""
    rows, _, objects = _take(scheduler)
    origins = (objects[at : at + core.ORIGIN_OBJECTS] for at in rows["first_object"].tolist())
    return [callee for callee, _, named, _ in origins if named is device]


def _take(scheduler: int) -> tuple[Any, list[int], list[Any]]:
    census, row_count, mode_count = memory.allocate(core.Census), 0, 0
    while True:
        rows, modes = np.empty(2 * row_count + 64, _ROW), np.empty(2 * mode_count + 256, np.int64)
        census.rows, census.row_capacity = rows.ctypes.data, len(rows)
        census.modes, census.mode_capacity = modes.ctypes.data, len(modes)
        objects: list[Any] = []
        compiled.take_census(scheduler, ctypes.byref(census), objects)
        row_count, mode_count = census.row_count, census.mode_count
        if row_count <= len(rows) and mode_count <= len(modes):
            return rows[:row_count], modes[:mode_count].tolist(), objects


def _needed(
    rows: Any, modes: list[int], objects: list[Any], targets: Sequence[Target]
) -> list[int]:
    """`Census.needed_for`, without the cost of making entries. It may include later pushes."""
    owners = {target.owner for target in targets} - {0}
    wanted = {target.var: target.mode for target in targets if target.var is not None}
    columns = ("owner", "group", "first_object", "first_mode", "request_count")
    needed, table = [], [*zip(*(rows[name].tolist() for name in columns), strict=True)]
    for position in reversed(range(len(table))):
        owner, group, at, first, count = table[position]
        at += core.ORIGIN_OBJECTS
        requests = [(objects[at + each], modes[first + each]) for each in range(count)]
        is_needed = owner in owners or group in owners
        if is_needed or any(x in wanted and (wanted[x] | mode) & EXCLUDES for x, mode in requests):
            needed.append(position)
            for var, mode in requests:
                wanted[var] = wanted.get(var, 0) | mode
    return needed[::-1]
