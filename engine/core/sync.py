"""Locks, sleeping and time. Every way in which the core blocks or yields is here."""

from __future__ import annotations

import time

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Atomic, Struct, i32, i64, spin_hint, stack_array

MICROSECOND, MILLISECOND, SECOND = 10**3, 10**6, 10**9
FOREVER = 2**63 - 1

# An idle thread spins for about as long as sleeping and being woken would take at worst.
SPIN_TIME = 50 * MICROSECOND

_SPINS_BEFORE_YIELDING = 64
_YIELDS_BEFORE_NAPPING = 256
_NAP = 20 * MICROSECOND


class Lock(Struct):
    """A spin lock. Its holder never blocks, runs Python code or takes the GIL."""

    held: Atomic[i32]


@function
def acquire(lock: Lock) -> None:
    attempts = 0
    while lock.held.exchange(1, "acquire"):
        while lock.held.load("relaxed"):
            attempts = back_off(attempts)


@function
def try_acquire(lock: Lock) -> bool:
    return not lock.held.exchange(1, "acquire")


@function
def release(lock: Lock) -> None:
    lock.held.store(0, "release")


@function
def back_off(attempts: i64) -> i64:
    """One step of a wait for another thread, which may itself be waiting for this core."""
    if attempts < _SPINS_BEFORE_YIELDING:
        spin_hint()
    elif attempts < _SPINS_BEFORE_YIELDING + _YIELDS_BEFORE_NAPPING:
        py.sched_yield()
    else:
        nap(_NAP)
    return attempts + 1


@function
def pause(spins: i64) -> None:
    for _ in range(spins):
        spin_hint()


@function
def offer_core() -> None:
    py.sched_yield()


@function
def nap(duration: i64) -> None:
    span = stack_array(i64, 2)
    span[0], span[1] = divmod(duration, SECOND)
    py.nanosleep(span, None)


@function
def read_clock(clock: i32) -> i64:
    moment = stack_array(i64, 2)
    py.clock_gettime(clock, moment)
    return i64(moment[0] * SECOND + moment[1])


@function
def now() -> i64:
    return read_clock(time.CLOCK_MONOTONIC)


@function
def time_of_day() -> i64:
    return read_clock(time.CLOCK_REALTIME)


@function
def allocate(size: i64) -> object:
    """Zeroed memory for a small record. With no way to report a shortage, it outwaits one."""
    while True:
        memory = py.calloc(1, size)
        if memory is not None:
            return memory
        nap(MILLISECOND)


@function
def swap_thread_local(key: object, value: object) -> object:
    earlier = py.PyThread_tss_get(key)
    py.PyThread_tss_set(key, value)
    return earlier


# A parker is a binary semaphore. CPython's plain lock is a portable one that needs no GIL. An
# `unpark` may come before its `park`, but each is matched by exactly one.


@function
def new_parker() -> object:
    while True:
        parker = py.PyThread_allocate_lock()
        if parker is not None:
            park(parker)
            return parker
        nap(MILLISECOND)


@function
def free_parker(parker: object) -> None:
    if parker is not None:
        py.PyThread_free_lock(parker)


@function
def park(parker: object) -> None:
    py.PyThread_acquire_lock_timed(parker, -1, 0)


@function
def park_for(parker: object, duration: i64) -> bool:
    """Whether it was unparked. A signal ends the wait early."""
    return py.PyThread_acquire_lock_timed(parker, duration // MICROSECOND + 1, 1) == 1


@function
def unpark(parker: object) -> None:
    py.PyThread_release_lock(parker)
