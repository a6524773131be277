"""How an asynchronous operator ends.

It waits for two parties: the worker that calls its function, and its ticket, which is inside the
`done` object. The ticket is used by one atomic exchange, whether by a call, by the function
raising, or by `done` being collected. No Python code stands between, so nothing can interrupt that.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import completion
from weftline.engine.core.state import DROPPED, Operator, Ticket
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject


@function
def start(operator: Operator, callee: PyObject, arguments: PyObject) -> Maybe:
    """Call `callee(done, *arguments)`. The caller then calls `arrive`."""
    runtime = operator.queue.crew.scheduler.runtime
    done = py.PyType_GenericAlloc(runtime.done_type, 0)
    if done is None:
        return None
    operator.waiting.store(2, "relaxed")
    ticket = cast(Ticket, py.payload_of(done))
    py.Py_IncRef(operator.queue.crew.scheduler.engine)  # An unused ticket keeps it alive.
    ticket.operator.store(operator, "release")
    method = py.PyMethod_New(callee, done)
    result = None if method is None else py.PyObject_Call(method, arguments, None)
    if result is None:  # What it raised is the failure, and `done` no longer matters.
        ticket.is_void.store(1, "seq_cst")
        if ticket.operator.exchange(None, "seq_cst") is not None:
            hand_in(operator)
    py.Py_DecRef(method)
    py.Py_DecRef(done)
    return result


@function
def arrive(operator: Operator) -> bool:
    """Gives whether the caller was the last party, and so has to conclude the operator."""
    return operator.waiting.fetch_add(-1, "acq_rel") == 1


@function
def take(done: PyObject) -> Operator | None:
    return cast(Ticket, py.payload_of(done)).operator.exchange(None, "seq_cst")


@function
def hand_in(operator: Operator) -> None:
    scheduler = operator.queue.crew.scheduler
    if not scheduler.is_inherited and arrive(operator):
        completion.conclude(operator, None)
    py.Py_DecRef(scheduler.engine)


@function
def call_done(done: PyObject, error: PyObject) -> bool:
    """`error` may be `None`. Gives False for a second call."""
    operator = take(done)
    if operator is None:
        return bool(cast(Ticket, py.payload_of(done)).is_void.load("seq_cst"))
    if error is not operator.queue.crew.scheduler.runtime.known.none:
        completion.add_error(operator, py.retain(error))
    hand_in(operator)
    return True


@function
def deallocate_done(done: PyObject) -> None:
    operator = take(done)
    if operator is not None:
        operator.outcome = DROPPED
        hand_in(operator)
    py.free_carrier(done)
