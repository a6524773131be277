"""Blocking a push that the backlog has no room for.

The pusher polls. Waking it would cost every worker a look at each operator's end, and would set
the two in lockstep; while it naps, a batch of operators ends.
"""

from __future__ import annotations

from weftline.engine.core import (
    backlog,
    blocking,
    epochs,
    inheritance,
    operators,
    reclaim,
    signals,
    sync,
)
from weftline.engine.core.state import Scheduler
from weftline.engine.core.sync import MICROSECOND, MILLISECOND, SECOND
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import i64

_PATIENCE = SECOND
_CHECK_SIGNALS_EVERY = 20 * MILLISECOND
_SHORTEST_NAP, _LONGEST_NAP = 20 * MICROSECOND, 2 * MILLISECOND
_SHORT_BACKLOG = 1024  # Workers could run out of so few operators during a nap.


@function
def is_exempt(scheduler: Scheduler) -> bool:
    """Whether the backlog could be waiting for the calling thread."""
    runtime = scheduler.runtime
    is_collecting = py.PyThread_tss_get(runtime.collecting_key) is not None
    return is_collecting or operators.is_inside(runtime)


@function
def await_change(scheduler: Scheduler, seen: i64) -> bool:
    """Until the backlog's count of changes has moved on. If False, an exception is set."""
    started = sync.now()
    if scheduler.is_shuffled and not let_shuffled_work_run(scheduler, started + _PATIENCE):
        return False
    while True:
        reclaim.collect(scheduler)
        if inheritance.is_interrupted(scheduler):
            return False
        if has_changed(scheduler, seen, started):
            return True
        thread = py.PyEval_SaveThread()
        doze(scheduler, seen, started)
        py.PyEval_RestoreThread(thread)


@function
def has_changed(scheduler: Scheduler, seen: i64, started: i64) -> bool:
    """If it has taken too long, this makes it so by extending credit."""
    admission = scheduler.admission
    sync.acquire(admission.lock)
    if admission.backlog.changes.load("relaxed") == seen and sync.now() > started + _PATIENCE:
        backlog.extend_credit(admission.backlog)
    sync.release(admission.lock)
    return admission.backlog.changes.load("relaxed") != seen


@function
def doze(scheduler: Scheduler, seen: i64, started: i64) -> None:
    sync.acquire(scheduler.admission.lock)
    spins_first = scheduler.admission.backlog.count < _SHORT_BACKLOG
    sync.release(scheduler.admission.lock)
    until = sync.now() + _CHECK_SIGNALS_EVERY
    while sync.now() < until:
        waited = sync.now() - started
        if spins_first and waited < sync.SPIN_TIME:
            sync.offer_core()
        else:
            sync.nap(min(max(waited // 8, _SHORTEST_NAP), _LONGEST_NAP))
        has_moved = scheduler.admission.backlog.changes.load("relaxed") != seen
        if has_moved or reclaim.has_retired(scheduler):
            return


@function
def let_shuffled_work_run(scheduler: Scheduler, deadline: i64) -> bool:
    """It runs only for a wait."""
    drained = signals.create()
    epochs.close(scheduler.admission, drained)
    outcome = blocking.wait(scheduler, drained, deadline)
    signals.drop(drained)
    return outcome != signals.INTERRUPTED
