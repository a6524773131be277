"""Admitting all the operators of a captured graph in one step.

Python lays the steps out in bundles, with repeated mentions merged. The requests of their copies
are linked in private and join each variable's FIFO as one list, so the pusher and the workers do
not fight over its lock.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    admission,
    backlog,
    bundles,
    contexts,
    drafts,
    epochs,
    journal,
    operators,
    origins,
    owners,
    parking,
    probes,
    reclaim,
    references,
    refusals,
    stalls,
    sync,
    variables,
)
from weftline.engine.core.bundles import Bundle
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.state import (
    CALLABLE,
    READS,
    SIZE_STEP,
    Chain,
    Epoch,
    Operator,
    Owner,
    Queue,
    Request,
    Scheduler,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import (
    Inline,
    Pointer,
    Struct,
    i32,
    i64,
    prefetch,
    sizeof,
    stack,
    stack_array,
    u8,
)

# `replay` gives the first operator's number, or one of these.
RAISED, OUTDATED = -1, -2
_FULL = -3


class Model(Struct):
    """One step, for the journal."""

    operator: Operator
    title: PyObject


class Line(Struct):
    """The requests for one variable, linked in their order."""

    first: Request
    last: Request


class Plan(Struct):
    """All its operators are originals. They borrow their references, and are numbered from 0."""

    steps: Pointer[Inline[Model]]
    count: i64
    bundles: Pointer[Bundle]
    bundle_count: i64
    # No earlier step conflicts with these. Each has one extra in `waiting`, for `enqueue_all`.
    roots: Pointer[Operator]
    root_count: i64
    nbytes: i64
    has_callables: bool
    summary: Inline[Draft]  # Mentions each variable once, with its number of writes as the mode.
    lines: Pointer[Inline[Line]]  # In the same order.
    queues: Pointer[Queue]
    queue_count: i64


class Occasion(Struct):
    """What differs from one replay to the next. It borrows its objects."""

    group: Owner | None
    epoch: Epoch
    epoch_number: i32
    context: Maybe
    probes: PyObject  # A tuple with a probe or `None` for each step, or an empty one.
    has_probes: bool
    is_journaled: bool
    thread: i32
    tuning: u8
    changes: i64  # Of the backlog, if that was full.


@function
def claim(scheduler: Scheduler, wanted: PyObject) -> None:
    """Make a tuple of Vars the engine's, or set the exception that a push would."""
    draft = stack(Draft)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    if drafts.add_vars(draft, wanted, READS) and admission.claim_variables(draft):
        admission.refuse_deleted(draft)
    drafts.end(draft, False)


@function
def replay(plan: Plan, observers: PyObject) -> i64:
    """All or none. If OUTDATED, a queue was sealed or a variable needs Python's attention."""
    scheduler, occasion = plan.summary.scheduler, stack(Occasion)
    runtime, forced = scheduler.runtime, py.value_of(scheduler.runtime.forced_tuning)
    occasion.probes, occasion.thread = observers, origins.number_thread(runtime)
    if occasion.thread == 0 or not refusals.is_spared(runtime, False):
        return RAISED
    occasion.has_probes = py.PyTuple_Size(observers) != 0
    occasion.is_journaled = journal.is_wanted(runtime)
    occasion.tuning = u8(0 if forced is None else py.as_integer(forced))
    if plan.has_callables:
        occasion.context = contexts.snapshot(scheduler)
        if occasion.context is None:
            return RAISED
    occasion.group = owners.join_group(runtime, plan.count)
    outcome = admit(plan, occasion) if owners.introduce(occasion.group, scheduler) else RAISED
    while outcome == _FULL:
        may_retry = stalls.await_change(scheduler, occasion.changes)
        outcome = admit(plan, occasion) if may_retry else RAISED
    if outcome < 0 and occasion.group is not None:
        owners.leave_one(occasion.group, plan.count)
    py.Py_DecRef(occasion.context)
    return outcome


@function
def admit(plan: Plan, occasion: Occasion) -> i64:
    scheduler, ready = plan.summary.scheduler, stack(Chain)
    state, parent = scheduler.admission, operators.current(scheduler)
    is_limited = not (plan.queues[0].crew.is_inline or stalls.is_exempt(scheduler))
    reclaim.collect(scheduler)
    sync.acquire(state.lock)
    outcome = state.sequence
    if not is_current(plan):
        outcome = OUTDATED
    elif is_limited and not backlog.make_room(state.backlog, plan.count, plan.nbytes):
        outcome, occasion.changes = _FULL, state.backlog.changes.load("relaxed")
    elif not reserve_all(plan):
        outcome = RAISED
    else:
        occasion.epoch, occasion.epoch_number = epochs.join(state, parent, plan.count)
        backlog.add(state.backlog, plan.count, plan.nbytes)
        copy_all(plan, occasion)
        enqueue_all(plan, ready)
    sync.release(state.lock)
    parking.publish_all(ready)
    if outcome == RAISED:
        py.PyErr_NoMemory()
    return outcome


@function
def is_current(plan: Plan) -> bool:
    for position in range(plan.queue_count):
        if plan.queues[position].crew.is_sealed:
            return False
    return admission.is_usable(plan.summary)


@function
def reserve_all(plan: Plan) -> bool:
    memory = plan.summary.scheduler.admission.arena
    for position in range(plan.bundle_count):
        if not bundles.reserve(memory, plan.bundles[position]):
            for earlier in range(position):
                bundles.give_back(memory, plan.bundles[earlier].latest)
            return False
    return True


@function
def copy_all(plan: Plan, occasion: Occasion) -> None:
    """In one pass through memory, which it only writes: a worker's core probably has it."""
    scheduler = plan.summary.scheduler
    for position in range(plan.bundle_count):
        bundle, offset = plan.bundles[position], sizeof(Bundle)
        ahead = cast(Pointer[u8], plan.bundles[min(position + 1, plan.bundle_count - 1)].latest)
        while offset < bundle.size:
            original = bundles.member(bundle, offset // SIZE_STEP)
            for line in range(offset, offset + original.size, SIZE_STEP):
                prefetch(ahead + line)
            copy(scheduler, original, occasion)
            offset += original.size
    scheduler.admission.sequence += plan.count
    for position in range(plan.count if occasion.is_journaled else 0):
        step = plan.steps[position]
        journal.note_push(bundles.copy_of(step.operator), step.title)


@function
def copy(scheduler: Scheduler, original: Operator, occasion: Occasion) -> None:
    """Give the copy references of its own, and what the occasion adds."""
    operator = bundles.copy_of(original)
    py.memcpy(operator, original, sizeof(Operator))
    references.retain_origin(original.origin)
    references.retain(original.arguments)
    references.retain(original.converted)
    for each in range(original.request_count):
        request = operators.requests_of(operator)[each]
        model = operators.requests_of(original)[each]
        request.next = None if model.next is None else bundles.copy_of_request(model.next)
        request.operator, request.variable, request.mode = operator, model.variable, model.mode
        if references.counts_variables(original):
            py.Py_IncRef(py.carrier_of(model.variable))
    operator.sequence = scheduler.admission.sequence + original.sequence
    operator.other = None if original.other is None else bundles.copy_of(original.other)
    admission.shuffle(scheduler, operator)
    operator.owner, operator.origin.thread = occasion.group, occasion.thread
    operator.epoch, operator.epoch_number = occasion.epoch, occasion.epoch_number
    operator.tuning = occasion.tuning or original.tuning
    if original.kind >= CALLABLE:
        operator.context = py.retain(cast(PyObject, occasion.context))
    if occasion.has_probes:
        probe = py.PyTuple_GetItem(occasion.probes, original.sequence)
        if probe is not scheduler.runtime.known.none:
            probes.adopt(operator, probe)


@function
def enqueue_all(plan: Plan, ready: Chain) -> None:
    """The roots are held back until the end, so that they become ready in their order."""
    for position in range(plan.summary.count):
        line, writes = plan.lines[position], i32(plan.summary.mentions[position].mode)
        first, last = bundles.copy_of_request(line.first), bundles.copy_of_request(line.last)
        variables.request_in_turn(first, last, writes, ready)
    for position in range(plan.root_count):
        variables.count_down(bundles.copy_of(plan.roots[position]), ready)
