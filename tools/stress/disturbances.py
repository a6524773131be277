"""Signals, finalizers and forks, which cut into a program from outside its own flow."""

import contextlib
import contextvars
import gc
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator

_BRIEFLY = 1e-6  # To `setitimer`, zero means never.
_CHILD_SECONDS = 15
_EAGER_COLLECTION = (40, 3, 1000)


class Alarm:
    """A timer signal that calls a function, or raises `KeyboardInterrupt` as Ctrl-C does.

    It interrupts only while `is_exposed`, which the main thread sets around each call into the
    engine. Anywhere else it would only break the suite's own bookkeeping.
    """

    def __init__(self) -> None:
        self.is_exposed = False
        self._actions: list[Callable[[], None] | None] = []

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        before = signal.signal(signal.SIGALRM, self._ring)
        try:
            yield
        finally:
            self.disarm()
            # One that is already on its way must not meet the default handler, which is fatal.
            signal.signal(signal.SIGALRM, before if callable(before) else _ignore)

    def set(self, microseconds: int, action: Callable[[], None] | None) -> None:
        self._actions.append(action)
        signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6 or _BRIEFLY)

    def disarm(self) -> None:
        self._actions.clear()
        signal.setitimer(signal.ITIMER_REAL, 0)

    @contextlib.contextmanager
    def sheltered(self) -> Iterator[None]:
        """For code that may cut into an exposed call."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        was_exposed, self.is_exposed = self.is_exposed, False
        try:
            yield
        finally:
            self.is_exposed = was_exposed

    def _ring(self, *_: object) -> None:
        was_exposed, self.is_exposed = self.is_exposed, False
        actions, self._actions = self._actions, []
        for action in filter(None, actions):
            action()
        if None in actions:
            if was_exposed:
                raise KeyboardInterrupt
            self.set(37, None)  # It tries again until it lands in the engine.
        self.is_exposed = was_exposed


def _ignore(*_: object) -> None:
    pass


class Garbage:
    """A cycle. Its finalizer runs on whichever thread next collects, wherever that is."""

    def __init__(self, finalizer: Callable[[], None]) -> None:
        self._finalizer, self._process, self._itself = finalizer, os.getpid(), self

    def __del__(self) -> None:
        if os.getpid() == self._process:
            self._finalizer()


@contextlib.contextmanager
def eager_collection() -> Iterator[None]:
    before = gc.get_threshold()
    gc.set_threshold(*_EAGER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def in_forked_child(check: Callable[[], None]) -> str:
    """What went wrong there, if anything."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)  # Another thread's child may inherit the other end.
    try:
        child = os.fork()
        if child == 0:
            _be_child(check, writer)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == -signal.SIGALRM:
            return "a forked child hung"
        if status < 0:
            return f"a forked child was killed by {signal.Signals(-status).name}"
        return f"in a forked child: {os.read(reader, 4096).decode()}" if status else ""
    finally:
        os.close(reader)
        os.close(writer)


def _be_child(check: Callable[[], None], writer: int) -> None:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_CHILD_SECONDS)
        contextvars.Context().run(check)  # Outside any group that the parent had open.
        os._exit(0)
    except BaseException as error:
        os.write(writer, traceback.format_exception_only(error)[0].strip().encode()[:4096])
    finally:
        os._exit(1)
