"""Following a plan: making the result and a task, and pushing the kernel."""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Inline, Pointer, bitcast, i32, i64, sizeof, stack_array
from weftline.ops.core import arrays, blocks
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
    if plan.has_out:
        result: Maybe = py.retain(operands[plan.inputs])
    else:
        result = arrays.create(plan.runtime, plan.layout, plan.pool, plan.nbytes)
    carrier = None if result is None else py.PyType_GenericAlloc(plan.runtime.task_type, 0)
    if result is not None and carrier is not None:
        task = cast(Task, py.payload_of(carrier))
        task.plan = cast(Plan, py.payload_of(py.retain(owner)))
        state = arrays.state_of(result)
        if note_capture(task, state) and fill(task, state, operands) and push(task):
            py.Py_DecRef(carrier)
            return result
    py.Py_DecRef(carrier)
    py.Py_DecRef(result)
    return None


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
    plan = task.plan
    is_partial = plan.nbytes != result.block.nbytes  # The rest of the block must have a value.
    task.reads = reads = py.untracked(py.PyTuple_New(plan.array_inputs + is_partial))
    task.writes = writes = py.untracked(py.PyTuple_New(1 + plan.updates_first))
    if reads is None or writes is None or not make_slots(task, 1 + plan.inputs):
        return False
    listed = 0
    place_array(task.slots[0], result)
    for position in range(plan.inputs):
        operand, slot = operands[position], task.slots[1 + position]
        type_ = py.type_of(operand)
        if type_ is plan.runtime.array_type:
            array = arrays.state_of(operand)
            place_array(slot, array)
            if array.block.is_uncounted.load("relaxed"):
                array.block.is_uncounted.store(0, "relaxed")
                task.uncounted_bytes += array.block.nbytes
            py.PyTuple_SetItem(reads, listed, py.retain(array.holder))
            listed += 1
        elif type_ is plan.runtime.float_type:
            place_number(slot, bitcast(i64, py.PyFloat_AsDouble(operand)))
        else:
            place_number(slot, py.as_integer(operand))
    py.PyTuple_SetItem(writes, 0, py.retain(result.holder))
    if is_partial:
        py.PyTuple_SetItem(reads, listed, py.retain(result.holder))
    if plan.updates_first:
        py.PyTuple_SetItem(writes, 1, py.retain(arrays.state_of(operands[0]).holder))
    return True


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
    slot.is_large = blocks.is_large(array.block)
    memory = array.block.data.load("acquire")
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
