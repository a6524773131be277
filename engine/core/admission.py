"""Turning a draft into an operator, with a place in the engine's order and its variables' FIFOs."""

from __future__ import annotations

from weftline.engine.core import (
    arena,
    backlog,
    drafts,
    epochs,
    journal,
    operators,
    owners,
    probes,
    refusals,
    stalls,
    sync,
    variables,
)
from weftline.engine.core.drafts import Draft, Mention
from weftline.engine.core.state import (
    FRESH,
    IMPLIED,
    SPLIT,
    WAITER,
    Operator,
    Queue,
    Scheduler,
    Variable,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Pointer, Struct, i32, i64, sizeof, u64

ADMITTED, REFUSED, SEALED = range(3)
UNUSABLE, FULL = range(3, 5)  # Only `try_admit` gives these.


class Receipt(Struct):
    ready: Operator | None  # Set if the caller has to dispatch it. Otherwise it may be gone.
    is_admitted: bool
    sequence: i64
    changes: i64  # Of the backlog, if that was full.


@function
def admit(draft: Draft, receipt: Receipt) -> i64:
    """All or nothing. If REFUSED an exception is set, and if SEALED the queue has been replaced."""
    scheduler = draft.scheduler
    while claim_variables(draft):
        parent = operators.current(scheduler)
        sync.acquire(scheduler.admission.lock)
        outcome = try_admit(draft, parent, receipt)
        sync.release(scheduler.admission.lock)
        if outcome == REFUSED:
            py.PyErr_NoMemory()
        if outcome < UNUSABLE:
            return outcome
        if not refuse_deleted(draft):
            break
        if outcome == FULL and not stalls.await_change(scheduler, receipt.changes):
            break
    return REFUSED


@function
def try_admit(draft: Draft, parent: Operator | None, receipt: Receipt) -> i64:
    scheduler, admission, model = draft.scheduler, draft.scheduler.admission, draft.operator
    if model.queue.crew.is_sealed:
        return SEALED
    if not is_usable(draft):
        return UNUSABLE
    if not (backlog.make_room(admission.backlog, 1, model.nbytes) or is_exempt(draft)):
        receipt.changes = admission.backlog.changes.load("relaxed")
        return FULL
    operator = build(scheduler, model, draft.mentions, draft.count, draft.frame_words)
    if operator is None:
        return REFUSED

    if draft.frame_words:
        operator.payload = operators.requests_of(operator) + draft.count
        py.memcpy(operator.payload, draft.frame, draft.frame_words * sizeof(i64))
    for position in range(draft.count if draft.deletes else 0):
        draft.mentions[position].variable.is_deleted.store(1, "relaxed")
    if draft.probe is not None:
        probes.adopt(operator, draft.probe)
    promise = owners.promise_of(operator)
    if promise is not None:
        owners.open_promise(promise, operator)
    backlog.add(admission.backlog, 1, model.nbytes)
    operator.epoch, operator.epoch_number = epochs.join(admission, parent, 1)
    receipt.is_admitted, receipt.sequence = True, admission.sequence
    admission.sequence += 1
    shuffle(scheduler, operator)
    if draft.title is not None:
        journal.note_push(operator, draft.title)
    if request_all(operator):
        receipt.ready, operator.ticket = operator, FRESH
    return ADMITTED


@function
def is_exempt(draft: Draft) -> bool:
    is_inline = draft.operator.queue.crew.is_inline
    return draft.deletes or is_inline or stalls.is_exempt(draft.scheduler)


@function
def shuffle(scheduler: Scheduler, operator: Operator) -> None:
    admission = scheduler.admission
    if scheduler.is_shuffled:  # Knuth's generator for MMIX, whose top bits are the good ones.
        admission.shuffle = admission.shuffle * 6364136223846793005 + 1442695040888963407
        operator.priority = i32(u64(admission.shuffle) >> 34)


@function
def claim_variables(draft: Draft) -> bool:
    """Make this engine their owner. None is claimed if one is deleted, or another engine's."""
    scheduler, unowned, position = draft.scheduler, False, 0
    while position < draft.count:
        variable = draft.mentions[position].variable
        owner = variable.engine.load("acquire")
        if owner == scheduler.identity:
            position += 1
        elif owner == SPLIT:
            if not drafts.replace_by_parts(draft, position):
                return False
        elif disown(scheduler, variable):
            unowned, position = True, position + 1
        else:
            return False
    if unowned and not refuse_deleted(draft):
        return False
    for position in range(draft.count if unowned else 0):
        variable = draft.mentions[position].variable
        while variable.engine.load("acquire") != scheduler.identity:
            if variable.engine.load("acquire") == SPLIT:  # Just now. Admission will notice.
                break
            if not disown(scheduler, variable):
                return False
            variable.engine.compare_exchange(0, scheduler.identity, "acq_rel")
    return True


@function
def disown(scheduler: Scheduler, variable: Variable) -> bool:
    """Python frees a variable from an engine that has closed, and raises for any other."""
    if variable.engine.load("acquire") == 0:
        return True
    return py.succeeded(py.call(scheduler.runtime.adopt, scheduler.engine, py.carrier_of(variable)))


@function
def is_usable(draft: Draft) -> bool:
    """Whether its variables are this engine's, whole and not deleted. Final under the lock."""
    for position in range(draft.count):
        variable = draft.mentions[position].variable
        is_ours = variable.engine.load("relaxed") == draft.scheduler.identity
        if not is_ours or variable.is_deleted.load("relaxed"):
            return False
    return True


@function
def refuse_deleted(draft: Draft) -> bool:
    """Gives True if none is."""
    deleted, runtime = find_deleted(draft), draft.scheduler.runtime
    return deleted is None or refusals.refuse(runtime, refusals.DELETED, py.carrier_of(deleted))


@function
def find_deleted(draft: Draft) -> Variable | None:
    for position in range(draft.count):
        if draft.mentions[position].variable.is_deleted.load("relaxed"):
            return draft.mentions[position].variable
    return None


@function
def build(
    scheduler: Scheduler,
    model: Operator,
    mentions: Pointer[Inline[Mention]],
    count: i64,
    words: i64,
) -> Operator | None:
    """A copy of `model` with its requests. The caller holds the admission lock."""
    size = operators.size_for(count, words)
    operator = arena.allocate(scheduler.admission.arena, size) if size < 2**31 else None
    if operator is None:
        return None
    py.memcpy(operator, model, sizeof(Operator))
    operator.size, operator.request_count = i32(size), i32(count)
    operator.sequence = scheduler.admission.sequence
    operator.waiting.store(i32(count), "relaxed")
    for position in range(count):
        request, mention = operators.requests_of(operator)[position], mentions[position]
        request.next, request.operator = None, operator
        request.variable, request.mode = mention.variable, mention.mode
    if count > 1:
        merge_repeats(operator)
    return operator


@function
def merge_repeats(operator: Operator) -> None:
    """A variable that is named twice would wait for itself. Its first request speaks for all."""
    requests = operators.requests_of(operator)
    for position in range(operator.request_count):
        request = requests[position]
        first = request.variable.mention
        if first is None:
            request.variable.mention = request
        else:
            first.mode |= 0 if request.mode & IMPLIED else request.mode
            request.mode = 0
    for position in range(operator.request_count):
        requests[position].variable.mention = None


@function
def request_all(operator: Operator) -> bool:
    """Gives whether it is ready. If not, whoever grants its last request dispatches it."""
    count, granted = operator.request_count, i32(0)
    for position in range(count):
        request = operators.requests_of(operator)[position]
        granted += request.mode == 0 or variables.request(request)
    if granted == count and operator.kind != WAITER:  # That may have readers to wait for.
        return True
    return granted != 0 and operator.waiting.fetch_add(-granted, "acq_rel") == granted


@function
def seal(queue: Queue) -> None:
    """Every push to the queue has either been admitted when this returns, or will be rerouted."""
    lock = queue.crew.scheduler.admission.lock
    sync.acquire(lock)
    queue.crew.is_sealed = True
    sync.release(lock)
