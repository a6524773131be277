"""Numbering threads, so that a failure can find its pusher."""

import collections
import functools
import itertools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

from weftline.engine import compiled
from weftline.engine.core.foreign.state import Caller, Roster
from weftline.engine.core.state import FIRST_FOREIGN_THREAD
from weftline.jit import memory


class _Pusher:
    """Lives as long as its thread."""


_numbers = itertools.count(1)
_this_thread = threading.local()
_pushers: weakref.WeakValueDictionary[int, _Pusher] = weakref.WeakValueDictionary()
# Copying a `WeakValueDictionary` raises if another thread adds to it.
_threads: dict[int, weakref.ref[threading.Thread]] = {}
_remembered: collections.deque[tuple[int, str]] = collections.deque(maxlen=2**13)
_is_remembering = False

roster = memory.allocate(Roster)


def number_thread() -> None:
    """The core calls this on a thread's first push."""
    number = next(_numbers)
    _pushers[number] = _this_thread.pusher = _Pusher()
    _take_number(number)


def mark_as_worker() -> None:
    """What a worker pushes belongs to an operator, not to the thread."""
    _take_number(-next(_numbers))


def _take_number(number: int) -> None:
    compiled.set_thread_local(compiled.runtime.thread_key, number)
    # `current_thread` would register a foreign thread for ever.
    if (thread := threading._active.get(threading.get_ident())) is not None:  # type: ignore[attr-defined]
        _threads[number] = weakref.ref(thread, functools.partial(_threads.pop, number))
        if _is_remembering:
            _remembered.append((number, thread.name))


def remember_names() -> None:
    """For good, since a worker may start, run a journaled operator and end after a recording."""
    global _is_remembering
    if not _is_remembering:
        _is_remembering = True
        _remembered.extend(names().items())


def names() -> dict[int, str]:
    found = {number: each() for number, each in dict(_threads).items()}
    living = {number: thread.name for number, thread in found.items() if thread is not None}
    return dict(_remembered.copy()) | living


def current_number() -> int:
    return int(compiled.get_thread_local(compiled.runtime.thread_key))


def is_main() -> bool:
    """Whether the calling thread is the one that signals interrupt."""
    return threading.get_ident() == threading.main_thread().ident


def is_live_pusher(number: int) -> bool:
    """False for a worker, or a thread that has ended."""
    if number >= FIRST_FOREIGN_THREAD:
        return any(caller.number == number for caller in foreign_callers())
    return number in _pushers


def foreign_callers() -> Iterator[Any]:
    """Views of the entries in the C API's roster."""
    address = roster.first
    while address:
        yield (caller := memory.view(Caller, address))
        address = caller.next
