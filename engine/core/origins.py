"""Noting who pushed an operator, from which line, and under what name."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import operators
from weftline.engine.core.state import Origin, Runtime
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import IS_FREE_THREADED, Maybe, PyObject
from weftline.jit.lowlevel import i32, i64


@function
def note(runtime: Runtime, origin: Origin, is_wrapped: bool) -> bool:
    """`is_wrapped` says that the caller is the engine's own. If False, an exception is set."""
    frame = py.PyEval_GetFrame()
    if frame is not None:
        code = py.PyFrame_GetCode(frame)
        if (is_wrapped or runtime.wrappers) and not is_last_caller(runtime, frame, code):
            py.Py_DecRef(code)
            frame = outside_wrappers(runtime, frame)
            code = py.PyFrame_GetCode(frame)
        origin.code, origin.offset = code, py.PyFrame_GetLasti(frame)
    origin.thread = number_thread(runtime)
    return origin.thread != 0 and (not runtime.has_scopes or put_in_scope(runtime, origin))


@function
def number_thread(runtime: Runtime) -> i32:
    """The calling thread's number, or 0 with an exception set."""
    number = operators.thread_number(runtime)
    if number == 0 and py.succeeded(py.call(runtime.number_thread, None)):
        number = operators.thread_number(runtime)
    return i32(number)


@function
def outside_wrappers(runtime: Runtime, innermost: PyObject) -> PyObject:
    """The first frame that is not of a package to pass over. With none, the innermost."""
    frame, wrappers = innermost, runtime.wrappers
    verdict = judge(runtime, frame)
    while verdict is runtime.known.true:
        outer = py.PyFrame_GetBack(frame)
        if outer is None:
            py.PyErr_Clear()
            return innermost
        py.Py_DecRef(outer)  # It is running, so it stays.
        frame, verdict = outer, judge(runtime, outer)
    if not IS_FREE_THREADED and verdict is not None:
        replaced, runtime.last_caller = runtime.last_caller, py.PyFrame_GetCode(frame)
        runtime.last_globals, runtime.wrappers_then = address_of_globals(frame), wrappers
        py.Py_DecRef(replaced)
    return frame


@function
def is_last_caller(runtime: Runtime, frame: PyObject, code: PyObject) -> bool:
    """Most pushes come from the same function as the last, which is known to be no wrapper."""
    return (
        code is runtime.last_caller
        and runtime.wrappers == runtime.wrappers_then
        and address_of_globals(frame) == runtime.last_globals
    )


@function
def address_of_globals(frame: PyObject) -> i64:
    """One code object may run in several modules. A reference would keep all their data alive."""
    names = py.PyFrame_GetGlobals(frame)
    py.Py_DecRef(names)
    return cast(i64, names)


@function
def judge(runtime: Runtime, frame: PyObject) -> Maybe:
    """Python's bool for whether it is a wrapper's, or None if that could not be found out."""
    names = py.PyFrame_GetGlobals(frame)
    module = py.PyObject_GetItem(names, runtime.module_name)
    py.Py_DecRef(names)
    if module is None:
        py.PyErr_Clear()
        return None
    answer = py.look_up(runtime.is_wrapper, module)
    if answer is None:
        answer = py.PyObject_GetItem(runtime.is_wrapper, module)  # This runs `__missing__`.
        if not py.succeeded(answer):
            py.PyErr_Clear()
    py.Py_DecRef(module)
    return answer


@function
def put_in_scope(runtime: Runtime, origin: Origin) -> bool:
    scope = py.value_of(runtime.scope)
    if scope is None:
        return True
    given = origin.name
    origin.name = py.call(runtime.name_in_scope, scope, origin.callee, given)
    py.Py_DecRef(given)
    return origin.name is not None
