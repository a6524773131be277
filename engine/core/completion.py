"""Ending an operator, and passing its variables on."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    epochs,
    failures,
    operators,
    parking,
    poison,
    reclaim,
    signals,
    variables,
)
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.core.state import WAITER, Chain, Failure, Operator, Scheduler, Signal, Worker
from weftline.jit import function
from weftline.jit.lowlevel import stack

_LONGEST_STREAK = 64


@function
def finish(operator: Operator, failure: Failure | None, worker: Worker | None) -> Operator | None:
    """Gives a successor for `worker` to run next, while its data is still in this core's cache."""
    scheduler, epoch = operator.queue.crew.scheduler, operator.epoch
    failures.settle(operator, failure)
    released = stack(Chain)
    let_go(scheduler, operator, released)
    ready = answer_waiters(scheduler, released, stack(Chain))
    successor = None
    if worker is not None and ready.first is not None:
        successor = choose_successor(worker, ready)
    parking.publish_all(ready)
    epochs.leave(epoch, 1)
    return successor


@function
def let_go(scheduler: Scheduler, operator: Operator, released: Chain) -> None:
    # It retires first, so that a wait which it held up is sure to find it and drop its arguments.
    reclaim.retire(scheduler, operator)
    for position in range(operator.request_count):
        request = operators.requests_of(operator)[position]
        if request.mode:
            variables.release(request, released)
    operator.is_finished.store(1, "release")


@function
def answer_waiters(scheduler: Scheduler, released: Chain, ready: Chain) -> Chain:
    """A waiter needs no worker. What it releases in turn joins the end of the chain."""
    while True:
        operator = operators.pop(released)
        if operator is None:
            return ready
        if operator.kind != WAITER:
            operators.append(ready, operator)
            continue
        signal = cast(Signal, operator.payload)
        variable = operators.requests_of(operator)[0].variable
        signal.poison = poison.retain(variable.poison.load("relaxed"))
        signal.is_empty = variable.is_empty
        let_go(scheduler, operator, released)
        signals.fire(signal)


@function
def choose_successor(worker: Worker, ready: Chain) -> Operator | None:
    """Take the first operator of the worker's own queue, unless another has a better claim."""
    queue = worker.queue
    best = queue.best.load("relaxed")
    if best == NOTHING_READY:
        worker.streak = 0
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
    if chosen is None or chosen.priority < best or worker.streak == _LONGEST_STREAK:
        return None
    worker.streak += 1
    if before is None:
        return operators.pop(ready)
    before.next = chosen.next
    if ready.last is chosen:
        ready.last = before
    return chosen
