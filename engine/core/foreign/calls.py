"""Running a FOREIGN operator, and completing an asynchronous one."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    completion,
    failures,
    inheritance,
    operators,
    probes,
    signals,
    sync,
    tickets,
)
from weftline.engine.core.foreign.state import Call, Function, Text
from weftline.engine.core.state import Activation, Operator, Worker
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import stack


@function
def run(operator: Operator, worker: Worker | None) -> Operator | None:
    """Gives the successor to run next."""
    if not failures.may_run(operator):
        return conclude(operator, worker)
    error = probes.before(operator, worker)
    if error is not None:
        operator.error.store(error, "relaxed")
        return conclude(operator, worker)
    call, activation = cast(Call, operator.payload), operators.activate(operator, stack(Activation))
    run_now, start = call.function.run, call.function.start
    if run_now is not None:
        call.status = run_now(call.payload)
    elif start is not None:
        operator.waiting.store(2, "relaxed")  # This thread, and `complete`.
        start(call.payload, operator)
    inheritance.end_if_forked(operator.queue.crew.scheduler, None)
    operators.deactivate(activation)
    return conclude(operator, worker) if run_now is not None or tickets.arrive(operator) else None


@function
def complete(operator: Operator | None, message: Text | None) -> None:
    if operator is None or operator.queue.crew.scheduler.is_inherited:
        return
    if message is not None:
        copy = cast(Text, sync.allocate(py.strlen(message) + 1))
        py.memcpy(copy, message, py.strlen(message))
        cast(Call, operator.payload).message = copy
    if tickets.arrive(operator):
        conclude(operator, None)


@function
def conclude(operator: Operator, worker: Worker | None) -> Operator | None:
    call, error, failure = cast(Call, operator.payload), operator.error.load("relaxed"), None
    if operator.probe is not None:
        probes.after(operator.probe, False)  # It has no arrays to check.
    delete(call.function, call.payload)
    if error is not None or call.status != 0 or call.message is not None:
        failure = failures.create(operator)
        failure.error, failure.status, failure.message = error, call.status, call.message
    ended = call.ended
    successor = completion.finish(operator, failure, worker)
    if ended is not None:
        signals.fire(ended)
    return successor


@function
def delete(callee: Function, payload: object) -> None:
    deleter = callee.deleter
    if deleter is not None:
        deleter(payload)
