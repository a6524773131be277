"""What the Python face does for the core, in miniature.

The cases reach the core's structs only through this module, `calls.py`, `graphs.py` and
`inspection.py`.
"""

from __future__ import annotations

from typing import Annotated, cast

from weftline.engine.core import blocking, control, mail, operators, reclaim, signals, sync, worker
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.core.state import (
    EngineState,
    Queue,
    Runtime,
    Scheduler,
    Signal,
    Variable,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import OBJECT_HEADER, Maybe, PyObject
from weftline.jit.dispatch import Known
from weftline.jit.lowlevel import Length, Pointer, i64, sizeof, text
from weftline.tools.explore.model import threads

VARIABLES = 2
A, B = range(VARIABLES)

# How a wait ended.
RETURNED, POISONED, TIMED_OUT = range(3)

_THREAD_KEY, _OPERATOR_KEY, _COLLECTING_KEY, _GROUP_KEY, _RAISED_KEY = range(5)
_WORKER_NUMBER = -1  # The core asks only that it be negative.


class Var(Variable):
    parts: Annotated[Pointer[i64], Length(2)]  # Once it is split, a tuple of one.


class Rig(EngineState):
    """Inside the engine object."""

    engine: PyObject
    core: Scheduler
    queue: Queue
    variables: Annotated[Pointer[PyObject], Length(VARIABLES)]
    letters_taken: Annotated[Pointer[i64], Length(1)]  # Serves as the inbox.


@function
def create(workers: i64) -> Rig:
    """An engine with one pool of native workers, which have yet to start looking for work."""
    rig = cast(Rig, py.payload_of(new_object(sizeof(Rig))))
    rig.engine = py.carrier_of(rig)
    rig.scheduler = rig.core = scheduler = cast(Scheduler, control.create_scheduler())
    scheduler.identity, scheduler.engine, scheduler.runtime = 1, rig.engine, new_runtime()
    scheduler.admission.backlog.most_bytes = sync.FOREVER
    limit_backlog(rig, sync.FOREVER)
    rig.queue = queue = cast(Queue, sync.allocate(sizeof(Queue)))
    queue.best.store(NOTHING_READY, "relaxed")
    queue.crew.scheduler, queue.crew.size = scheduler, workers
    for number in range(VARIABLES):
        rig.variables[number] = new_object(sizeof(Var))
        variable_of(rig, number).engine.store(scheduler.identity, "relaxed")
    for number in range(workers):
        name = text("worker 2") if number else text("worker 1")
        threads.spawn_daemon(serve, new_worker(rig), name)
    return rig


@function
def limit_backlog(rig: Rig, operators: i64) -> None:
    rig.core.admission.backlog.most_count = operators


@function
def new_object(payload_size: i64) -> PyObject:
    return cast(PyObject, sync.allocate(OBJECT_HEADER + payload_size))


@function
def new_runtime() -> Runtime:
    runtime = cast(Runtime, sync.allocate(sizeof(Runtime)))
    runtime.known = cast(Known, sync.allocate(sizeof(Known)))
    runtime.known.none = cast(PyObject, runtime)  # Any address will do.
    runtime.thread_key = cast(object, _THREAD_KEY)
    runtime.operator_key = cast(object, _OPERATOR_KEY)
    runtime.collecting_key = cast(object, _COLLECTING_KEY)
    runtime.group, runtime.has_groups = cast(PyObject, _GROUP_KEY), True
    runtime.time_out = cast(PyObject, time_out)
    runtime.conclude_wait = cast(PyObject, conclude_wait)
    runtime.wait_watchfully = cast(PyObject, wait_watchfully)
    runtime.deliver = cast(PyObject, deliver)
    runtime.parts_of = cast(PyObject, parts_of)
    return runtime


@function
def variable_of(rig: Rig, number: i64) -> Var:
    return cast(Var, py.payload_of(rig.variables[number]))


# Callbacks. Calling any that is not here is a violation.


@function
def time_out(arguments: Pointer[Maybe]) -> Maybe:
    py.PyThread_tss_set(cast(object, _RAISED_KEY), cast(object, TIMED_OUT))
    return None


@function
def conclude_wait(arguments: Pointer[Maybe]) -> Maybe:
    py.PyThread_tss_set(cast(object, _RAISED_KEY), cast(object, POISONED))
    return None


@function
def take_raised() -> i64:
    """How the calling thread's last wait ended."""
    return cast(i64, sync.swap_thread_local(cast(object, _RAISED_KEY), None))


@function
def wait_watchfully(arguments: Pointer[Maybe]) -> Maybe:
    """A worker hands its place to a new thread, waits, and asks for the place back."""
    rig = cast(Rig, py.payload_of(cast(PyObject, arguments[0])))
    signal = cast(Signal, py.as_integer(cast(PyObject, arguments[1])))
    threads.spawn_daemon(serve, new_worker(rig), text("stand-in"))
    signals.wait(signal, sync.FOREVER, rig.core)
    blocking.await_place(blocking.ask_to_resume(rig.queue), sync.FOREVER)
    return rig.core.runtime.known.none


@function
def deliver(arguments: Pointer[Maybe]) -> Maybe:
    take_letters(cast(Rig, py.payload_of(cast(PyObject, arguments[0]))))
    return arguments[0]


@function
def take_letters(rig: Rig) -> None:
    mail.take(rig.core, cast(PyObject, rig.letters_taken))


@function
def parts_of(arguments: Pointer[Maybe]) -> Maybe:
    return cast(PyObject, cast(Var, py.payload_of(cast(PyObject, arguments[0]))).parts)


# Threads


@function
def new_worker(rig: Rig) -> Worker:
    new = cast(Worker, sync.allocate(sizeof(Worker)))
    new.queue = rig.queue
    return new


@function
def is_worker(rig: Rig) -> bool:
    """Whether the calling thread is."""
    return operators.thread_number(rig.core.runtime) == _WORKER_NUMBER


@function
def serve(own: object) -> None:
    py.PyThread_tss_set(cast(object, _THREAD_KEY), cast(object, _WORKER_NUMBER))
    worker.serve_native(cast(Worker, own))


@function
def serve_as_janitor(rig: object) -> None:
    threads.rely_on_timeouts()
    reclaim.serve_as_janitor(cast(Rig, rig).core)


@function
def serve_as_courier(rig: object) -> None:
    while True:
        mail.await_bell(cast(Rig, rig).core.mail)
        take_letters(cast(Rig, rig))
