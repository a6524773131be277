"""Following a plan: making the result and a task, and pushing the kernel."""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Inline, Pointer, bitcast, i32, i64, sizeof, stack_array
from weftline.ops.core import arrays, blocks, dispatch, tasks
from weftline.ops.core.state import OWN_SLOTS, Array, Bounds, Bytes, Plan, Slot, Task

_MOST_OPTIONS = 8
_MOST_BYTES = 2**48  # That a push may declare.
_POSITIONAL = 3  # The kernel, its reads and its writes.


@function
def launch(owner: PyObject, operands: Pointer[PyObject], count: i64) -> Maybe:
    """A plan's builtin. The caller vouches that the operands have the layouts it was made for."""
    plan = cast(Plan, py.payload_of(owner))
    if not suits(plan, operands):
        return py.PyObject_Vectorcall(plan.detour, operands, count, None)
    trace = dispatch.current(plan.runtime, plan.runtime.tracing)
    if trace is not None:
        return tell(trace, plan, operands, count)
    if plan.has_out:
        result: Maybe = py.retain(operands[plan.inputs])
    else:
        result = arrays.create(plan.runtime, plan.layout, plan.pool, plan.nbytes, plan.owner)
    carrier = None if result is None else py.PyType_GenericAlloc(plan.runtime.task_type, 0)
    if result is not None and carrier is not None:
        task = cast(Task, py.payload_of(carrier))
        task.plan = cast(Plan, py.payload_of(py.retain(owner)))
        tasks.leave_hint(task)
        state = arrays.state_of(result)
        if note_capture(task, state) and fill(task, state, operands) and push(task):
            py.Py_DecRef(carrier)
            return result
    py.Py_DecRef(carrier)
    py.Py_DecRef(result)
    return None


@function
def tell(trace: PyObject, plan: Plan, operands: Pointer[PyObject], count: i64) -> Maybe:
    """`trace(plan.work, *operands)`"""
    bound = py.PyMethod_New(trace, plan.work)
    result = None if bound is None else py.PyObject_Vectorcall(bound, operands, count, None)
    py.Py_DecRef(bound)
    return result


@function
def suits(plan: Plan, operands: Pointer[PyObject]) -> bool:
    """It sets no exception."""
    for position in range(plan.inputs):
        operand, bounds = operands[position], plan.bounds[1 + position]
        type_ = py.type_of(operand)
        if type_ is plan.runtime.int_type:
            overflow = stack_array(i32, 1)
            value = py.PyLong_AsLongLongAndOverflow(operand, overflow)
            if overflow[0] or not bounds.least <= value <= bounds.most:
                return False
        elif type_ is plan.runtime.array_type and plan.has_out:
            out = arrays.state_of(operands[plan.inputs])
            if would_spoil(plan, out, arrays.state_of(operand), bounds):
                return False
    return True


@function
def would_spoil(plan: Plan, out: Array, source: Array, bounds: Bounds) -> bool:
    """Whether writing the result might change an element of an input before it is read."""
    distance = source.offset - out.offset
    if source.block is not out.block:
        if source.block.pool is not None and out.block.pool is not None:
            return False
        # A NumPy array can alias anything that has memory already.
        if address_of(source) == 0 or address_of(out) == 0:
            return False
        distance += address_of(source) - address_of(out)
    if distance == 0 and source.layout is out.layout and plan.may_overwrite:
        return False
    written = plan.bounds[0]
    return distance + bounds.least < written.most and written.least < distance + bounds.most


@function
def address_of(array: Array) -> i64:
    return cast(i64, array.block.data.load("relaxed"))


@function
def note_capture(task: Task, result: Array) -> bool:
    graph = py.call(task.plan.runtime.capturing, None)
    task.runs_once = graph is task.plan.runtime.none
    if not (task.runs_once or task.plan.has_out):
        result.block.awaits_replay.store(1, "relaxed")
    return py.succeeded(graph)


@function
def fill(task: Task, result: Array, operands: Pointer[PyObject]) -> bool:
    plan, runtime = task.plan, task.plan.runtime
    if not make_slots(task, 1 + plan.inputs):
        return False
    place_array(task.slots[0], result)
    for position in range(plan.inputs):
        operand, slot = operands[position], task.slots[1 + position]
        type_ = py.type_of(operand)
        if type_ is runtime.array_type:
            place_array(slot, arrays.state_of(operand))
            task.uncounted_bytes += blocks.take_uncounted(arrays.state_of(operand).block)
        elif type_ is runtime.float_type:
            place_number(slot, bitcast(i64, py.PyFloat_AsDouble(operand)))
        else:
            place_number(slot, py.as_integer(operand))
    is_partial = plan.nbytes != result.block.nbytes  # The rest of the block must have a value.
    unread = count_unread(plan, operands)
    task.reads = holders_of(task, operands, unread, plan.inputs, result if is_partial else None)
    task.writes = holders_of(task, operands, 0, plan.updates, result)
    return task.reads is not None and task.writes is not None


@function
def count_unread(plan: Plan, operands: Pointer[PyObject]) -> i64:
    """Of the first inputs, those whose whole blocks are overwritten."""
    for position in range(plan.overwrites):
        bounds = plan.bounds[1 + position]
        if arrays.state_of(operands[position]).block.nbytes != bounds.most - bounds.least:
            return position
    return plan.overwrites


@function
def holders_of(
    task: Task, operands: Pointer[PyObject], start: i64, stop: i64, also: Array | None
) -> Maybe:
    """Of the arrays among a range of the inputs, and of one more. A single Var needs no tuple."""
    found, last = i64(also is not None), also
    for position in range(start, stop):
        if task.slots[1 + position].block is not None:
            found, last = found + 1, arrays.state_of(operands[position])
    if found == 1 and last is not None and py.type_of(last.holder) is task.plan.runtime.var_type:
        return py.retain(last.holder)
    holders = py.untracked(py.PyTuple_New(found))
    if holders is not None:
        if also is not None:
            py.PyTuple_SetItem(holders, 0, py.retain(also.holder))
        for position in range(start, stop):
            if task.slots[1 + position].block is not None:
                found -= 1
                holder = arrays.state_of(operands[position]).holder
                py.PyTuple_SetItem(holders, found, py.retain(holder))
    return holders


@function
def make_slots(task: Task, count: i64) -> bool:
    slots = cast(object, task.own_slots) if count <= OWN_SLOTS else py.calloc(count, sizeof(Slot))
    if slots is None:
        return py.succeeded(py.PyErr_NoMemory())
    task.slots, task.count = cast(Pointer[Inline[Slot]], slots), count
    return True


@function
def place_array(slot: Slot, array: Array) -> None:
    slot.block, slot.word = blocks.use(array.block), array.offset
    memory = array.block.data.load("acquire")
    slot.lets_go_early = blocks.is_worth_hurrying(array.block, memory is not None)
    if memory is not None and not array.block.awaits_replay.load("relaxed"):
        slot.data = memory + array.offset


@function
def place_number(slot: Slot, bits: i64) -> None:
    slot.word, slot.data = bits, cast(Bytes, slot)


@function
def push(task: Task) -> bool:
    plan, passed = task.plan, stack_array(Maybe, _POSITIONAL + _MOST_OPTIONS)
    nbytes = task.uncounted_bytes + (0 if plan.has_out else plan.nbytes)
    arguments = py.untracked(py.PyTuple_New(1))
    declared = None if arguments is None else py.PyLong_FromLongLong(min(nbytes, _MOST_BYTES))
    outcome = None
    if arguments is not None and declared is not None:
        py.PyTuple_SetItem(arguments, 0, py.retain(py.carrier_of(task)))
        passed[0], passed[1], passed[2] = plan.kernel, task.reads, task.writes
        passed[_POSITIONAL], passed[_POSITIONAL + 1] = arguments, declared
        for position in range(2, py.PyTuple_Size(plan.option_values)):
            passed[_POSITIONAL + position] = py.PyTuple_GetItem(plan.option_values, position)
        outcome = py.PyObject_Vectorcall(plan.runtime.push, passed, _POSITIONAL, plan.option_names)
    py.Py_DecRef(arguments)
    py.Py_DecRef(declared)
    return py.succeeded(outcome)
