"""Waits that other work could depend on: those inside operators, and all in shuffle mode."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from weftline.engine import compiled, crews, deadlocks, explanations, staffing, workers
from weftline.engine.census import Target
from weftline.engine.core import state
from weftline.engine.core.blocking import deallocate_signal_handle
from weftline.engine.core.sync import FOREVER, MILLISECOND, SECOND
from weftline.engine.errors import DeadlockError, EngineError
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

_FIRST_LOOKS = [period * MILLISECOND for period in (5, 10, 20, 40, 80, 160)]  # For a deadlock.
_LATER_LOOKS = 200 * MILLISECOND
# How long a worker waits for its place back. What has that may need a lock which this one holds.
_MOST_PATIENCE, _LEAST_PATIENCE = SECOND, 50 * MILLISECOND

FORKED = "the process forked during this call, which goes on only in the parent"


class Wait(compiled.carrier(state.SignalHandle, deallocate_signal_handle)):  # type: ignore[misc]
    def __init__(self, engine: Engine, signal: int, deadline: int) -> None:
        compiled.hold_signal(self, signal)
        self.engine, self.target = engine, Target.of(signal)
        self.owner = memory.carrier_at(self.target.owner)
        self.is_timed = deadline != FOREVER
        self.started = now()
        self.crew = crews.own_crew()
        self.blocks = [
            (memory.view(state.Queue, operator.queue).crew.scheduler, operator.sequence)
            for operator in workers.running_operators()
        ]
        self.deadlock: str | None = None
        self._signal = memory.view(state.Signal, signal)
        self._deadline, self._has_stand_in = deadline, False

    @property
    def subject(self) -> str:
        return explanations.describe(self.target) or "all of an engine's work"

    @property
    def has_ended(self) -> bool:
        return bool(self._signal.state == state.FIRED)

    def begin(self) -> None:
        current[self] = None
        _nudge_shufflers(self)
        self._has_stand_in = self.crew is not None and _call_stand_in(self.crew)

    def look(self) -> None:
        """Raise if it can never end."""
        if self.blocks:
            deadlocks.look(current)
        if self.deadlock is not None:
            raise DeadlockError(self.deadlock)
        if self not in current:
            raise EngineError(FORKED)

    def end(self, *, patiently: bool) -> None:
        """With patience, a worker waits for its place."""
        place = None
        if self._has_stand_in and self.crew is not None and not self.crew.state.is_dismissed:
            place = compiled.ask_to_resume(self.crew.address)
        current.pop(self, None)
        _nudge_shufflers(self)
        if place is not None:
            patience = min(max(self._deadline - now(), _LEAST_PATIENCE), _MOST_PATIENCE)
            compiled.await_place(place, now() + patience * patiently)


current: dict[Wait, None] = {}
os.register_at_fork(after_in_child=current.clear)
_this_thread = threading.local()


@contextlib.contextmanager
def supervised(look: Callable[[], None]) -> Iterator[None]:
    """This thread's watchful waits call `look` several times a second, and end if it raises."""
    _this_thread.look = look
    try:
        yield
    finally:
        del _this_thread.look


def wait_watchfully(engine: Engine, signal: int, deadline: int) -> None:
    """Until the signal fires or the deadline passes."""
    wait = Wait(engine, signal, deadline)
    try:
        wait.begin()
        for period in periods():
            compiled.await_signal(signal, min(now() + period, deadline), engine._address)
            if wait.has_ended or now() >= deadline:
                return
            wait.look()
            if look := getattr(_this_thread, "look", None):
                look()
    finally:
        wait.end(patiently=True)


def periods() -> Iterator[int]:
    """Between one look and the next, without end."""
    return itertools.chain(_FIRST_LOOKS, itertools.repeat(_LATER_LOOKS))


def _call_stand_in(crew: crews.Crew) -> bool:
    try:
        crew.call_stand_in()
    except RuntimeError:
        if staffing.can_start():
            raise
        memory.object_at(crew.scheduler.engine)._pools.serve_inline(crew)
        return False
    return True


def _nudge_shufflers(wait: Wait) -> None:
    others = wait.engine._pools.crews() if wait.engine._scheduler.is_shuffled else []
    for crew in [wait.crew, *others]:
        if isinstance(crew, crews.ShuffledCrew):
            crew.waits_changed.ring()


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)
