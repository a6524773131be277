"""Keeping a worker from running at a pusher's heels.

A worker that takes each operator as soon as it is pushed moves the queue's cache line, and the
variables', to its core and back for every one. If it hangs back for a moment, a batch of pushes
shares that cost. So it does when it runs out of work after a row of operators that came straight
from pushes, until somebody waits.

Only speed depends on this. The worker counts as searching throughout, and soon looks again.
"""

from __future__ import annotations

from weftline.engine.core import sync
from weftline.engine.core.state import FRESH, Operator, Scheduler, Worker
from weftline.jit import function

# The pause was chosen with the benchmark's rows for empty kernels, one element and push-then-wait.
# They are the same for any count from 4 to 64.
_PAUSE = 5 * sync.MICROSECOND
_CATCHES_BEFORE_PAUSING = 16


@function
def note_taken(worker: Worker, operator: Operator | None) -> None:
    """Other work, such as a loop or what another operator released, ends the row."""
    is_fresh = operator is not None and operator.ticket == FRESH
    worker.catches = worker.catches + 1 if is_fresh else 0


@function
def note_wait(scheduler: Scheduler) -> None:
    waits = scheduler.lobby.waits
    waits.store(waits.load("relaxed") + 1, "relaxed")  # Two at once may count as one.


@function
def hang_back(worker: Worker) -> None:
    """For a worker that has found nothing to do."""
    if worker.catches < _CATCHES_BEFORE_PAUSING:
        return
    waits, until = worker.queue.crew.scheduler.lobby.waits, sync.now() + _PAUSE
    while waits.load("relaxed") == worker.waits_seen:
        if sync.now() > until:
            return
        sync.pause(1)
    worker.waits_seen, worker.catches = waits.load("relaxed"), 0
