"""Running a row of long launches of one kernel one by one, each on all the workers.

If each worker took an operator of its own, each would pull whole arrays through its cache. In a
gang it keeps to the same share of every loop, which may fit. This is the one case in which a worker
helps although an operator is ready, which would probably have started the same loop.
"""

from __future__ import annotations

from weftline.engine.core import sync
from weftline.engine.core.state import Region, Worker
from weftline.jit import function
from weftline.jit.lowlevel import i64

# The benchmark's library row shows the gain, which is lost with 400 us, and no greater with 25 us.
SHORTEST_SHARE = 100 * sync.MICROSECOND
# A helper waits for one of these parts, which is two chunks, and for the next operator to start.
_PARTS_OF_A_SHARE, _HANDOVER = 16, 5 * sync.MICROSECOND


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
    worker.joined_at = sync.now()
    return True


@function
def seat_for(worker: Worker, region: Region, in_turn: i64) -> i64:
    """In a gang it does not depend on who launched. If two share a seat, only the cache suffers."""
    return in_turn if region.kernel is None else worker.number % region.threads


@function
def regroup(helper: Worker) -> None:
    """If it passed an operator over to help, wait a moment for the launcher to start that one.

    The launcher has at most a chunk left, and frees what its operator held. Were the next to start
    before that, its result would need other memory, and the cache would have to hold both. The wait
    lasts only while the best that is ready has no priority.
    """
    queue, joined_at, helper.joined_at = helper.queue, helper.joined_at, 0
    if joined_at == 0:
        return
    left_at = sync.now()
    until = left_at + (left_at - joined_at) // _PARTS_OF_A_SHARE + _HANDOVER
    while queue.regions.load("relaxed") is None and queue.best.load("relaxed") == 0:
        if sync.now() > until:
            return
        sync.pause(1)
