"""The builtins of `engine.hooks`, for layers that make an array in a microsecond."""

from __future__ import annotations

from typing import cast

from weftline.engine.core.state import Runtime, Variable
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i64


@function
def empty_var(var_type: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    var = py.untracked(py.PyType_GenericAlloc(var_type, 0))
    if var is not None:
        cast(Variable, py.payload_of(var)).is_empty = True
    return var


@function
def capturing(runtime_address: PyObject, passed: Pointer[PyObject], count: i64) -> Maybe:
    runtime = cast(Runtime, py.as_integer(runtime_address))
    if runtime.has_captures:
        return py.call(runtime.capturing, None)
    return py.retain(runtime.known.none)
