"""The builtins behind `wait` and `waitall`.

A wait for a variable is a request in its FIFO like any other, made by an operator that runs
nothing. Both builtins take a timeout in nanoseconds, and give None for a timeout.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    admission,
    completion,
    drafts,
    epochs,
    operators,
    parking,
    reclaim,
    refusals,
    signals,
    sync,
)
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.push import scheduler_of
from weftline.engine.core.state import (
    EXCLUDES,
    READS,
    WAITER,
    Chain,
    Operator,
    Scheduler,
    Signal,
    Variable,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Inline, Pointer, i64, stack, stack_array


@function
def deadline_after(timeout: PyObject) -> i64:
    duration = py.as_integer(timeout)
    return sync.FOREVER if duration == sync.FOREVER else sync.now() + duration


@function
def drain(engine: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """`(timeout)`. Gives the number of the last epoch that it covered."""
    scheduler = scheduler_of(engine)
    if operators.current(scheduler) is not None:
        refusals.refuse(scheduler.runtime, refusals.WAITS_FOR_ITSELF, None)
        return None
    signal = signals.create()
    epoch = epochs.close(scheduler.admission, signal)
    outcome = signals.wait(signal, deadline_after(passed[0]))
    signals.drop(signal)
    if outcome != signals.ARRIVED:
        return None if outcome == signals.INTERRUPTED else py.retain(scheduler.runtime.known.none)
    reclaim.collect_all(scheduler)
    reclaim.trim_after_drain(scheduler)
    return py.PyLong_FromLongLong(epoch)


@function
def await_variables(engine: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """`(holders, write, timeout, listener)`. Gives True, or raises what poisons them."""
    scheduler, draft, first = scheduler_of(engine), stack(Draft), stack(Signal)
    runtime = scheduler.runtime
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    mode = EXCLUDES if passed[1] is runtime.known.true else READS
    outcome = signals.INTERRUPTED
    if drafts.add_each(draft, passed[0], mode) and check(draft) and queue_waiters(draft, first):
        outcome = await_all(first.next, deadline_after(passed[2]))
    drafts.end(draft, False)

    result = None
    if outcome == signals.TIMED_OUT:
        result = py.retain(runtime.known.none)
    elif outcome == signals.ARRIVED:
        reclaim.collect_all(scheduler)
        result = conclude(scheduler, first.next, passed[3])
    signal = first.next
    while signal is not None:
        done, signal = signal, signal.next
        signals.drop(done)
    return result


@function
def check(draft: Draft) -> bool:
    runtime, deleted = draft.scheduler.runtime, admission.find_deleted(draft)
    if draft.scheduler.is_closed:
        return refusals.refuse(runtime, refusals.CLOSED, None)
    if deleted is not None:
        return refusals.refuse(runtime, refusals.DELETED, py.carrier_of(deleted))
    return admission.claim_variables(draft)


@function
def queue_waiters(draft: Draft, first: Signal) -> bool:
    """One for each variable: a single waiter would hold some while it waited for the others."""
    scheduler, model, last = draft.scheduler, draft.operator, first
    running, granted, queued = operators.current(scheduler), stack(Chain), True
    model.kind = WAITER
    sync.acquire(scheduler.admission.lock)
    for position in range(draft.count):
        mention = draft.mentions[position]
        if is_settled(mention) or (running is not None and holds(running, mention.variable)):
            continue
        waiter = admission.build(scheduler, model, draft.mentions + position, 1, 0)
        if waiter is None:
            queued = False
            break
        py.Py_IncRef(py.carrier_of(mention.variable))
        waiter.payload = last.next = signal = signals.create()
        last = signal
        if admission.request_all(waiter):
            operators.append(granted, waiter)
    sync.release(scheduler.admission.lock)
    parking.publish_all(completion.answer_waiters(scheduler, granted, stack(Chain)))
    if not queued:
        py.PyErr_NoMemory()
    return queued


@function
def is_settled(mention: Mention) -> bool:
    variable = mention.variable
    written = mention.mode == READS and variable.pending_writes.load("acquire") == 0
    return written and variable.poison.load("acquire") is None


@function
def holds(operator: Operator, variable: Variable) -> bool:
    for position in range(operator.request_count):
        if operators.requests_of(operator)[position].variable is variable:
            return True
    return False


@function
def await_all(signal: Signal | None, deadline: i64) -> i64:
    outcome = signals.ARRIVED
    while signal is not None and outcome == signals.ARRIVED:
        outcome, signal = signals.wait(signal, deadline), signal.next
    return outcome


@function
def conclude(scheduler: Scheduler, signal: Signal | None, listener: PyObject) -> Maybe:
    while signal is not None and signal.poison is None:
        signal = signal.next
    if signal is None:
        return py.retain(scheduler.runtime.known.true)
    address = py.PyLong_FromLongLong(cast(i64, signal))
    if address is None:
        return None
    result = py.call(scheduler.runtime.conclude_wait, scheduler.engine, address, listener)
    py.Py_DecRef(address)
    return result
