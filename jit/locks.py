"""Ways to lock and to wake that a Ctrl-C, at whatever instruction, never leaves stuck."""

import _thread
import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any

if sys.version_info < (3, 14):
    RLock = threading.RLock
else:

    class RLock(_thread.RLock):
        """Python now looks for signals after an `__enter__` in C, outside the guarded block.

        It does not after one in Python. `__exit__` has to stay in C, since it would look before.
        """

        __slots__ = ()

        def __enter__(self) -> bool:
            depth = self._recursion_count()
            try:
                return self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise


def try_under(lock: Any, patience: float, action: Callable[..., object], *arguments: Any) -> bool:
    """Act holding an `RLock`, unless this thread is doing so. Gives False if another keeps it."""
    if lock._is_owned():
        return True
    try:
        if not lock.acquire(timeout=patience):
            return False
        action(*arguments)
        return True
    finally:
        if lock._is_owned():  # A Ctrl-C may have come between `acquire` and its result.
            lock.release()


class Bell:
    """For one waiter. `threading.Event` takes a lock in Python, where a Ctrl-C can come between."""

    def __init__(self) -> None:
        self._silence = threading.Lock()
        self._silence.acquire()

    def ring(self) -> None:
        with contextlib.suppress(RuntimeError):  # The last ring is still unheard.
            self._silence.release()

    def wait(self, seconds: float) -> bool:
        """Gives whether it has rung since the last time that this gave True."""
        return self._silence.acquire(timeout=seconds)
