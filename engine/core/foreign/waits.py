"""`wait` and `waitall`, for C.

A thread of C's waits without the GIL, and asks Python afterwards only if a failure may be its to
report. It cannot hold the ledger's bulletin from its start, as other waits do. So it counts itself
in `foreign_waits`, for which the ledger keeps bulletins, and notes in the roster the `news` by
which to find its own. Python's threads use Python's waits, which see to Ctrl-C and to waits inside
operators.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import drafts, epochs, pacing, reclaim, signals, sync, waits
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.foreign import mentions, roster, visits
from weftline.engine.core.foreign.state import OK, TIMED_OUT, Caller, Error, Table, Variables
from weftline.engine.core.push import scheduler_of
from weftline.engine.core.state import EXCLUDES, READS, Scheduler, Signal
from weftline.engine.core.sync import FOREVER, SECOND
from weftline.jit import function
from weftline.jit.lowlevel import Inline, f64, i32, i64, stack, stack_array, text

_LONGEST_TIMEOUT = 1e9  # Seconds.


@function
def wait(
    table: Table,
    variables: Variables | None,
    count: i64,
    write: i32,
    timeout: f64,
    error: Error | None,
) -> i32:
    if not mentions.are_valid(variables, count):
        return visits.refuse(error, text("a variable is NULL, or the count is wrong"))
    scheduler, draft, first = scheduler_of(table.engine), stack(Draft), stack(Signal)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    mentions.begin(draft, count)
    mentions.add(draft, variables, count, EXCLUDES if write else READS)
    words, status, is_queued = stack_array(i64, 4), i32(OK), False
    if is_plain(scheduler):
        caller = enter(table, scheduler)
        is_queued = mentions.claim(draft) and waits.queue_waiters(draft, first)
        if is_queued:
            status = await_all(scheduler, first.next, timeout, error)
        if is_queued and status == OK and has_poison(first.next):
            words[0], words[1] = caller.news.load("relaxed"), cast(i64, first.next)
            status = visits.ask(table, text("conclude_wait"), words, error)
        leave(caller, scheduler)
    if not is_queued:
        words[0], words[1] = cast(i64, variables), count
        words[2], words[3] = write, in_nanoseconds(timeout)
        status = visits.ask(table, text("wait"), words, error)
    signals.drop_chain(first.next)
    mentions.end(draft)
    return status


@function
def waitall(table: Table, timeout: f64, error: Error | None) -> i32:
    scheduler, words = scheduler_of(table.engine), stack_array(i64, 2)
    if not is_plain(scheduler):
        words[0] = in_nanoseconds(timeout)
        return visits.ask(table, text("waitall"), words, error)
    retirement, drained = scheduler.retirement, signals.create()
    caller = enter(table, scheduler)
    words[0] = news = caller.news.load("relaxed")
    words[1] = epochs.close(scheduler.admission, drained)
    status = await_all(scheduler, drained, timeout, error)
    signals.drop(drained)
    # In this order, since a failure leaves the stack only after the news has grown.
    is_clear = retirement.failures.load("acquire") is None
    is_clear = is_clear and retirement.news.load("seq_cst") == news
    if status == OK and not (is_clear and table.clear_at.load("acquire") == news):
        status = visits.ask(table, text("conclude_waitall"), words, error)
    leave(caller, scheduler)
    return status


@function
def is_plain(scheduler: Scheduler) -> bool:
    is_special = scheduler.is_closed or scheduler.is_shuffled or scheduler.has_inline_queues
    return not (is_special or visits.is_pythons())


@function
def enter(table: Table, scheduler: Scheduler) -> Caller:
    caller = roster.own_entry(table.roster, roster.number_thread(table))
    caller.news.store(0, "relaxed")  # Until it knows, the ledger must keep everything.
    caller.waits_in.store(scheduler.identity, "release")
    scheduler.retirement.foreign_waits.fetch_add(1, "seq_cst")
    caller.news.store(scheduler.retirement.news.load("seq_cst"), "relaxed")
    return caller


@function
def leave(caller: Caller, scheduler: Scheduler) -> None:
    caller.waits_in.store(0, "release")
    scheduler.retirement.foreign_waits.fetch_add(-1, "release")


@function
def in_nanoseconds(timeout: f64) -> i64:
    return i64(timeout * SECOND) if 0 <= timeout < _LONGEST_TIMEOUT else FOREVER


@function
def await_all(
    scheduler: Scheduler, signal: Signal | None, timeout: f64, error: Error | None
) -> i32:
    duration = in_nanoseconds(timeout)
    deadline = FOREVER if duration == FOREVER else sync.now() + duration
    pacing.note_wait(scheduler)
    while signal is not None:
        signals.spin(signal, deadline, None)
        while not signals.has_fired(signal):
            if sync.now() >= deadline:
                visits.refuse(error, text("timed out; `engine.pending()` says what is unfinished"))
                return i32(TIMED_OUT)
            signals.sleep(signal, min(deadline, sync.now() + 3600 * SECOND))
        signal = signal.next
    reclaim.collect_borrowers(scheduler)
    return i32(OK)


@function
def has_poison(signal: Signal | None) -> bool:
    while signal is not None and signal.poison is None:
        signal = signal.next
    return signal is not None
