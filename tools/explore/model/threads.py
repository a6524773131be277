"""Starting, suspending and stopping simulated threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, i64, stack, u8
from weftline.tools.explore.model import machine as m
from weftline.tools.explore.model.machine import Context, Thread, switch, the_machine


@function
def spawn(body: Callable[[object], None], argument: object, name: Pointer[u8]) -> Thread:
    machine = the_machine()
    if machine.common.thread_count == m.MAX_THREADS:
        stop(m.TOO_LARGE)
    thread = machine.threads[machine.common.thread_count]
    machine.common.thread_count += 1
    py.memset(thread.context, 0, cast(i64, thread.heap) - cast(i64, thread.context))
    thread.body, thread.argument, thread.name = body, argument, name
    thread.context.stack_pointer = cast(i64, thread.stack) + m.STACK_BYTES - 8  # As after a call.
    thread.context.resume_address = cast(i64, begin)

    # It enters `begin` now, so that the registers it inherits follow from the state alone.
    spawner, resumer, here = machine.running, machine.resumer, stack(Context)
    machine.running, machine.resumer = thread, here
    switch(here, thread.context)
    machine.running, machine.resumer = spawner, resumer
    return thread


@function
def spawn_daemon(body: Callable[[object], None], argument: object, name: Pointer[u8]) -> Thread:
    """A thread that may be left parked when the case ends."""
    thread = spawn(body, argument, name)
    thread.is_daemon = True
    return thread


@function
def begin() -> None:
    machine = the_machine()
    thread = machine.running
    machine.site = machine.floor = 0
    suspend(m.READY, None)
    thread.body(thread.argument)
    finish()


@function
def finish() -> None:
    """Its stack no longer counts, so that every way of ending leads to the same state."""
    machine = the_machine()
    thread = machine.running
    thread.status, thread.site, thread.patience, thread.has_published = m.ENDED, 0, 0, False
    thread.context.frame_pointer = thread.context.resume_address = 0
    thread.floor = thread.context.stack_pointer = cast(i64, thread.stack) + m.STACK_BYTES
    switch(stack(Context), machine.resumer)


@function
def suspend(status: i64, awaited: object) -> bool:
    """A scheduling point. Returns, with the search's answer, when this thread is chosen."""
    machine = the_machine()
    thread = machine.running
    thread.status, thread.awaited = status, cast(Pointer[u8], awaited)
    thread.site, thread.floor, thread.answer = machine.site, machine.floor, False
    thread.has_published &= status == m.CHOOSING  # No other thread runs during a choice.
    switch(thread.context, machine.resumer)
    return thread.answer


@function
def interleave() -> None:
    """Let any other thread run here."""
    suspend(m.READY, None)


@function
def choose() -> bool:
    """The search tries both results."""
    return suspend(m.CHOOSING, None)


@function
def await_quiet() -> None:
    """Returns when every other thread has ended, or is a daemon and parked."""
    suspend(m.AWAITING_QUIET, None)


@function
def count_unended() -> i64:
    """The caller included."""
    machine, count = the_machine(), 0
    for number in range(machine.common.thread_count):
        count += machine.threads[number].status != m.ENDED
    return count


@function
def rely_on_timeouts() -> None:
    """By default it is a deadlock if only a timeout can end a park: polling hides lost wake-ups."""
    the_machine().running.relies_on_timeouts = True


@function
def stop(verdict: i64) -> None:
    """End the search. It does not return."""
    machine = the_machine()
    machine.verdict, machine.running.site = verdict, machine.site
    switch(stack(Context), machine.searcher)
