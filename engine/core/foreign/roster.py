"""The threads of C's that have pushed or waited, so that the ledger keeps nothing for others.

The list only grows, and a thread that ends leaves its entry to the next. So it needs no lock, and
Python can walk it at any time.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from weftline.engine.core import operators, sync
from weftline.engine.core.foreign.state import Caller, Roster, Table
from weftline.engine.core.state import FIRST_FOREIGN_THREAD
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, extern, i32, i64, sizeof, stack_array


# fmt: off
@extern
def pthread_key_create(key: Pointer[i64], at_end: Callable[[Caller], None]) -> i32: ...
@extern
def pthread_getspecific(key: i64) -> Caller | None: ...
@extern
def pthread_setspecific(key: i64, caller: Caller) -> i32: ...
# fmt: on


@function
def prepare(roster: Roster) -> i32:
    """Gives an error number, or 0. Python's thread-locals do not say when a thread ends."""
    key = stack_array(i64, 1)
    status = pthread_key_create(key, vacate)
    roster.key = key[0]
    return status


@function
def vacate(caller: Caller) -> None:
    caller.number.store(0, "release")


@function
def number_thread(table: Table) -> i32:
    """For a thread that may not take the GIL. Python would forget it after each visit anyway."""
    runtime = table.runtime
    if operators.thread_number(runtime) == 0:
        count = runtime.foreign_threads.fetch_add(1, "relaxed")
        number = FIRST_FOREIGN_THREAD + count % FIRST_FOREIGN_THREAD
        sync.swap_thread_local(runtime.thread_key, cast(object, number))
        own_entry(table.roster, number).number.store(number, "release")
    return i32(operators.thread_number(runtime))


@function
def own_entry(roster: Roster, number: i64) -> Caller:
    caller = pthread_getspecific(roster.key)
    if caller is not None:
        return caller
    taken = take_entry(roster, number)
    pthread_setspecific(roster.key, taken)
    return taken


@function
def take_entry(roster: Roster, number: i64) -> Caller:
    caller = roster.first.load("acquire")
    while caller is not None:
        if caller.number.compare_exchange(0, number, "acq_rel"):
            return caller
        caller = caller.next
    added = cast(Caller, sync.allocate(sizeof(Caller)))
    added.number.store(number, "relaxed")
    added.next = roster.first.load("acquire")
    while not roster.first.compare_exchange(added.next, added, "acq_rel"):
        added.next = roster.first.load("acquire")
    return added
