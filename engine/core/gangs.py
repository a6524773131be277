"""Running a row of long launches of one kernel one by one, each on all the workers.

If each worker took an operator of its own, each would pull whole arrays through its cache. In a
gang it keeps to the same share of every loop, which may fit. This is the one case in which a worker
helps although an operator is ready, which would probably have started the same loop.
"""

from __future__ import annotations

from weftline.engine.core import sync
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.core.state import Region, Worker
from weftline.jit import function
from weftline.jit.lowlevel import i64

# The wait is a small part of the shortest share. The benchmark's library row shows the gain, which
# is lost with a share of 400 us or a wait of 1 us, and is no greater with 25 us or 20 us.
SHORTEST_SHARE = 100 * sync.MICROSECOND
_LONGEST_WAIT = 5 * sync.MICROSECOND


@function
def joins_first(worker: Worker) -> bool:
    """Whether to help although an operator is ready. The caller holds the queue's lock.

    A worker passes each operator over once at most, since the running one may have many loops.
    """
    region, following = worker.queue.regions.load("relaxed"), worker.queue.ordinary.first
    if region is None or region.kernel is None or following is None:
        return False
    is_alike = worker.queue.heap is None and following.origin.callee is region.kernel
    if not is_alike or following.sequence == worker.passed_over:
        return False
    worker.passed_over = following.sequence
    return True


@function
def seat_for(worker: Worker, region: Region, in_turn: i64) -> i64:
    """In a gang it does not depend on who launched. If two share a seat, only the cache suffers."""
    return in_turn if region.kernel is None else worker.number % region.threads


@function
def expect_next(launcher: Worker) -> None:
    """Its helpers have left first, and one of them may be about to launch the next loop."""
    launcher.regroups_until = sync.now() + _LONGEST_WAIT


@function
def regroup(worker: Worker) -> None:
    """Wait a moment for that loop, rather than take the operator after it."""
    queue, until, worker.regroups_until = worker.queue, worker.regroups_until, 0
    while until != 0 and queue.regions.load("relaxed") is None:
        if queue.best.load("relaxed") == NOTHING_READY or sync.now() > until:
            return
        sync.pause(1)
