"""The builtins behind Python's binary operators. Each is bound to an `Operator`."""

from __future__ import annotations

from typing import cast

from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i64, stack_array
from weftline.ops.core import dispatch
from weftline.ops.core.state import Operator

_FORWARD, _REFLECTED, _IN_PLACE = range(3)


@function
def forward(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    return operate(owner, passed, count, _FORWARD)


@function
def reflected(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    return operate(owner, passed, count, _REFLECTED)


@function
def in_place(owner: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    return operate(owner, passed, count, _IN_PLACE)


@function
def operate(owner: PyObject, passed: Pointer[PyObject], count: i64, form: i64) -> Maybe:
    """An operand of a type that is not ours to convert gets its own chance."""
    runtime = cast(Operator, py.payload_of(owner)).runtime
    if count != 2:
        return py.retain(runtime.not_implemented)
    if py.type_of(passed[1]) is not runtime.array_type:
        is_operand = py.PyObject_IsInstance(passed[1], runtime.operand_types)
        if is_operand <= 0:
            return None if is_operand < 0 else py.retain(runtime.not_implemented)
    arguments, first = stack_array(PyObject, 3), i64(form == _REFLECTED)
    arguments[0], arguments[1], arguments[2] = passed[first], passed[1 - first], passed[0]
    return dispatch.call(owner, arguments, 2, runtime.out_keyword if form == _IN_PLACE else None)
