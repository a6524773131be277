"""Stand-ins for the parts of CPython that the explored code calls.

There is no GIL, as in a free-threaded build, and references are not counted. Objects are reduced to
what the core needs of them:

    an int          its value, in the guise of a pointer
    a callable      a compiled function of an array of arguments
    a tuple         its length, and then its items
    a dict          a count of insertions
    a ContextVar    the key of a thread-local
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, cast

from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Pointer, i32, i64
from weftline.tools.explore.model import machine as m
from weftline.tools.explore.model import threads
from weftline.tools.explore.model.machine import the_machine

Callback: TypeAlias = Callable[[Pointer[Maybe]], Maybe]


@function
def ignore(argument: object) -> None:
    pass


@function
def nothing() -> object:
    return None


@function
def zero() -> i32:
    return 0


@function
def succeed(argument: object) -> i32:
    return 0


@function
def box(value: i64) -> PyObject:
    return cast(PyObject, ~value)


@function
def unbox(number: PyObject) -> i64:
    return ~cast(i64, number)


@function
def call(callee: PyObject, arguments: object, count: i64, names: Maybe) -> Maybe:
    if callee is None:
        threads.stop(m.UNMODELLED_CALL)
    return cast(Callback, callee)(cast(Pointer[Maybe], arguments))


@function
def tuple_size(items: PyObject) -> i64:
    return cast(Pointer[i64], items)[0]


@function
def tuple_item(items: PyObject, index: i64) -> PyObject:
    return cast(Pointer[PyObject], items)[1 + index]


@function
def insert(mapping: PyObject, key: PyObject, value: PyObject) -> i32:
    cast(Pointer[i64], mapping)[0] += 1
    return 0


@function
def get_thread_local(key: object) -> object:
    """A key is a number below THREAD_LOCALS."""
    return the_machine().running.variables[cast(i64, key)]


@function
def set_thread_local(key: object, value: object) -> i32:
    the_machine().running.variables[cast(i64, key)] = value
    return 0


@function
def value_of(context_variable: PyObject) -> Maybe:
    return cast(Maybe, get_thread_local(context_variable))
