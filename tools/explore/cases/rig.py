"""What the Python face does for the core, in miniature. No other case file touches its fields."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, cast

from weftline.engine.core import (
    admission,
    control,
    drafts,
    forkjoin,
    operators,
    parking,
    reclaim,
    refusals,
    signals,
    sync,
    waits,
    worker,
)
from weftline.engine.core.admission import Receipt
from weftline.engine.core.callees import WRITING
from weftline.engine.core.drafts import Draft, Mention
from weftline.engine.core.queues import NOTHING_READY
from weftline.engine.core.state import (
    EXCLUDES,
    NATIVE,
    READS,
    SKIPPED,
    EngineState,
    Operator,
    Queue,
    Runtime,
    Scheduler,
    Signal,
    Variable,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Fault, Loop
from weftline.jit.cpython import OBJECT_HEADER, Maybe, PyObject
from weftline.jit.dispatch import Known
from weftline.jit.lowlevel import (
    Inline,
    Length,
    Pointer,
    Struct,
    i32,
    i64,
    sizeof,
    stack,
    stack_array,
    text,
)
from weftline.tools.explore.model import interpreter, threads

VARIABLES = 2
A, B, NO_VARIABLE = 0, 1, -1
READ, WRITE = READS, WRITING

# How a wait ended.
RETURNED, POISONED, TIMED_OUT = range(3)

_THREAD_KEY, _OPERATOR_KEY, _COLLECTING_KEY, _RAISED_KEY = range(4)
_ANY_TIMEOUT = sync.SECOND


class Use(Struct):
    variable: i64
    mode: i64


class Rig(Struct):
    engine: PyObject
    scheduler: Scheduler
    queue: Queue
    variables: Annotated[Pointer[PyObject], Length(VARIABLES)]


@function
def create(workers: i64) -> Rig:
    """An engine with one pool of native workers, which have yet to start looking for work."""
    rig = cast(Rig, sync.allocate(sizeof(Rig)))
    rig.engine = new_object(sizeof(EngineState))
    rig.scheduler = scheduler = cast(Scheduler, control.create_scheduler())
    cast(EngineState, py.payload_of(rig.engine)).scheduler = scheduler
    scheduler.identity, scheduler.engine, scheduler.runtime = 1, rig.engine, new_runtime()
    rig.queue = queue = cast(Queue, sync.allocate(sizeof(Queue)))
    queue.best.store(NOTHING_READY, "relaxed")
    queue.crew.scheduler, queue.crew.size = scheduler, workers
    for number in range(VARIABLES):
        rig.variables[number] = new_object(sizeof(Variable))
        variable_of(rig, number).engine.store(scheduler.identity, "relaxed")
    for number in range(workers):
        name = text("worker 2") if number else text("worker 1")
        threads.spawn_daemon(serve, new_worker(rig), name)
    return rig


@function
def new_object(payload_size: i64) -> PyObject:
    return cast(PyObject, sync.allocate(OBJECT_HEADER + payload_size))


@function
def new_runtime() -> Runtime:
    runtime = cast(Runtime, sync.allocate(sizeof(Runtime)))
    runtime.known = cast(Known, sync.allocate(sizeof(Known)))
    runtime.known.none = cast(PyObject, runtime)  # Any address that nothing else has will do.
    runtime.thread_key = cast(object, _THREAD_KEY)
    runtime.operator_key = cast(object, _OPERATOR_KEY)
    runtime.collecting_key = cast(object, _COLLECTING_KEY)
    runtime.refuse = cast(PyObject, refuse)
    runtime.conclude_wait = cast(PyObject, conclude_wait)
    return runtime


@function
def refuse(arguments: Pointer[Maybe]) -> Maybe:
    reason = py.as_integer(cast(PyObject, arguments[0]))
    assert reason == refusals.TIMED_OUT, "the core refused a call"
    py.PyThread_tss_set(cast(object, _RAISED_KEY), cast(object, TIMED_OUT))
    return None


@function
def conclude_wait(arguments: Pointer[Maybe]) -> Maybe:
    py.PyThread_tss_set(cast(object, _RAISED_KEY), cast(object, POISONED))
    return None


@function
def variable_of(rig: Rig, number: i64) -> Variable:
    return cast(Variable, py.payload_of(rig.variables[number]))


# Threads


@function
def new_worker(rig: Rig) -> Worker:
    new = cast(Worker, sync.allocate(sizeof(Worker)))
    new.queue = rig.queue
    return new


@function
def serve(own: object) -> None:
    worker.serve_native(cast(Worker, own))


@function
def tidy(rig: object) -> None:
    threads.rely_on_timeouts()
    reclaim.serve_as_janitor(cast(Rig, rig).scheduler)


# Calls


@function
def push(
    rig: Rig, body: Callable[[object], i32], payload: object, uses: Pointer[Inline[Use]], count: i64
) -> None:
    """What `push.push_as` does with a `Native`, once it has read its arguments."""
    draft, receipt = stack(Draft), stack(Receipt)
    drafts.begin(draft, rig.scheduler, stack_array(Inline[Mention], VARIABLES))
    for position in range(count):
        drafts.add_var(draft, rig.variables[uses[position].variable], uses[position].mode)
    operator = draft.operator
    operator.kind, operator.queue = NATIVE, rig.queue
    operator.entry, operator.payload = body, payload
    assert admission.admit(draft, receipt) == admission.ADMITTED, "a push was not admitted"
    if receipt.ready is not None:
        parking.publish(receipt.ready)


@function
def wait(rig: Rig, variable: i64, to_write: bool, has_timeout: bool) -> i64:
    draft = stack(Draft)
    drafts.begin(draft, rig.scheduler, stack_array(Inline[Mention], 1))
    drafts.add_var(draft, rig.variables[variable], EXCLUDES if to_write else READS)
    deadline = sync.now() + _ANY_TIMEOUT if has_timeout else sync.FOREVER
    if waits.await_variables(draft, deadline, None):
        return RETURNED
    return cast(i64, sync.swap_thread_local(cast(object, _RAISED_KEY), None))


@function
def waitall(rig: Rig, has_timeout: bool) -> i64:
    arguments = stack_array(PyObject, 1)
    arguments[0] = interpreter.box(_ANY_TIMEOUT if has_timeout else sync.FOREVER)
    is_late = waits.drain(rig.engine, arguments, 1) is rig.scheduler.runtime.known.none
    return TIMED_OUT if is_late else RETURNED


@function
def run_loop(
    launcher: Worker, loop: Loop, seats: i64, chunks_each: i64, takes_guest: bool, fault: Fault
) -> bool:
    """What `tuning.run_loop` does once it has chosen to share a loop."""
    succeeded, _, _ = forkjoin.run(launcher, loop, seats, chunks_each, takes_guest, fault)
    threads.interleave()  # The region's frame is dead here, so a thread that touches it is caught.
    return succeeded


@function
def await_signal(rig: Rig, signal: Signal) -> None:
    """The heart of every wait, in which the caller offers itself as a guest."""
    assert signals.wait(signal, sync.FOREVER, rig.scheduler) == signals.ARRIVED
    signals.drop(signal)


# Looking inside


@function
def running_sequence(rig: Rig) -> i64:
    """The calling operator's place in the order of pushes."""
    return cast(Operator, operators.current(rig.scheduler)).sequence


@function
def count_unreclaimed(rig: Rig) -> i64:
    return rig.scheduler.admission.arena.live


@function
def count_skipped(rig: Rig) -> i64:
    """Of the operators that have been reclaimed."""
    return rig.scheduler.admission.ended[SKIPPED]


@function
def settle(rig: Rig) -> None:
    """Let the other threads finish, and check that the engine is then as idle as a new one."""
    threads.await_quiet()
    assert not parking.has_work(rig.queue), "lost wake-up: work is ready and every worker sleeps"
    assert rig.queue.searching.load("relaxed") == 0, "a parked worker counts as searching"
    for number in range(VARIABLES):
        variable = variable_of(rig, number)
        assert variable.holders == 0 and variable.first is None, "a variable is never given up"
        assert variable.pending_writes.load("relaxed") == 0, "a finished write counts as pending"
    reclaim.collect(rig.scheduler)
    assert count_unreclaimed(rig) == 0, "an operator was never retired"
