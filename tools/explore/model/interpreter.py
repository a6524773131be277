"""Stand-ins for the parts of CPython that the explored code calls.

There is no GIL, as in a free-threaded build, and references are not counted. An `int` is its value
in the guise of a pointer, and a callable is a compiled function of an array of arguments.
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
def get_thread_local(key: object) -> object:
    """A key is a number below THREAD_LOCALS."""
    return the_machine().running.variables[cast(i64, key)]


@function
def set_thread_local(key: object, value: object) -> i32:
    the_machine().running.variables[cast(i64, key)] = value
    return 0
