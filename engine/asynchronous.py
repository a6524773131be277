"""The `done` that an asynchronous operator is given."""

import os
import threading
from collections.abc import Callable

from weftline.engine import compiled
from weftline.engine.core.state import Operator, Queue
from weftline.engine.errors import EngineError
from weftline.jit import memory

_POLL = 0.05  # Seconds between looks for a Ctrl-C that another thread received.


class _Completion:
    """Calls the core's `complete` once, however many parties try."""

    def __init__(self, operator: int) -> None:
        self._unused = [operator]  # Popping it is atomic, and needs no lock that a finalizer could.
        self._process = os.getpid()
        self.ended = threading.Lock()
        self.ended.acquire()
        self.is_abandoned = False

    def settle(self, error: BaseException | None) -> bool:
        try:
            operator = self._unused.pop()
        except IndexError:
            return False
        if self._process == os.getpid():  # A forked child has no such operator.
            compiled.complete(operator, error)
        self.ended.release()
        return True


class Done:
    """Call it once, from any thread: `done()` for success, `done(exception)` for failure."""

    __slots__ = ("__weakref__", "_completion")

    def __init__(self, completion: _Completion) -> None:
        self._completion = completion

    def __call__(self, error: BaseException | None = None, /) -> None:
        if isinstance(error, type) and issubclass(error, BaseException):
            error = error()
        if error is not None and not isinstance(error, BaseException):
            raise TypeError(f"done() takes an exception or nothing, got {type(error).__name__}")
        if not self._completion.settle(error) and not self._completion.is_abandoned:
            raise EngineError("done() was called twice for one operator")

    def __del__(self) -> None:
        self._completion.settle(EngineError("`done` was dropped without being called"))


def start_async(operator: int, fn: Callable[..., object], args: tuple[object, ...]) -> None:
    """What a worker runs for an asynchronous operator."""
    completion = _Completion(operator)
    done = Done(completion)
    try:
        fn(done, *args)
        del done
        if memory.view(Queue, memory.view(Operator, operator).queue).crew.is_inline:
            while not completion.ended.acquire(timeout=_POLL):
                pass
    except BaseException:
        completion.is_abandoned = True
        completion.settle(None)  # What is raised here is the failure.
        raise
