"""Calling Python around an operator: for `check`, for listeners, and to prepare a thread.

These take the GIL if they need it, even on a kernel's worker. An exception that one of them gives
is a new reference, and becomes the operator's failure.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import entries, journal, mail, sync
from weftline.engine.core.state import Letter, Operator, Probe, Worker
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject


@function
def before(operator: Operator, worker: Worker | None) -> Maybe:
    device = None if worker is not None and worker.is_prepared else operator.origin.device
    probe = operator.probe
    if device is not None:
        error = attempt(operator.queue.crew.scheduler.runtime.prepare_thread, device)
        if error is not None:
            return error
    error = None
    if probe is not None:
        error = attempt(py.carrier_of(probe), None) if probe.checks else None
        probe.started = sync.now()
    journal.note(operator, entries.STARTED, 0, 0, 0)
    return error


@function
def after(probe: Probe, has_succeeded: bool) -> Maybe:
    if probe.started == 0:
        return None
    probe.ended = sync.now()
    return attempt(py.carrier_of(probe), None) if probe.checks and has_succeeded else None


@function
def attempt(callee: PyObject, argument: Maybe) -> Maybe:
    state = py.PyGILState_Ensure()
    error = None if py.succeeded(py.call(callee, argument)) else py.take_exception()
    py.PyGILState_Release(state)
    return error


@function
def adopt(operator: Operator, carrier: PyObject) -> None:
    """Give an operator that is being admitted its probe."""
    operator.probe = probe = cast(Probe, py.payload_of(py.retain(carrier)))
    if probe.is_reported:
        py.Py_IncRef(carrier)


@function
def report(operator: Operator, probe: Probe) -> None:
    if probe.is_reported:
        probe.queue, probe.worker, probe.outcome = operator.queue, operator.worker, operator.outcome
        mail.post(operator.queue.crew.scheduler.mail, cast(Letter, probe))
