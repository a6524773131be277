"""Why the core turns a call down. Python words the exception: see `engine/bridge.py`."""

from __future__ import annotations

from weftline.engine.core import operators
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
    EXITING,
    FORKED,
    ON_A_GPU,
    ON_THE_HOST,
) = range(20)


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


@function
def is_spared(runtime: Runtime, runs_always: bool) -> bool:
    """Whether a push may be made. While an exit cancels work, operators may only clean up."""
    running = operators.innermost(runtime) if runtime.is_cancelling else None
    if running is None or runs_always or running.operator.runs_always:
        return True
    return refuse(runtime, EXITING, None)
