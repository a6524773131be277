"""A depth-first search of the machine's states, which turns back at any that it has seen.

A step runs one thread from one scheduling point to the next. It is a preemption to step away from a
thread that could have gone on, and so is a timeout that its thread does not rely on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Length, Pointer, Struct, i64, sizeof, text, u8
from weftline.tools.explore.model import blocking, states, threads
from weftline.tools.explore.model import machine as m
from weftline.tools.explore.model.machine import Machine, Thread, switch, the_machine
from weftline.tools.explore.model.states import Table

UNBOUNDED = -1
MAX_DEPTH = 2**14
SNAPSHOT_BYTES = 2**28

_ACCESSES_IN_A_STEP = 10**6
_SCRUBBED_BYTES = 2048  # Of stack, before each step.


class Move(Struct):
    thread: Thread
    answer: bool
    preempts: bool
    status: i64  # These two are the thread's before the step, for the report.
    site: i64


class Fork(Struct):
    """A state on the current path. The path goes on by the last move that was tried."""

    snapshot: Pointer[u8]  # Saved only if there are several moves.
    snapshot_end: Pointer[u8]
    preemptions: i64  # Left to spend, or UNBOUNDED.
    count: i64
    tried: i64
    moves: Annotated[Pointer[Inline[Move]], Length(m.MAX_THREADS)]


class Search(Struct):
    """Python provides the memory."""

    path: Pointer[Inline[Fork]]
    depth: i64
    snapshots: Pointer[u8]
    seen: Inline[Table]
    schedules: i64  # Paths that ran to the end of the case, or into a state seen before.
    endings: i64  # The first kind.


@function
def start(search: Search, case: Callable[[object], None], preemptions: i64) -> Machine:
    machine = the_machine()
    py.memset(machine, 0, sizeof(Machine))
    machine.resumer = machine.searcher
    arrive(search, threads.spawn(case, None, text("main")), preemptions)
    return machine


@function
def advance(search: Search, steps: i64) -> bool:
    """Gives whether there is more to do. Each step adds one state at most."""
    machine = the_machine()
    while steps and search.depth and machine.verdict == m.SOUND:
        fork = search.path[search.depth - 1]
        if fork.tried == fork.count:
            search.depth -= 1
            continue
        if fork.tried:
            states.restore(fork.snapshot)
        move = fork.moves[fork.tried]
        fork.tried += 1
        steps -= 1
        step(move)
        if machine.verdict != m.SOUND:
            break
        if machine.threads[0].status == m.ENDED:
            search.endings += 1
            search.schedules += 1
        else:
            spent = move.preempts and fork.preemptions != UNBOUNDED
            arrive(search, move.thread, fork.preemptions - spent)
    return search.depth != 0 and machine.verdict == m.SOUND


@function
def step(move: Move) -> None:
    machine, thread = the_machine(), move.thread
    # Or slots that new frames leave unwritten would hold what other paths left there.
    py.memset(cast(object, thread.context.stack_pointer - _SCRUBBED_BYTES), 0, _SCRUBBED_BYTES)
    machine.running, machine.site, machine.floor = thread, thread.site, thread.floor
    machine.fuel, thread.answer = _ACCESSES_IN_A_STEP, move.answer
    switch(machine.searcher, thread.context)


@function
def arrive(search: Search, last: Thread, preemptions: i64) -> None:
    """Add the present state to the path, unless all that follows from it is known."""
    machine = the_machine()
    # Under a bound, what a move costs depends on who ran last.
    favoured = cast(i64, last) if preemptions != UNBOUNDED and can_move(last) else 0
    if not states.visit(search.seen, states.fingerprint(favoured), preemptions):
        search.schedules += 1
        return
    free = search.path[search.depth - 1].snapshot_end if search.depth else search.snapshots
    room = cast(i64, search.snapshots) + SNAPSHOT_BYTES - cast(i64, free)
    if search.depth == MAX_DEPTH or room < sizeof(Machine):
        machine.verdict = m.TOO_LARGE
        return
    fork = search.path[search.depth]
    fork.preemptions, fork.count, fork.tried = preemptions, 0, 0
    list_moves(fork, last)
    if fork.count == 0:
        machine.verdict = m.DEADLOCK
        return
    fork.snapshot, fork.snapshot_end = free, states.save(free) if fork.count > 1 else free
    search.depth += 1


@function
def list_moves(fork: Fork, last: Thread) -> None:
    machine = the_machine()
    if last.status == m.CHOOSING:
        offer(fork, last, False, False)
        offer(fork, last, True, False)
        return
    goes_on = can_move(last)
    if goes_on:
        offer(fork, last, False, False)
    for number in range(machine.common.thread_count):
        thread = machine.threads[number]
        if can_move(thread) and thread is not last:
            offer(fork, thread, False, goes_on)
        elif can_time_out(thread) and thread.relies_on_timeouts:
            offer(fork, thread, True, goes_on)
    if fork.count:
        for number in range(machine.common.thread_count):
            thread = machine.threads[number]
            if can_time_out(thread) and not thread.relies_on_timeouts:
                offer(fork, thread, True, True)
    else:
        offer_quiet(fork)


@function
def offer_quiet(fork: Fork) -> None:
    """No thread can move. That is a deadlock unless it is what one of them is waiting for."""
    machine = the_machine()
    waiting: Thread | None = None
    for number in range(machine.common.thread_count):
        thread = machine.threads[number]
        if thread.status == m.AWAITING_QUIET:
            waiting = thread
        elif thread.status != m.ENDED and not (thread.is_daemon and thread.status == m.PARKED):
            return
    if waiting is not None:
        offer(fork, waiting, False, False)


@function
def offer(fork: Fork, thread: Thread, answer: bool, preempts: bool) -> None:
    if not (preempts and fork.preemptions == 0):
        move = fork.moves[fork.count]
        move.thread, move.answer, move.preempts = thread, answer, preempts
        move.status, move.site = thread.status, thread.site
        fork.count += 1


@function
def can_move(thread: Thread) -> bool:
    status = thread.status
    if status == m.LOCKING:
        return thread.awaited[0] == 0
    if status == m.PARKED or status == m.PARKED_FOR_A_TIME:
        return thread.awaited[0] != 0
    if status == m.SPINNING:
        return the_machine().common.spinners & blocking.bit_of(thread) == 0
    return status == m.READY or status == m.CHOOSING


@function
def can_time_out(thread: Thread) -> bool:
    return thread.status == m.PARKED_FOR_A_TIME and not can_move(thread)
