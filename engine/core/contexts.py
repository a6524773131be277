"""Snapshots of a pusher's `contextvars`, shared by pushes between which nothing was set.

A context for each queued callable would cost memory, and worse, a long backlog of them would set
off the garbage collector. So a callable gets its own copy only when it starts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, cast

from weftline.engine.core.state import Scheduler
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Struct, i32, i64, stack

_TRAVERSE_SLOT = 71  # Py_tp_traverse


class Referents(Struct):
    count: i64
    last: Maybe


Traverse: TypeAlias = Callable[[PyObject, Callable[[PyObject, Referents], i32], Referents], i32]


@function
def snapshot(scheduler: Scheduler) -> Maybe:
    """A new reference to a context that nobody will enter."""
    current = py.PyContext_CopyCurrent()
    if current is None:
        return None
    latest = scheduler.admission.context.exchange(None, "acquire")
    mapping = mapping_of(current)
    if latest is not None and mapping is not None and mapping is mapping_of(latest):
        current, latest = latest, current
    displaced = scheduler.admission.context.exchange(py.retain(current), "acq_rel")
    py.Py_DecRef(displaced)
    py.Py_DecRef(latest)
    return current


@function
def forget(scheduler: Scheduler) -> None:
    if scheduler.admission.context.load("relaxed") is not None:
        py.Py_DecRef(scheduler.admission.context.exchange(None, "acquire"))


@function
def mapping_of(context: PyObject) -> Maybe:
    """The immutable mapping that is all a fresh context refers to; None if that is not so."""
    found = stack(Referents)
    cast(Traverse, py.PyType_GetSlot(py.type_of(context), _TRAVERSE_SLOT))(context, visit, found)
    return found.last if found.count == 1 else None


@function
def visit(referent: PyObject, found: Referents) -> i32:
    found.count += 1
    found.last = referent
    return 0
