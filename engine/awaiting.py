"""The engine's waits as coroutines for asyncio.

They are the usual waits, except that the courier tells the event loop when the signal has fired.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from weftline.engine import capturing, compiled, explanations, threads, waiting, workers
from weftline.engine.core.state import FIRED, Signal
from weftline.engine.core.sync import FOREVER, SECOND
from weftline.engine.futures import Promise
from weftline.engine.watches import Watch
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

_LOOK_EVERY = SECOND  # Even a courier on duty may be held up, by a Future's callback that blocks.
_NAP = 0.001  # Seconds.


async def variables(engine: Engine, holders: Sequence[object], write: bool, timeout: int) -> None:
    deadline = min(waiting.now() + timeout, FOREVER)
    watch, held = Watch(), engine._ledger.bulletin.copy()
    try:
        engine._watch(watch, write, *holders)
        signal = watch.signal
        while signal:
            if not await _fires(engine, watch, signal, deadline):
                explanations.time_out(engine, signal)
            signal = memory.view(Signal, signal).next
        compiled.collect(engine._address)
        if watch.signal:
            engine._ledger.raise_found(watch.signal, held)
    finally:
        held.clear()


async def owner(engines: Sequence[Engine], address: int) -> None:
    """Until a group that has used these engines is over."""

    def is_member(letter: object) -> bool:
        return isinstance(letter, Promise) and letter._state.group == address

    if engines:
        capturing.refuse()
        watch = Watch(compiled.watch_owner(address))
        await _fires(engines[0], watch, watch.signal, FOREVER)
    for engine in engines:
        compiled.collect(engine._address)
        engine._courier.deliver()
        # Until its callbacks have run a Future is not dropped, and its failure not the group's.
        for _ in engine._courier.await_others(is_member):
            await asyncio.sleep(_NAP)


async def _fires(engine: Engine, watch: Watch, signal: int, deadline: int) -> bool:
    """Gives False once the deadline has passed."""
    seen = memory.view(Signal, signal)
    if seen.state == FIRED:
        return True
    is_inside = threads.current_number() < 0 or workers.is_in_operator()
    wait = (
        waiting.Wait(engine, signal, deadline)
        if is_inside or engine._scheduler.is_shuffled
        else None
    )
    alarm = _Alarm()
    engine._start_courier()
    if engine._courier.is_on_duty:
        watch.subscribe(signal, engine, alarm.ring)
    is_told = (
        engine._courier.is_on_duty and wait is None and not engine._scheduler.has_inline_queues
    )
    try:
        if wait is not None:
            wait.begin()
        for period in itertools.repeat(_LOOK_EVERY) if is_told else waiting.periods():
            if engine._scheduler.has_inline_queues:
                engine._serve_inline()
            if seen.state == FIRED or waiting.now() >= deadline:
                break
            if wait is not None:
                wait.look()
            await alarm.sleep(min(period, deadline - waiting.now()) / SECOND)
    finally:
        if wait is not None:
            wait.end(patiently=False)
    return bool(seen.state == FIRED)


class _Alarm:
    """A sleep that any thread can cut short."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._awake: asyncio.Future[None] | None = None

    async def sleep(self, seconds: float) -> None:
        self._awake = self._loop.create_future()
        timer = self._loop.call_later(seconds, self._wake)
        try:
            await self._awake
        finally:
            timer.cancel()

    def ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        if self._awake is not None and not self._awake.done():
            self._awake.set_result(None)
