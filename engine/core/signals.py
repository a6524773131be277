"""One-time events that a Python thread waits for."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    forkjoin,
    guests,
    inheritance,
    leftovers,
    mail,
    placement,
    poison,
    sync,
)
from weftline.engine.core.state import (
    FIRED,
    PENDING,
    SLEPT_ON,
    SUBSCRIBED_TO,
    FloatMode,
    Letter,
    Scheduler,
    Signal,
    Worker,
)
from weftline.engine.core.sync import MICROSECOND, MILLISECOND
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import i64, sizeof, stack

# How a wait ended.
ARRIVED, TIMED_OUT, INTERRUPTED = range(3)

# Taking the GIL back can cost a whole switch interval, so a short wait keeps it.
KEEP_GIL_FOR = 2 * MICROSECOND
# A Ctrl-C that the kernel hands to another thread does not wake this one.
_CHECK_SIGNALS_EVERY = 50 * MILLISECOND
_SERVE_INLINE_EVERY = 2 * MILLISECOND
_LOOKS_BETWEEN_YIELDS = 64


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
def drop_chain(signal: Signal | None) -> None:
    while signal is not None:
        done, signal = signal, signal.next
        drop(done)


@function
def fire(signal: Signal) -> None:
    earlier = signal.state.exchange(FIRED, "acq_rel")
    if earlier == SLEPT_ON:
        sync.unpark(signal.parker)
    elif earlier == SUBSCRIBED_TO:
        mail.post(signal.mail, signal.letter)
    drop(signal)


@function
def subscribe(signal: Signal, scheduler: Scheduler, letter: PyObject) -> None:
    """Have the letter posted when it fires, for a waiter that must not block. Once at most."""
    signal.letter, signal.mail = cast(Letter, py.payload_of(py.retain(letter))), scheduler.mail
    if not signal.state.compare_exchange(PENDING, SUBSCRIBED_TO, "acq_rel"):
        mail.post(signal.mail, signal.letter)


@function
def has_fired(signal: Signal) -> bool:
    return signal.state.load("acquire") == FIRED


@function
def wait(signal: Signal, deadline: i64, serving: Scheduler | None) -> i64:
    """Called with the GIL. If it is INTERRUPTED, an exception is set.

    Inline queues have no workers, so meanwhile it runs what is ready in those of `serving`.
    """
    while not has_fired(signal):
        thread = py.PyEval_SaveThread()
        serves = serving is not None and serving.has_inline_queues
        period = _SERVE_INLINE_EVERY if serves else _CHECK_SIGNALS_EVERY
        until = min(sync.now() + period, deadline)
        if signal.parker is None:
            spin(signal, until, serving)
        sleep(signal, until)
        py.PyEval_RestoreThread(thread)
        if has_fired(signal):
            break
        if inheritance.is_interrupted(serving):
            return INTERRUPTED
        if serves and not serve_inline(cast(Scheduler, serving)):
            return INTERRUPTED
        if sync.now() >= deadline and not has_fired(signal):
            return TIMED_OUT
        if serving is not None and not leftovers.rouse_workers(serving.runtime):
            return INTERRUPTED
    return ARRIVED


@function
def serve_inline(scheduler: Scheduler) -> bool:
    return py.succeeded(py.call(scheduler.runtime.serve_inline, scheduler.engine))


@function
def fires_soon(signal: Signal, host: Scheduler | None) -> bool:
    give_up = sync.now() + KEEP_GIL_FOR
    while not has_fired(signal):
        if sync.now() > give_up or guests.is_wanted(host):
            return False
    return True


@function
def spin(signal: Signal, until: i64, host: Scheduler | None) -> None:
    """Stay awake for a moment, and for as long as `host` has parallel loops to help with."""
    if host is not None and not guests.arrive(host):
        host = None
    idle_since, looks, own_mode = sync.now(), 0, stack(FloatMode)
    imitated: Worker | None = None
    while True:
        region = None if host is None else guests.accept(host)
        if host is not None and region is not None:
            if region.launcher is not imitated:  # Or who ran an iteration would show in its bits.
                if imitated is None:
                    py.fegetenv(own_mode)
                imitated = region.launcher
                py.fesetenv(imitated.float_mode)
            forkjoin.work(region, guests.SEAT, signal, until)
            guests.resume(host)
            forkjoin.leave(region)
            idle_since = sync.now()
        if has_fired(signal) or sync.now() > min(idle_since + sync.SPIN_TIME, until):
            break
        looks += 1
        if looks % _LOOKS_BETWEEN_YIELDS == 0:
            sync.offer_core()
    if imitated is not None:
        py.fesetenv(own_mode)
    declined = None if host is None else guests.depart(host)
    if declined is not None:
        forkjoin.leave(declined)


@function
def sleep(signal: Signal, until: i64) -> None:
    remaining = until - sync.now()
    if remaining <= 0 or has_fired(signal):
        return
    if signal.parker is not None:
        sync.park_for(signal.parker, remaining)
        return
    signal.parker = sync.new_parker()
    signal.state.compare_exchange(PENDING, SLEPT_ON, "acq_rel")
    if not has_fired(signal):
        placement.vacate(signal.parker, remaining)
