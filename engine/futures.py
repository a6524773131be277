"""The Future that `submit` returns, and the promise behind it.

The operator keeps the promise alive, and the promise refers to the Future only weakly, unless that
has callbacks to run. That is how a dropped Future's failure finds its way to `waitall`.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, final

from weftline.engine import capturing, compiled, ledger
from weftline.engine.core.owners import deallocate_owner
from weftline.engine.core.state import Owner
from weftline.engine.errors import CancelledError, EngineError
from weftline.engine.ledger import Evidence
from weftline.engine.naming import variant_of
from weftline.engine.options import in_nanoseconds
from weftline.engine.records import Record
from weftline.engine.variables import Var, state_of
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine


class Promise(compiled.carrier(Owner, deallocate_owner)):  # type: ignore[misc]
    is_promise = True

    def __init__(self, engine: Engine, future: Future) -> None:
        self.engine = engine
        self.var = Var("result of submit", empty=True)
        self.delivery = threading.RLock()
        self.future: Callable[[], Future | None] = weakref.ref(future)
        self.kept: list[Future] = []
        self._returned: list[Any] = []
        self._record: Record | None = None
        self._group: ledger.Owner | None = None
        self._bulletin: object = engine._ledger.bulletin[0]
        self.state = state = memory.payload(Owner, self)
        self.address = ctypes.addressof(state)
        state.members, state.scheduler, state.returned = 1, engine._address, id(self._returned)
        state.variable = ctypes.addressof(state_of(self.var))

    def own(self, record: Record) -> None:
        self._record = record
        self._group = self._group or memory.carrier_at(self.state.group)
        if self._group is not None:
            self._group.own(record)

    def listener(self) -> ledger.Owner | None:
        if self.future() is not None:
            return self
        return None if self._group is None else self._group.listener()

    def _engines_used(self) -> list[Engine]:
        return [self.engine]

    def is_over(self) -> bool:
        """In the child of a fork it is, since the operator stayed in the parent."""
        return self.is_inherited() or compiled.is_over(self.address)

    def is_inherited(self) -> bool:
        return bool(self.state.scheduler != self.engine._address)

    def failure(self) -> tuple[Record, Evidence] | None:
        """Its operator's, or the earliest one that skipped that. It is over."""
        self.engine._ledger.absorb()
        record = self._record
        if record is None and self.state.blame:
            *_, record = ledger.blamed(self.state.blame)
        return None if record is None else (record, record.evidence())

    def value(self) -> object:
        if not self._returned:  # A Native has none.
            return None
        variant = variant_of(self._returned[0]) if self.state.is_kernel else None
        return self._returned[0] if variant is None else variant.conclude(bytes(self.state.context))

    def deliver(self) -> None:
        self.engine._ledger.absorb()
        if (future := self.future()) is not None:
            future._settle()
        self._bulletin = None
        self.kept.clear()


@final
class Future(concurrent.futures.Future[Any]):
    """What `submit` returns. `result()` and `exception()` are engine waits, and report a failure.

    It also stands for a variable that its operator writes, and in `args` it becomes its result.
    """

    __module__ = "weftline.engine"

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._promise = Promise(engine, self)
        self.__engine_var__ = self._promise.var
        self._failure: tuple[Record, Evidence] | None = None
        self._notification = threading.Lock()

    def result(self, timeout: float | None = None) -> Any:
        try:
            if (error := self.exception(timeout)) is not None:
                raise error
            return super().result()
        finally:
            del self  # Or the traceback would lead back to the error.
            error = None

    def exception(self, timeout: float | None = None) -> BaseException | None:
        capturing.refuse()
        self._wait(in_nanoseconds(timeout))
        if self._failure is None or self._promise.is_inherited():
            return super().exception()
        record, evidence = self._failure
        if record.cancelled:
            ledger.raise_all({record: evidence}, self._promise)
        record.add_note(evidence.cause)
        evidence.ledger.report(record, evidence, self._promise)
        return evidence.cause

    def cancel(self) -> bool:
        """Cancel the operator unless it has started, and give whether it is now cancelled."""
        promise = self._promise
        if not promise.is_inherited():
            compiled.cancel_promised(promise.engine._address, promise.address)
        return self.cancelled()

    def cancelled(self) -> bool:
        return self.done() and super().cancelled()

    def running(self) -> bool:
        return bool(self._promise.state.has_started) and not self.done()

    def done(self) -> bool:
        if not super().done() and self._promise.is_over():
            self._settle()
        return super().done()

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        self._promise.kept.append(self)
        super().add_done_callback(fn)
        if self.done():
            self._promise.kept.clear()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Future cannot be copied or pickled")

    def _wait(self, nanoseconds: int) -> None:
        promise = self._promise
        if not promise.is_inherited():
            compiled.await_owner(promise.engine._address, promise.address, nanoseconds)
        self._settle()

    def _settle(self) -> None:
        """Take on the outcome of a promise that is over. Several threads may do so at once."""
        promise = self._promise
        if super().done():
            return
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            if promise.is_inherited():
                return self.set_exception(EngineError("the operator stayed in the parent process"))
            self._failure = failure = promise.failure()
            if failure is None:
                self.set_result(promise.value())
            elif not failure[0].cancelled:
                self.set_exception(failure[1].cause)
            elif super().cancel() and self._notification.acquire(blocking=False):
                self.set_running_or_notify_cancel()


def with_results(arguments: tuple[object, ...]) -> tuple[object, ...]:
    """An operator's arguments as it starts, by when the operators of its Futures have ended."""
    return tuple(_result_of(each) if type(each) is Future else each for each in arguments)


def _result_of(future: Future) -> object:
    """Only an `always` operator can meet a failure here, and that does not report it."""
    future._wait(in_nanoseconds(None))
    if future.cancelled():
        raise CancelledError("a Future among the arguments was cancelled")
    return concurrent.futures.Future.result(future)
