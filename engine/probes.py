"""Observing one operator: for `check`, and for listeners."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from weftline.engine import compiled, hooks, journal
from weftline.engine.core import state
from weftline.engine.core.sync import SECOND
from weftline.engine.couriers import call_back
from weftline.engine.dependencies import vars_of
from weftline.engine.errors import EngineError
from weftline.engine.steps import Step
from weftline.engine.variables import parts_of
from weftline.jit import BoundKernel, memory
from weftline.jit.arguments import array_behind
from weftline.jit.kernels import bound_parts
from weftline.jit.locks import RLock

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

Array = np.ndarray[Any, Any]


class Probe(memory.carrier(state.Probe)):  # type: ignore[misc]
    def __init__(self, engine: Engine, step: Step, watched: list[Array]) -> None:
        self.delivery = RLock()
        self._engine, self._watched = engine, watched
        self._digests: list[bytes] | None = None
        self._state = memory.payload(state.Probe, self)
        self._state.checks, self._state.is_reported = bool(watched), compiled.runtime.has_listeners
        if self._state.is_reported:
            engine._start_courier()
            self._untold = [*hooks._listeners]
            self._facts = step.name, step.device, step.lane, step.reads, step.writes
            self._pushed_at = str(step.pushed_at or "")
            self._pushed = time.clock_gettime(time.CLOCK_MONOTONIC)

    def __call__(self) -> None:
        """The core calls this before the operator, and again if that succeeds."""
        if self._digests is None:
            self._digests = [*map(_digest, self._watched)]
            return
        watched, self._watched = self._watched, []
        for array, digest in zip(watched, self._digests, strict=True):
            if _digest(array) != digest:
                raise EngineError(
                    f"an array of shape {array.shape} and type {array.dtype} changed while this "
                    "operator ran, but it declares that array only as read; list it in `writes` "
                    "of whichever operator changes it"
                )

    def settle(self) -> None:
        self._watched = []

    def deliver(self) -> None:
        seen = self._state
        worker = None
        if seen.worker and seen.started:
            worker = self._engine._pools.by_address[seen.queue].name_of(seen.worker)
        times = (self._pushed, seen.started / SECOND or None, seen.ended / SECOND or None)
        outcome = journal.OUTCOMES[seen.outcome]
        event = hooks.OperatorEvent(*self._facts, self._pushed_at, outcome, worker, *times)
        while self._untold:
            if (listener := self._untold.pop(0)) in hooks._listeners:
                call_back(listener, event)


def make_probe(engine: Engine, draft: int) -> Probe | None:
    return probe_for(engine, Step(draft))


def probe_for(engine: Engine, step: Step) -> Probe | None:
    watched = [*_only_read(step)] if engine._scheduler.checks else []
    return Probe(engine, step, watched) if watched or compiled.runtime.has_listeners else None


def _only_read(step: Step) -> Iterator[Array]:
    """The arrays among its `reads` and arguments of which it reads variables, and writes none."""
    bound = bound_parts(step.callee)[1] if type(step.callee) is BoundKernel else ()
    for holder in {id(x): x for x in (*step.read_holders, *step.arguments, *bound)}.values():
        if isinstance(holder, np.ndarray) or hasattr(type(holder), "__engine_array__"):
            modes = [step.modes.get(x, 0) for var in vars_of(holder) for x in parts_of(var)]
            if any(modes) and not any(mode & state.WRITES for mode in modes):
                array = holder if isinstance(holder, np.ndarray) else array_behind(holder)
                if isinstance(array, np.ndarray):  # And not on a GPU.
                    yield array


def _digest(array: Array) -> bytes:
    return hashlib.blake2b(np.asarray(array).tobytes("A")).digest()
