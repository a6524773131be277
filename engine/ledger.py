"""Which failures are still to be raised, and to whom.

The first wait that meets a failure reports it, which lifts its poison. Others may yet be told:

    who                          how it is kept for them       unless
    threads that were waiting    the bulletin                  a `waitall`, if an operator caught it
    the thread that pushed it    `_owed`                       its owner has raised it
    its owner                    the group or Future itself    a wait in the group's block raised it
    owners that it skipped       the core's `Owner.blame`      the same

`waitall` passes over a failure for as long as its owner listens.

Ctrl-C, or a finalizer that waits, can cut in anywhere here. So every step may be repeated, and a
failure is reported only once its error is on the way: an interrupt then has that as its context.
Loops run over `dict(...)` snapshots; `dict.copy` can itself be corrupted by a finalizer.
"""

from __future__ import annotations

import bisect
import contextvars
import ctypes
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

from weftline.engine import compiled, threads, workers
from weftline.engine.core.handover import deallocate_handle
from weftline.engine.core.state import Failure, Handle, Poison, Signal
from weftline.engine.core.sync import FOREVER
from weftline.engine.errors import CancelledError, EngineError, OperatorError
from weftline.engine.pools import Pools
from weftline.engine.records import Parts, Record, cause_of
from weftline.jit import memory
from weftline.jit.locks import RLock

FailureHandle = compiled.carrier(Handle, deallocate_handle)


class Owner(Protocol):
    def _own(self, record: Record, evidence: Evidence) -> None:
        """One of its operators has failed. This may be said twice."""

    def _listener(self) -> Owner | None:
        """Who will raise its failures now, if not `waitall`."""


open_group: contextvars.ContextVar[Any] = contextvars.ContextVar("weftline.group")
"""The innermost `Group` that this context has entered. It hears of what waits here raise."""


class Evidence:
    """The part of a failure that may lead to the user's objects. Who may raise it holds this."""

    __slots__ = ("__weakref__", "_borrower", "_cause", "_twin", "handle", "owner")

    def __init__(self, record: Record, cause: BaseException, handle: object, owner: Owner | None):
        self._cause: BaseException | None = cause
        self._borrower: Callable[[], Any] | None = None
        self._twin, self.owner = record.twin, owner
        self.handle = handle  # Keeps the core's failure, and so its count of skipped operators.

    @property
    def cause(self) -> BaseException:
        if (cause := self._cause) is not None:
            return cause
        borrower = self._borrower and self._borrower()
        return self._twin() if borrower is None else borrower._cause

    def lend(self, future: Any) -> None:
        """The traceback may lead to the Future, which could then never be dropped."""
        self._borrower, self._cause = weakref.ref(future), None

    def take_back(self, cause: BaseException) -> None:
        self._cause = cause

    def listener(self) -> Owner | None:
        return None if self.owner is None else self.owner._listener()


Failures = dict[Record, Evidence]

Bulletin: TypeAlias = "list[tuple[Record, Evidence, Bulletin]]"
"""Empty until a failure is reported. Then it holds that, and the bulletin for the next.

A wait keeps the latest one from its start, and so can reach all that was reported since. What no
wait can reach is freed.
"""

Box: TypeAlias = list[Bulletin]
"""A wait empties its box before it raises, or a kept traceback would keep every later failure."""

_NEWS_BEFORE = operator.itemgetter(0)


class Ledger:
    def __init__(self, scheduler: Any, pools: Pools) -> None:
        self._scheduler = ctypes.addressof(scheduler)
        self._retirement, self._mail = scheduler.retirement, scheduler.mail
        self._pools = pools
        self.lock = RLock()
        self._incoming: dict[object, tuple[Any, ...]] = {}
        self._unreported: Failures = {}
        self._owed: dict[int, Failures] = {}  # By the number of the thread.
        self.owners: set[int] = set()  # Addresses of groups that have yet to look at their blame.
        self.bulletin: Box = [[]]  # The latest. The core reads this.
        self._identity = scheduler.identity
        self._for_foreign_waits: list[tuple[int, Bulletin]] = []  # With the news before a report.
        scheduler.bulletin = id(self.bulletin)

    def bulletin_at(self, news: int) -> Box:
        """For a wait that could not keep the one from its start, for want of the GIL."""
        with self.lock:
            kept = self._for_foreign_waits
            at = bisect.bisect_left(kept, news, key=_NEWS_BEFORE)
            held = [kept[at][1] if at < len(kept) else self.bulletin[0]]
            if self._retirement.foreign_waits == 1:
                self._for_foreign_waits = []
            return held

    def _keep_for_foreign_waits(self) -> None:
        """Before a report. Waits that overlap without end must not keep every failure."""
        news, kept = self._retirement.news, []
        if self._retirement.foreign_waits:
            waiting = (x for x in threads.foreign_callers() if x.waits_in == self._identity)
            oldest = min((caller.news for caller in waiting), default=news)
            kept = self._for_foreign_waits
            del kept[: bisect.bisect_left(kept, oldest, key=_NEWS_BEFORE)]
            kept.append((news, self.bulletin[0]))
        self._for_foreign_waits = kept

    def news_if_clear(self) -> int:
        """The core's count of news, or -1 if some failure is still due to anyone."""
        with self.lock:
            return -1 if self._has_any() else int(self._retirement.news)

    def raise_drained(self, epoch: int, held: Box) -> None:
        """For `waitall`, which has waited for this epoch."""

        def covers(record: Record, evidence: Evidence) -> bool:
            if record.was_caught and record not in self._owed.get(threads.current_number(), {}):
                return False
            return record.epoch <= epoch and not (evidence.listener() or record.is_claimed)

        if self._has_any() or held[0]:
            self._raise_where(covers, held)

    def raise_pushed(self, sequence: int) -> None:
        """For a push in naive mode: its failure and those of what it pushed, unless a Future's."""

        def covers(record: Record, evidence: Evidence) -> bool:
            is_ours = record.thread == threads.current_number() and record.sequence >= sequence
            return is_ours and not getattr(evidence.listener(), "_is_promise", False)

        if self._has_any():
            self._raise_where(covers, [])

    def raise_unreported(self) -> None:
        self._raise_where(lambda record, _: record in self._unreported, [])

    def has_unreported(self) -> bool:
        return bool(self._unreported)

    def raise_found(self, first_signal: int, held: Box) -> None:
        """For `wait`, given what its signals found on the variables."""
        with self.lock:
            self.absorb()
            found = sorted(_poison_found(first_signal), key=lambda pair: pair[0].sequence)
            raise_all(_first_due([record for record, _ in found], self._due(held)))
        for record, has_no_value in found:
            if has_no_value:
                _tell_groups(record)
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

    def _raise_where(self, covers: Callable[[Record, Evidence], bool], held: Box) -> None:
        with self.lock:
            self.absorb()
            raise_all(_covered(self._due(held), covers))
            self._tidy_owed()

    def report(self, record: Record, evidence: Evidence, by: Owner | None) -> None:
        """The calling thread is being told of a failure, by this owner or by a plain wait."""
        with self.lock:
            if record in self._unreported:
                self._owed.setdefault(record.thread, {})[record] = evidence
                self._keep_for_foreign_waits()
                compiled.report(self._scheduler, record.address)
                following: Bulletin = []
                self.bulletin[0].append((record, evidence, following))
                self.bulletin[0] = following
                record.remember(evidence.cause, bool(self.owners or self._mail.open_promises))
                self._unreported.pop(record, None)
                record.was_caught = workers.is_in_operator()
            self._owed.get(threads.current_number(), {}).pop(record, None)
            if by is not None and by is evidence.listener():
                record.is_claimed = True
                self._owed.get(record.thread, {}).pop(record, None)
            self._tidy_owed()
        _tell_groups(record)

    def _tidy_owed(self) -> None:
        for thread, failures in dict(self._owed).items():
            if not (failures and threads.is_live_pusher(thread)):
                self._owed.pop(thread, None)

    def absorb(self) -> None:
        """Make a record of each new failure. An owner does this before it lets itself be freed."""
        if self._retirement.failures or self._incoming:
            with self.lock:
                self._absorb()

    def _absorb(self) -> None:
        while self._retirement.failures:
            compiled.take_failure(self._scheduler, self._incoming)
        for handle, held in dict(self._incoming).items():
            self._enter(handle, Parts(*held))
            self._incoming.pop(handle, None)

    def _enter(self, handle: object, parts: Parts) -> None:
        address = memory.payload(Handle, handle).failure
        failure = memory.view(Failure, address)
        owner: Owner | None = memory.carrier_at(failure.owner)
        cause, crew = cause_of(failure, parts), self._pools.by_address[failure.queue]
        try:
            record = Record(failure, parts, cause, crew)
        except Exception:  # An exception's class can misbehave in any of its attributes.
            record = Record(failure, parts, EngineError(type(cause).__name__), crew)
        record.ledger = weakref.ref(self)
        record = compiled.attach_record(address, record)
        if failure.reported_at == FOREVER:
            evidence = self._unreported.setdefault(record, Evidence(record, cause, handle, owner))
            record.evidence = weakref.ref(evidence)
            if owner is not None:
                owner._own(record, evidence)
        failure.owner = 0  # A finalizer may have cut in here, and the owner be gone on return.


def raise_all(failures: Failures, by: Owner | None = None) -> None:
    """Raise these as one error, if there are any, and so report them."""
    if failures:
        try:
            raise combined(failures)
        except EngineError:
            report_all(failures, by)
            raise


def report_all(failures: Failures, by: Owner | None) -> None:
    for record, evidence in failures.items():
        record.ledger().report(record, evidence, by)


def _tell_groups(record: Record) -> None:
    if group := open_group.get(None):
        group._hear(record)


def _first_due(records: list[Record], due: tuple[Failures, ...]) -> Failures:
    for record in records:
        for failures in due:
            if evidence := failures.get(record):
                return {record: evidence}
    return {}


def _covered(due: tuple[Failures, ...], covers: Callable[[Record, Evidence], bool]) -> Failures:
    pairs = (pair for failures in due for pair in dict(failures).items())
    return {record: evidence for record, evidence in pairs if covers(record, evidence)}


def _reported_since(held: Box) -> Failures:
    failures, unread = {}, [*held.pop()] if held else []
    while unread:
        record, evidence, following = unread.pop()
        failures[record] = evidence
        unread += following
    return failures


def combined(failures: Failures) -> OperatorError | CancelledError:
    """In push order, except that a real failure leads. All cancellations make one error."""
    in_order = sorted(failures, key=lambda record: record.sequence)
    cancelled = [record for record in in_order if record.cancelled]
    errors = [
        record.cancellation(sum(each.cancelled for each in cancelled))
        if record.cancelled
        else record.error(failures[record].cause)
        for record in in_order
        if not record.cancelled or record is cancelled[0]
    ]
    first = next((error for error in errors if isinstance(error, OperatorError)), None)
    if first is None:
        return errors[0]
    first.others = [error for error in errors if error is not first]
    if first.others:
        first.add_note(f"{len(first.others)} more failed; see this error's .others")
    return first


def blamed(owner: Any) -> Failures:
    """The failures that skipped members of an owner. It is over, and they have been absorbed."""
    records = (memory.object_at(failure.record) for failure in poison_list(owner._state.blame))
    return {x: x.evidence() or Evidence(x, x.cause, owner, None) for x in filter(None, records)}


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
