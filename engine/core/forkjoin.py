"""Running one parallel loop on several workers of a pool.

The launcher offers seats and starts at once. It never waits for a helper to arrive, only for those
that did to leave, so a loop ends even if every other worker is busy. Each seat has its own share of
the iterations, which keeps data in the same core's cache from one launch to the next, and a thread
that exhausts its share claims chunks from the others'. Every other launch takes its chunks in
reverse order, and so starts with the data that the one before it left in the cache.

A thread reserves the last chunk of its share as it arrives. If that were stolen, its owner would
start the next launch on data in the thief's cache, fall behind, and be robbed again, for ever.
"""

from __future__ import annotations

from weftline.engine.core import entries, gangs, guests, journal, parking, placement, sync
from weftline.engine.core.state import FIRED, Queue, Region, Share, Signal, Worker
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Context, Fault, Loop, run_serially
from weftline.jit.lowlevel import Inline, i64, sizeof, stack, stack_array, u8

MAX_THREADS = 256
_VECTOR_GRAIN = 64  # Long chunks are multiples of this, so that they end on whole vectors.


@function
def run(
    launcher: Worker,
    loop: Loop,
    threads: i64,
    chunks_each: i64,
    takes_guest: bool,
    is_for_gang: bool,
    fault: Fault,
) -> tuple[bool, i64, bool]:
    """Gives whether it succeeded, the time that all spent in it, and if so whether any helped."""
    queue, region = launcher.queue, stack(Region)
    region.launcher, operator = launcher, launcher.running
    region.journaled = operator if operator.is_journaled else None
    region.loop, region.threads, region.fault = loop, threads, fault
    region.failed_at.store(loop.count, "relaxed")
    region.shares = stack_array(Inline[Share], MAX_THREADS)
    deal(region, chunks_each)
    region.goes_backwards = queue.launches.count.fetch_add(1, "relaxed") % 2 == 1

    region.inside.store(1, "relaxed")  # For a guest, who may leave before `invite` returns.
    has_guest = takes_guest and guests.invite(launcher, region)
    region.kernel = operator.origin.callee if is_for_gang and not has_guest else None
    region.core = placement.current_core()
    region.seated = guests.SEAT + has_guest
    free_seats = threads - region.seated
    if free_seats:
        sync.acquire(queue.lock)
        region.next = queue.regions.load("relaxed")
        queue.regions.store(region, "relaxed")
        parking.unlock(queue, free_seats)

    ran = work(region, gangs.seat_for(launcher, region, 0), None, 0)

    if free_seats:
        withdraw(queue, region)
    if not has_guest or guests.retract(queue.crew.scheduler, region):
        leave(region)
    attempts = 0
    while region.inside.load("acquire") != 0:
        attempts = sync.back_off(attempts)
    succeeded = region.failed_at.load("relaxed") == loop.count
    return succeeded, region.busy.load("relaxed"), succeeded and ran < loop.count


@function
def deal(region: Region, chunks_each: i64) -> None:
    iterations = region.loop.count
    each = divide(iterations, region.threads)
    region.chunk = divide(each, chunks_each)
    for seat in range(region.threads):
        share = region.shares[seat]
        share.begin, share.end = min(seat * each, iterations), min((seat + 1) * each, iterations)
        share.chunks = -((share.begin - share.end) // region.chunk)
        share.claimed.store(0, "relaxed")
        share.is_last_claimed.store(u8(share.chunks == 0), "relaxed")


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
def leave(region: Region) -> None:
    region.inside.fetch_add(-1, "release")  # The region may be gone after this.


@function
def work(region: Region, seat: i64, awaited: Signal | None, until: i64) -> i64:
    """Gives how many iterations it ran. A guest stops when `awaited` fires, or at `until`."""
    context, started, ran = stack(Context), sync.now(), 0
    context.runner = run_serially
    for turn in range(region.threads):
        share = region.shares[(seat + turn) % region.threads]
        last, has_last = share.chunks - 1, turn == 0 and claim_last(share)
        while share.claimed.load("relaxed") < last and not must_go(awaited, until):
            number = share.claimed.fetch_add(1, "relaxed")
            if number < last:
                ran += run_chunk(region, share, number, context)
        if has_last or (not must_go(awaited, until) and claim_last(share)):
            ran += run_chunk(region, share, last, context)
    region.busy.fetch_add(sync.now() - started, "relaxed")
    return ran


@function
def claim_last(share: Share) -> bool:
    flag = share.is_last_claimed
    return not (flag.load("relaxed") or flag.exchange(1, "relaxed"))


@function
def run_chunk(region: Region, share: Share, number: i64, context: Context) -> i64:
    """Gives how many iterations it ran."""
    number = share.chunks - 1 - number if region.goes_backwards else number
    begin, loop = share.begin + number * region.chunk, region.loop
    # Chunks before a failed one still run, so the fault reported is the one that a serial run would
    # have met.
    if begin >= region.failed_at.load("relaxed"):
        return 0
    end = min(begin + region.chunk, share.end)
    started = 0 if region.journaled is None else sync.now()
    if loop.body(loop.frame, context, begin, end) != 0:
        record_fault(region, begin, context.fault)
    journal.note(region.journaled, entries.CHUNK, started, begin, end)
    return end - begin


@function
def must_go(awaited: Signal | None, until: i64) -> bool:
    return awaited is not None and (awaited.state.load("relaxed") == FIRED or sync.now() > until)


@function
def record_fault(region: Region, begin: i64, fault: Fault) -> None:
    sync.acquire(region.lock)
    if region.failed_at.fetch_min(begin, "relaxed") > begin:
        py.memcpy(region.fault, fault, sizeof(Fault))
    sync.release(region.lock)
