"""Starting an engine's threads, and numbering others so that a failure can find its pusher."""

import _thread
import collections
import contextvars
import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from weftline.engine import compiled
from weftline.engine.core.foreign.state import Caller, Roster
from weftline.engine.core.state import FIRST_FOREIGN_THREAD
from weftline.jit import memory


class _Pusher:
    """Lives as long as its thread."""


_PATIENCE = 0.05  # Seconds, for a start after Ctrl-C. A finalizer may be holding it up.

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


def fill_post(
    posts: dict[int, threading.Thread],
    post: int,
    name: str,
    serve: Callable[[], None],
    engine: object,
) -> bool:
    """Start an engine's thread for a vacant post, and give whether it got the post.

    If a race or a Ctrl-C leads to two, one leaves at once. This takes no lock, since a finalizer
    may push from a thread that is starting up.
    """

    def run(keep_alive: object) -> None:
        if appoint():
            mark_as_worker()
            serve()

    def appoint() -> bool:
        if not verdict:  # The thread may have left its post by the time its starter looks.
            verdict.append(posts.setdefault(post, thread) is thread)
        return verdict[0]

    if post in posts:
        return False
    verdict: list[bool] = []
    thread = threading.Thread(target=run, args=(engine,), name=name, daemon=True)
    start_thread(thread)
    return appoint()


def start_thread(thread: threading.Thread) -> None:
    """`thread.start()`, but after a Ctrl-C the thread either runs as usual or never starts."""
    if threading.get_ident() == threading.main_thread().ident:
        _start_from_aside(thread)
    else:  # In a new context, or from 3.14 on it may keep the pusher's for life.
        contextvars.Context().run(thread.start)


def _start_from_aside(thread: threading.Thread) -> None:
    """Have a passing thread, which gets no signals, call `start`.

    A Ctrl-C inside `start` can leave the lock of its `Event` held, or release it twice, and the new
    thread then hangs or dies.
    """

    def start() -> None:
        if ticket.acquire(blocking=False):
            try:
                thread.start()
                outcomes.append(None)
            except BaseException as error:
                outcomes.append(error)
            ended.release()

    ticket, ended = threading.Lock(), threading.Lock()  # Taking the ticket first calls it off.
    outcomes: list[BaseException | None] = []
    ended.acquire()
    try:
        _thread.start_new_thread(start, ())
        ended.acquire()
    finally:
        if not (outcomes or ticket.acquire(blocking=False)):
            ended.acquire(timeout=_PATIENCE)
    if (refusal := outcomes.pop()) is not None:
        raise refusal


def join_all(posts: dict[int, threading.Thread]) -> None:
    """Not from an engine's thread: two callbacks that close it would wait for each other."""
    for thread in dict(posts).values() if current_number() >= 0 else ():
        thread.join()


def can_start() -> bool:
    """Whether a thread that fails to start is an error. Some Pythons start none during exit."""
    return threading.main_thread().is_alive()
