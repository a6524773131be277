"""Running one parallel loop on several workers of a pool.

The launcher offers seats and starts at once. It never waits for a helper to arrive, only for those
that did to leave, so a loop ends even if every other worker is busy. Each seat has its own share of
the iterations, which keeps data in the same core's cache from one launch to the next, and a thread
that exhausts its share claims chunks from the others'.
"""

from __future__ import annotations

from weftline.engine.core import parking, sync
from weftline.engine.core.state import Queue, Region, Share
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Context, Fault, Loop, run_serially
from weftline.jit.lowlevel import Inline, i64, sizeof, stack, stack_array

MAX_THREADS = 256
_VECTOR_GRAIN = 64  # Long chunks are multiples of this, so that they end on whole vectors.


@function
def run(queue: Queue, loop: Loop, threads: i64, chunks_each: i64, fault: Fault) -> tuple[bool, i64]:
    """Gives whether the loop succeeded, and the time that all threads together spent in it."""
    region = stack(Region)
    region.loop, region.threads, region.seated, region.fault = loop, threads, 1, fault
    region.failed_at.store(loop.count, "relaxed")
    share = divide(loop.count, threads)
    region.chunk = divide(share, chunks_each)
    region.shares = stack_array(Inline[Share], MAX_THREADS)
    for seat in range(threads):
        region.shares[seat].next.store(min(seat * share, loop.count), "relaxed")
        region.shares[seat].end = min((seat + 1) * share, loop.count)

    sync.acquire(queue.lock)
    region.next = queue.regions.load("relaxed")
    queue.regions.store(region, "relaxed")
    parking.unlock(queue, threads - 1)

    work(region, 0)

    withdraw(queue, region)
    attempts = 0
    while region.inside.load("acquire") != 0:
        attempts = sync.back_off(attempts)
    return region.failed_at.load("relaxed") == loop.count, region.busy.load("relaxed")


@function
def divide(iterations: i64, parts: i64) -> i64:
    each = (iterations - 1) // parts + 1
    return each + -each % _VECTOR_GRAIN if each > 16 * _VECTOR_GRAIN else each


@function
def withdraw(queue: Queue, region: Region) -> None:
    """Helpers take seats under the lock, so after this `inside` can only fall."""
    sync.acquire(queue.lock)
    earlier = queue.regions.load("relaxed")
    if earlier is region:
        queue.regions.store(region.next, "relaxed")
    while earlier is not None:
        if earlier.next is region:
            earlier.next = region.next
        earlier = earlier.next
    sync.release(queue.lock)


@function
def help_with(region: Region, seat: i64) -> None:
    work(region, seat)
    region.inside.fetch_add(-1, "release")  # The region may be gone after this.


@function
def work(region: Region, seat: i64) -> None:
    loop, context, started = region.loop, stack(Context), sync.now()
    context.runner = run_serially
    for turn in range(region.threads):
        share = region.shares[(seat + turn) % region.threads]
        # Chunks before a failed one still run, so the fault reported is the one that a serial
        # run would have met.
        while share.next.load("relaxed") < min(share.end, region.failed_at.load("relaxed")):
            begin = share.next.fetch_add(region.chunk, "relaxed")
            end = min(begin + region.chunk, share.end)
            if begin < end and loop.body(loop.frame, context, begin, end) != 0:
                record_fault(region, begin, context.fault)
    region.busy.fetch_add(sync.now() - started, "relaxed")


@function
def record_fault(region: Region, begin: i64, fault: Fault) -> None:
    sync.acquire(region.lock)
    if region.failed_at.fetch_min(begin, "relaxed") > begin:
        py.memcpy(region.fault, fault, sizeof(Fault))
    sync.release(region.lock)
