"""The builtins that push, from their Python arguments to a dispatched operator.

A function here that gives False has set an exception.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    admission,
    drafts,
    journal,
    operators,
    origins,
    owners,
    parameters,
    parking,
    reclaim,
    refusals,
    worker,
)
from weftline.engine.core.admission import Receipt
from weftline.engine.core.callees import WRITING
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.parameters import Parameters
from weftline.engine.core.state import (
    ASYNCHRONOUS,
    CALLABLE,
    WRITES,
    EngineState,
    Owner,
    Queue,
    Scheduler,
    Variable,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.dispatch import MAX_WORDS, BoundState
from weftline.jit.lowlevel import Inline, Pointer, i64, stack, stack_array, u8

_PUSH, _PUSH_ASYNC, _DELETE, _SUBMIT = range(4)


@function
def push(engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe) -> Maybe:
    return push_as(_PUSH, engine, passed, count, keywords)


@function
def push_async(engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe) -> Maybe:
    return push_as(_PUSH_ASYNC, engine, passed, count, keywords)


@function
def push_deletion(engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe) -> Maybe:
    """Like `push`, and no later push may name its variables. `Engine.delete` calls it."""
    return push_as(_DELETE, engine, passed, count, keywords)


@function
def push_promised(engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe) -> Maybe:
    """Like `push`, after a new promise's Var, its list for results, and itself. For `submit`."""
    promise = cast(Owner, py.payload_of(cast(PyObject, passed[2])))
    promise.variable = cast(Variable, py.payload_of(cast(PyObject, passed[0])))
    promise.scheduler, promise.returned = scheduler_of(engine), cast(PyObject, passed[1])
    promise.members.store(1, "relaxed")
    return push_as(_SUBMIT, engine, passed + 3, count - 3, keywords)


@function
def push_as(
    verb: i64, engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe
) -> Maybe:
    scheduler = scheduler_of(engine)
    runtime, given, draft = scheduler.runtime, stack(Parameters), stack(Draft)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    draft.operator.kind = u8(ASYNCHRONOUS if verb == _PUSH_ASYNC else CALLABLE)
    draft.deletes, draft.frame = verb == _DELETE, stack_array(i64, MAX_WORDS)
    promise = cast(Owner, py.payload_of(cast(PyObject, passed[-1]))) if verb == _SUBMIT else None
    going = (
        (verb < _DELETE or refusals.is_not_capturing(runtime))
        and parameters.parse(runtime, passed, count, keywords, given)
        and parameters.read(draft, given)
        and (promise is None or prepare_promise(draft, promise))
        and origins.note(runtime, draft.operator.origin, verb >= _DELETE)
    )
    if going:
        return push_draft(draft, given, promise, stack(Receipt))
    drafts.end(draft, False)
    return None


@function
def push_draft(draft: Draft, given: Parameters, promise: Owner | None, receipt: Receipt) -> Maybe:
    """This ends the draft. Of `given` it needs only the device and the lane."""
    scheduler, runtime = draft.scheduler, draft.scheduler.runtime
    going = (
        (draft.home is None or go_home(draft, given))
        and route(draft, given)
        and (not draft.has_host_arrays or is_on_host(draft))
        and (not runtime.is_cancelling or refusals.is_spared(runtime, draft.operator.runs_always))
    )
    if going and runtime.has_captures:
        graph = py.call(runtime.capturing, None)
        if graph is not runtime.known.none:
            return record(draft, graph)
        py.Py_DecRef(graph)
    if going and journal.is_wanted(runtime):
        draft.title = journal.title_of(runtime, draft.operator)
        going = draft.title is not None
    going = going and add_probe(draft) and admit_for_owner(draft, given, promise, receipt)
    drafts.end(draft, going)
    if not going:
        return None
    if draft.operator.queue.crew.is_inline:
        return run_here(scheduler, receipt)
    if receipt.ready is not None:
        parking.publish(receipt.ready)
    if receipt.sequence % reclaim.COLLECT_EVERY == 0:
        reclaim.collect(scheduler)
    return py.retain(runtime.known.none)


@function
def scheduler_of(engine: PyObject) -> Scheduler:
    return cast(Scheduler, cast(EngineState, py.payload_of(engine)).scheduler)


@function
def prepare_promise(draft: Draft, promise: Owner) -> bool:
    callee = cast(PyObject, draft.operator.origin.callee)
    if py.type_of(callee) is draft.scheduler.runtime.bound_type:
        callee = cast(PyObject, cast(BoundState, py.payload_of(callee)).variant)
    promise.is_kernel = operators.is_kernel(draft.operator)
    if promise.is_kernel and py.PyList_Append(promise.returned, callee) != 0:
        return False
    for position in range(draft.count):
        promise.writes_more |= draft.mentions[position].mode & WRITES != 0
    return drafts.add_var(draft, py.carrier_of(promise.variable), WRITING)


@function
def record(draft: Draft, graph: Maybe) -> Maybe:
    """End a draft by having Python copy it. This takes the reference to the graph."""
    result = None
    if graph is not None and admission.claim_variables(draft) and admission.refuse_deleted(draft):
        result = py.call_with_number(draft.scheduler.runtime.record, graph, cast(i64, draft))
    py.Py_DecRef(graph)
    drafts.end(draft, False)
    return result


@function
def add_probe(draft: Draft) -> bool:
    runtime = draft.scheduler.runtime
    if not (draft.scheduler.checks or runtime.has_listeners):
        return True
    if not admission.claim_variables(draft):
        return False
    probe = py.call_with_number(runtime.make_probe, draft.scheduler.engine, cast(i64, draft))
    if probe is runtime.known.none:
        py.Py_DecRef(probe)
    else:
        draft.probe = probe
    return probe is not None


@function
def admit_for_owner(
    draft: Draft, given: Parameters, promise: Owner | None, receipt: Receipt
) -> bool:
    group = owners.join_group(draft.scheduler.runtime, 1)
    if promise is not None:
        promise.group = group
    draft.operator.owner = promise or group
    going = owners.introduce(group, draft.scheduler)
    while going:
        outcome = admission.admit(draft, receipt)
        if outcome == admission.ADMITTED:
            return True
        going = outcome == admission.SEALED and ask_for_route(draft, given)
    if group is not None:
        owners.leave(group)
    return False


@function
def go_home(draft: Draft, given: Parameters) -> bool:
    runtime = draft.scheduler.runtime
    if given.device is None or given.device is runtime.known.none:
        given.device = draft.home
    return given.device is draft.home or refusals.refuse(runtime, refusals.ON_A_GPU, draft.home)


@function
def is_on_host(draft: Draft) -> bool:
    operator, runtime = draft.operator, draft.scheduler.runtime
    is_gpu = operator.queue.crew.is_gpu
    return not is_gpu or refusals.refuse(runtime, refusals.ON_THE_HOST, operator.origin.device)


@function
def route(draft: Draft, given: Parameters) -> bool:
    scheduler, runtime, operator = draft.scheduler, draft.scheduler.runtime, draft.operator
    device, lane = given.device or runtime.known.none, given.lane or runtime.default_lane
    is_python = operator.kind >= CALLABLE
    if device is not runtime.known.none:
        operator.origin.device = py.retain(device)
    elif lane is runtime.default_lane:
        queue = scheduler.default_queues[i64(is_python)]
        operator.queue = cast(Queue, queue)
        return queue is not None or ask_for_route(draft, given)
    tables = py.look_up(scheduler.routes, lane)
    address = None if tables is None else py.look_up(py.PyTuple_GetItem(tables, is_python), device)
    if tables is None or address is None:
        return ask_for_route(draft, given)
    operator.queue = cast(Queue, py.as_integer(address))
    operator.lane = u8(py.as_integer(py.PyTuple_GetItem(tables, 2)))
    return True


@function
def ask_for_route(draft: Draft, given: Parameters) -> bool:
    """Python checks the device and lane, and starts the threads."""
    known, arguments = draft.scheduler.runtime.known, stack_array(Maybe, 4)
    arguments[0], arguments[1] = draft.scheduler.engine, given.device or known.none
    arguments[2] = given.lane or draft.scheduler.runtime.default_lane
    arguments[3] = known.true if draft.operator.kind >= CALLABLE else known.none
    answer = py.PyObject_Vectorcall(draft.scheduler.runtime.route, arguments, 4, None)
    if answer is not None:
        draft.operator.queue = cast(Queue, py.as_integer(py.PyTuple_GetItem(answer, 0)))
        draft.operator.lane = u8(py.as_integer(py.PyTuple_GetItem(answer, 1)))
    return py.succeeded(answer)


@function
def run_here(scheduler: Scheduler, receipt: Receipt) -> Maybe:
    """Naive mode. Python runs what the operator held up, and raises what failed."""
    runtime = scheduler.runtime
    if receipt.ready is not None and not worker.run_inline(receipt.ready):
        return None
    ran = runtime.known.none if receipt.ready is None else runtime.known.true
    return py.call_with_number(runtime.after_inline, scheduler.engine, receipt.sequence, ran)
