"""Waits that other work could depend on: those inside operators, and all in shuffle mode."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING

from weftline.engine import compiled, crews, deadlocks, explanations, threads, workers
from weftline.engine.census import Target
from weftline.engine.core import state
from weftline.engine.core.blocking import deallocate_signal_handle
from weftline.engine.core.sync import FOREVER, MILLISECOND, SECOND
from weftline.engine.errors import DeadlockError
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

_FIRST_LOOK, _LONGEST_BETWEEN_LOOKS = 5 * MILLISECOND, 200 * MILLISECOND  # For a deadlock.
# How long a worker waits for its place back. What has that may need a lock which this one holds.
_MOST_PATIENCE, _LEAST_PATIENCE = SECOND, 50 * MILLISECOND


class Wait(compiled.carrier(state.SignalHandle, deallocate_signal_handle)):  # type: ignore[misc]
    def __init__(self, engine: Engine, signal: int, deadline: int) -> None:
        compiled.hold_signal(self, signal)
        self.engine, self.target = engine, Target.of(signal)
        self.owner = memory.carrier_at(self.target.owner)
        self.is_timed = deadline != FOREVER
        self.started = _now()
        self.crew = crews.own_crew()
        self.blocks = [
            (memory.view(state.Queue, operator.queue).crew.scheduler, operator.sequence)
            for operator in workers.running_operators()
        ]
        self.deadlock: str | None = None
        self._signal = memory.view(state.Signal, signal)

    @property
    def subject(self) -> str:
        return explanations.describe(self.target) or "all of an engine's work"

    @property
    def has_ended(self) -> bool:
        return bool(self._signal.state == state.FIRED)


current: dict[Wait, None] = {}
os.register_at_fork(after_in_child=current.clear)


def wait_watchfully(engine: Engine, signal: int, deadline: int) -> None:
    """Until the signal fires or the deadline passes."""
    wait, has_stand_in = Wait(engine, signal, deadline), False
    try:
        current[wait] = None
        _nudge_shufflers(wait)
        has_stand_in = wait.crew is not None and _call_stand_in(wait.crew)
        period = _FIRST_LOOK
        while True:
            compiled.await_signal(signal, min(_now() + period, deadline), engine._address)
            if wait.has_ended or _now() >= deadline:
                return
            if wait.blocks:
                deadlocks.look(current)
            if wait.deadlock is not None:
                raise DeadlockError(wait.deadlock)
            period = min(2 * period, _LONGEST_BETWEEN_LOOKS)
    finally:
        place = None
        if has_stand_in and wait.crew is not None and not wait.crew.state.is_dismissed:
            place = compiled.ask_to_resume(wait.crew.address)
        current.pop(wait, None)
        _nudge_shufflers(wait)
        if place is not None:
            patience = min(max(deadline - _now(), _LEAST_PATIENCE), _MOST_PATIENCE)
            compiled.await_place(place, _now() + patience)


def _call_stand_in(crew: crews.Crew) -> bool:
    try:
        crew.call_stand_in()
    except RuntimeError:
        if threads.can_start():
            raise
        memory.object_at(crew.scheduler.engine)._pools.serve_inline(crew)
        return False
    return True


def _nudge_shufflers(wait: Wait) -> None:
    others = wait.engine._pools.crews() if wait.engine._scheduler.is_shuffled else []
    for crew in [wait.crew, *others]:
        if crew is not None and crew.nudges is not None and crew.nudges.empty():
            crew.nudges.put(None)


def _now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)
