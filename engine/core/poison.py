"""Failures, and the sets of them that poison variables.

Reporting a failure changes no variable. It stamps the failure with the next sequence number, and
each operator compares that with its own. So whether an operator is skipped depends on when it was
pushed, never on when it runs.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import sync
from weftline.engine.core.state import Failure, Poison, Variable
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import i64, sizeof, stack


@function
def applies(failure: Failure, sequence: i64) -> bool:
    return sequence < failure.reported_at.load("relaxed")


@function
def retain(poison: Poison | None) -> Poison | None:
    if poison is not None:
        poison.references.fetch_add(1, "relaxed")
    return poison


@function
def drop(poison: Poison | None) -> None:
    while poison is not None and poison.references.fetch_add(-1, "acq_rel") == 1:
        dead, poison = poison, poison.rest
        drop_failure(dead.failure)
        py.free(dead)


@function
def drop_failure(failure: Failure) -> None:
    if failure.references.fetch_add(-1, "acq_rel") == 1:
        dead = failure.runtime.dead_failures
        failure.next = dead.load("relaxed")
        while not dead.compare_exchange(failure.next, failure, "release"):
            failure.next = dead.load("relaxed")


@function
def prepend(failure: Failure, rest: Poison | None) -> Poison:
    """Takes over the caller's reference to `rest`."""
    failure.references.fetch_add(1, "relaxed")
    poison = cast(Poison, sync.allocate(sizeof(Poison)))
    poison.references.store(1, "relaxed")
    poison.failure, poison.rest = failure, rest
    return poison


@function
def put_on(variable: Variable, poison: Poison | None) -> None:
    """Takes over the caller's reference, and leaves it that of the old poison."""
    variable.was_poisoned.store(1, "relaxed")
    variable.poison.store(poison, "release")


@function
def from_first_applying(poison: Poison | None, sequence: i64) -> Poison | None:
    while poison is not None and not applies(poison.failure, sequence):
        poison = poison.rest
    return poison


@function
def union(a: Poison | None, b: Poison | None, sequence: i64) -> Poison | None:
    """A new reference to both sets as one. It is None unless some failure applies to `sequence`."""
    start = last = stack(Poison)
    while True:
        a, b = from_first_applying(a, sequence), from_first_applying(b, sequence)
        if a is None or b is None or a is b:
            last.rest = retain(b if a is None else a)
            return start.rest
        latest = a.failure if a.failure.sequence > b.failure.sequence else b.failure
        a = a.rest if a.failure is latest else a
        b = b.rest if b.failure is latest else b
        last.rest = added = prepend(latest, None)
        last = added


@function
def add(failure: Failure, poison: Poison | None, sequence: i64) -> Poison | None:
    """Like `prepend`, for a failure that need not be the latest, or new to the set."""
    alone = prepend(failure, None)
    both = union(alone, poison, sequence)
    drop(alone)
    drop(poison)
    return both


@function
def only_applying(poison: Poison | None, sequence: i64) -> Poison | None:
    """A copy without the lifted failures that a shared tail may still hold."""
    start = last = stack(Poison)
    poison = from_first_applying(poison, sequence)
    while poison is not None:
        last.rest = added = prepend(poison.failure, None)
        last, poison = added, from_first_applying(poison.rest, sequence)
    return start.rest


@function
def earliest(poison: Poison) -> Failure:
    while poison.rest is not None:
        poison = poison.rest
    return poison.failure
