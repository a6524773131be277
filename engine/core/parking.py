"""How work reaches workers, and how idle workers sleep without missing any.

A worker is running, searching or sleeping. A searcher spins for a while, and always looks at the
queue again before it sleeps. The invariant, which holds whenever the queue's lock is free:

    If there is work and a sleeper, there is a searcher.

Three steps could break it, and each restores it before letting go of the lock. A producer adds
work, then wakes a sleeper if nobody is searching. A searcher that takes work does the same for
what it leaves behind. A searcher that gives up looks for work once more as it registers to sleep.
A waker counts the sleeper as searching at once, so a burst of pushes costs one system call. Work
that arrives by the inbox changes none of this, since there is work already; see `inboxes.py`.
"""

from __future__ import annotations

from weftline.engine.core import gangs, guests, inboxes, operators, queues, sync
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.core.state import Chain, Operator, Queue, Region, Worker
from weftline.jit import function
from weftline.jit.lowlevel import i32, i64

# Each look at the queue takes its cache line from the pusher. Both counts were chosen with the
# benchmark's rows for empty kernels, which want them high, and for push-then-wait, which does not.
_SPINS_BETWEEN_LOOKS = 8
_LOOKS_BETWEEN_YIELDS = 16


@function
def publish(operator: Operator) -> None:
    if inboxes.accept(operator):
        return
    queue = operator.queue
    sync.acquire(queue.lock)
    queues.add(queue, operator)
    inboxes.open_if_behind(queue)
    unlock(queue, 1)


@function
def publish_all(ready: Chain) -> None:
    while ready.first is not None:
        queue = ready.first.queue
        sync.acquire(queue.lock)
        while ready.first is not None and ready.first.queue is queue:
            operator = ready.first
            operators.pop(ready)
            queues.add(queue, operator)
        unlock(queue, 1)


@function
def has_work(queue: Queue) -> bool:
    return queue.best.load("relaxed") != NOTHING_READY or queue.regions.load("relaxed") is not None


@function
def unlock(queue: Queue, searchers_wanted: i64) -> None:
    """Release the queue's lock, waking sleepers until enough workers search for its work."""
    woken: Worker | None = None
    if has_work(queue) or queue.crew.is_dismissed.load("relaxed"):
        while queue.sleepers is not None and queue.searching.load("relaxed") < searchers_wanted:
            sleeper = queue.sleepers
            queue.sleepers, sleeper.next, woken = sleeper.next, woken, sleeper
            count_searchers(queue, 1)
            queue.crew.sleeping.fetch_add(-1, "relaxed")
    sync.release(queue.lock)
    while woken is not None:
        parker, woken = woken.parker, woken.next  # Once awake, it may link itself elsewhere.
        sync.unpark(parker)


@function
def count_searchers(queue: Queue, change: i32) -> None:
    queue.searching.store(queue.searching.load("relaxed") + change, "relaxed")


@function
def set_searching(worker: Worker, searching: bool) -> None:
    count_searchers(worker.queue, i32(searching) - i32(worker.is_searching))
    worker.is_searching = searching


@function
def start_searching(worker: Worker) -> None:
    sync.acquire(worker.queue.lock)
    set_searching(worker, True)
    sync.release(worker.queue.lock)


@function
def take(worker: Worker) -> tuple[Operator | None, Region | None, i64]:
    """An operator, or a region and a seat in it. With neither, the worker is now searching."""
    queue, region, seat = worker.queue, None, 0
    sync.acquire(queue.lock)
    operators.prefetch_shared(queue.ordinary.first)
    operator = None if gangs.joins_first(worker) else queues.remove_best(queue)
    if operator is None:
        region = queue.regions.load("relaxed")
    if region is not None:
        seat = region.seated
        region.seated += 1
        region.inside.fetch_add(1, "relaxed")
        if region.seated == region.threads:
            queue.regions.store(region.next, "relaxed")
    set_searching(worker, operator is None and region is None)
    unlock(queue, 1)
    return operator, region, seat


@function
def await_work(worker: Worker) -> bool:
    """For a searcher, without the GIL. Returns when there may be work, or False if dismissed."""
    queue = worker.queue
    guests.make_way(worker)
    give_up = sync.now() + sync.SPIN_TIME
    while sync.now() < give_up:
        for _ in range(_LOOKS_BETWEEN_YIELDS):
            sync.pause(_SPINS_BETWEEN_LOOKS)
            if has_work(queue):
                return True
        sync.offer_core()

    sync.acquire(queue.lock)
    found, dismissed = has_work(queue), queue.crew.is_dismissed.load("relaxed") != 0
    if not found:
        count_searchers(queue, -1)
    if not (found or dismissed):
        queue.sleepers, worker.next = worker, queue.sleepers
        queue.crew.sleeping.fetch_add(1, "relaxed")
    sync.release(queue.lock)
    if found or dismissed:
        return found
    sync.park(worker.parker)
    return True


@function
def dismiss(queue: Queue) -> None:
    """Have the workers leave once the queue is empty."""
    sync.acquire(queue.lock)
    queue.crew.is_dismissed.store(1, "relaxed")
    unlock(queue, sync.FOREVER)


@function
def rouse(queue: Queue) -> None:
    """Wake every sleeper, though there is no work. See `leftovers.rouse_workers`."""
    sync.acquire(queue.lock)
    woken, queue.sleepers = queue.sleepers, None
    count_searchers(queue, queue.crew.sleeping.exchange(0, "relaxed"))
    sync.release(queue.lock)
    while woken is not None:
        parker, woken = woken.parker, woken.next
        sync.unpark(parker)
