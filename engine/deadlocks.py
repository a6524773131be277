"""Finding the engine waits that can never end.

An operator cannot end before those ahead of it, or before a wait that it is in; a wait cannot end
before what it is for. A cycle of these is a deadlock. The snapshot is not atomic, but need not be:
if every member of a cycle was unfinished at some moment, none of them can be the first to end.
"""

from __future__ import annotations

import graphlib
import os
import time
from collections.abc import Collection
from typing import TYPE_CHECKING, TypeAlias

from weftline.engine.census import Census, Entry
from weftline.engine.core.state import BRIDGE
from weftline.jit.locks import RLock, try_under

if TYPE_CHECKING:
    from weftline.engine.engines import Engine
    from weftline.engine.waiting import Wait

    Node: TypeAlias = Wait | Entry

_REST_FACTOR = 10  # Looking takes at most about a tenth of the time.


class _Lookout:
    """One look serves all waits, however many threads ask for it."""

    def __init__(self) -> None:
        self.lock = RLock()
        self.not_before = 0.0
        self.seen: object = None  # Only a new wait or a new push can close a cycle.


_lookout = _Lookout()
os.register_at_fork(after_in_child=lambda: _Lookout.__init__(_lookout))


def look(current: Collection[Wait]) -> None:
    """Set `deadlock` on one wait of each cycle."""
    if (started := time.monotonic()) >= _lookout.not_before:
        try_under(_lookout.lock, 0, _look_if_changed, current, started)


def _look_if_changed(current: Collection[Wait], started: float) -> None:
    waits = _undecided(current)
    state = [
        (wait.started, engine._scheduler.admission.sequence)
        for wait, engines in waits.items()
        for engine in engines
    ]
    if state != _lookout.seen:
        _break_cycles(_needs(waits), current)
        _lookout.seen = state
        _lookout.not_before = started + _REST_FACTOR * (time.monotonic() - started)


def _undecided(current: Collection[Wait]) -> dict[Wait, list[Engine]]:
    return {x: _engines_of(x) for x in [*current] if x.blocks and x.deadlock is None}


def _needs(waits: dict[Wait, list[Engine]]) -> dict[Node, list[Node]]:
    addresses = {engine._address for engines in waits.values() for engine in engines}
    censuses = {address: Census(address) for address in addresses}
    needs: dict[Node, list[Node]] = {}
    running: dict[tuple[int, int], Entry] = {}
    for address, census in censuses.items():
        for entry in census.entries:
            needs[entry] = [*entry.ahead]
            if entry.kind != BRIDGE:
                running[address, entry.sequence] = entry
    for wait, engines in waits.items():
        among = (censuses[engine._address] for engine in engines)
        needs[wait] = [entry for census in among for entry in census.awaited_by(wait.target)]
        for blocked in filter(None, map(running.get, wait.blocks)):
            needs[blocked].append(wait)
    return needs


def _engines_of(wait: Wait) -> list[Engine]:
    return [wait.engine] if wait.owner is None else wait.owner._engines_used()


def _break_cycles(needs: dict[Node, list[Node]], current: Collection[Wait]) -> None:
    while cycle := _find_cycle(needs):
        waits = [node for node in cycle if not isinstance(node, Entry)]
        # One that has given up breaks the cycle. One with a timeout would, so it takes the blame.
        victim = max(waits, key=lambda wait: (wait not in current, wait.is_timed, wait.started))
        at = cycle.index(victim)
        victim.deadlock = _explain(cycle[at:] + cycle[:at])
        needs[victim] = []


def _find_cycle(needs: dict[Node, list[Node]]) -> list[Node]:
    """Each node needs the next, and the last the first."""
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1][:0:-1])
    return []


def _explain(cycle: list[Node]) -> str:
    """It starts with the wait to blame, and so ends with the operator that is in it."""
    steps = [
        f"needs {node.name!r}" if isinstance(node, Entry) else f"waits for {node.subject}"
        for node in cycle
    ]
    if len(steps) > 12:
        steps[6:-5] = ["needs further work"]
    waiter = cycle[-1]
    assert isinstance(waiter, Entry)
    return f"this wait can never end: {waiter.name!r} {', which '.join(steps)}"
