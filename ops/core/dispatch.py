"""An operator's public function, which remembers what to run for each kind of call.

The key has the kind of every argument, which is an array's layout or anything else's type. Then
come the values of those that are neither operands nor a last keyword `out`, and then the tuple of
keywords or None. `Operator.resolve` takes every call that has no runner yet, and files one under
the same key.
"""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i64, stack_array
from weftline.ops.core import arrays
from weftline.ops.core.state import MOST_OPERANDS, Operator, Runtime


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
    key, runner, is_plain = py.PyTuple_New(total + values + 1), None, True
    if key is not None:
        for position in range(total):
            kind = kind_of(operator.runtime, passed[position])
            py.PyTuple_SetItem(key, position, py.retain(kind))
        for position in range(values):
            value = passed[operator.arity + position]
            py.PyTuple_SetItem(key, total + position, py.retain(value))
            is_plain &= not is_mixed_tuple(operator.runtime, value)
        py.PyTuple_SetItem(key, total + values, py.retain(keywords or operator.runtime.none))
        runner = py.PyObject_GetItem(operator.runners, key) if is_plain else None
    py.Py_DecRef(key)
    if runner is None:
        py.PyErr_Clear()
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
