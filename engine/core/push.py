"""The builtins `push` and `push_async`, from their Python arguments to a dispatched operator.

A function here that gives False has set an exception.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import admission, callees, drafts, parking, reclaim, refusals, worker
from weftline.engine.core.admission import Receipt
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.state import (
    ASYNCHRONOUS,
    CALLABLE,
    KERNEL,
    NATIVE,
    READS,
    EngineState,
    Origin,
    Queue,
    Runtime,
    Scheduler,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.dispatch import MAX_WORDS
from weftline.jit.lowlevel import Inline, Pointer, Struct, i32, i64, stack, stack_array, u8

_POSITIONAL = 3


class Parameters(Struct):
    """In the order of the signature. Borrowed, and None where the caller gave nothing."""

    fn: Maybe
    reads: Maybe
    writes: Maybe
    args: Maybe
    device: Maybe
    lane: Maybe
    priority: Maybe
    name: Maybe
    always: Maybe
    infer: Maybe


@function
def push(engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe) -> Maybe:
    return push_as(CALLABLE, False, engine, passed, count, keywords)


@function
def push_async(engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe) -> Maybe:
    return push_as(ASYNCHRONOUS, False, engine, passed, count, keywords)


@function
def push_deletion(engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe) -> Maybe:
    """Like `push`, and no later push may name its variables. `Engine.delete` calls it."""
    return push_as(CALLABLE, True, engine, passed, count, keywords)


@function
def push_as(
    kind: u8, deletes: bool, engine: PyObject, passed: Pointer[Maybe], count: i64, keywords: Maybe
) -> Maybe:
    scheduler = scheduler_of(engine)
    given, draft, receipt = stack(Parameters), stack(Draft), stack(Receipt)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    draft.operator.kind, draft.deletes, draft.frame = kind, deletes, stack_array(i64, MAX_WORDS)
    admitted = (
        parse(scheduler.runtime, passed, count, keywords, given)
        and read_options(draft, given)
        and drafts.add_each(draft, given.reads, READS)
        and drafts.add_each(draft, given.writes, callees.WRITING)
        and read_callee(draft, given)
        and note_origin(scheduler.runtime, draft.operator.origin, deletes)
        and route_and_admit(draft, given, receipt)
    )
    drafts.end(draft, admitted)
    if not admitted:
        return None
    if draft.operator.queue.crew.is_inline:
        return run_here(scheduler, receipt)
    if receipt.ready is not None:
        parking.publish(receipt.ready)
    if receipt.sequence % reclaim.COLLECT_EVERY == 0:
        reclaim.collect(scheduler)
    return py.retain(scheduler.runtime.known.none)


@function
def scheduler_of(engine: PyObject) -> Scheduler:
    return cast(Scheduler, cast(EngineState, py.payload_of(engine)).scheduler)


@function
def parse(
    runtime: Runtime, passed: Pointer[Maybe], count: i64, keywords: Maybe, given: Parameters
) -> bool:
    if count > _POSITIONAL:
        return refusals.refuse(runtime, refusals.BAD_CALL, None)
    slots = cast(Pointer[Maybe], given)
    for position in range(count):
        slots[position] = passed[position]
    if keywords is not None:
        for offset in range(py.PyTuple_Size(keywords)):
            keyword = py.PyTuple_GetItem(keywords, offset)
            slot = py.look_up(runtime.keywords, keyword)
            if slot is None:
                return refusals.refuse(runtime, refusals.BAD_KEYWORD, keyword)
            position = py.as_integer(slot)
            if slots[position] is not None:
                return refusals.refuse(runtime, refusals.REPEATED_KEYWORD, keyword)
            slots[position] = passed[count + offset]
    return given.fn is not None or refusals.refuse(runtime, refusals.BAD_CALL, None)


@function
def read_options(draft: Draft, given: Parameters) -> bool:
    runtime, operator = draft.scheduler.runtime, draft.operator
    if given.priority is not None:
        overflow = stack_array(i32, 1)
        priority = py.PyLong_AsLongLongAndOverflow(given.priority, overflow)
        operator.priority = i32(priority)
        if priority == -1 and py.PyErr_Occurred():
            return refusals.refuse(runtime, refusals.BAD_PRIORITY, given.priority)
        if operator.priority != priority or overflow[0]:
            return refusals.refuse(runtime, refusals.HUGE_PRIORITY, given.priority)
    if given.name is not None and given.name is not runtime.known.none:
        if not py.is_instance(given.name, runtime.str_type):
            return refusals.refuse(runtime, refusals.BAD_NAME, given.name)
        operator.origin.name = py.retain(given.name)
    always = 0 if given.always is None else py.PyObject_IsTrue(given.always)
    operator.runs_always = always > 0
    return always >= 0


@function
def read_callee(draft: Draft, given: Parameters) -> bool:
    runtime, callee = draft.scheduler.runtime, cast(PyObject, given.fn)
    infers = 1 if given.infer is None else py.PyObject_IsTrue(given.infer)
    if infers < 0:
        return False
    args = given.args
    if args is None:
        return callees.describe(draft, callee, runtime.empty_tuple, infers > 0)
    if not (py.is_instance(args, runtime.tuple_type) or py.is_instance(args, runtime.list_type)):
        return refusals.refuse(runtime, refusals.BAD_ARGS, args)
    arguments = py.PySequence_Tuple(args)
    described = arguments is not None and callees.describe(draft, callee, arguments, infers > 0)
    py.Py_DecRef(arguments)
    return described


@function
def note_origin(runtime: Runtime, origin: Origin, skips_wrapper: bool) -> bool:
    frame = py.PyEval_GetFrame()
    if frame is not None and skips_wrapper:
        frame = py.PyFrame_GetBack(frame)
        py.Py_DecRef(frame)  # It is running, so it stays.
    if frame is not None:
        origin.code, origin.offset = py.PyFrame_GetCode(frame), py.PyFrame_GetLasti(frame)
    is_new = py.PyThread_tss_get(runtime.thread_key) is None
    if is_new and not py.succeeded(py.call(runtime.number_thread, None)):
        return False
    origin.thread = cast(i32, py.PyThread_tss_get(runtime.thread_key))
    return True


@function
def route_and_admit(draft: Draft, given: Parameters, receipt: Receipt) -> bool:
    scheduler, runtime = draft.scheduler, draft.scheduler.runtime
    is_python = draft.operator.kind != KERNEL and draft.operator.kind != NATIVE
    device, lane = given.device or runtime.known.none, given.lane or runtime.default_lane
    if device is not runtime.known.none:
        draft.operator.origin.device = py.retain(device)
    queue = known_queue(scheduler, device, lane, is_python)
    while True:
        if queue is not None:
            draft.operator.queue = queue
            outcome = admission.admit(draft, receipt)
            if outcome != admission.SEALED:
                return outcome == admission.ADMITTED
        # Python checks the device and lane, and starts the threads.
        arguments = stack_array(Maybe, 4)
        arguments[0], arguments[1], arguments[2] = scheduler.engine, device, lane
        arguments[3] = runtime.known.true if is_python else runtime.known.none
        address = py.PyObject_Vectorcall(runtime.route, arguments, 4, None)
        if address is None:
            return False
        queue = cast(Queue, py.as_integer(address))
        py.Py_DecRef(address)


@function
def known_queue(
    scheduler: Scheduler, device: PyObject, lane: PyObject, is_python: bool
) -> Queue | None:
    if device is scheduler.runtime.known.none and lane is scheduler.runtime.default_lane:
        return scheduler.default_queues[i64(is_python)]
    tables = py.look_up(scheduler.routes, lane)
    if tables is None:
        return None
    address = py.look_up(py.PyTuple_GetItem(tables, is_python), device)
    return None if address is None else cast(Queue, py.as_integer(address))


@function
def run_here(scheduler: Scheduler, receipt: Receipt) -> Maybe:
    """Naive mode. Python runs what the operator held up, and raises what failed."""
    runtime = scheduler.runtime
    if receipt.ready is not None and not worker.run_inline(receipt.ready):
        return None
    sequence = py.PyLong_FromLongLong(receipt.sequence)
    if sequence is None:
        return None
    ran = runtime.known.none if receipt.ready is None else runtime.known.true
    result = py.call(runtime.after_inline, scheduler.engine, sequence, ran)
    py.Py_DecRef(sequence)
    return result
