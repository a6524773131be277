"""Numbers for the threads that push, so that a failure can find its way back to its pusher."""

import itertools
import threading
import weakref

from weftline.engine import compiled

_WORKER = -1  # What a worker pushes belongs to an operator, not to the thread.


class Pusher:
    """Lives as long as its thread."""


_numbers = itertools.count(1)
_this_thread = threading.local()
_pushers: weakref.WeakValueDictionary[int, Pusher] = weakref.WeakValueDictionary()


def number_thread() -> None:
    """The core calls this on a thread's first push."""
    number = next(_numbers)
    _pushers[number] = _this_thread.pusher = Pusher()
    compiled.set_thread_local(compiled.runtime.thread_key, number)


def mark_as_worker() -> None:
    compiled.set_thread_local(compiled.runtime.thread_key, _WORKER)


def current_number() -> int:
    return int(compiled.get_thread_local(compiled.runtime.thread_key))


def pusher(number: int) -> Pusher | None:
    """None for a worker, or a thread that has ended."""
    return _pushers.get(number)
