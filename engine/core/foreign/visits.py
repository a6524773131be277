"""Entering Python from a thread in any state, and turning its exceptions into statuses."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, cast

from weftline.engine.core.foreign import roster
from weftline.engine.core.foreign.state import (
    INTERRUPTED,
    MESSAGE_SIZE,
    OK,
    REFUSED,
    Error,
    Table,
    Text,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Length, Pointer, Struct, extern, i32, i64, stack, text


class Visit(Struct):
    is_counted: bool
    gil: i32
    set_aside: Annotated[Pointer[Maybe], Length(3)]  # An exception that the caller had set.


@extern
def Py_AddPendingCall(callee: Callable[[PyObject], i32], argument: PyObject) -> i32: ...


@function
def is_pythons() -> bool:
    """Whether Python knows the calling thread, which need not hold the GIL."""
    return py.PyGILState_GetThisThreadState() is not None


@function
def begin(table: Table, visit: Visit, error: Error | None) -> bool:
    """Take the GIL, unless Python is ending."""
    visit.is_counted = not is_pythons()
    if visit.is_counted:
        # The exit shuts the table and then looks for visitors; this does the reverse.
        table.visitors.fetch_add(1, "seq_cst")
        if table.is_shut.load("seq_cst"):
            table.visitors.fetch_add(-1, "release")
            refuse(error, text("Python is exiting"))
            return False
        roster.number_thread(table)
    visit.gil = py.PyGILState_Ensure()
    py.PyErr_Fetch(visit.set_aside, visit.set_aside + 1, visit.set_aside + 2)
    return True


@function
def end(table: Table, visit: Visit, result: Maybe, error: Error | None) -> i32:
    """Gives the status for a result of Python's, whose reference this takes."""
    status = OK if py.succeeded(result) else explain(table, error)
    type_ = visit.set_aside[0]
    if type_ is not None:
        py.PyErr_Restore(type_, cast(PyObject, visit.set_aside[1]), visit.set_aside[2])
    py.PyGILState_Release(visit.gil)
    if visit.is_counted:
        table.visitors.fetch_add(-1, "release")
    return i32(status)


@function
def shut(table: Table) -> i32:
    """Gives the number of visitors."""
    table.is_shut.store(1, "seq_cst")
    return table.visitors.load("seq_cst")


@function
def explain(table: Table, error: Error | None) -> i64:
    raised = py.take_exception()
    method = py.PyObject_GetAttrString(table.helper, text("explain"))
    answer = method and py.call(method, raised)
    status, is_ctrl_c = REFUSED, False
    if answer is None:
        py.PyErr_WriteUnraisable(table.helper)
        refuse(error, text("the error could not be described"))
    else:
        status = py.as_integer(py.PyTuple_GetItem(answer, 0))
        refuse(error, py.PyBytes_AsString(py.PyTuple_GetItem(answer, 1)))
        is_ctrl_c = py.PyTuple_GetItem(answer, 2) is table.runtime.known.true
    py.Py_DecRef(answer)
    py.Py_DecRef(method)
    if status != INTERRUPTED or is_ctrl_c or Py_AddPendingCall(raise_again, raised) != 0:
        py.Py_DecRef(raised)
    if is_ctrl_c:
        py.PyErr_SetInterrupt()
    return status


@function
def raise_again(raised: PyObject) -> i32:
    """Python calls this on its main thread, as it would a signal handler."""
    py.PyErr_Restore(py.PyObject_Type(raised), raised, None)
    return i32(-1)


@function
def refuse(error: Error | None, message: Text) -> i32:
    if error is not None:
        size = min(py.strlen(message), MESSAGE_SIZE - 1)
        py.memcpy(error.message, message, size)
        error.message[size] = 0
    return i32(REFUSED)


@function
def ask(table: Table, method_name: Text, words: Pointer[i64], error: Error | None) -> i32:
    """Call a method of the helper with the address of its arguments, which it may overwrite."""
    visit = stack(Visit)
    if not begin(table, visit, error):
        return i32(REFUSED)
    method = py.PyObject_GetAttrString(table.helper, method_name)
    address = method and py.PyLong_FromLongLong(cast(i64, words))
    result = None if method is None or address is None else py.call(method, address)
    py.Py_DecRef(address)
    py.Py_DecRef(method)
    return end(table, visit, result, error)
