"""An operator's public function, which remembers what to run for each kind of call.

The key has an item for each argument, and then the tuple of keywords or None. An operand's item is
its layout, or its type if it is a Python number or None; so is that of a last keyword `out`. Any
other argument is its own item. `Operator.resolve` takes every call that has no runner yet, and
files one under the same key.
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
    operator, total, out_at = cast(Operator, py.payload_of(owner)), count, -1
    if keywords is not None and py.PyTuple_Size(keywords) != 0:
        total += py.PyTuple_Size(keywords)
        if py.PyTuple_GetItem(keywords, total - count - 1) is operator.runtime.out_name:
            out_at = total - 1
    runner = (
        find_runner(operator, passed, total, out_at, keywords) if count >= operator.arity else None
    )
    if runner is None:
        return py.PyObject_Vectorcall(operator.resolve, passed, count, keywords)
    operands, used = stack_array(PyObject, MOST_OPERANDS), operator.arity
    for position in range(used):
        operands[position] = passed[position]
    if out_at >= 0 and passed[out_at] is not operator.runtime.none:
        operands[used] = passed[out_at]
        used += 1
    result = py.PyObject_Vectorcall(runner, operands, used, None)
    py.Py_DecRef(runner)
    return result


@function
def find_runner(
    operator: Operator, passed: Pointer[PyObject], total: i64, out_at: i64, keywords: Maybe
) -> Maybe:
    """A new reference, or None with no exception."""
    key, runner = py.PyTuple_New(total + 1), None
    if key is not None:
        for position in range(total):
            is_operand = position < operator.arity or position == out_at
            item = kind_of(operator.runtime, passed[position]) if is_operand else passed[position]
            py.PyTuple_SetItem(key, position, py.retain(item))
        py.PyTuple_SetItem(key, total, py.retain(keywords or operator.runtime.none))
        runner = py.PyObject_GetItem(operator.runners, key)
    py.Py_DecRef(key)
    if runner is None:
        py.PyErr_Clear()
    return runner


@function
def kind_of(runtime: Runtime, operand: PyObject) -> PyObject:
    type_ = py.type_of(operand)
    return (arrays.state_of(operand).layout or type_) if type_ is runtime.array_type else type_
