"""`Executor`: the engine behind the standard library's interface."""

from __future__ import annotations

import concurrent.futures
import functools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

from weftline.engine import compiled, engines
from weftline.engine.core.sync import FOREVER
from weftline.engine.device import BUILT_IN_KINDS, Device, check_device
from weftline.engine.engines import Engine
from weftline.engine.futures import Future, Promise
from weftline.engine.options import check_workers
from weftline.engine.watches import Watch
from weftline.jit.locks import RLock

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_executors: weakref.WeakSet[Executor] = weakref.WeakSet()


class _Call(functools.partial[_Result]):
    """The callee of an executor's operator, which never waits for a variable."""


class Executor(concurrent.futures.Executor):
    """A `concurrent.futures.Executor` whose calls are operators that name no variables.

    They run on `device`'s compute pool, by default that of `cpu(0)` in the default engine. With
    `max_workers` or an `initializer` it has a pool of its own instead, which `shutdown` ends.
    """

    __module__ = "weftline.engine"

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        *,
        engine: Engine | None = None,
        device: Device | None = None,
    ) -> None:
        if not isinstance(engine, Engine | None):
            raise TypeError(f"engine must be an Engine or None, got {type(engine).__name__}")
        check_device(device)
        self._engine, self._device = engine or engines.default, device
        self._promises: set[weakref.ref[Promise]] = set()  # An operator keeps its own alive.
        self._submissions: set[RLock] = set()  # Each `submit` holds one.
        self._is_shut_down = False
        _executors.add(self)
        self._end_pool: Callable[[], object] = lambda: None
        if max_workers is not None or thread_name_prefix or initializer is not None:
            if device is not None:
                raise ValueError("a device has its own workers, name and initializer")
            workers = self._engine.settings()["workers"] if max_workers is None else max_workers
            kind = thread_name_prefix or "executor"
            self._device = Device(
                f"{kind}-executor" if kind in BUILT_IN_KINDS else kind,
                workers=check_workers("max_workers", workers),
                initializer=None
                if initializer is None
                else functools.partial(initializer, *initargs),
            )
            ending = weakref.finalize(self, _end_pool, self._engine, self._device, self._promises)
            self._end_pool, ending.atexit = ending, False

    def submit(
        self,
        fn: Callable[_Parameters, _Result],
        /,
        *args: _Parameters.args,
        **kwargs: _Parameters.kwargs,
    ) -> concurrent.futures.Future[_Result]:
        """Schedule `fn(*args, **kwargs)`. The arguments reach it as they are, and order nothing."""
        # A lock of its own, since the push may wait for calls that submit in turn.
        call, submission = _Call(fn, *args, **kwargs), RLock()
        try:
            with submission:
                self._submissions.add(submission)  # First, so that `shutdown` sees it or stops it.
                if self._is_shut_down:
                    raise RuntimeError("cannot schedule new futures after shutdown")
                future = self._engine.submit(call, device=self._device)
                self._promises.add(weakref.ref(future._promise, self._promises.discard))
                return future
        finally:
            self._submissions.discard(submission)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. It raises none of their failures, which stay with their Futures."""
        self._is_shut_down = True
        for submission in self._submissions.copy():
            with submission:
                pass
        promises = [promise for each in [*self._promises] if (promise := each()) is not None]
        unfinished = [promise for promise in promises if not promise._is_quiet]
        for promise in unfinished if cancel_futures else ():
            if not (promise._state.has_started or compiled.is_over(promise.address)):
                Future._of(promise).cancel()
        self._end_pool()
        if wait and unfinished:
            for promise in unfinished:
                compiled.await_owner(self._engine._address, promise.address, FOREVER)
            self._engine._courier.deliver(patiently=True)

    def _inherit(self) -> None:
        """In the child of a fork, which has neither the parent's calls nor its other threads."""
        self._submissions.clear()
        self._promises.clear()


def _end_pool(engine: Engine, device: Device, promises: Iterable[weakref.ref[Promise]]) -> None:
    """Once the calls have ended. Waiting for all the engine's work could take for ever."""
    left = [*promises]

    def go_on() -> None:
        while left:
            if (promise := left[-1]()) is not None and not compiled.is_over(promise.address):
                ended = Watch(compiled.watch_owner(promise.address))
                return ended.subscribe(ended.signal, engine, go_on)
            left.pop()
        engine._retire(device, _Call)

    go_on()


def _restart_in_child() -> None:
    for executor in [*_executors]:
        executor._inherit()


os.register_at_fork(after_in_child=_restart_in_child)
