"""Groups and promises: those who wait for some operators alone, and own their failures.

An owner counts its members. A group's are its unfinished operators and promises, and its block for
as long as that is open. A promise's is its one operator. Whoever takes the count to zero ends the
owner, and nothing can join it after that.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import mail, operators, poison, signals, sync
from weftline.engine.core.state import (
    COMPLETED,
    KEEPS_PROMISE,
    Activation,
    Failure,
    Letter,
    Operator,
    Owner,
    Poison,
    Runtime,
    Scheduler,
    Signal,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import i64


@function
def is_promise(owner: Owner) -> bool:
    return owner.scheduler is not None


@function
def promise_of(operator: Operator) -> Owner | None:
    owner = operator.owner
    return owner if owner is not None and is_promise(owner) else None


@function
def join_group(runtime: Runtime, members: i64) -> Owner | None:
    """Join the group that owns what the calling thread pushes now, if there is one."""
    if not runtime.has_groups:
        return None
    running, entered = operators.innermost(runtime), py.value_of(runtime.group)
    group = None if entered is None else cast(Owner, py.payload_of(entered))
    # A context is copied to operators and even threads, but a block belongs to who entered it.
    while group is not None:
        is_ours = group.thread == operators.thread_number(runtime) and group.host is running
        if is_ours and try_join(group, members):
            return group
        group = group.outer
    group = group_of(running)
    return group if group is not None and try_join(group, members) else None


@function
def group_of(running: Activation | None) -> Owner | None:
    owner = None if running is None else running.operator.owner
    return owner.group if owner is not None and is_promise(owner) else owner


@function
def try_join(group: Owner, members: i64) -> bool:
    while True:
        count = group.members.load("relaxed")
        if count == 0 or group.members.compare_exchange(count, count + members, "relaxed"):
            return count != 0


@function
def introduce(group: Owner | None, scheduler: Scheduler) -> bool:
    """A group must know each engine that it has operators in. If False, an exception is set."""
    if group is None or group.engine == scheduler.identity:
        return True
    meet = scheduler.runtime.meet_group
    return py.succeeded(py.call(meet, py.carrier_of(group), scheduler.engine))


@function
def close(group: Owner) -> None:
    """End a group's block. Doing so again changes nothing."""
    if group.thread != 0:
        group.thread = 0
        leave(group)


@function
def open_promise(promise: Owner, operator: Operator) -> None:
    """As its operator is admitted."""
    py.Py_IncRef(py.carrier_of(promise))
    promise.operator = operator
    promise.is_open.store(1, "relaxed")
    operator.queue.crew.scheduler.mail.open_promises.fetch_add(1, "relaxed")


@function
def close_promise(promise: Owner) -> None:
    """It has looked at its blame, or has none. Doing so again changes nothing."""
    if promise.is_open.exchange(0, "relaxed"):
        cast(Scheduler, promise.scheduler).mail.open_promises.fetch_add(-1, "relaxed")


@function
def observe(promise: Owner) -> None:
    """From here on it is either quiet for good, or sure to be delivered."""
    sync.acquire(promise.lock)
    promise.is_observed = True
    sync.release(promise.lock)


@function
def leave_after(operator: Operator, owner: Owner) -> None:
    if is_promise(owner) and operator.outcome == COMPLETED:
        close_promise(owner)
        sync.acquire(owner.lock)
        owner.is_quiet = i64(not owner.is_observed)
        sync.release(owner.lock)
        if owner.is_quiet:
            operator.references = KEEPS_PROMISE
    leave(owner)


@function
def leave(owner: Owner) -> None:
    """Needs no GIL. The owner may be gone afterwards."""
    following = leave_one(owner, 1)
    if following is not None:
        leave_one(following, 1)


@function
def leave_one(owner: Owner, members: i64) -> Owner | None:
    """Gives the group of a promise that this ended."""
    if owner.members.fetch_add(-members, "acq_rel") != members:
        return None
    scheduler, group = None if owner.is_quiet else owner.scheduler, owner.group
    sync.acquire(owner.lock)
    signal, owner.signals, owner.is_over = owner.signals, None, True
    sync.release(owner.lock)
    while signal is not None:
        fired, signal = signal, signal.next
        signals.fire(fired)
    if scheduler is not None:
        mail.post(scheduler.mail, cast(Letter, owner))
    return group


@function
def is_over(owner: Owner) -> bool:
    sync.acquire(owner.lock)
    over = owner.is_over
    sync.release(owner.lock)
    return over


@function
def watch(owner: Owner) -> Signal:
    """A signal for the owner's end."""
    signal = signals.create()
    signal.owner = owner
    sync.acquire(owner.lock)
    over, latest = owner.is_over, owner.signals
    while latest is not None and latest.references.load("acquire") == 1:  # Its wait gave up.
        abandoned, latest = latest, latest.next
        signals.drop(abandoned)
    if not over:
        signal.next, owner.signals = latest, signal
    sync.release(owner.lock)
    if over:
        signals.fire(signal)
    return signal


@function
def blame(owner: Owner, marks: Poison | None, sequence: i64) -> None:
    """Note the failures that skipped a member: all for a group, and the earliest for a promise."""
    group, earliest = owner.group if is_promise(owner) else owner, None
    marks = poison.from_first_applying(marks, sequence)
    while marks is not None:
        earliest, marks = marks.failure, poison.from_first_applying(marks.rest, sequence)
        if group is not None and earliest.last_blamed_by.load("relaxed") != group.identity:
            add_blame(group, earliest)
            earliest.last_blamed_by.store(group.identity, "relaxed")
    if earliest is not None and is_promise(owner):
        add_blame(owner, earliest)


@function
def add_blame(owner: Owner, failure: Failure) -> None:
    sync.acquire(owner.lock)
    owner.blame = poison.prepend(failure, owner.blame)
    sync.release(owner.lock)


@function
def deallocate_owner(carrier: PyObject) -> None:
    poison.drop(cast(Owner, py.payload_of(carrier)).blame)
    py.free_carrier(carrier)
