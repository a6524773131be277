"""Telling Python that something has ended, from a thread that may not take the GIL.

A letter is a Python object, and posting it hands over a reference. A courier thread sleeps until
the bell rings. A worker that holds the GIL anyway collects its own letters, and spares it that.
"""

from __future__ import annotations

from weftline.engine.core import reclaim, sync
from weftline.engine.core.state import Letter, Mail, Scheduler
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject


@function
def post(mail: Mail, letter: Letter) -> None:
    letter.following = mail.letters.load("relaxed")
    while not mail.letters.compare_exchange(letter.following, letter, "seq_cst"):
        letter.following = mail.letters.load("relaxed")
    # A collector signs off and then looks at the letters; this does the reverse. Both are
    # sequentially consistent, so at least one of them sees the other.
    if mail.collectors.load("seq_cst") == 0:
        ring(mail)


@function
def ring(mail: Mail) -> None:
    if not mail.is_rung.exchange(1, "seq_cst"):
        sync.unpark(mail.bell)


@function
def await_bell(mail: Mail) -> None:
    """For the courier, which then takes the letters."""
    sync.park(mail.bell)
    mail.is_rung.store(0, "seq_cst")


@function
def promise_to_collect(mail: Mail) -> None:
    mail.collectors.fetch_add(1, "seq_cst")


@function
def collect_as_promised(scheduler: Scheduler) -> None:
    scheduler.mail.collectors.fetch_add(-1, "seq_cst")
    has_letters = scheduler.mail.letters.load("seq_cst") is not None
    if has_letters and not py.succeeded(py.call(scheduler.runtime.deliver, scheduler.engine)):
        py.PyErr_WriteUnraisable(scheduler.engine)


@function
def take(scheduler: Scheduler, inbox: PyObject) -> None:
    """Move the letters to the keys of a dict, oldest first. Any that do not fit are posted anew."""
    mail = scheduler.mail
    latest, oldest = mail.letters.exchange(None, "seq_cst"), None
    reclaim.outwait_census(scheduler)
    while latest is not None:
        letter, latest = latest, latest.following
        letter.following, oldest = oldest, letter
    while oldest is not None:
        letter, oldest = oldest, oldest.following
        carrier = py.carrier_of(letter)
        if py.PyDict_SetItem(inbox, carrier, carrier) == 0:
            py.Py_DecRef(carrier)
        else:
            py.PyErr_Clear()
            post(mail, letter)
