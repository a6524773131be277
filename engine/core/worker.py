"""Running operators: the loops in which workers live, and the pusher's stand-in for naive mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, cast

from weftline.engine.core import (
    completion,
    failures,
    forkjoin,
    operators,
    parking,
    placement,
    queues,
    reclaim,
    signals,
    sync,
    tickets,
    tuning,
)
from weftline.engine.core.state import (
    CALLABLE,
    KERNEL,
    NATIVE,
    Activation,
    Failure,
    Operator,
    Queue,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Context, Entry, Fault, run_serially
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i16, i32, i64, prefetch, sizeof, stack, stack_array

NativeFunction: TypeAlias = Callable[[object], i32]


@function
def serve_native(worker: Worker) -> None:
    """Runs without the GIL, and never takes it. Returns when dismissed."""
    context = stack(Context)
    context.runner_state = worker
    context.runner = tuning.run_loop
    py.fegetenv(worker.float_mode)
    worker.parker = sync.new_parker()
    while True:
        operator, region, seat = parking.take(worker)
        if region is not None:
            placement.step_aside(worker, region.core)
            forkjoin.work(region, seat, None, 0)
            forkjoin.leave(region)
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
    working, uncollected = True, 0
    while working:
        # Not as a searcher: others count on those, and a finalizer may block.
        is_due = uncollected >= reclaim.COLLECT_EVERY or not parking.has_work(queue)
        if is_due and not worker.is_searching:
            reclaim.collect(queue.crew.scheduler)
            uncollected = 0
        operator, _, _ = parking.take(worker)
        if operator is None:
            thread = py.PyEval_SaveThread()
            working = parking.await_work(worker)
            py.PyEval_RestoreThread(thread)
        worker.streak = 0
        while operator is not None:
            operator.worker = i16(worker.number)
            operator = run_callable(operator, worker)
            uncollected += 1
    sync.free_parker(worker.parker)


@function
def run_inline(operator: Operator) -> bool:
    """For a thread that holds the GIL and is no worker. On Ctrl-C, sets it and gives False."""
    if operator.kind == KERNEL or operator.kind == NATIVE:
        context = stack(Context)
        context.runner = run_serially
        thread = py.PyEval_SaveThread()
        completion.finish(operator, run_native(operator, context), None)
        py.PyEval_RestoreThread(thread)
        return True
    operator.payload = ended = signals.create()
    run_callable(operator, None)
    outcome = signals.wait(ended, sync.FOREVER, None)
    signals.drop(ended)
    return outcome == signals.ARRIVED


@function
def run_one_queued(queue: Queue) -> bool:
    """Run an operator of an inline queue, if one is ready."""
    sync.acquire(queue.lock)
    operator = queues.remove_best(queue)
    sync.release(queue.lock)
    return operator is not None and run_inline(operator)


@function
def run_native(operator: Operator, context: Context) -> Failure | None:
    prefetch(operator.queue.crew.scheduler.retirement)
    if not failures.may_run(operator):
        return None
    if operator.kind == KERNEL:
        status = cast(Entry, operator.entry)(cast(Pointer[i64], operator.payload), context)
    else:
        activation = operators.activate(operator, stack(Activation))
        status = cast(NativeFunction, operator.entry)(operator.payload)
        operators.deactivate(activation)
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
        return completion.conclude(operator, worker)
    activation = operators.activate(operator, stack(Activation))
    context = py.PyContext_Copy(cast(PyObject, operator.context))
    operator.waiting.store(1, "relaxed")
    if context is None or not py.succeeded(call_within(context, operator)):
        completion.add_error(operator, take_exception())
    py.Py_DecRef(context)
    if operator.kind == CALLABLE:
        reclaim.drop_arguments(operator)  # While they are in this core's cache.
    operators.deactivate(activation)
    if operator.kind == CALLABLE or tickets.arrive(operator):
        return completion.conclude(operator, worker)
    return None


@function
def call_within(context: PyObject, operator: Operator) -> Maybe:
    callee = cast(PyObject, operator.origin.callee)
    arguments = cast(PyObject, operator.converted or operator.arguments)
    py.PyContext_Enter(context)
    if operator.kind == CALLABLE:
        result = py.PyObject_Call(callee, arguments, None)
    else:
        result = tickets.start(operator, callee, arguments)
    py.PyContext_Exit(context)
    return result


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
