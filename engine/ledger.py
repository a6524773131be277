"""Which failures are still to be raised, and to whom.

The first wait that meets a failure reports it. Two kinds of thread still get it afterwards: those
that were waiting at that moment, through the bulletin, and its pusher, which is owed it.

Ctrl-C, or a finalizer that waits, can cut in anywhere here. So every step may be repeated, and a
failure is reported only once its error is on the way: an interrupt then has that as its context.
Loops run over `dict(...)` snapshots; `dict.copy` can itself be corrupted by a finalizer.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from weftline.engine import compiled, threads
from weftline.engine.core.handover import deallocate_handle
from weftline.engine.core.state import Failure, Handle, Poison, Signal
from weftline.engine.core.sync import FOREVER
from weftline.engine.errors import EngineError, OperatorError
from weftline.engine.pools import Pools
from weftline.engine.records import Parts, Record, cause_of
from weftline.jit import memory

FailureHandle = compiled.carrier(Handle, deallocate_handle)


class Evidence(NamedTuple):
    cause: BaseException
    handle: object  # Keeps the core's failure, and so its count of skipped operators.


Failures = dict[Record, Evidence]

Bulletin: TypeAlias = "list[tuple[Record, Evidence, Bulletin]]"
"""Empty until a failure is reported. Then it holds that, and the bulletin for the next.

A wait keeps the latest one from its start, and so can reach all that was reported since. What no
wait can reach is freed.
"""

Box: TypeAlias = list[Bulletin]
"""A wait empties its box before it raises, or a kept traceback would keep every later failure."""


class Ledger:
    def __init__(self, scheduler: Any, pools: Pools) -> None:
        self._scheduler = ctypes.addressof(scheduler)
        self._retirement = scheduler.retirement
        self._pools = pools
        self._lock = threading.RLock()
        self._incoming: dict[object, tuple[Any, ...]] = {}
        self._unreported: Failures = {}
        self._owed: dict[int, Failures] = {}  # By the number of the thread.
        self.bulletin: Box = [[]]  # The latest. The core reads this.
        scheduler.bulletin = id(self.bulletin)

    def raise_drained(self, epoch: int, held: Box) -> None:
        """For `waitall`, which has waited for this epoch."""
        if self._has_any() or held[0]:
            self._raise_where(lambda record: record.epoch <= epoch, held)

    def raise_pushed(self, sequence: int) -> None:
        """For a push in naive mode: its failure, and those of what it pushed."""
        if self._has_any():
            thread = threads.current_number()
            self._raise_where(lambda x: x.thread == thread and x.sequence >= sequence, [])

    def raise_unreported(self) -> None:
        self._raise_where(self._unreported.__contains__, [])

    def raise_found(self, first_signal: int, held: Box) -> None:
        """For `wait`, given what its signals found on the variables."""
        with self._lock:
            self._absorb()
            found = sorted(_poison_found(first_signal), key=lambda pair: pair[0].sequence)
            due = self._due(held)
            for record, _ in found:
                for failures in due:
                    if evidence := failures.get(record):
                        self._raise({record: evidence})
        for record, has_no_value in found:
            if has_no_value:
                raise record.error(record.cause)

    def _has_any(self) -> bool:
        # In this order, since a failure moves from each of these places to the next.
        return bool(self._retirement.failures or self._incoming or self._unreported or self._owed)

    def _due(self, held: Box) -> tuple[Failures, ...]:
        """The failures that a wait on this thread may raise."""
        return (
            self._unreported,
            self._owed.get(threads.current_number(), {}),
            _reported_since(held),
        )

    def _raise_where(self, covers: Callable[[Record], bool], held: Box) -> None:
        with self._lock:
            self._absorb()
            due = (pair for failures in self._due(held) for pair in dict(failures).items())
            self._raise({record: evidence for record, evidence in due if covers(record)})

    def _raise(self, failures: Failures) -> None:
        if not failures:
            return self._tidy_owed()
        try:
            raise _combined(failures)
        except OperatorError:
            for record, evidence in failures.items():
                self._report(record, evidence)
            self._tidy_owed()
            raise

    def _report(self, record: Record, evidence: Evidence) -> None:
        if record in self._unreported:
            self._owed.setdefault(record.thread, {})[record] = evidence
            following: Bulletin = []
            self.bulletin[0].append((record, evidence, following))
            self.bulletin[0] = following
            compiled.report(self._scheduler, record.address)
            record.remember(evidence.cause)
            self._unreported.pop(record, None)
        self._owed.get(threads.current_number(), {}).pop(record, None)

    def _tidy_owed(self) -> None:
        for thread, failures in dict(self._owed).items():
            if not (failures and threads.is_live_pusher(thread)):
                self._owed.pop(thread, None)

    def _absorb(self) -> None:
        """Make a record of each new failure."""
        while self._retirement.failures:
            compiled.take_failure(self._scheduler, self._incoming)
        for handle, held in dict(self._incoming).items():
            address = memory.payload(Handle, handle).failure
            failure, parts = memory.view(Failure, address), Parts(*held)
            cause, queue = cause_of(failure, parts), self._pools.by_address[failure.queue]
            try:
                record = Record(failure, parts, cause, queue)
            except Exception:  # An exception's class can misbehave in any of its attributes.
                record = Record(failure, parts, EngineError(type(cause).__name__), queue)
            record = compiled.attach_record(address, record)
            if failure.reported_at == FOREVER:
                self._unreported.setdefault(record, Evidence(cause, handle))
            self._incoming.pop(handle, None)


def _reported_since(held: Box) -> Failures:
    failures, unread = {}, [*held.pop()] if held else []
    while unread:
        record, evidence, following = unread.pop()
        failures[record] = evidence
        unread += following
    return failures


def _combined(failures: Failures) -> OperatorError:
    in_order = sorted(failures, key=lambda record: record.sequence)
    first, *others = (record.error(failures[record].cause) for record in in_order)
    if others:
        first.others = others
        first.add_note(f"{len(others)} more failed; see this error's .others")
    return first


def poison_list(address: int) -> Iterator[Any]:
    """Views of the failures in a `Poison`."""
    while address:
        poison = memory.view(Poison, address)
        yield memory.view(Failure, poison.failure)
        address = poison.rest


def _poison_found(address: int) -> Iterator[tuple[Record, bool]]:
    """Each failure on each variable of a wait, and whether that variable has no value.

    A failure is announced before its variables are released, so by now each has its record.
    """
    while address:
        signal = memory.view(Signal, address)
        for failure in poison_list(signal.poison):
            yield memory.object_at(failure.record), signal.is_empty
        address = signal.next
