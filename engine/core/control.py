"""What the Python face needs beyond pushing and waiting. All of it is called with the GIL."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import epochs, operators, reclaim, sync
from weftline.engine.core.state import COMPLETED, FAILED, SKIPPED, Scheduler
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import Pointer, i64


@function
def open_scheduler(scheduler: Scheduler) -> None:
    scheduler.admission.epoch = epochs.create(0)
    scheduler.retirement.janitor_parker = sync.new_parker()


@function
def free_scheduler(scheduler: Scheduler) -> None:
    """When no thread can reach it any more."""
    reclaim.trim(scheduler, 0)
    py.free(scheduler.admission.epoch)
    sync.free_parker(scheduler.retirement.janitor_parker)


@function
def is_in_operator(scheduler: Scheduler) -> bool:
    return operators.current(scheduler) is not None


@function
def count_operators(scheduler: Scheduler, counts: Pointer[i64]) -> None:
    """Pushed, completed, failed and skipped, as of one moment."""
    reclaim.collect_all(scheduler)
    admission = scheduler.admission
    sync.acquire(admission.lock)
    counts[0], counts[1] = admission.sequence, admission.ended[COMPLETED]
    counts[2], counts[3] = admission.ended[FAILED], admission.ended[SKIPPED]
    sync.release(admission.lock)


@function
def take_failures(scheduler: Scheduler, addresses: PyObject) -> None:
    """Move the new failures to a Python list, in one step that no signal handler can split."""
    failure = scheduler.retirement.failures.exchange(None, "acquire")
    while failure is not None:
        address = py.PyLong_FromLongLong(cast(i64, failure))
        if address is not None and py.PyList_Append(addresses, address) == 0:
            failure = failure.next
        else:  # Out of memory. An error must not be lost to that.
            py.PyErr_Clear()
            sync.nap(sync.MILLISECOND)
        py.Py_DecRef(address)
