"""Dependency resolution. A variable grants its requests in order: readers together, a writer alone.

An operator is ready when all its requests are granted. Since every push queues all its requests
before the next push queues any, the earliest unfinished operator is always ready.

A waiter's request has a place in the FIFO but is never a holder, so it holds nothing back.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import operators, poison, sync
from weftline.engine.core.state import (
    EXCLUDES,
    GPU_KERNEL,
    SPLIT,
    WATCHES,
    WRITES,
    Chain,
    Operator,
    Request,
    Signal,
    Variable,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import i32, prefetch, u8

_MOST_BEQUESTS = 255  # In a row, for `Variable.bequests` is a byte.


@function
def request(wanted: Request) -> bool:
    """Join the FIFO. Gives whether the request was granted at once."""
    variable = wanted.variable
    sync.acquire(variable.lock)
    count_write(variable, wanted, 1)
    variable.writes_pushed += wanted.mode & WRITES != 0
    granted = variable.first.load("relaxed") is None and try_grant(variable, wanted)
    if not granted:
        enqueue(variable, wanted, wanted)
    sync.release(variable.lock)
    if granted:
        note_poison(wanted)
    return granted


@function
def request_in_turn(first: Request, last: Request, writes: i32, ready: Chain) -> None:
    """Join the FIFO with a whole list, and add the operators that this makes ready to the chain."""
    variable = first.variable
    sync.acquire(variable.lock)
    variable.pending_writes.store(variable.pending_writes.load("relaxed") + writes, "release")
    variable.writes_pushed += writes
    enqueue(variable, first, last)
    grant_and_unlock(variable, ready)


@function
def enqueue(variable: Variable, first: Request, last: Request) -> None:
    """Add a list to the FIFO, under the lock."""
    earlier = variable.last.load("relaxed")
    if earlier is None:
        variable.first.store(first, "release")
    else:
        earlier.next = first
    variable.last.store(last, "release")


@function
def release(held: Request, ready: Chain) -> None:
    """Give a variable up, and add the operators that this makes ready to the chain."""
    variable, writes = held.variable, i32(1)
    if held.mode & EXCLUDES:
        heir = fetch_heir(variable)
        if heir is not None and bequeath(held, heir, ready):
            return
        writes, variable.bequests = writes + variable.bequests, u8(0)
    sync.acquire(variable.lock)
    count_write(variable, held, -writes)
    variable.holders = 0 if held.mode & EXCLUDES else variable.holders - 1
    if variable.watchers is not None:
        tell_watchers(variable, held.operator, ready)
    grant_and_unlock(variable, ready)


@function
def fetch_heir(variable: Variable) -> Request | None:
    """Wait for the next operator's memory now. Under the lock, a pusher would wait for it too.

    The caller holds the variable alone, so that operator cannot be granted it and go away.
    """
    heir = variable.first.load("acquire")
    if heir is not None:
        operators.prefetch_before(heir)
        heir.operator.waiting.load("relaxed")  # Unlike a prefetch, a load waits.
    return heir


@function
def bequeath(held: Request, heir: Request, ready: Chain) -> bool:
    """Pass a variable from one writer to the next without its lock, if a third request follows.

    Of all that the lock guards only `first` then changes, and never to or from None. While a
    writer holds the variable others neither follow `first` nor move it: they link at the far end.
    """
    variable, last = held.variable, held.variable.last.load("acquire")
    is_linked = last is not None and last is not heir  # The heir may be half way into the FIFO.
    are_writers = is_host_write(held) and is_host_write(heir)
    if not (is_linked and are_writers and variable.bequests < _MOST_BEQUESTS):
        return False
    variable.bequests += 1
    variable.first.store(heir.next, "release")
    operators.prefetch_before(cast(Request, heir.next))
    note_poison(heir)
    count_down(heir.operator, ready)
    return True


@function
def is_host_write(request: Request) -> bool:
    """A GPU's kernel may hold a variable that still has flights, and leaves it by other ways."""
    return request.mode & WRITES != 0 and request.operator.kind != GPU_KERNEL


@function
def grant_and_unlock(variable: Variable, ready: Chain) -> None:
    granted = waiting = variable.first.load("relaxed")
    while waiting is not None and try_grant(variable, waiting):
        waiting = waiting.next
    if waiting is not granted:  # Otherwise a writer may hold it, and `bequeath` may move `first`.
        variable.first.store(waiting, "release")
    if waiting is None:
        variable.last.store(None, "relaxed")
    sync.release(variable.lock)
    if waiting is not None:  # It will be wanted next, and behind a backlog it has gone cold.
        operators.prefetch_before(waiting)

    while granted is not None and granted is not waiting:
        note_poison(granted)
        # Once its count is down, another thread may run the operator and reuse its memory.
        operator, granted = granted.operator, granted.next
        count_down(operator, ready)


@function
def count_down(operator: Operator, ready: Chain) -> None:
    """The last to count has nobody to race with, and is spared the locked instruction."""
    if operator.waiting.load("acquire") == 1 or operator.waiting.fetch_add(-1, "acq_rel") == 1:
        operators.append(ready, operator)


@function
def try_grant(variable: Variable, wanted: Request) -> bool:
    # Behind a writer this must not look at `wanted`, which may have been bequeathed meanwhile.
    if variable.holders < 0 or (variable.is_flown and awaits_landing(variable, wanted)):
        return False
    excludes = wanted.mode & EXCLUDES != 0
    if wanted.mode & WATCHES:
        watch(variable, wanted.operator, excludes)
    elif excludes and variable.holders > 0:
        return False
    else:
        variable.holders = -1 if excludes else variable.holders + 1
    return True


@function
def awaits_landing(variable: Variable, wanted: Request) -> bool:
    """A GPU's kernel need not, since it can have its stream wait instead.

    But it must for a write on another card, whose failure would not stop its own. So while a write
    is in flight, all on the variable's list are on one card.
    """
    operator, latest = wanted.operator, variable.flights
    if operator.kind == GPU_KERNEL and (
        latest is None or latest.operator.origin.device is operator.origin.device
    ):
        return False
    return conflicts_with_flights(variable, wanted)


@function
def conflicts_with_flights(variable: Variable, wanted: Request) -> bool:
    """Given that it has some."""
    return variable.flying_writes != 0 or wanted.mode & (EXCLUDES | WATCHES) == EXCLUDES


@function
def watch(variable: Variable, waiter: Operator, awaits_readers: bool) -> None:
    """A waiter's turn has come. No writer holds the variable, so its poison is steady."""
    signal = cast(Signal, waiter.payload)
    signal.poison = poison.retain(variable.poison.load("relaxed"))
    signal.is_empty = variable.is_empty
    readers = variable.holders + variable.flying_reads if awaits_readers else 0
    if readers > 0:
        waiter.waiting.fetch_add(1, "relaxed")
        waiter.ticket, waiter.other, variable.watchers = readers, variable.watchers, waiter


@function
def tell_watchers(variable: Variable, reader: Operator, ready: Chain) -> None:
    waiter, variable.watchers = variable.watchers, None
    while waiter is not None:
        following = waiter.other
        waiter.ticket -= reader.sequence < waiter.sequence
        if waiter.ticket == 0:
            count_down(waiter, ready)
        else:
            waiter.other, variable.watchers = variable.watchers, waiter
        waiter = following


@function
def count_write(variable: Variable, changed: Request, change: i32) -> None:
    if changed.mode & WRITES:
        variable.pending_writes.store(variable.pending_writes.load("relaxed") + change, "release")


@function
def note_poison(granted: Request) -> None:
    """Done while the variable is in this core's cache, so that a clean operator need not look."""
    # A waiter does not hold the variable, so one that borrows it may have outlived it by now.
    if not granted.mode & WATCHES and granted.variable.poison.load("relaxed") is not None:
        granted.operator.is_tainted.store(1, "relaxed")


@function
def is_in_use(var: PyObject) -> bool:
    """Whether it has an operator, or poison that has not been lifted."""
    variable = cast(Variable, py.payload_of(var))
    if not sync.try_acquire(variable.lock):  # After a fork, waiting for it could take for ever.
        return True
    marks = variable.poison.load("relaxed") if variable.holders == 0 else None
    is_poisoned = poison.from_first_applying(marks, sync.FOREVER - 1) is not None
    in_use = variable.holders != 0 or variable.is_flown or is_poisoned
    sync.release(variable.lock)
    return in_use


@function
def split_unowned(var: PyObject) -> bool:
    """Gives False if an engine has claimed it. `bridges.py` splits those."""
    return cast(Variable, py.payload_of(var)).engine.compare_exchange(0, SPLIT, "acq_rel")


@function
def deallocate_var(var: PyObject) -> None:
    variable = cast(Variable, py.payload_of(var))
    prefetch(variable.lock)  # A worker had this line last, and the next Var will be written to it.
    if variable.was_poisoned.load("relaxed"):
        poison.drop(variable.poison.load("acquire"))
    py.free_carrier(var)
