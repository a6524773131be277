"""Admitting all the operators of a captured graph in one step.

Python lays the steps out, with repeated mentions merged. Their requests are linked in private and
join each variable's FIFO as one list, so the pusher and the workers do not fight over its lock.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    admission,
    arena,
    backlog,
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
    refusals,
    stalls,
    sync,
    variables,
)
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.state import (
    CALLABLE,
    FINISHED,
    READS,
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
from weftline.jit.lowlevel import Inline, Pointer, Struct, i32, i64, stack, stack_array, u8

# `replay` gives the first operator's number, or one of these.
RAISED, OUTDATED = -1, -2
_FULL = -3


class Model(Struct):
    """One step. It borrows its references."""

    operator: Inline[Operator]
    mentions: Pointer[Inline[Mention]]
    count: i64
    title: PyObject  # For the journal.
    is_root: bool  # No earlier step conflicts with it.
    built: Operator  # Its copy in the replay that holds the admission lock.


class Plan(Struct):
    steps: Pointer[Inline[Model]]
    count: i64
    placing: Pointer[i64]  # The steps' positions, in the order that their copies get memory.
    nbytes: i64
    has_callables: bool
    summary: Inline[Draft]  # Mentions each variable once, with its number of writes as the mode.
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
    elif not build_all(plan):
        outcome = RAISED
    else:
        occasion.epoch, occasion.epoch_number = epochs.join(state, parent, plan.count)
        backlog.add(state.backlog, plan.count, plan.nbytes)
        enqueue_all(plan, occasion, ready)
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
def build_all(plan: Plan) -> bool:
    """Operators that will run one after another lie side by side, where a processor prefetches."""
    for turn in range(plan.count):
        step = plan.steps[plan.placing[turn]]
        built = admission.copy(plan.summary.scheduler, step.operator, step.mentions, step.count, 0)
        if built is None:
            unbuild(plan, turn)
            return False
        step.built = built
    return True


@function
def unbuild(plan: Plan, count: i64) -> None:
    for turn in range(count):
        operator = plan.steps[plan.placing[turn]].built
        operator.stage.store(FINISHED, "relaxed")
        arena.give_back(plan.summary.scheduler.admission.arena, operator)


@function
def enqueue_all(plan: Plan, occasion: Occasion, ready: Chain) -> None:
    roots = stack(Chain)  # Held back until the end, so that they become ready in their order.
    for position in range(plan.count):
        operator = plan.steps[position].built
        complete(operator, occasion, position)
        admission.number(plan.summary.scheduler, operator)
        if occasion.is_journaled:
            journal.note_push(operator, plan.steps[position].title)
        for each in range(operator.request_count):
            add_to_ring(operators.requests_of(operator)[each])
        if plan.steps[position].is_root:
            operator.waiting.store(operator.request_count + 1, "relaxed")
            operators.append(roots, operator)
    for position in range(plan.summary.count):
        mention = plan.summary.mentions[position]
        last, mention.variable.mention = cast(Request, mention.variable.mention), None
        first, last.next = cast(Request, last.next), None
        variables.request_in_turn(first, last, i32(mention.mode), ready)
    while roots.first is not None:
        variables.count_down(cast(Operator, operators.pop(roots)), ready)


@function
def add_to_ring(request: Request) -> None:
    """The variable's `mention` is the last of the ring."""
    last, request.variable.mention = request.variable.mention, request
    if last is None:
        request.next = request
    else:
        request.next, last.next = last.next, request


@function
def complete(operator: Operator, occasion: Occasion, position: i64) -> None:
    """Give a copy of a step references of its own, and what the occasion adds."""
    reclaim.retain_origin(operator.origin)
    reclaim.retain(operator.arguments)
    reclaim.retain(operator.converted)
    for each in range(operator.request_count):
        py.Py_IncRef(py.carrier_of(operators.requests_of(operator)[each].variable))
    operator.owner, operator.origin.thread = occasion.group, occasion.thread
    operator.epoch, operator.epoch_number = occasion.epoch, occasion.epoch_number
    operator.tuning = occasion.tuning or operator.tuning
    if operator.kind >= CALLABLE:
        operator.context = py.retain(cast(PyObject, occasion.context))
    if occasion.has_probes:
        probe = py.PyTuple_GetItem(occasion.probes, position)
        if probe is not operator.queue.crew.scheduler.runtime.known.none:
            probes.adopt(operator, probe)
