"""Ways to look at how work turned out, in any mode and without leaning on the GIL."""

import concurrent.futures
import threading
import time
import weakref

import pytest

from tests.engine.harness import TIMEOUT, in_thread
from weftline.engine import EngineError

GLANCE = 0.03  # Seconds given to something that must not happen.

in_every_mode = pytest.mark.parametrize("mode", ["threaded", "naive", "shuffle"])
in_queueing_modes = pytest.mark.parametrize("mode", ["threaded", "shuffle"])
with_one_worker = pytest.mark.parametrize("workers", [1], indirect=True)


def error_of(fn, /, *args, **kwargs):
    """The `EngineError` that a call raises, or None."""
    try:
        fn(*args, **kwargs)
    except EngineError as error:
        return error
    return None


def names_in(error):
    return [] if error is None else [each.name for each in (error, *error.others)]


def notes_of(error):
    return "\n".join(getattr(error, "__notes__", ()))


def states(engine):
    return {each.name: each.state for each in engine.pending()}


def is_still_going(future):
    return not concurrent.futures.wait([future], GLANCE).done


def is_held_back(call, release):
    """Whether a call, on another thread, returns only after `release()`.

    The engine lets a held-back call go after a second, so one that took that long counts too.
    """
    released = threading.Event()

    def attempt():
        started = time.monotonic()
        call()
        return released.is_set() or time.monotonic() - started >= 1

    caller = in_thread(attempt)
    concurrent.futures.wait([caller], GLANCE)
    released.set()
    release()
    return caller.result(TIMEOUT)


class Token:
    """An object whose end a test can watch."""


def watched():
    """A list that holds the only reference to a token, and a weak reference to that."""
    box = [Token()]
    return box, weakref.ref(box[0])
