"""`Group`: a block that owns the operators pushed in it."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import sys
import weakref
from typing import TYPE_CHECKING, NoReturn, Self, final

from weftline.engine import capturing, compiled, ledger, threads, workers
from weftline.engine.core.owners import deallocate_owner
from weftline.engine.core.state import Owner
from weftline.engine.core.sync import FOREVER
from weftline.engine.errors import DeadlockError, EngineError
from weftline.engine.ledger import Evidence, Failures, open_group
from weftline.engine.records import Record
from weftline.jit import memory

if TYPE_CHECKING:
    from weftline.engine.engines import Engine

_identities = itertools.count(1)

# Operators point to their group, so it stays in one of these until the last has ended.
_open: dict[Group, None] = {}
_abandoned: dict[Group, None] = {}


@final
class Group(compiled.carrier(Owner, deallocate_owner)):  # type: ignore[misc]
    """`with Group():` owns what its thread or task pushes in the block, and what that pushes.

    Leaving the block waits for those operators alone, on whichever engine, and raises their
    failures. If the block raises, what has not started is cancelled. `async with` does the same
    without blocking the event loop.
    """

    __module__ = "weftline.engine"
    _is_promise = False
    _was_entered: bool
    _outer: Group | None
    _inner: dict[Group, None]
    _engines: list[Engine]
    _thread: int
    _failures: Failures
    _heard: weakref.WeakSet[Record]

    def __new__(cls) -> Self:
        group: Self = super().__new__(cls)
        group._state = memory.payload(Owner, group)
        group._address = ctypes.addressof(group._state)
        group._was_entered = False
        group._outer = None
        group._inner = {}
        group._engines = []
        group._failures = {}
        group._heard = weakref.WeakSet()
        return group

    def cancel(self) -> None:
        """Cancel what has not started, in this group and in those nested in it."""
        for inner in [*self._inner]:
            inner.cancel()
        for engine in self._engines_used():
            engine._cancel(self._address)

    def __enter__(self) -> Self:
        capturing.refuse()
        if self._was_entered:
            raise EngineError("a Group serves for one block; make another")
        self._was_entered = True
        _sweep()
        outer = open_group.get(None)
        while outer is not None and outer not in _open:
            outer = outer._outer
        if outer is not None:
            self._outer, self._state.outer, outer._inner[self] = outer, outer._address, None
        if not threads.current_number():
            threads.number_thread()
        self._state.thread = self._thread = threads.current_number()
        self._state.members, self._state.identity = 1, next(_identities)
        self._state.host = compiled.get_thread_local(compiled.runtime.operator_key)
        compiled.runtime.has_groups = True
        try:
            _open[self] = None
            self._token = open_group.set(self)
        except BaseException:
            self._retire()
            raise
        return self

    if TYPE_CHECKING:

        def __exit__(self, *exception: object) -> None: ...
    else:
        __exit__ = compiled.leave_block

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        from weftline.engine import awaiting  # It imports asyncio, which is slow to load.

        try:
            if not isinstance(error, GeneratorExit) and self._close(error):
                with _unless_deadlocked(error):
                    await awaiting.owner(self._engines_used(), self._address)
            self._conclude(error)
        except BaseException as raised:
            self._recover(raised)
            raise

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Group cannot be copied or pickled")

    def _leave(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, GeneratorExit) and self._close(error):
            with _unless_deadlocked(error):
                # The first wait is the real one. The others release arguments in their engines.
                for engine in self._engines_used():
                    compiled.await_owner(engine._address, self._address, FOREVER)
                    engine._courier.deliver(patiently=True)
        self._conclude(error)

    def _close(self, error: BaseException | None) -> bool:
        """End the block. Gives whether the members are to be waited for."""
        compiled.close_group(self._address)
        if error is not None:
            self.cancel()
        return not isinstance(error, KeyboardInterrupt)

    def _conclude(self, error: BaseException | None) -> None:
        # Nobody would see notes on a GeneratorExit, so then the work goes on as `waitall`'s.
        if error is None:
            ledger.raise_all(self._due(), self)
        elif not isinstance(error, GeneratorExit):
            self._explain(error)
        self._retire()

    def _recover(self, raised: BaseException) -> None:
        """Leaving has raised the group's failures, or been cut short."""
        try:
            compiled.close_group(self._address)
            if not compiled.is_over(self._address):
                self.cancel()
            self._explain(raised)
        finally:
            self._retire()

    def _due(self) -> Failures:
        """What it has to raise. Of a group that is not over, that is what has failed so far."""
        is_over = compiled.is_over(self._address)
        for engine in self._engines_used():
            engine._ledger.absorb()
        owned = dict(self._failures).items()
        due = {x: evidence for x, evidence in owned if evidence.listener() is self}
        due = {x: evidence for x, evidence in due.items() if not x.is_claimed}
        if is_over:
            due |= ledger.blamed(self)
        return {record: evidence for record, evidence in due.items() if record not in self._heard}

    def _explain(self, error: BaseException) -> None:
        """Report the failures as notes on an exception that is on its way."""
        if due := self._due():
            first = ledger.combined(due)
            for each in (first, *first.others):
                error.add_note(f"In the group: {type(each).__name__}: {each}")
            if _is_never_printed(error):  # But what is unreported is.
                due = {record: evidence for record, evidence in due.items() if record.cancelled}
            ledger.report_all(due, self)

    def _retire(self) -> None:
        compiled.close_group(self._address)
        _abandoned[self] = None
        _open.pop(self, None)
        with contextlib.suppress(AttributeError, ValueError, RuntimeError):  # Left elsewhere.
            open_group.reset(self._token)
        if self._outer is not None:
            self._outer._inner.pop(self, None)
        for engine in self._engines_used():
            engine._ledger.owners.discard(self._address)
        self._failures.clear()
        self._let_go()

    def _let_go(self) -> None:
        if compiled.is_over(self._address):
            for engine in self._engines_used():
                engine._ledger.absorb()
                compiled.outwait_census(engine._address)
            self._engines.clear()
            _abandoned.pop(self, None)

    # The core and the ledger call these.

    def _meet(self, engine: Engine) -> None:
        if self in _open:
            engine._ledger.owners.add(self._address)
        if engine not in self._engines:
            self._engines.append(engine)
        self._state.engine = engine._identity

    def _engines_used(self) -> list[Engine]:
        return [*self._engines]

    def _own(self, record: Record, evidence: Evidence) -> None:
        """For the engine's own use: one of its operators has failed."""
        if self in _open:
            self._failures[record] = evidence

    def _listener(self) -> Self | None:
        """For the engine's own use: itself, for as long as it will raise its failures."""
        return self if self in _open else None

    def _hear(self, record: Record) -> None:
        """A wait in the block or in an operator has raised this, so leaving the block will not.

        But what the block's thread pushed, that thread is still to be told itself, as F5 says.
        """
        group: Group | None = self
        while group is not None:
            is_caught = workers.is_in_operator() and record.thread != group._thread
            if is_caught or threads.current_number() == group._thread:
                group._heard.add(record)
                group._failures.pop(record, None)
            group = group._outer


def _unless_deadlocked(error: BaseException | None) -> contextlib.suppress:
    """The block's own exception says more than that the wait after it cannot end."""
    return contextlib.suppress(*[] if error is None else [DeadlockError])


def _is_never_printed(error: BaseException) -> bool:
    cancelled = getattr(sys.modules.get("asyncio"), "CancelledError", SystemExit)
    return isinstance(error, SystemExit | cancelled)


def _sweep() -> None:
    for group in [*_abandoned]:
        group._let_go()


def empty_in_child(thread: int, host: int) -> None:
    """A block that is open across a fork goes on in the child, with none of its operators.

    The arguments are the number that the forking thread had, and what it was running.
    """
    memory.immortal([*_abandoned, *(dict(group._failures) for group in _open)])
    _abandoned.clear()
    for group in _open:
        state = group._state
        if (state.thread, state.host) == (thread, host):
            state.thread, state.host = threads.current_number(), 0
        state.members, state.lock.held = int(state.thread != 0), 0
        state.signals = state.blame = state.cancellation = 0
        group._engines.clear()
        group._failures.clear()
