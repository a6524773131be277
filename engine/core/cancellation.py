"""Cancelling operators that have not started.

A cancelled operator keeps its place in its variables' FIFOs, and poisons them when its turn comes.
But it leaves its owner at once, since that turn may depend on work which is not the owner's.

The first pass stops operators from starting, and makes a failure for each owner and pushing thread,
since each is owed an error. The second lets them go. It comes after the failures are announced, so
that whoever it wakes will find them.
"""

from __future__ import annotations

from weftline.engine.core import arena, failures, owners, references, sync
from weftline.engine.core.arena import Walk
from weftline.engine.core.state import (
    CANCELLED,
    CANCELLING,
    UNSTARTED,
    WAITER,
    Failure,
    Operator,
    Owner,
    Scheduler,
)
from weftline.jit import function
from weftline.jit.lowlevel import Struct, stack


class Batch(Struct):
    failures: Failure | None
    unowned: Failure | None


@function
def cancel_all(scheduler: Scheduler, group: Owner | None) -> None:
    """A group's operators, or with None everyone's. Needs the GIL, as does the next."""
    batch, first, second = stack(Batch), stack(Walk), stack(Walk)
    lock(scheduler)
    while True:
        operator = arena.next_unended(scheduler.admission.arena, first)
        if operator is None:
            break
        stop(operator, group, batch)
    announce(scheduler, batch)
    while batch.failures is not None:
        operator = arena.next_unended(scheduler.admission.arena, second)
        if operator is None:
            break
        if operator.stage.load("relaxed") == CANCELLING:
            let_go(operator)
    unlock(scheduler)


@function
def cancel_promised(scheduler: Scheduler, promise: Owner) -> None:
    batch = stack(Batch)
    lock(scheduler)
    operator = promise.operator if promise.members.load("acquire") else None
    if operator is not None and stop(operator, None, batch):
        announce(scheduler, batch)
        let_go(operator)
    unlock(scheduler)


@function
def lock(scheduler: Scheduler) -> None:
    sync.acquire(scheduler.runtime.cancellation_lock)
    sync.acquire(scheduler.admission.lock)


@function
def unlock(scheduler: Scheduler) -> None:
    sync.release(scheduler.admission.lock)
    sync.release(scheduler.runtime.cancellation_lock)


@function
def stop(operator: Operator, group: Owner | None, batch: Batch) -> bool:
    if operator.kind >= WAITER or operator.runs_always:
        return False
    if not operator.stage.compare_exchange(UNSTARTED, CANCELLING, "acquire"):
        return False
    owner = operator.owner  # Only now is it sure to stay alive.
    if group is not None and (owner is None or (owner is not group and owner.group is not group)):
        operator.stage.store(UNSTARTED, "release")
        return False

    failure = failure_for(operator, batch)
    pusher = max(failure.origin.thread, operator.origin.thread)
    if failure.cancelled == 0 or operator.sequence < failure.sequence:
        failures.name_after(failure, operator)
    failure.origin.thread = pusher
    failure.epoch = min(failure.epoch, operator.epoch.number)
    failure.cancelled += 1
    failure.references.fetch_add(1, "relaxed")
    operator.entry = failure
    return True


@function
def failure_for(operator: Operator, batch: Batch) -> Failure:
    """Nothing is owed to a worker, so what one pushed goes with anyone's."""
    owner, thread = operator.owner, operator.origin.thread
    first = failure = batch.unowned if owner is None else owner.cancellation
    while failure is not None:
        if failure.origin.thread == thread or min(failure.origin.thread, thread) <= 0:
            return failure
        failure = failure.sibling
    added = failures.allocate(operator)
    added.sibling, added.next, batch.failures = first, batch.failures, added
    if owner is None:
        batch.unowned = added
    else:
        owner.cancellation = added
    return added


@function
def announce(scheduler: Scheduler, batch: Batch) -> None:
    following = batch.failures
    while following is not None:
        failure, following = following, following.next
        references.retain_origin(failure.origin)
        if failure.owner is not None:
            failure.owner.cancellation = None
        failures.announce(scheduler, failure)


@function
def let_go(operator: Operator) -> None:
    owner, operator.owner = operator.owner, None
    if owner is not None:
        owners.leave(owner)
    operator.stage.store(CANCELLED, "release")
