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
    BAD_NBYTES,
    WRONG_NBYTES,
    DELETED,
    CLOSED,
    CAPTURING,
    WAITS_FOR_ITSELF,
) = range(16)


@function
def refuse(runtime: Runtime, reason: i64, culprit: Maybe) -> bool:
    """Set the exception. Gives False, for the caller to return."""
    py.PyErr_Clear()
    py.Py_DecRef(py.call_with_number(runtime.refuse, culprit or runtime.known.none, reason))
    return False


@function
def is_not_capturing(runtime: Runtime) -> bool:
    """For what cannot be recorded. If the calling thread is, this sets an exception."""
    if not runtime.has_captures:
        return True
    graph = py.call(runtime.capturing, None)
    return py.succeeded(graph) and (graph is runtime.known.none or refuse(runtime, CAPTURING, None))
