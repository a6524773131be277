"""An operator's public function, which remembers what to run for each kind of call.

The key has the kind of every argument, which is an array's layout or anything else's type. Then
come the values of those that are neither operands nor a last keyword `out`, and then the tuple of
keywords or None. `Operator.resolve` takes every call that has no runner yet, and files one under
the same key. The key that was found last is tried first, by identity, which saves building one.
"""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import IS_FREE_THREADED, Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i64, stack_array
from weftline.ops.core import arrays
from weftline.ops.core.state import MOST_OPERANDS, Operator, Runtime

_LONGEST_KEY = 4 * MOST_OPERANDS


@function
def call(owner: PyObject, passed: Pointer[PyObject], count: i64, keywords: Maybe) -> Maybe:
    operator, total, has_out = cast(Operator, py.payload_of(owner)), count, False
    if current(operator.runtime, operator.runtime.recording) is not None:
        return py.PyObject_Vectorcall(operator.record, passed, count, keywords)
    if keywords is not None and py.PyTuple_Size(keywords) != 0:
        total += py.PyTuple_Size(keywords)
        has_out = py.PyTuple_GetItem(keywords, total - count - 1) is operator.runtime.out_name
    values, runner = total - has_out - operator.arity, None
    if count >= operator.arity:
        runner = find_runner(operator, passed, total, values, keywords)
    if runner is None:
        return py.PyObject_Vectorcall(operator.resolve, passed, count, keywords)
    operands, used = stack_array(PyObject, MOST_OPERANDS), operator.arity
    for position in range(used):
        operands[position] = passed[position]
    if has_out and passed[total - 1] is not operator.runtime.none:
        operands[used] = passed[total - 1]
        used += 1
    result = py.PyObject_Vectorcall(runner, operands, used, None)
    py.Py_DecRef(runner)
    return result


@function
def current(runtime: Runtime, variable: PyObject) -> Maybe:
    """The value of a context variable, unless that is None."""
    value = py.value_of(variable)
    return None if value is runtime.none else value


@function
def find_runner(
    operator: Operator, passed: Pointer[PyObject], total: i64, values: i64, keywords: Maybe
) -> Maybe:
    """A new reference, or None with no exception."""
    parts, length = stack_array(PyObject, _LONGEST_KEY), total + values + 1
    if length > _LONGEST_KEY:
        return None
    for position in range(total):
        parts[position] = kind_of(operator.runtime, passed[position])
    for position in range(values):
        parts[total + position] = passed[operator.arity + position]
    parts[total + values] = keywords or operator.runtime.none
    if not IS_FREE_THREADED and is_made_of(operator.last_key, parts, length):
        return py.retain(cast(PyObject, operator.last_runner))
    for position in range(values):
        if is_mixed_tuple(operator.runtime, parts[total + position]):
            return None
    return look_up(operator, parts, length)


@function
def is_made_of(key: Maybe, parts: Pointer[PyObject], length: i64) -> bool:
    if key is None or py.PyTuple_Size(key) != length:
        return False
    same = 0
    while same < length and py.PyTuple_GetItem(key, same) is parts[same]:
        same += 1
    return same == length


@function
def look_up(operator: Operator, parts: Pointer[PyObject], length: i64) -> Maybe:
    key, runner = py.PyTuple_New(length), None
    if key is not None:
        for position in range(length):
            py.PyTuple_SetItem(key, position, py.retain(parts[position]))
        runner = py.PyObject_GetItem(operator.runners, key)
    if runner is None:
        py.PyErr_Clear()
    elif not IS_FREE_THREADED:  # The GIL keeps the two in step.
        key, operator.last_key = operator.last_key, key
        replaced, operator.last_runner = operator.last_runner, py.retain(runner)
        py.Py_DecRef(replaced)
    py.Py_DecRef(key)
    return runner


@function
def is_mixed_tuple(runtime: Runtime, value: PyObject) -> bool:
    """Such as (2.0, 3), which is equal to a shape and is none."""
    for position in range(py.PyTuple_Size(value) if py.type_of(value) is runtime.tuple_type else 0):
        if py.type_of(py.PyTuple_GetItem(value, position)) is not runtime.int_type:
            return True
    return False


@function
def kind_of(runtime: Runtime, operand: PyObject) -> PyObject:
    type_ = py.type_of(operand)
    return arrays.state_of(operand).layout if type_ is runtime.array_type else type_
