"""Why the core turns a call down. Python words the exception: see `engine/bridge.py`."""

from __future__ import annotations

from weftline.engine.core.state import Runtime
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe
from weftline.jit.lowlevel import i64

(
    BAD_CALL,
    BAD_KEYWORD,
    REPEATED_KEYWORD,
    NOT_CALLABLE,
    NOT_PYTHON,
    BAD_ARGS,
    TAKES_NO_ARGS,
    BAD_PRIORITY,
    HUGE_PRIORITY,
    BAD_NAME,
    DELETED,
    CLOSED,
    TIMED_OUT,
    WAITS_FOR_ITSELF,
) = range(14)


@function
def refuse(runtime: Runtime, reason: i64, culprit: Maybe) -> bool:
    """Set the exception. Gives False, for the caller to return."""
    py.PyErr_Clear()
    number = py.PyLong_FromLongLong(reason)
    if number is not None:
        py.Py_DecRef(py.call(runtime.refuse, number, culprit))
        py.Py_DecRef(number)
    return False
