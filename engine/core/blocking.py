"""The start of every engine wait, and how a worker that has waited gets its place back.

A worker that blocks hands its place in the pool to a stand-in. To return, it queues a RESUMPTION
ahead of all other work. The worker that takes that steps down instead of running anything. So the
pool keeps its size, and `parking.py`'s argument that no work is overlooked covers returning too.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import operators, parking, signals, sync
from weftline.engine.core.signals import ARRIVED, INTERRUPTED, TIMED_OUT
from weftline.engine.core.state import RESUMPTION, Operator, Queue, Scheduler, Signal, SignalHandle
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import i64, sizeof

AHEAD_OF_ALL = 2**31 - 1


@function
def wait(scheduler: Scheduler, signal: Signal, deadline: i64) -> i64:
    """Like `signals.wait`. Python sees to any wait that other work could depend on."""
    runtime = scheduler.runtime
    if signals.fires_soon(signal, scheduler):
        return ARRIVED
    if not (scheduler.is_shuffled or operators.is_inside(runtime)):
        return signals.wait(signal, deadline, scheduler)

    running = operators.innermost(runtime)
    if running is not None and not parking.has_work(running.operator.queue):
        # Nobody wants this thread's place yet, and finding a stand-in takes about as long.
        outcome = signals.wait(signal, min(deadline, sync.now() + sync.SPIN_TIME), scheduler)
        if outcome != TIMED_OUT:
            return outcome
    if sync.now() >= deadline:
        return ARRIVED if signals.has_fired(signal) else TIMED_OUT
    until = py.PyLong_FromLongLong(deadline)
    watchful, address = runtime.wait_watchfully, cast(i64, signal)
    result = until and py.call_with_number(watchful, scheduler.engine, address, until)
    py.Py_DecRef(until)
    if not py.succeeded(result):
        return INTERRUPTED
    return ARRIVED if signals.has_fired(signal) else TIMED_OUT


@function
def wait_or_raise(scheduler: Scheduler, signal: Signal, deadline: i64) -> bool:
    """If False an exception is set, which after the deadline says what is unfinished."""
    outcome, explain = wait(scheduler, signal, deadline), scheduler.runtime.time_out
    if outcome == TIMED_OUT:
        py.Py_DecRef(py.call_with_number(explain, scheduler.engine, cast(i64, signal)))
    return outcome == ARRIVED


@function
def hold(handle: PyObject, signal: Signal) -> None:
    signal.references.fetch_add(1, "relaxed")
    cast(SignalHandle, py.payload_of(handle)).signal = signal


@function
def deallocate_signal_handle(handle: PyObject) -> None:
    held = cast(SignalHandle, py.payload_of(handle))
    if held.has_chain:
        signals.drop_chain(held.signal)
    elif held.signal is not None:
        signals.drop(held.signal)
    py.free_carrier(handle)


@function
def ask_to_resume(queue: Queue) -> Signal:
    resumption = cast(Operator, sync.allocate(sizeof(Operator)))
    resumption.kind, resumption.queue, resumption.priority = RESUMPTION, queue, AHEAD_OF_ALL
    resumption.payload = granted = signals.create()
    parking.publish(resumption)
    return granted


@function
def await_place(granted: Signal, deadline: i64) -> None:
    """If it gives up, the pool has a thread too many until a worker takes the request."""
    signals.wait(granted, deadline, None)
    signals.drop(granted)


@function
def step_down(resumption: Operator) -> None:
    signals.fire(cast(Signal, resumption.payload))
    py.free(resumption)
