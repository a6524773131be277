"""Handing failures to Python, in steps that a signal handler or a finalizer cannot split."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import poison, reclaim, references, sync
from weftline.engine.core.state import Failure, Handle, Scheduler
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject

_PARTS = 6


@function
def take_failure(scheduler: Scheduler, incoming: PyObject) -> Maybe:
    """Move one new failure, if there is any, to a dict. One thread at a time may call this.

    The key is a handle that keeps the failure alive. The value is a tuple of the Python objects
    that it held, which the garbage collector can now see: callee, name, device, code, error, and
    the record of the failure that it inherited.
    """
    runtime, failures = scheduler.runtime, scheduler.retirement.failures
    # Whatever can fail or run a finalizer comes before the failure leaves the stack.
    handle, parts = py.PyType_GenericAlloc(runtime.handle_type, 0), py.PyTuple_New(_PARTS)
    if handle is None or parts is None or py.PyDict_SetItem(incoming, handle, parts) != 0:
        py.Py_DecRef(handle)
        py.Py_DecRef(parts)
        return None
    py.Py_DecRef(handle)
    py.Py_DecRef(parts)
    scheduler.retirement.news.fetch_add(1, "relaxed")  # Seen by whoever sees the failure gone.
    failure = failures.load("acquire")
    while failure is not None and not failures.compare_exchange(failure, failure.next, "acq_rel"):
        failure = failures.load("acquire")
    if failure is None:
        py.PyDict_DelItem(incoming, handle)
        return py.retain(runtime.known.none)

    cast(Handle, py.payload_of(handle)).failure = failure  # With the scheduler's reference.
    origin, inherited = failure.origin, failure.inherited
    earlier = None if inherited is None else inherited.record
    objects = (origin.callee, origin.name, origin.device, origin.code, failure.error, earlier)
    fill(parts, objects, runtime.known.none)
    py.Py_DecRef(failure.error)
    reclaim.outwait_census(scheduler)
    if not failure.borrows_origin:
        references.drop_origin(origin)
    if inherited is not None:
        poison.drop_failure(inherited)
    return py.retain(runtime.known.none)


@function
def fill(
    parts: PyObject, objects: tuple[Maybe, Maybe, Maybe, Maybe, Maybe, Maybe], none: PyObject
) -> None:
    a, b, c, d, e, f = objects
    py.PyTuple_SetItem(parts, 0, py.retain(a or none))
    py.PyTuple_SetItem(parts, 1, py.retain(b or none))
    py.PyTuple_SetItem(parts, 2, py.retain(c or none))
    py.PyTuple_SetItem(parts, 3, py.retain(d or none))
    py.PyTuple_SetItem(parts, 4, py.retain(e or none))
    py.PyTuple_SetItem(parts, 5, py.retain(f or none))


@function
def attach_record(failure: Failure, record: PyObject) -> PyObject:
    """Gives the failure's record, which is this one unless it had one already."""
    if failure.record is None:
        failure.record = py.retain(record)
    return py.retain(failure.record)


@function
def report(scheduler: Scheduler, failure: Failure) -> None:
    """Lift a failure's poison for later pushes. Doing so again changes nothing."""
    scheduler.retirement.news.fetch_add(1, "seq_cst")
    # Under the lock, every push either has a lower number or comes after the stamp.
    sync.acquire(scheduler.admission.lock)
    failure.reported_at.fetch_min(scheduler.admission.sequence, "relaxed")
    sync.release(scheduler.admission.lock)


@function
def deallocate_handle(handle: PyObject) -> None:
    failure = cast(Handle, py.payload_of(handle)).failure
    if failure is not None:
        poison.drop_failure(failure)
    py.free_carrier(handle)
