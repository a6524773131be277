"""What the Python face needs beyond pushing and waiting. All of it is called with the GIL."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import epochs, operators, reclaim, sync
from weftline.engine.core.state import (
    CACHE_LINE,
    COMPLETED,
    FAILED,
    SKIPPED,
    EngineState,
    Scheduler,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import Pointer, i64, sizeof


@function
def create_scheduler() -> Scheduler | None:
    scheduler = cast(Scheduler | None, py.aligned_alloc(CACHE_LINE, sizeof(Scheduler)))
    if scheduler is not None:
        py.memset(scheduler, 0, sizeof(Scheduler))
        scheduler.admission.epoch = epochs.create(0)
        scheduler.retirement.janitor_parker = sync.new_parker()
        scheduler.mail.bell = sync.new_parker()
    return scheduler


@function
def deallocate_engine(engine: PyObject) -> None:
    """Its threads keep an engine alive, so there are none. It may never have been closed."""
    scheduler = cast(EngineState, py.payload_of(engine)).scheduler
    # Operators remain only after an interrupted naive push. Their variables still point to them.
    if scheduler is not None and scheduler.admission.arena.live == 0:
        reclaim.trim(scheduler, 0)
        py.free(scheduler.admission.epoch)
        sync.free_parker(scheduler.retirement.janitor_parker)
        sync.free_parker(scheduler.mail.bell)
        py.free(scheduler)
    py.free_carrier(engine)


@function
def is_in_operator(scheduler: Scheduler) -> bool:
    return operators.current(scheduler) is not None


@function
def count_operators(scheduler: Scheduler, counts: Pointer[i64]) -> None:
    """Pushed, completed, failed and skipped, as of one moment."""
    reclaim.collect_all(scheduler, sync.FOREVER)
    admission = scheduler.admission
    sync.acquire(admission.lock)
    counts[0], counts[1] = admission.sequence, admission.ended[COMPLETED]
    counts[2], counts[3] = admission.ended[FAILED], admission.ended[SKIPPED]
    sync.release(admission.lock)
