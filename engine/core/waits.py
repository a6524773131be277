"""The waits: for variables, for everything, and for an owner.

A wait for a variable is an ordinary request in its FIFO, made by an operator that runs nothing.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    admission,
    blocking,
    completion,
    drafts,
    epochs,
    guests,
    journal,
    leftovers,
    operators,
    owners,
    pacing,
    reclaim,
    refusals,
    signals,
    sync,
)
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.push import scheduler_of
from weftline.engine.core.state import (
    EXCLUDES,
    OWNS,
    READS,
    SPLIT,
    WAITER,
    WATCHES,
    Chain,
    Owner,
    Scheduler,
    Signal,
    SignalHandle,
    Variable,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Inline, Pointer, i64, stack, stack_array

_SPINS_BETWEEN_LOOKS = 4  # Each look takes the variable's cache line from its writer.


@function
def deadline_after(nanoseconds: PyObject) -> i64:
    duration = py.as_integer(nanoseconds)
    return sync.FOREVER if duration == sync.FOREVER else sync.now() + duration


@function
def drain(engine: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """`(timeout in nanoseconds)`. Gives the number of the last epoch that it covered."""
    scheduler = scheduler_of(engine)
    if not refusals.is_not_capturing(scheduler.runtime):
        return None
    if operators.current(scheduler) is not None:
        refusals.refuse(scheduler.runtime, refusals.WAITS_FOR_ITSELF, None)
        return None
    deadline, started = deadline_after(passed[0]), journal.start_wait(scheduler.runtime)
    signal = watch_all(scheduler)
    arrived, epoch = blocking.wait_or_raise(scheduler, signal, deadline), signal.epoch
    journal.end_wait(scheduler.runtime, started, journal.WAITALL)
    signals.drop(signal)
    if not arrived:
        return None
    reclaim.collect_all(scheduler, deadline)
    reclaim.trim_after_drain(scheduler)
    return py.PyLong_FromLongLong(epoch)


@function
def watch_all(scheduler: Scheduler) -> Signal:
    """Fires when all that was pushed so far has ended."""
    signal = signals.create()
    pacing.note_wait(scheduler)
    epochs.close(scheduler.admission, signal)
    return signal


@function
def await_owner(scheduler: Scheduler, owner: Owner, nanoseconds: PyObject) -> None:
    """It may set an exception."""
    signal, deadline = owners.watch(owner), deadline_after(nanoseconds)
    started = journal.start_wait(scheduler.runtime)
    pacing.note_wait(scheduler)
    if blocking.wait_or_raise(scheduler, signal, deadline):
        reclaim.collect_all(scheduler, deadline)
    journal.end_wait(scheduler.runtime, started, journal.OWNER_WAIT)
    signals.drop(signal)


@function
def wait(engine: PyObject, passed: Pointer[PyObject], count: i64, keywords: Maybe) -> Maybe:
    scheduler, draft = scheduler_of(engine), stack(Draft)
    runtime, mode, deadline = scheduler.runtime, READS, sync.FOREVER
    if keywords is not None:
        options = py.PyObject_Vectorcall(runtime.read_wait_options, passed + count, 0, keywords)
        if options is None:
            return None
        mode = EXCLUDES if py.PyTuple_GetItem(options, 0) is runtime.known.true else READS
        deadline = deadline_after(py.PyTuple_GetItem(options, 1))
        py.Py_DecRef(options)

    bulletin = py.PySequence_GetItem(scheduler.bulletin, 0)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    going = refusals.is_not_capturing(runtime)
    for position in range(count):
        going = going and drafts.add(draft, passed[position], mode)
    started = journal.start_wait(runtime) if going else 0
    going = going and check(draft) and await_variables(draft, deadline, bulletin)
    journal.end_wait(runtime, started, journal.WAIT)
    drafts.end(draft, False)
    py.Py_DecRef(bulletin)
    return py.retain(runtime.known.none) if going else None


@function
def watch(engine: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    """`(a SignalHandle, write, *vars)`. Like `wait`, but it only gives the handle the signals."""
    scheduler, draft, first = scheduler_of(engine), stack(Draft), stack(Signal)
    runtime, handle = scheduler.runtime, cast(SignalHandle, py.payload_of(passed[0]))
    mode = EXCLUDES if passed[1] is runtime.known.true else READS
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    going = refusals.is_not_capturing(runtime)
    for position in range(2, count):
        going = going and drafts.add(draft, passed[position], mode)
    pacing.note_wait(scheduler)
    going = going and check(draft) and start_watching(draft, first)
    handle.signal, handle.has_chain = first.next, True
    drafts.end(draft, False)
    return py.retain(runtime.known.none) if going else None


@function
def check(draft: Draft) -> bool:
    if draft.scheduler.is_closed:
        return refusals.refuse(draft.scheduler.runtime, refusals.CLOSED, None)
    return admission.claim_variables(draft) and admission.refuse_deleted(draft)


@function
def await_variables(draft: Draft, deadline: i64, bulletin: Maybe) -> bool:
    """Gives False with an exception set, which may be the failure that poisons one."""
    scheduler, first = draft.scheduler, stack(Signal)
    pacing.note_wait(scheduler)
    going = settles_soon(draft) or start_watching(draft, first)
    signal = first.next
    while going and signal is not None:
        going = blocking.wait_or_raise(scheduler, signal, deadline)
        signal = signal.next
        going = going and (signal is None or py.PyErr_CheckSignals() == 0)
    if going:
        reclaim.collect_all(scheduler, deadline)
        going = leftovers.free_own(scheduler.runtime)
        going = going and raise_poison(scheduler, first.next, bulletin)
    signals.drop_chain(first.next)
    return going


@function
def settles_soon(draft: Draft) -> bool:
    """Watching a variable for a moment is cheaper than joining its FIFO, if its writer is quick."""
    give_up = 0
    for position in range(draft.count):
        mention = draft.mentions[position]
        while not is_settled(mention):
            give_up = give_up or sync.now() + signals.KEEP_GIL_FOR
            if mention.mode != READS or sync.now() > give_up or guests.is_wanted(draft.scheduler):
                return False
            sync.pause(_SPINS_BETWEEN_LOOKS)
    return True


@function
def is_settled(mention: Mention) -> bool:
    variable = mention.variable
    written = mention.mode == READS and variable.pending_writes.load("acquire") == 0
    return written and variable.poison.load("acquire") is None


@function
def start_watching(draft: Draft, first: Signal) -> bool:
    """If False, an exception is set."""
    return leave_out_held(draft) and (
        queue_waiters(draft, first) or py.succeeded(py.PyErr_NoMemory())
    )


@function
def queue_waiters(draft: Draft, first: Signal) -> bool:
    """One for each variable, since each reports what it finds on its own. It may lack memory."""
    scheduler, model, last = draft.scheduler, draft.operator, first
    granted, queued = stack(Chain), True
    model.kind = WAITER
    sync.acquire(scheduler.admission.lock)
    for position in range(draft.count):
        mention = draft.mentions[position]
        if mention.mode == 0 or is_settled(mention):
            continue
        waiter = admission.build(scheduler, model, draft.mentions + position, 1, 0)
        if waiter is None:
            queued = False
            break
        if model.references == OWNS:
            py.Py_IncRef(py.carrier_of(mention.variable))
        waiter.payload = last.next = signal = signals.create()
        signal.variable, signal.mode = mention.variable, mention.mode
        signal.sequence = waiter.sequence
        operators.requests_of(waiter)[0].mode |= WATCHES
        last = signal
        if admission.request_all(waiter):
            operators.append(granted, waiter)
    sync.release(scheduler.admission.lock)
    completion.dispatch(scheduler, granted)
    return queued


@function
def leave_out_held(draft: Draft) -> bool:
    """Those of the calling operator, or their parts. If False, an exception is set."""
    running = operators.current(draft.scheduler)
    if running is None:
        return True
    for position in range(running.request_count):
        held = operators.requests_of(running)[position].variable
        leave_out(draft, held)
        if held.engine.load("acquire") == SPLIT:
            parts = py.call(draft.scheduler.runtime.parts_of, py.carrier_of(held))
            if parts is None:
                return False
            for each in range(py.PyTuple_Size(parts)):
                leave_out(draft, cast(Variable, py.payload_of(py.PyTuple_GetItem(parts, each))))
            py.Py_DecRef(parts)
    return True


@function
def leave_out(draft: Draft, variable: Variable) -> None:
    for position in range(draft.count):
        if draft.mentions[position].variable is variable:
            draft.mentions[position].mode = 0


@function
def raise_poison(scheduler: Scheduler, signal: Signal | None, bulletin: Maybe) -> bool:
    """Python decides which failure, if any, this wait has to raise."""
    while signal is not None and signal.poison is None:
        signal = signal.next
    if signal is None:
        return True
    conclude = scheduler.runtime.conclude_wait
    return py.succeeded(
        py.call_with_number(conclude, scheduler.engine, cast(i64, signal), bulletin)
    )
