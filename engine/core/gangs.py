"""Running a row of long launches of one kernel one by one, each on all the workers.

If each worker took an operator of its own, each would pull whole arrays through its cache. In a
gang it keeps to the same share of every loop, which may fit. This is the one case in which a worker
helps although an operator is ready, and that operator would only have started the same loop.
"""

from __future__ import annotations

from weftline.engine.core import sync
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.core.state import Queue, Region, Worker
from weftline.jit import function
from weftline.jit.lowlevel import i64

# Both were chosen with the benchmark's library row. The wait is a small part of the shortest share.
SHORTEST_SHARE = 100 * sync.MICROSECOND
_LONGEST_WAIT = 5 * sync.MICROSECOND


@function
def goes_first(region: Region | None, queue: Queue) -> bool:
    """Whether to help with it although an operator is ready. The caller holds the queue's lock."""
    if region is None or region.kernel is None or queue.heap is not None:
        return False
    following = queue.ordinary.first
    return following is not None and following.origin.callee is region.kernel


@function
def seat_for(worker: Worker, region: Region, in_turn: i64) -> i64:
    """A gang's launcher changes from loop to loop, but no worker's seat. Two may share one."""
    return in_turn if region.kernel is None else worker.number % region.threads


@function
def expect_next(launcher: Worker) -> None:
    """Its helpers left first, so one of them is about to launch the next loop."""
    launcher.regroups_until = sync.now() + _LONGEST_WAIT


@function
def regroup(worker: Worker) -> None:
    """Wait a moment for that loop, rather than take the operator after it."""
    queue, until, worker.regroups_until = worker.queue, worker.regroups_until, 0
    while until != 0 and queue.regions.load("relaxed") is None:
        if queue.best.load("relaxed") == NOTHING_READY or sync.now() > until:
            return
        sync.pause(1)
