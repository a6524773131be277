"""Running one operator, of each kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, cast

from weftline.engine.core import (
    completion,
    failures,
    inheritance,
    mail,
    operators,
    owners,
    probes,
    reclaim,
    references,
    tickets,
)
from weftline.engine.core.state import (
    CALLABLE,
    FOREIGN,
    GPU_KERNEL,
    KERNEL,
    Activation,
    Failure,
    Operator,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import MAX_RESULTS, Context, Entry, Fault
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i32, i64, prefetch, sizeof, stack

NativeFunction: TypeAlias = Callable[[object], i32]
Runner: TypeAlias = Callable[[Operator, Worker | None], Operator | None]


@function
def run_without_gil(operator: Operator, context: Context, worker: Worker | None) -> Operator | None:
    """Gives the successor to run next."""
    if operator.kind < FOREIGN:
        return completion.finish(operator, run_native(operator, context, worker), worker)
    runtime = operator.queue.crew.scheduler.runtime
    run = runtime.run_on_gpu if operator.kind == GPU_KERNEL else runtime.run_foreign
    return cast(Runner, run)(operator, worker)


@function
def run_native(operator: Operator, context: Context, worker: Worker | None) -> Failure | None:
    prefetch(reclaim.stack_for(operator.queue.crew.scheduler, operator))
    if operator.place != 0:
        operators.prefetch_shared(operator.other)
    if not failures.may_run(operator):
        return None
    error = probes.before(operator, worker)
    status = call_native(operator, context) if error is None else 0
    if operator.probe is not None:
        error = error or probes.after(operator.probe, status == 0)
    if status == 0 and error is None:
        return None
    failure = failures.create(operator)
    failure.status, failure.error = status, error
    if operator.kind == KERNEL:
        py.memcpy(failure.fault, context.fault, sizeof(Fault))
    return failure


@function
def call_native(operator: Operator, context: Context) -> i32:
    if operator.kind == KERNEL:
        status = cast(Entry, operator.entry)(cast(Pointer[i64], operator.payload), context)
        keep_results(operator, context)
        return status
    activation = operators.activate(operator, stack(Activation))
    status = cast(NativeFunction, operator.entry)(operator.payload)
    inheritance.end_if_forked(operator.queue.crew.scheduler, None)
    operators.deactivate(activation)
    return status


@function
def keep_results(kernel: Operator, context: Context) -> None:
    promise = owners.promise_of(kernel)
    if promise is not None:
        py.memcpy(promise.context.results, context.results, MAX_RESULTS * sizeof(i64))


@function
def run_callable(operator: Operator, worker: Worker | None) -> Operator | None:
    """Gives the successor to run next."""
    if failures.may_run(operator) and not call(operator, worker):
        return None
    if worker is None or owners.promise_of(operator) is None:
        return completion.conclude(operator, worker)
    # It takes no successor, since the Future's callbacks run now and may wait for that.
    scheduler = worker.queue.crew.scheduler
    mail.promise_to_collect(scheduler.mail)
    completion.conclude(operator, None)
    mail.collect_as_promised(scheduler)
    return None


@function
def call(operator: Operator, worker: Worker | None) -> bool:
    """Gives False if it is left to `done` to conclude the operator."""
    error = probes.before(operator, worker)
    if error is not None:
        completion.add_error(operator, error)
        return True
    activation = operators.activate(operator, stack(Activation))
    context = py.PyContext_Copy(cast(PyObject, operator.context))
    operator.waiting.store(1, "relaxed")
    if context is None or not keep_result(operator, call_within(context, operator)):
        completion.add_error(operator, py.take_exception())
    inheritance.end_if_forked(operator.queue.crew.scheduler, operator.error.load("relaxed"))
    py.Py_DecRef(context)
    if operator.kind == CALLABLE:
        references.drop_arguments(operator)  # While they are in this core's cache.
    operators.deactivate(activation)
    return operator.kind == CALLABLE or tickets.arrive(operator)


@function
def call_within(context: PyObject, operator: Operator) -> Maybe:
    callee = cast(PyObject, operator.origin.callee)
    arguments = cast(PyObject, operator.converted or operator.arguments)
    if operator.entry is not None:
        completed = py.call(cast(PyObject, operator.entry), arguments)
        if completed is None:
            return None
        operator.converted = completed
        py.Py_DecRef(arguments)
        arguments = completed
    py.PyContext_Enter(context)
    if operator.kind == CALLABLE:
        result = py.PyObject_Call(callee, arguments, None)
    else:
        result = tickets.start(operator, callee, arguments)
    py.PyContext_Exit(context)
    return result


@function
def keep_result(operator: Operator, result: Maybe) -> bool:
    if result is None:
        return False
    promise = owners.promise_of(operator)
    if promise is None:
        is_settled = may_drop(operator, result)
    else:
        is_settled = py.PyList_Append(promise.returned, result) == 0
    py.Py_DecRef(result)
    return is_settled


@function
def may_drop(operator: Operator, result: PyObject) -> bool:
    """Raises if the result is the operator's own body, as a coroutine or a generator."""
    runtime = operator.queue.crew.scheduler.runtime
    if result is runtime.known.none or operator.kind != CALLABLE:
        return True
    if py.look_up(runtime.unstarted_types, py.type_of(result)) is None:
        return True
    return py.succeeded(py.call(runtime.refuse_unstarted, operator.origin.callee, result))
