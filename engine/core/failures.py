"""Deciding whether an operator may run, recording its failure, and marking what it wrote."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import poison, sync
from weftline.engine.core.operators import requests_of
from weftline.engine.core.state import (
    COMPLETED,
    FAILED,
    READS,
    SKIPPED,
    WRITES,
    Failure,
    Operator,
    Origin,
    Poison,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import sizeof


@function
def may_run(operator: Operator) -> bool:
    if operator.runs_always or not operator.is_tainted.load("relaxed"):
        return True
    inherited = poison_on(operator)
    poison.drop(inherited)
    if inherited is not None:
        operator.outcome = SKIPPED
    return inherited is None and missing_input(operator) is None


@function
def poison_on(operator: Operator) -> Poison | None:
    """A new reference to the failures that stand between an operator and its variables."""
    found: Poison | None = None
    for position in range(operator.request_count):
        variable = requests_of(operator)[position].variable
        both = poison.union(found, variable.poison.load("relaxed"), operator.sequence)
        poison.drop(found)
        found = both
    return found


@function
def missing_input(operator: Operator) -> Failure | None:
    """Why a variable that the operator reads has no value."""
    for position in range(operator.request_count):
        request = requests_of(operator)[position]
        marks = request.variable.poison.load("relaxed")
        if request.mode & READS and request.variable.is_empty and marks is not None:
            return poison.earliest(marks)
    return None


@function
def create(operator: Operator) -> Failure:
    """The caller fills in the cause, and hands the failure to `settle`."""
    failure = cast(Failure, sync.allocate(sizeof(Failure)))
    failure.references.store(1, "relaxed")  # The scheduler's, until it is reported.
    failure.reported_at.store(sync.FOREVER, "relaxed")
    failure.sequence, failure.epoch = operator.sequence, operator.epoch.number
    failure.queue, failure.worker = operator.queue, operator.worker
    failure.runtime, failure.time = operator.queue.crew.scheduler.runtime, sync.time_of_day()
    # Moving the references needs no GIL.
    py.memcpy(failure.origin, operator.origin, sizeof(Origin))
    py.memset(operator.origin, 0, sizeof(Origin))
    return failure


@function
def settle(operator: Operator, failure: Failure | None) -> None:
    """Record how an operator ended, in itself and the variables that it still holds for writing."""
    marks: Poison | None = None
    if operator.is_tainted.load("relaxed"):
        marks = poison_on(operator)
        missing = missing_input(operator)
        if missing is not None and marks is None and failure is None:
            failure = create(operator)
            failure.inherited = missing
            missing.references.fetch_add(1, "relaxed")
    if failure is not None:
        operator.outcome, marks = FAILED, poison.prepend(failure, marks)
    elif operator.outcome != SKIPPED:
        operator.outcome = COMPLETED

    voided = mark_writes(operator, marks)
    each = marks
    while each is not None:
        if operator.outcome == SKIPPED:
            each.failure.skipped.fetch_add(1, "relaxed")
        if voided:
            each.failure.voided.store(1, "relaxed")
        each = each.rest
    if failure is not None:
        announce(operator, failure)
    poison.drop(marks)


@function
def mark_writes(operator: Operator, marks: Poison | None) -> bool:
    """Gives whether that left an `empty` variable without a value."""
    voided = False
    for position in range(operator.request_count):
        request = requests_of(operator)[position]
        variable = request.variable
        if not request.mode & WRITES:
            continue
        old = variable.poison.load("relaxed")
        if operator.outcome == COMPLETED:
            variable.version.store(variable.version.load("relaxed") + 1, "relaxed")
            variable.is_empty &= request.mode & READS != 0 and old is not None
        if old is not marks and not variable.is_immune:
            variable.poison.store(poison.retain(marks), "release")
            poison.drop(old)
        voided |= variable.is_empty and not variable.is_immune
    return voided


@function
def announce(operator: Operator, failure: Failure) -> None:
    """This precedes the release of the operator's variables, so whoever waits finds it."""
    failures = operator.queue.crew.scheduler.retirement.failures
    failure.next = failures.load("relaxed")
    while not failures.compare_exchange(failure.next, failure, "release"):
        failure.next = failures.load("relaxed")
