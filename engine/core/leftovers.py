"""Without the GIL: getting threads to free what others have left to them.

Free-threaded CPython counts the references of an object's creator apart from all others. When
another thread drops the last, the object is left for its creator to free, the next time that runs
Python code. A parked worker may not do so for hours, and so would keep arguments alive, or keep a
dropped `done` from failing its operator. With the GIL, nothing here is compiled.

A function here that gives False has set an exception, since signal handlers run too.
"""

from __future__ import annotations

from weftline.engine.core.state import Runtime, Scheduler
from weftline.jit import cpython as py
from weftline.jit import function

_IS_NEEDED = py.IS_FREE_THREADED


@function
def free_own(runtime: Runtime) -> bool:
    return py.succeeded(py.call(runtime.do_nothing, None)) if _IS_NEEDED else True


@function
def rouse_workers(runtime: Runtime) -> bool:
    """Have each parked worker free its own. A wait that drags on does this."""
    return py.succeeded(py.call(runtime.rouse_workers, None)) if _IS_NEEDED else True


@function
def rouse_from_janitor(scheduler: Scheduler, thread: object) -> None:
    """As work ends. `thread` is the state that the janitor saved."""
    if _IS_NEEDED:
        py.PyEval_RestoreThread(thread)
        if not rouse_workers(scheduler.runtime):
            py.PyErr_WriteUnraisable(scheduler.engine)
        py.PyEval_SaveThread()
