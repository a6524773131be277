"""The engine's calls, from the point at which the real ones have read their Python arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from weftline.engine.core import (
    blocking,
    bridges,
    cancellation,
    drafts,
    forkjoin,
    handover,
    mail,
    operators,
    owners,
    parking,
    reclaim,
    signals,
    sync,
    waits,
)
from weftline.engine.core.admission import Receipt
from weftline.engine.core.callees import WRITING
from weftline.engine.core.drafts import Draft, Mention
from weftline.engine.core.parameters import Parameters
from weftline.engine.core.push import admit_for_owner
from weftline.engine.core.state import (
    EXCLUDES,
    NATIVE,
    READS,
    Failure,
    Owner,
    Signal,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Fault, Loop
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import Inline, Pointer, Struct, i32, i64, sizeof, stack, stack_array
from weftline.tools.explore.cases.rig import VARIABLES, Rig, new_object, take_raised, variable_of
from weftline.tools.explore.model import interpreter, threads

READ, WRITE = READS, WRITING


class Use(Struct):
    variable: i64
    mode: i64


@function
def push(
    rig: Rig,
    body: Callable[[object], i32],
    payload: object,
    uses: Pointer[Inline[Use]],
    count: i64,
    promise: Owner | None,
) -> i64:
    """Push a `Native`, and give its sequence number."""
    draft, receipt = stack(Draft), stack(Receipt)
    drafts.begin(draft, rig.core, stack_array(Inline[Mention], VARIABLES))
    for position in range(count):
        drafts.add_var(draft, rig.variables[uses[position].variable], uses[position].mode)
    operator = draft.operator
    operator.kind, operator.queue = NATIVE, rig.queue
    operator.entry, operator.payload = body, payload
    operator.origin.callee = cast(PyObject, body)
    assert admit_for_owner(draft, cast(Parameters, 0), promise, receipt), "a push was refused"
    if receipt.ready is not None:
        parking.publish(receipt.ready)
    return receipt.sequence


@function
def collect(rig: Rig) -> None:
    reclaim.collect(rig.core)


@function
def split(rig: Rig, whole: i64, part: i64) -> None:
    parts = variable_of(rig, whole).parts
    parts[0], parts[1] = 1, cast(i64, rig.variables[part])
    old = stack_array(i64, 2)
    old[0], old[1] = 1, cast(i64, rig.variables[whole])
    bridges.split(rig.core, cast(PyObject, old), cast(PyObject, parts))


@function
def run_loop(
    launcher: Worker, loop: Loop, seats: i64, chunks_each: i64, takes_guest: bool, fault: Fault
) -> bool:
    """What `tuning.run_loop` does once it has chosen to share a loop."""
    is_for_gang = launcher.running.origin.callee is not None
    succeeded, _, was_helped = forkjoin.run(
        launcher, loop, seats, chunks_each, takes_guest, is_for_gang, fault
    )
    threads.interleave()  # The region's frame is dead here, so a thread that touches it is caught.
    if was_helped and not (takes_guest or is_for_gang):
        queue = launcher.queue
        sync.acquire(queue.lock)
        idle = queue.searching.load("relaxed") + queue.crew.sleeping.load("relaxed")
        sync.release(queue.lock)
        assert idle > 0, "a helper that has left a loop does not count as idle"
    return succeeded


# Waits. Those that give a number say how they ended.


@function
def timeout(has_one: bool) -> PyObject:
    return interpreter.box(sync.SECOND if has_one else sync.FOREVER)


@function
def wait(rig: Rig, variable: i64, to_write: bool, has_timeout: bool) -> i64:
    draft = stack(Draft)
    drafts.begin(draft, rig.core, stack_array(Inline[Mention], 1))
    drafts.add_var(draft, rig.variables[variable], EXCLUDES if to_write else READS)
    waits.await_variables(draft, waits.deadline_after(timeout(has_timeout)), None)
    return take_raised()


@function
def waitall(rig: Rig, has_timeout: bool) -> i64:
    arguments = stack_array(PyObject, 1)
    arguments[0] = timeout(has_timeout)
    waits.drain(rig.engine, arguments, 1)
    return take_raised()


@function
def await_owner(rig: Rig, owner: Owner, has_timeout: bool) -> i64:
    waits.await_owner(rig.core, owner, timeout(has_timeout))
    return take_raised()


@function
def await_signal(rig: Rig, signal: Signal) -> None:
    """The heart of every wait, in which the caller offers itself as a guest."""
    assert blocking.wait(rig.core, signal, sync.FOREVER) == signals.ARRIVED
    signals.drop(signal)


@function
def report_latest_failure(rig: Rig) -> i64:
    """Gives the sequence number from which pushes are clear of it."""
    failure = cast(Failure, rig.core.retirement.failures.load("acquire"))
    handover.report(rig.core, failure)
    return failure.reported_at.load("relaxed")


# Groups and promises


@function
def new_owner() -> Owner:
    owner = cast(Owner, py.payload_of(new_object(sizeof(Owner))))
    owner.members.store(1, "relaxed")
    return owner


@function
def new_promise(rig: Rig) -> Owner:
    promise = new_owner()
    promise.scheduler, promise.is_observed = rig.core, True
    return promise


@function
def enter_group(rig: Rig) -> Owner:
    group, runtime = new_owner(), rig.core.runtime
    group.identity = cast(i64, group)
    group.thread, group.engine = operators.thread_number(runtime), rig.core.identity
    py.PyThread_tss_set(runtime.group, py.carrier_of(group))
    return group


@function
def leave_block(rig: Rig, group: Owner) -> None:
    py.PyThread_tss_set(rig.core.runtime.group, None)
    owners.leave(group)


@function
def drop_owner(owner: Owner) -> None:
    py.free(py.carrier_of(owner))


@function
def cancel_all(rig: Rig, group: Owner | None) -> None:
    cancellation.cancel_all(rig.core, group)


@function
def cancel_promised(rig: Rig, promise: Owner) -> None:
    cancellation.cancel_promised(rig.core, promise)


@function
def end_and_collect(rig: Rig, promise: Owner) -> None:
    """What a worker for callables does around the end of a promised operator."""
    mail.promise_to_collect(rig.core.mail)
    owners.leave(promise)
    mail.collect_as_promised(rig.core)
