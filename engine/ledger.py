"""Which failures are still to be raised, and to whom.

The first wait that meets a failure reports it. Two kinds of thread still get it afterwards: those
that were waiting at that moment, through their inboxes, and its pusher, which is owed it.
"""

import ctypes
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from weftline.engine import compiled, threads
from weftline.engine.core.state import Failure, Poison, Signal
from weftline.engine.errors import OperatorError
from weftline.engine.pools import Pools
from weftline.engine.records import Record, record_of
from weftline.jit import memory

Causes = dict[Record, BaseException]


class Ledger:
    def __init__(self, scheduler: Any, pools: Pools) -> None:
        self._scheduler = scheduler
        self._retirement = scheduler.retirement
        self._pools = pools
        self._lock = threading.RLock()
        self._incoming: list[int] = []
        self._unreported: Causes = {}
        self._owed: weakref.WeakKeyDictionary[threads.Pusher, Causes] = weakref.WeakKeyDictionary()
        self._is_clean = True  # Nothing is incoming, unreported or owed.
        # A waiting thread keeps an empty dict here, under its `id`, for the length of its wait.
        self.inboxes: dict[int, Causes] = {}

    def after_drain(self, epoch: int, inbox: Causes) -> OperatorError | None:
        """What `waitall` raises, having waited for this epoch."""
        # In this order, since a failure moves from each of these places to the next.
        if not self._retirement.failures and self._is_clean and not inbox:
            return None
        return self._claim(inbox, lambda record: record.epoch <= epoch)

    def after_inline(self, sequence: int) -> OperatorError | None:
        """What a push in naive mode raises: its failure, and those of what it pushed."""
        if not self._retirement.failures and self._is_clean:
            return None
        thread = threads.current_number()
        return self._claim(
            {}, lambda record: record.thread == thread and record.sequence >= sequence
        )

    def after_wait(self, first_signal: int, inbox: Causes) -> OperatorError | None:
        """What `wait` raises, given what its signals found on the variables."""
        with self._lock:
            self._absorb()
            found = [*_poison_found(first_signal)]
            due = self._due(inbox)
            candidates = [record for record, _ in found if record in due]
            if candidates:
                earliest = min(candidates, key=_in_push_order)
                return self._claim(inbox, lambda record: record is earliest)
            voiding = [record for record, is_empty in found if is_empty]
        if not voiding:
            return None
        earliest = min(voiding, key=_in_push_order)
        return earliest.error(earliest.cause)

    def take_unreported(self) -> OperatorError | None:
        return self._claim({}, self._unreported.__contains__)

    def _due(self, inbox: Causes) -> Causes:
        """The failures that a wait on this thread may raise."""
        return self._unreported | self._owed_to(threads.current_number()) | inbox

    def _owed_to(self, thread: int) -> Causes:
        pusher = threads.pusher(thread)
        return {} if pusher is None else self._owed.setdefault(pusher, {})

    def _claim(self, inbox: Causes, covers: Callable[[Record], bool]) -> OperatorError | None:
        with self._lock:
            self._absorb()
            claimed = {
                record: cause for record, cause in self._due(inbox).items() if covers(record)
            }
            thread = threads.current_number()
            for record in claimed:
                if record in self._unreported:
                    self._report(record)
                self._owed_to(thread).pop(record, None)
            self._is_clean = not (self._unreported or any(self._owed.values()))
        if not claimed:
            return None
        first, *others = (x.error(claimed[x]) for x in sorted(claimed, key=_in_push_order))
        first.others = others
        if others:
            first.add_note(f"{len(others)} more failed; see this error's .others")
        return first

    def _report(self, record: Record) -> None:
        cause = self._unreported[record]
        for causes in (self._owed_to(record.thread), *self.inboxes.copy().values()):
            causes[record] = cause
        record.close()
        del self._unreported[record]
        compiled.report(ctypes.byref(self._scheduler), record.address)

    def _absorb(self) -> None:
        """Make a record of each new failure. Interrupted, it carries on at its next call."""
        self._is_clean = False
        compiled.take_failures(ctypes.byref(self._scheduler), self._incoming)
        while self._incoming:
            address = self._incoming[-1]
            queue = self._pools.by_address[memory.view(Failure, address).queue]
            record = record_of(address) or Record(address, queue)
            if record_of(address) is None:
                compiled.describe(address, record)
            if self._incoming[-1:] == [address]:  # Or a finalizer has waited in the meantime.
                self._unreported[record] = record.cause
                self._incoming.pop()


def _in_push_order(record: Record) -> int:
    return record.sequence


def poison_list(address: int) -> Iterator[int]:
    """The addresses of the failures in a `Poison`."""
    while address:
        poison = memory.view(Poison, address)
        yield poison.failure
        address = poison.rest


def _poison_found(address: int) -> Iterator[tuple[Record, bool]]:
    """Each failure on each variable of a wait, and whether that variable has no value."""
    while address:
        signal = memory.view(Signal, address)
        for failure in poison_list(signal.poison):
            record = record_of(failure)
            assert record is not None  # A failure is announced before its variables are released.
            yield record, signal.is_empty
        address = signal.next
