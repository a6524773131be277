"""Deciding whether an operator may run, recording its failure, and marking what it wrote."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import owners, poison, sync
from weftline.engine.core.operators import requests_of
from weftline.engine.core.state import (
    BORROWS,
    CANCELLED,
    COMPLETED,
    ENDED,
    FAILED,
    LENDS,
    READS,
    SKIPPED,
    STARTED,
    UNSTARTED,
    WRITES,
    Failure,
    Operator,
    Origin,
    Poison,
    Scheduler,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import prefetch, sizeof


@function
def start(operator: Operator) -> bool:
    """Gives False if it was cancelled."""
    attempts = 0
    while not operator.stage.compare_exchange(UNSTARTED, STARTED, "acquire"):
        if operator.stage.load("acquire") == CANCELLED:
            return False
        attempts = sync.back_off(attempts)  # A canceller is making up its mind.
    promise = owners.promise_of(operator)
    if promise is not None:
        promise.has_started.store(1, "relaxed")
    return True


@function
def may_run(operator: Operator) -> bool:
    if not start(operator):
        return False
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
    failure = allocate(operator)
    name_after(failure, operator)
    failure.borrows_origin = operator.references == BORROWS
    if not failure.borrows_origin:
        operator.references = LENDS  # Counting references would need the GIL.
    return failure


@function
def allocate(operator: Operator) -> Failure:
    failure = cast(Failure, sync.allocate(sizeof(Failure)))
    failure.references.store(1, "relaxed")  # The scheduler's, and then Python's.
    failure.reported_at.store(sync.FOREVER, "relaxed")
    failure.owner, failure.epoch = operator.owner, operator.epoch.number
    failure.runtime, failure.time = operator.queue.crew.scheduler.runtime, sync.time_of_day()
    return failure


@function
def name_after(failure: Failure, operator: Operator) -> None:
    failure.sequence, failure.queue = operator.sequence, operator.queue
    py.memcpy(failure.origin, operator.origin, sizeof(Origin))


@function
def settle(operator: Operator, failure: Failure | None) -> None:
    """Record how an operator ended, in itself and the variables that it still holds for writing."""
    was_cancelled = operator.stage.load("relaxed") == CANCELLED
    operator.stage.store(ENDED, "relaxed")
    marks: Poison | None = None
    if operator.is_tainted.load("relaxed"):
        marks = poison_on(operator)
        missing = missing_input(operator)
        if missing is not None and marks is None and failure is None and not was_cancelled:
            failure = create(operator)
            failure.inherited = missing
            missing.references.fetch_add(1, "relaxed")
    if was_cancelled:
        cancellation = cast(Failure, operator.entry)
        operator.outcome, marks = FAILED, poison.add(cancellation, marks, operator.sequence)
        poison.drop_failure(cancellation)
    elif failure is not None:
        failure.worker = operator.worker
        operator.outcome, marks = FAILED, poison.prepend(failure, marks)
    elif operator.outcome != SKIPPED:
        operator.outcome = COMPLETED
    elif operator.owner is not None:
        owners.blame(operator.owner, marks, operator.sequence)

    voided = mark_writes(operator, marks)
    each = marks
    while each is not None:
        if operator.outcome == SKIPPED:
            each.failure.skipped.fetch_add(1, "relaxed")
        if voided:
            each.failure.voided.store(1, "relaxed")
        each = each.rest
    if failure is not None:
        announce(operator.queue.crew.scheduler, failure)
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
        prefetch(variable.poison)  # Or the line would come twice: to be read, and to be written.
        old = variable.poison.load("relaxed")
        if operator.outcome == COMPLETED:
            variable.version.store(variable.version.load("relaxed") + 1, "relaxed")
            variable.is_empty &= request.mode & READS != 0 and old is not None
        if old is not marks and not variable.is_immune:
            # A variable without a value blames even lifted failures, so it must get no strays.
            exact = variable.is_empty
            new = poison.only_applying(marks, operator.sequence) if exact else poison.retain(marks)
            poison.put_on(variable, new)
            poison.drop(old)
        if variable.is_empty and not variable.is_immune:
            promise = owners.promise_of(operator)  # A Future holds its own cause.
            voided |= promise is None or variable is not promise.variable
    return voided


@function
def pass_on(bridge: Operator) -> None:
    """Give the parts the poison of the whole. If any of that had no value, they have none."""
    marks, lack = poison_on(bridge), None
    for position in range(bridge.request_count):
        variable = requests_of(bridge)[position].variable
        if lack is None and variable.is_empty:
            lack = poison.retain(variable.poison.load("relaxed"))
    mark_writes(bridge, marks)
    for position in range(0 if lack is None else bridge.request_count):
        variable = requests_of(bridge)[position].variable
        if not variable.is_immune and variable.poison.load("relaxed") is None:
            variable.is_empty = True
            poison.put_on(variable, poison.retain(lack))
    poison.drop(lack)
    poison.drop(marks)


@function
def announce(scheduler: Scheduler, failure: Failure) -> None:
    """This precedes the release of the operator's variables, so whoever waits finds it."""
    failures = scheduler.retirement.failures
    failure.next = failures.load("relaxed")
    while not failures.compare_exchange(failure.next, failure, "release"):
        failure.next = failures.load("relaxed")
