"""Starting and joining an engine's threads, each of which holds a numbered post."""

import _thread
import contextvars
import threading
from collections.abc import Callable

from weftline.engine import threads

_PATIENCE = 0.05  # Seconds, for a start after Ctrl-C. A finalizer may be holding it up.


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
            threads.mark_as_worker()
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
    if threads.is_main():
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
    for thread in dict(posts).values() if threads.current_number() >= 0 else ():
        thread.join()


def can_start() -> bool:
    """Whether a thread that fails to start is an error. Some Pythons start none during exit."""
    return threading.main_thread().is_alive()
