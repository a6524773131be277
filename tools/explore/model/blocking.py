"""Stand-ins for the locks, spins and parkers of `sync.py`. A thread that would wait cannot move."""

from __future__ import annotations

from typing import cast

from weftline.engine.core.sync import Lock
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, i64, sizeof, u8
from weftline.tools.explore.model import machine as m
from weftline.tools.explore.model import memory, threads
from weftline.tools.explore.model.machine import Thread, the_machine


@function
def acquire(lock: Lock) -> None:
    memory.check(lock, sizeof(Lock))
    threads.suspend(m.LOCKING, lock)
    memory.check(lock, sizeof(Lock))
    lock.held.store(1, "relaxed")


@function
def release(lock: Lock) -> None:
    """No scheduling point comes first: all that others could do there, they can do afterwards."""
    memory.check(lock, sizeof(Lock))
    lock.held.store(0, "relaxed")
    the_machine().running.has_published = True


@function
def back_off(attempts: i64) -> i64:
    """Looking again is pointless until something has been written since the last look."""
    machine = the_machine()
    if machine.common.spinners & bit_of(machine.running):
        threads.suspend(m.SPINNING, None)
    machine.common.spinners |= bit_of(machine.running)
    return 0


@function
def bit_of(thread: Thread) -> i64:
    return 1 << (cast(i64, thread) - cast(i64, the_machine().threads)) // sizeof(Thread)


@function
def pause(spins: i64) -> None:
    pass


@function
def offer_core() -> None:
    pass


@function
def nap(duration: i64) -> None:
    back_off(0)


# A parker is one byte, which is set from an `unpark` until the `park` that matches it.


@function
def new_parker() -> object:
    return memory.malloc(1)


@function
def free_parker(parker: object) -> None:
    memory.free(parker)


@function
def park(parker: object) -> None:
    sleep(m.PARKED, parker)


@function
def park_for(parker: object, duration: i64) -> bool:
    return sleep(m.PARKED_FOR_A_TIME, parker)


@function
def sleep(status: i64, parker: object) -> bool:
    memory.check(parker, 1)
    timed_out = threads.suspend(status, parker)
    memory.check(parker, 1)
    cast(Pointer[u8], parker)[0] = 0
    return not timed_out


@function
def unpark(parker: object) -> None:
    threads.interleave()
    memory.check(parker, 1)
    if cast(Pointer[u8], parker)[0]:
        threads.stop(m.DOUBLE_UNPARK)
    cast(Pointer[u8], parker)[0] = 1
    the_machine().running.has_published = True
