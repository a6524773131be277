"""Running operators: the loops in which workers live, and the pusher's stand-in for naive mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, cast

from weftline.engine.core import (
    completion,
    failures,
    forkjoin,
    parking,
    queues,
    reclaim,
    sync,
    tuning,
)
from weftline.engine.core.state import (
    ASYNCHRONOUS,
    CALLABLE,
    KERNEL,
    Failure,
    Operator,
    Queue,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Context, Entry, Fault, run_serially
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i16, i32, i64, sizeof, stack, stack_array

NativeFunction: TypeAlias = Callable[[object], i32]


@function
def serve_native(worker: Worker) -> None:
    """Runs without the GIL, and never takes it. Returns when dismissed."""
    context = stack(Context)
    context.runner_state = worker
    context.runner = tuning.run_loop
    worker.parker = sync.new_parker()
    while True:
        operator, region, seat = parking.take(worker)
        if region is not None:
            forkjoin.help_with(region, seat)
        elif operator is None and not parking.await_work(worker):
            break
        worker.streak = 0
        while operator is not None:
            worker.tuning, operator.worker = operator.tuning, i16(worker.number)
            operator = completion.finish(operator, run_native(operator, context), worker)
    sync.free_parker(worker.parker)


@function
def serve_callables(worker: Worker) -> None:
    """Called with the GIL, which it keeps for as long as callables are ready."""
    queue = worker.queue
    worker.parker = sync.new_parker()
    working = True
    while working:
        # Not as a searcher: others count on those, and a finalizer may block.
        if not worker.is_searching and not parking.has_work(queue):
            reclaim.collect(queue.crew.scheduler)
        operator, _, _ = parking.take(worker)
        if operator is None:
            thread = py.PyEval_SaveThread()
            working = parking.await_work(worker)
            py.PyEval_RestoreThread(thread)
        worker.streak = 0
        while operator is not None:
            operator.worker = i16(worker.number)
            operator = run_callable(operator, worker)
    sync.free_parker(worker.parker)


@function
def run_inline(operator: Operator) -> None:
    """Called with the GIL, by a thread that is no worker of the operator's queue."""
    if operator.kind == CALLABLE or operator.kind == ASYNCHRONOUS:
        run_callable(operator, None)
        return
    context = stack(Context)
    context.runner = run_serially
    thread = py.PyEval_SaveThread()
    completion.finish(operator, run_native(operator, context), None)
    py.PyEval_RestoreThread(thread)


@function
def run_one_queued(queue: Queue) -> bool:
    """Run an operator of an inline queue, if one is ready."""
    sync.acquire(queue.lock)
    operator = queues.remove_best(queue)
    sync.release(queue.lock)
    if operator is not None:
        run_inline(operator)
    return operator is not None


@function
def make_current(key: object, operator: object) -> object:
    """Pushes from this thread now count as the operator's. Gives the one to put back."""
    outer = py.PyThread_tss_get(key)
    py.PyThread_tss_set(key, operator)
    return outer


@function
def run_native(operator: Operator, context: Context) -> Failure | None:
    if not failures.may_run(operator):
        return None
    if operator.kind == KERNEL:
        status = cast(Entry, operator.entry)(cast(Pointer[i64], operator.payload), context)
    else:
        key = operator.queue.crew.scheduler.runtime.operator_key
        outer = make_current(key, operator)
        status = cast(NativeFunction, operator.entry)(operator.payload)
        make_current(key, outer)
    if status == 0:
        return None
    failure = failures.create(operator)
    failure.status = status
    if operator.kind == KERNEL:
        py.memcpy(failure.fault, context.fault, sizeof(Fault))
    return failure


@function
def run_callable(operator: Operator, worker: Worker | None) -> Operator | None:
    """Gives the successor to run next."""
    if not failures.may_run(operator):
        return completion.finish(operator, None, worker)
    key, context = (
        operator.queue.crew.scheduler.runtime.operator_key,
        cast(PyObject, operator.context),
    )
    outer = make_current(key, operator)
    py.PyContext_Enter(context)
    result = invoke(operator)
    if result is None:
        add_error(operator, take_exception())
    py.PyContext_Exit(context)
    py.Py_DecRef(result)
    if operator.kind == CALLABLE:
        reclaim.drop_arguments(operator)  # While they are in this core's cache.
    make_current(key, outer)
    if operator.kind == ASYNCHRONOUS and operator.waiting.fetch_add(-1, "acq_rel") != 1:
        return None
    return conclude(operator, worker)


@function
def invoke(operator: Operator) -> Maybe:
    callee = cast(PyObject, operator.origin.callee)
    arguments = cast(PyObject, operator.converted or operator.arguments)
    if operator.kind == CALLABLE:
        return py.PyObject_Call(callee, arguments, None)
    ticket = py.PyLong_FromLongLong(cast(i64, operator))
    if ticket is None:
        operator.waiting.store(1, "relaxed")
        return None
    operator.waiting.store(2, "relaxed")  # This thread, and whoever calls `complete`.
    result = py.call(operator.queue.crew.scheduler.runtime.start_async, ticket, callee, arguments)
    py.Py_DecRef(ticket)
    return result


@function
def complete(operator: Operator, error: PyObject) -> None:
    """Called exactly once for each asynchronous operator that starts. `error` may be `None`."""
    if error is not operator.queue.crew.scheduler.runtime.known.none:
        add_error(operator, py.retain(error))
    if operator.waiting.fetch_add(-1, "acq_rel") == 1:
        conclude(operator, None)


@function
def conclude(operator: Operator, worker: Worker | None) -> Operator | None:
    error, failure = operator.error.load("acquire"), None
    if error is not None:
        failure = failures.create(operator)
        failure.error = error
    return completion.finish(operator, failure, worker)


@function
def add_error(operator: Operator, error: PyObject) -> None:
    """An asynchronous operator can both raise and pass an error to `done`. Neither is lost."""
    earlier = operator.error.exchange(error, "acq_rel")
    if earlier is error:
        py.Py_DecRef(earlier)
    elif earlier is not None:
        py.PyException_SetContext(error, earlier)


@function
def take_exception() -> PyObject:
    parts = stack_array(Maybe, 3)  # Type, value and traceback.
    py.PyErr_Fetch(parts, parts + 1, parts + 2)
    py.PyErr_NormalizeException(parts, parts + 1, parts + 2)
    if parts[2] is not None:
        py.PyException_SetTraceback(parts[1], parts[2])
    py.Py_DecRef(parts[0])
    py.Py_DecRef(parts[2])
    return cast(PyObject, parts[1])
