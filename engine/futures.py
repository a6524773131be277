"""The Future that `submit` returns, and the promise behind it.

The operator keeps the promise alive, and the promise refers to the Future only weakly, unless that
has callbacks to run. That is how a dropped Future's failure finds its way to `waitall`.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import ctypes
import operator
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, cast, final

from weftline.engine import capturing, compiled, ledger
from weftline.engine.core.owners import deallocate_owner
from weftline.engine.core.state import Owner
from weftline.engine.couriers import call_back
from weftline.engine.errors import CancelledError, EngineError
from weftline.engine.ledger import Evidence, Failures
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
        self.callbacks = collections.deque[tuple[Callable[[Any], object], Future]]()
        self._is_settled = False
        self._returned: list[Any] = []
        self._failure: Failures = {}
        self._group: ledger.Owner | None = None
        self._state = state = memory.payload(Owner, self)
        self.address = ctypes.addressof(state)
        state.members, state.scheduler, state.returned = 1, engine._address, id(self._returned)
        state.variable = ctypes.addressof(state_of(self.var))
        engine._ledger.owners.add(self.address)

    def own(self, record: Record, evidence: Evidence) -> None:
        self._failure = {record: evidence}
        self._group = self._group or memory.carrier_at(self._state.group)
        if self._group is not None:
            self._group.own(record, evidence)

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
        return bool(self._state.scheduler != self.engine._address)

    def failure(self) -> Failures:
        """Its operator's, or the earliest one that skipped that, or none. It is over."""
        self.engine._ledger.absorb()
        return self._failure or (ledger.blamed(self) if self._state.blame else {})

    def value(self) -> object:
        if not self._returned:  # A Native has none.
            return None
        if self._state.is_kernel:
            return self._returned[0].conclude(bytes(self._state.context))
        return self._returned[0]

    def settle(self) -> None:
        if not self._is_settled:
            self.engine._ledger.absorb()
            if (future := self.future()) is not None:
                call_back(Future._settle, future)  # It may have been tampered with.
            self._failure = {}  # Its evidence leads back here.
            self.engine._ledger.owners.discard(self.address)
            self._is_settled = True

    def deliver(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread has taken the last.
            while self.callbacks:
                call_back(*self.callbacks.popleft())


class _Condition(threading.Condition):
    """The standard one is entered in Python, where a Ctrl-C can leave it locked for ever."""

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))


@final
class Future(concurrent.futures.Future[Any]):
    """What `submit` returns. `result()` and `exception()` are engine waits, and report a failure.

    It also stands for a variable that its operator writes, and in `args` it becomes its result.
    """

    __module__ = "weftline.engine"

    def __init__(self, engine: Engine) -> None:
        super().__init__()
        self._condition.__class__ = _Condition
        self._promise = Promise(engine, self)
        self.__engine_var__ = self._promise.var
        self._failure: Failures = {}
        self._cause: BaseException | None = None

    def __del__(self) -> None:
        for evidence in getattr(self, "_failure", {}).values():
            if evidence.owner is self._promise and self._cause is not None:
                evidence.take_back(self._cause)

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
        is_past = isinstance(timeout, int | float) and timeout < 0  # The standard one allows that.
        self._wait(in_nanoseconds(0 if is_past else timeout))
        if not self._failure or self._promise.is_inherited():
            return super().exception()
        (record,) = self._failure
        if record.cancelled:
            ledger.raise_all(self._failure, self._promise)
        with record.ledger().lock:
            record.add_note(cast(BaseException, self._cause))
        ledger.report_all(self._failure, self._promise)
        return self._cause

    def cancel(self) -> bool:
        """Cancel the operator unless it has started, and give whether it is now cancelled."""
        promise = self._promise
        if promise.is_inherited():
            return self.cancelled()
        compiled.cancel_promised(promise.engine._address, promise.address)
        if not self.cancelled():
            return False
        owns_it = all(evidence.owner is promise for evidence in self._failure.values())
        if owns_it and not promise._state.writes_more:
            ledger.report_all(self._failure, promise)  # The caller knows all there is to know.
        promise.deliver()
        return True

    def cancelled(self) -> bool:
        return self.done() and super().cancelled()

    def running(self) -> bool:
        return bool(self._promise._state.has_started) and not self.done()

    def done(self) -> bool:
        if not super().done() and self._promise.is_over():
            self._settle()
        return super().done()

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        self._promise.callbacks.append((fn, self))
        if self.done():
            self._promise.deliver()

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
        # If another thread settles it first this may come out empty, but is then not used.
        failure = {} if super().done() or promise.is_inherited() else promise.failure()
        with self._condition:
            if not super().done() and promise.is_inherited():
                self.set_exception(EngineError("the operator stayed in the parent process"))
            elif not super().done():
                self._take_on(failure)
            if self._state == "CANCELLED":  # A step of its own, which a Ctrl-C may have put off.
                self.set_running_or_notify_cancel()
        promise.engine._ledger.owners.discard(promise.address)

    def _take_on(self, failure: Failures) -> None:
        if not failure:
            return self.set_result(self._promise.value())
        ((record, evidence),) = failure.items()
        self._cause, self._failure = evidence.cause, failure
        if record.cancelled:
            super().cancel()
        else:
            if evidence.owner is self._promise:
                evidence.lend(self)
            self.set_exception(self._cause)


def with_results(arguments: tuple[object, ...]) -> tuple[object, ...]:
    """An operator's arguments as it starts, by when the operators of its Futures have ended."""
    return tuple([_result_of(each) if type(each) is Future else each for each in arguments])


def _result_of(future: Future) -> object:
    """Only an `always` operator can meet a failure here, and that does not report it."""
    future._wait(in_nanoseconds(None))
    if future.cancelled():
        raise CancelledError("a Future among the arguments was cancelled")
    if (error := concurrent.futures.Future.exception(future)) is not None:
        raise error
    return concurrent.futures.Future.result(future)
