"""Ending an operator, and passing its variables on."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    entries,
    epochs,
    failures,
    journal,
    operators,
    owners,
    parking,
    probes,
    reclaim,
    signals,
    variables,
)
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.core.state import (
    BRIDGE,
    COMPLETED,
    DROPPED,
    ENDED,
    FINISHED,
    FOREIGN,
    WAITER,
    WATCHES,
    Chain,
    Failure,
    Operator,
    Scheduler,
    Signal,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import i64, stack

_LONGEST_STREAK = 64


@function
def finish(operator: Operator, failure: Failure | None, worker: Worker | None) -> Operator | None:
    """Gives a successor for `worker` to run next, while its data is still in this core's cache."""
    scheduler, epoch = operator.queue.crew.scheduler, operator.epoch
    failures.settle(operator, failure)
    journal.note(operator, entries.ENDED, operator.outcome - COMPLETED, 0, 0)
    if operator.probe is not None:
        probes.report(operator, operator.probe)
    if worker is not None:
        reclaim.leave_hint(operator, worker)
    released = stack(Chain)
    let_go(scheduler, operator, released)
    successor = pass_on(scheduler, released, worker)
    ended = 1 if worker is None else 1 + worker.untold
    # The epoch cannot drain before the successor ends, so telling it now would only cost a miss.
    # A successor of these kinds is sure to come back here with this worker.
    returns = successor is not None and successor.kind <= FOREIGN and successor.epoch is epoch
    untold = ended if returns else 0
    if worker is not None:
        worker.untold = untold
    if untold == 0:
        epochs.leave(epoch, ended)
    return successor


@function
def pass_on(scheduler: Scheduler, released: Chain, worker: Worker | None) -> Operator | None:
    """Dispatch them all, but for a successor."""
    only = released.first if released.first is released.last else None
    if worker is not None and only is not None and may_follow(worker, only, NOTHING_READY):
        return only  # The rest would come to the same, a tenth slower in the benchmark's replay.
    ready = answer_waiters(scheduler, released, stack(Chain))
    successor = None
    if worker is not None and ready.first is not None:
        successor = choose_successor(worker, ready)
    parking.publish_all(ready)
    return successor


@function
def add_error(operator: Operator, error: PyObject) -> None:
    """An asynchronous operator can both raise and pass an error to `done`. Neither is lost."""
    earlier = operator.error.exchange(error, "acq_rel")
    if earlier is error:
        py.Py_DecRef(earlier)
    elif earlier is not None:
        py.PyException_SetContext(error, earlier)


@function
def conclude(operator: Operator, worker: Worker | None) -> Operator | None:
    """`finish`, for a Python operator."""
    if operator.probe is not None:
        # A dropped `done` gets here from a deallocator, where Python must not be called.
        has_succeeded = operator.error.load("acquire") is None and operator.outcome != DROPPED
        late = probes.after(operator.probe, has_succeeded)
        if late is not None:
            add_error(operator, late)
    error, failure = operator.error.load("acquire"), None
    if error is not None or operator.outcome == DROPPED:
        failure = failures.create(operator)
        failure.error = error
    ended = cast(Signal | None, operator.payload)
    successor = finish(operator, failure, worker)
    if ended is not None:
        signals.fire(ended)
    return successor


@function
def let_go(scheduler: Scheduler, operator: Operator, released: Chain) -> None:
    # It retires first, so that a wait which it held up is sure to find it and drop its arguments.
    reclaim.retire(scheduler, operator)
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode and not request.mode & WATCHES:
            variables.release(request, released)
    if operator.owner is not None:
        owners.leave_after(operator, operator.owner)
    operator.stage.store(FINISHED, "release")


@function
def answer_waiters(scheduler: Scheduler, released: Chain, ready: Chain) -> Chain:
    """Waiters and bridges need no worker. What they release in turn joins the end of the chain."""
    while True:
        operator = operators.pop(released)
        if operator is None:
            return ready
        if operator.kind == WAITER:
            signal = cast(Signal, operator.payload)
            operator.stage.store(ENDED, "relaxed")
            let_go(scheduler, operator, released)
            signals.fire(signal)
        elif operator.kind == BRIDGE:
            operator.stage.store(ENDED, "relaxed")
            failures.pass_on(operator)
            let_go(scheduler, operator, released)
        else:
            operators.append(ready, operator)


@function
def dispatch(scheduler: Scheduler, ready: Chain) -> None:
    parking.publish_all(answer_waiters(scheduler, ready, stack(Chain)))


@function
def choose_successor(worker: Worker, ready: Chain) -> Operator | None:
    """Take the first operator of the worker's own queue, unless another has a better claim."""
    queue, best = worker.queue, NOTHING_READY
    chosen: Operator | None = None
    before: Operator | None = None
    operator = ready.first
    while operator is not None:
        if operator.queue is queue:
            best = max(best, operator.priority)
            chosen = operator if chosen is None else chosen
        elif chosen is None:
            before = operator
        operator = operator.next
    if chosen is None or not may_follow(worker, chosen, best):
        return None
    if before is None:
        return operators.pop(ready)
    before.next = chosen.next
    if ready.last is chosen:
        ready.last = before
    return chosen


@function
def may_follow(worker: Worker, operator: Operator, rival: i64) -> bool:
    """Whether it may go ahead of the queue and of a `rival` priority. If so, that is counted."""
    best = worker.queue.best.load("relaxed")
    if best == NOTHING_READY:
        worker.streak = 0
    is_its_work = operator.kind < WAITER and operator.queue is worker.queue
    follows = (
        is_its_work and operator.priority >= max(best, rival) and worker.streak < _LONGEST_STREAK
    )
    worker.streak += follows
    return follows
