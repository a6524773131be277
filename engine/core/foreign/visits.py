"""Entering Python from a thread in any state, and turning its exceptions into statuses."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import operators, sync
from weftline.engine.core.foreign.state import (
    INTERRUPTED,
    MESSAGE_SIZE,
    OK,
    REFUSED,
    Error,
    Table,
    Text,
)
from weftline.engine.core.state import FIRST_FOREIGN_THREAD, Runtime
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe
from weftline.jit.lowlevel import Pointer, Struct, i32, i64, stack, text


class Visit(Struct):
    is_counted: bool
    gil: i32


@function
def is_pythons() -> bool:
    """Whether Python knows the calling thread, which need not hold the GIL."""
    return py.PyGILState_GetThisThreadState() is not None


@function
def number_thread(runtime: Runtime) -> i32:
    """For a thread that may not take the GIL. Python would forget it after each visit anyway."""
    if operators.thread_number(runtime) == 0:
        count = runtime.foreign_threads.fetch_add(1, "relaxed")
        number = FIRST_FOREIGN_THREAD + count % FIRST_FOREIGN_THREAD
        sync.swap_thread_local(runtime.thread_key, cast(object, number))
    return i32(operators.thread_number(runtime))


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
        number_thread(table.runtime)
    visit.gil = py.PyGILState_Ensure()
    return True


@function
def end(table: Table, visit: Visit, result: Maybe, error: Error | None) -> i32:
    """Gives the status for a result of Python's, whose reference this takes."""
    status = OK if py.succeeded(result) else explain(table, error)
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
    status = REFUSED
    if answer is None:
        py.PyErr_WriteUnraisable(table.helper)
        refuse(error, text("the error could not be described"))
    else:
        status = py.as_integer(py.PyTuple_GetItem(answer, 0))
        refuse(error, py.PyBytes_AsString(py.PyTuple_GetItem(answer, 1)))
    py.Py_DecRef(answer)
    py.Py_DecRef(method)
    py.Py_DecRef(raised)
    if status == INTERRUPTED:
        py.PyErr_SetInterrupt()
    return status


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
