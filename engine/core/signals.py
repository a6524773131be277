"""One-time events that a Python thread waits for."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import poison, sync
from weftline.engine.core.state import Scheduler, Signal
from weftline.engine.core.sync import MICROSECOND, MILLISECOND
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import i64, sizeof

_PENDING, _SLEPT_ON, _FIRED = range(3)

# How a wait ended.
ARRIVED, TIMED_OUT, INTERRUPTED = range(3)

# Taking the GIL back can cost a whole switch interval, so a short wait keeps it.
KEEP_GIL_FOR = 2 * MICROSECOND
# A Ctrl-C that the kernel hands to another thread does not wake this one.
_CHECK_SIGNALS_EVERY = 50 * MILLISECOND
_SERVE_INLINE_EVERY = 2 * MILLISECOND


@function
def create() -> Signal:
    """With two references: `fire` drops one, and the waiter the other."""
    signal = cast(Signal, sync.allocate(sizeof(Signal)))
    signal.references.store(2, "relaxed")
    return signal


@function
def drop(signal: Signal) -> None:
    if signal.references.fetch_add(-1, "acq_rel") == 1:
        poison.drop(signal.poison)
        sync.free_parker(signal.parker)
        py.free(signal)


@function
def fire(signal: Signal) -> None:
    if signal.state.exchange(_FIRED, "acq_rel") == _SLEPT_ON:
        sync.unpark(signal.parker)
    drop(signal)


@function
def has_fired(signal: Signal) -> bool:
    return signal.state.load("acquire") == _FIRED


@function
def wait(signal: Signal, deadline: i64, serving: Scheduler | None) -> i64:
    """Called with the GIL. If it is INTERRUPTED, an exception is set.

    Inline queues have no workers, so meanwhile it runs what is ready in those of `serving`.
    """
    if has_fired(signal) or spin(signal, KEEP_GIL_FOR, False):
        return ARRIVED
    thread = py.PyEval_SaveThread()
    if not spin(signal, sync.SPIN_TIME, True):
        signal.parker = sync.new_parker()
        signal.state.compare_exchange(_PENDING, _SLEPT_ON, "acq_rel")
    while True:
        remaining = deadline - sync.now()
        serves = serving is not None and serving.has_inline_queues
        if remaining > 0 and not has_fired(signal):
            period = _SERVE_INLINE_EVERY if serves else _CHECK_SIGNALS_EVERY
            sync.park_for(signal.parker, min(remaining, period))
        py.PyEval_RestoreThread(thread)
        if has_fired(signal):
            return ARRIVED
        if py.PyErr_CheckSignals() != 0 or (serves and not serve_inline(cast(Scheduler, serving))):
            return INTERRUPTED
        if remaining <= 0:
            return TIMED_OUT
        thread = py.PyEval_SaveThread()


@function
def serve_inline(scheduler: Scheduler) -> bool:
    return py.succeeded(py.call(scheduler.runtime.serve_inline, scheduler.engine))


@function
def spin(signal: Signal, duration: i64, offers_core: bool) -> bool:
    end = sync.now() + duration
    while not has_fired(signal):
        if sync.now() > end:
            return False
        if offers_core:
            sync.offer_core()
    return True
