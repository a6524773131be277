"""`push`, for C."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    admission,
    drafts,
    journal,
    operators,
    origins,
    owners,
    parking,
    reclaim,
    refusals,
    stalls,
    sync,
)
from weftline.engine.core.admission import Receipt
from weftline.engine.core.callees import WRITING
from weftline.engine.core.drafts import MENTIONS_ON_STACK, Draft, Mention
from weftline.engine.core.foreign import calls, mentions, roster, visits
from weftline.engine.core.foreign.state import OK, REFUSED, Call, Error, Function, Variables, Wish
from weftline.engine.core.foreign.visits import Visit
from weftline.engine.core.parameters import MOST_NBYTES, Parameters
from weftline.engine.core.push import push_draft, scheduler_of
from weftline.engine.core.state import (
    CALLABLE,
    FOREIGN,
    FOREIGN_ASYNCHRONOUS,
    READS,
    Queue,
    Scheduler,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Pointer, i32, i64, sizeof, stack, stack_array, text, u8


@function
def push(callee: Function | None, wish: Wish | None, error: Error | None) -> i32:
    if callee is None or wish is None:
        return visits.refuse(error, text("push needs a function and an operator, but got NULL"))
    receipt = stack(Receipt)
    if not (
        mentions.are_valid(wish.reads, wish.read_count)
        and mentions.are_valid(wish.writes, wish.write_count)
    ):
        status = visits.refuse(error, text("a variable is NULL, or a count is wrong"))
    elif not 0 <= wish.nbytes <= MOST_NBYTES:
        status = visits.refuse(error, text("nbytes must be from 0 to 2**48"))
    elif push_quickly(callee, wish, receipt):
        return i32(OK)
    else:
        status = push_through_python(callee, wish, receipt, error)
    if not receipt.is_admitted:
        calls.delete(callee, wish.payload)
    return status


@function
def describe(draft: Draft, callee: Function, wish: Wish, call: Call) -> None:
    operator = draft.operator
    operator.kind = u8(FOREIGN if callee.start is None else FOREIGN_ASYNCHRONOUS)
    operator.priority, operator.nbytes = wish.priority, wish.nbytes
    operator.runs_always = callee.runs_always
    call.function, call.payload = callee, wish.payload
    draft.frame, draft.frame_words = cast(Pointer[i64], call), sizeof(Call) // sizeof(i64)


@function
def push_quickly(callee: Function, wish: Wish, receipt: Receipt) -> bool:
    """Without the GIL. Gives False, with nothing queued, if Python is needed."""
    scheduler, queue = scheduler_of(callee.table.engine), callee.queue.load("acquire")
    if queue is None or not is_plain(scheduler, queue):
        return False
    draft = stack(Draft)
    drafts.begin(draft, scheduler, stack_array(Inline[Mention], MENTIONS_ON_STACK))
    describe(draft, callee, wish, stack(Call))
    model, origin = draft.operator, draft.operator.origin
    model.queue, model.lane = queue, callee.lane_number
    origin.callee, origin.device = py.carrier_of(callee), callee.device
    origin.thread = roster.number_thread(callee.table)
    mentions.begin(draft, wish.read_count + wish.write_count)
    mentions.add(draft, wish.reads, wish.read_count, READS)
    mentions.add(draft, wish.writes, wish.write_count, WRITING)
    is_admitted = mentions.claim(draft) and admit_for_group(draft, receipt)
    mentions.end(draft)
    if is_admitted and receipt.ready is not None:
        parking.publish(receipt.ready)
    if is_admitted and receipt.sequence % reclaim.COLLECT_EVERY == 0:
        reclaim.collect_borrowers(scheduler)
    return is_admitted


@function
def is_plain(scheduler: Scheduler, queue: Queue) -> bool:
    """Whether nothing that lives in Python has a say in the calling thread's push."""
    runtime = scheduler.runtime
    if queue.crew.scheduler is not scheduler or queue.crew.is_inline or scheduler.is_shuffled:
        return False
    if runtime.has_listeners or runtime.is_cancelling or journal.is_wanted(runtime):
        return False
    if py.PyGILState_Check():  # Then it costs nothing, and "Pushed at" has a line to name.
        return False
    running = operators.innermost(runtime)
    has_context = visits.is_pythons() and (running is None or running.operator.kind >= CALLABLE)
    return not (has_context and (runtime.has_groups or runtime.has_captures or runtime.has_scopes))


@function
def admit_for_group(draft: Draft, receipt: Receipt) -> bool:
    group = owners.group_of(operators.innermost(draft.scheduler.runtime))
    if group is None:
        return admit(draft, receipt)
    if group.engine != draft.scheduler.identity or not owners.try_join(group, 1):
        return False
    draft.operator.owner = group
    if admit(draft, receipt):
        return True
    owners.leave(group)
    return False


@function
def admit(draft: Draft, receipt: Receipt) -> bool:
    scheduler, parent = draft.scheduler, operators.current(draft.scheduler)
    while True:
        sync.acquire(scheduler.admission.lock)
        outcome = admission.try_admit(draft, parent, receipt)
        sync.release(scheduler.admission.lock)
        if outcome != admission.FULL:
            return outcome == admission.ADMITTED
        started = sync.now()
        reclaim.collect_borrowers(scheduler)
        while not stalls.has_changed(scheduler, receipt.changes, started):
            stalls.doze(scheduler, receipt.changes, started)
            reclaim.collect_borrowers(scheduler)


@function
def push_through_python(callee: Function, wish: Wish, receipt: Receipt, error: Error | None) -> i32:
    table, visit, draft, given = callee.table, stack(Visit), stack(Draft), stack(Parameters)
    if not visits.begin(table, visit, error):
        return i32(REFUSED)
    drafts.begin(draft, scheduler_of(table.engine), stack_array(Inline[Mention], MENTIONS_ON_STACK))
    describe(draft, callee, wish, stack(Call))
    draft.operator.origin.callee = py.retain(py.carrier_of(callee))
    given.device, given.lane = callee.device, callee.lane
    if not (
        refusals.is_not_capturing(table.runtime)
        and add_counted(draft, wish.reads, wish.read_count, READS)
        and add_counted(draft, wish.writes, wish.write_count, WRITING)
        and origins.note(table.runtime, draft.operator.origin, False)
    ):
        drafts.end(draft, False)
        return visits.end(table, visit, None, error)
    result = push_draft(draft, given, None, receipt)
    if receipt.is_admitted:
        callee.queue.store(draft.operator.queue, "release")
    return visits.end(table, visit, result, error)


@function
def add_counted(draft: Draft, variables: Variables | None, count: i64, mode: i64) -> bool:
    for position in range(count):
        if not drafts.add_var(draft, py.carrier_of(cast(Variables, variables)[position]), mode):
            return False
    return True
