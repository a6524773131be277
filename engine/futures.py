"""The Future that `submit` returns, and the promise behind it.

The operator keeps the promise alive, and the promise refers to the Future only weakly, unless that
has callbacks to run. That is how a dropped Future's failure finds its way to `waitall`.

Most operators succeed before anything has touched their Future's condition. Such a promise is
quiet: it is never delivered, its Future reads its state from it, and neither makes its locks.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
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
from weftline.engine.variables import Var, empty_var, state_of
from weftline.jit import memory
from weftline.jit.cpython import OBJECT_HEADER
from weftline.jit.locks import RLock
from weftline.jit.variant import Variant

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

_living: set[weakref.ref[Future]] = set()
_NUMBERS = (int, float)
_UNSETTLED = ("PENDING", "RUNNING")
_NO_FAILURE: Failures = {}  # Never changed.


class _OnDemand:
    """An attribute that is made when it is first read. Threads that race get the same one."""

    def __init__(self, make: Callable[[Any], object]) -> None:
        self._make = make

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return (
            self
            if instance is None
            else vars(instance).setdefault(self._name, self._make(instance))
        )


class _Default(_OnDemand):
    """An attribute that is worked out each time, until it is set."""

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else self._make(instance)


class Promise(compiled.carrier(Owner, deallocate_owner, "is_quiet")):  # type: ignore[misc]
    _is_promise = True
    is_inherited = False  # From the parent of this process, whose locks may be held.
    delivery = _OnDemand(lambda _: RLock())
    callbacks = _OnDemand(lambda _: collections.deque())  # Each with the Future to give it.
    _state = _OnDemand(lambda self: memory.payload(Owner, self))
    _is_settled = False
    _failure: Failures = _NO_FAILURE
    _group: ledger.Owner | None = None

    def __init__(self, engine: Engine, future: Future) -> None:
        self.engine, self.address = engine, id(self) + OBJECT_HEADER
        self.var = empty_var()
        self.var._name = "result of submit"
        self.returned: list[Any] = []
        self.stand_behind(future)

    def stand_behind(self, future: Future) -> None:
        self.future = weakref.ref(future, _living.discard)
        _living.add(self.future)

    def _own(self, record: Record, evidence: Evidence) -> None:
        self._failure = {record: evidence}
        self._group = self._group or memory.carrier_at(self._state.group)
        if self._group is not None:
            self._group._own(record, evidence)

    def _listener(self) -> ledger.Owner | None:
        if self.future() is not None:
            return self
        return None if self._group is None else self._group._listener()

    def _engines_used(self) -> list[Engine]:
        return [self.engine]

    def failure(self) -> Failures:
        """Its operator's, or the earliest one that skipped that, or none. It is over."""
        self.engine._ledger.absorb()
        return self._failure or (ledger.blamed(self) if self._state.blame else {})

    def value(self) -> object:
        if not self.returned:  # A Native has none.
            return None
        (value,) = self.returned
        if type(value) is Variant and self._state.is_kernel:
            return value.conclude(bytes(self._state.context))
        return value

    def settle(self) -> None:
        if not self._is_settled:
            self.engine._ledger.absorb()
            if (future := self.future()) is not None:
                call_back(Future._settle, future)  # It may have been tampered with.
            self._failure = {}  # Its evidence leads back here.
            self.close()
            self._is_settled = True

    def close(self) -> None:
        if self._state.is_open:
            compiled.close_promise(self.address)

    def deliver(self) -> None:
        while callbacks := vars(self).get("callbacks"):
            with contextlib.suppress(IndexError):  # Another thread has taken the last.
                call_back(*callbacks.popleft())


class _Condition(threading.Condition):
    """The standard one is entered in Python, where a Ctrl-C can leave it locked for ever."""

    __enter__ = property(operator.attrgetter("_lock.__enter__"))
    __exit__ = property(operator.attrgetter("_lock.__exit__"))


class _NoCondition(contextlib.nullcontext[None]):
    """A quiet Future's. Its state never changes, so there is nothing to guard."""

    acquire = release = _at_fork_reinit = bool


_NO_CONDITION = _NoCondition()


def _observing_condition(future: Future) -> object:
    promise = future._promise
    if promise._is_quiet:
        return _NO_CONDITION
    if not promise.is_inherited:
        compiled.observe(promise.address)
    return _Condition(RLock())


@final
class Future(concurrent.futures.Future[Any]):
    """What `submit` returns. `result()` and `exception()` are engine waits, and report a failure.

    It also stands for a variable that its operator writes, and in `args` it becomes its result.
    """

    __module__ = "weftline.engine"

    _failure: Failures = _NO_FAILURE
    _cause: BaseException | None = None

    if not TYPE_CHECKING:  # In place of what the standard `__init__` sets.
        _condition = _OnDemand(_observing_condition)
        _waiters = _OnDemand(lambda _: [])
        _state = _Default(lambda self: "FINISHED" if self._promise._is_quiet else "PENDING")
        _result = _Default(lambda self: self._promise.value())
        _exception, _done_callbacks = None, ()

    def __init__(self, engine: Engine) -> None:
        self._promise = Promise(engine, self)

    @classmethod
    def _of(cls, promise: Promise) -> Future:
        """A new one if it was dropped."""
        if (future := promise.future()) is None:
            future = cls.__new__(cls)
            future._promise = promise
            promise.stand_behind(future)
        return future

    @property
    def __engine_var__(self) -> Var:
        return self._promise.var

    def __del__(self) -> None:
        for evidence in self._failure.values():
            if evidence.owner is self._promise and self._cause is not None:
                evidence.take_back(self._cause)

    def result(self, timeout: float | None = None) -> Any:
        try:
            if (error := self.exception(timeout)) is not None:
                raise error
            return self._result
        finally:
            del self  # Or the traceback would lead back to the error.
            error = None

    def exception(self, timeout: float | None = None) -> BaseException | None:
        capturing.refuse()
        is_past = isinstance(timeout, _NUMBERS) and timeout < 0  # The standard one allows that.
        self._wait(in_nanoseconds(0 if is_past else timeout))
        if self._promise._is_quiet:
            return None
        if not self._failure or self._promise.is_inherited:
            return self._exception if self._state == "FINISHED" else super().exception()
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
        if promise._is_quiet or promise.is_inherited:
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
        return not self._promise._is_quiet and self.done() and super().cancelled()

    def running(self) -> bool:
        return bool(self._promise._state.has_started) and not self.done()

    def done(self) -> bool:
        if self._promise._is_quiet:
            return True
        if not super().done() and compiled.is_over(self._promise.address):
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
        if not promise.is_inherited:
            compiled.await_owner(promise.engine._address, promise.address, nanoseconds)
        if not (promise._is_quiet or promise._is_settled):
            self._settle()

    def _settle(self) -> None:
        """Take on the outcome of a promise that is over. Several threads may do so at once."""
        promise = self._promise
        # If another thread settles it first this may come out empty, but is then not used.
        failure = promise.failure() if self._state in _UNSETTLED else {}
        with self._condition:
            if self._state in _UNSETTLED:
                self._take_on(failure)
            if self._state == "CANCELLED":  # A step of its own, which a Ctrl-C may have put off.
                self.set_running_or_notify_cancel()
        promise.close()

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

    def _inherit(self) -> None:
        """In the child of a fork: take on what outcome it has, and tell none of the parent's."""
        promise = self._promise
        promise.is_inherited = True
        self._condition._at_fork_reinit()  # type: ignore[attr-defined]
        if promise.callbacks:
            memory.immortal([*promise.callbacks])
            promise.callbacks.clear()
        self._waiters.clear()
        if not super().done():
            failure = promise._failure or ledger.blamed(promise)
            if failure or (promise.var.version and not state_of(promise.var).pending_writes):
                self._take_on(failure)
            else:
                self.set_exception(EngineError("the operator stayed in the parent process"))
        if self._state == "CANCELLED":
            self.set_running_or_notify_cancel()


def settle_in_child() -> None:
    for reference in [*_living]:
        if (future := reference()) is not None:
            future._inherit()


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
