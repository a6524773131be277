"""What the cases read of the core's state, in order to check it."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import epochs, operators, parking, reclaim, signals
from weftline.engine.core.state import COMPLETED, SKIPPED, Operator, Owner
from weftline.jit import function
from weftline.jit.lowlevel import i64
from weftline.tools.explore.cases.rig import VARIABLES, Rig, variable_of
from weftline.tools.explore.model import threads


@function
def settle(rig: Rig) -> None:
    """Let the other threads finish, and check that the engine is then as idle as a new one."""
    threads.await_quiet()
    assert not parking.has_work(rig.queue), "lost wake-up: work is ready and every worker sleeps"
    assert rig.queue.searching.load("relaxed") == 0, "a parked worker counts as searching"
    for number in range(VARIABLES):
        variable = variable_of(rig, number)
        is_idle = variable.holders == 0 and variable.first.load("relaxed") is None
        assert is_idle, "a variable is never given up"
        assert variable.watchers is None, "a waiter is never answered"
        assert variable.pending_writes.load("relaxed") == 0, "a finished write counts as pending"
    assert not rig.queue.inbox.is_open.load("relaxed"), "an empty queue has an open inbox"
    drained = signals.create()
    epochs.close(rig.core.admission, drained)
    assert signals.has_fired(drained), "an epoch counts an operator that has ended"
    reclaim.collect(rig.core)
    assert count_unreclaimed(rig) == 0, "an operator was never retired"
    assert rig.core.admission.backlog.count == 0, "the backlog counts an operator that is gone"


@function
def running_sequence(rig: Rig) -> i64:
    """The calling operator's place in the order of pushes."""
    return cast(Operator, operators.current(rig.core)).sequence


@function
def count_unreclaimed(rig: Rig) -> i64:
    return rig.core.admission.arena.live


@function
def count_completed(rig: Rig) -> i64:
    """Of the operators that have been reclaimed, like the next."""
    return rig.core.admission.ended[COMPLETED]


@function
def count_skipped(rig: Rig) -> i64:
    return rig.core.admission.ended[SKIPPED]


@function
def count_cancelled(rig: Rig) -> i64:
    """By the failures that have been announced."""
    count, failure = 0, rig.core.retirement.failures.load("acquire")
    while failure is not None:
        count, failure = count + failure.cancelled, failure.next
    return count


@function
def count_failures_that_skipped(rig: Rig) -> i64:
    count, failure = 0, rig.core.retirement.failures.load("acquire")
    while failure is not None:
        count, failure = count + (failure.skipped.load("relaxed") > 0), failure.next
    return count


@function
def count_credits(rig: Rig) -> i64:
    """How often a blocked push ran out of patience. No other thread may be reclaiming."""
    admission = rig.core.admission
    return admission.backlog.changes.load("relaxed") - admission.ended[COMPLETED]


@function
def has_started(promise: Owner) -> bool:
    return promise.has_started.load("relaxed") != 0


@function
def has_blame(group: Owner) -> bool:
    """Whether it knows of a failure that skipped one of its operators."""
    return group.blame is not None


@function
def count_letters(rig: Rig) -> i64:
    """Those that have been taken from the mail."""
    return rig.letters_taken[0]
