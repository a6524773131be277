"""Turning a draft into an operator, with a place in the engine's order and its variables' FIFOs."""

from __future__ import annotations

from weftline.engine.core import arena, epochs, operators, refusals, sync, variables
from weftline.engine.core.drafts import Draft, Mention
from weftline.engine.core.state import (
    IMPLIED,
    SIZE_STEP,
    Operator,
    Queue,
    Request,
    Scheduler,
    Variable,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Pointer, Struct, i32, i64, sizeof

ADMITTED, REFUSED, SEALED = range(3)


class Receipt(Struct):
    ready: Operator | None  # Set if the caller has to dispatch it. Otherwise it may be gone.
    sequence: i64


@function
def admit(draft: Draft, receipt: Receipt) -> i64:
    """All or nothing. If REFUSED an exception is set, and if SEALED the queue has been replaced."""
    scheduler, admission = draft.scheduler, draft.scheduler.admission
    if not claim_variables(draft):
        return REFUSED
    parent = operators.current(scheduler)
    sync.acquire(admission.lock)
    deleted, sealed = find_deleted(draft), draft.operator.queue.crew.is_sealed
    operator = None
    if deleted is None and not sealed:
        operator = build(scheduler, draft.operator, draft.mentions, draft.count, draft.frame_words)
    if operator is not None:
        if draft.frame_words:
            operator.payload = operators.requests_of(operator) + draft.count
            py.memcpy(operator.payload, draft.frame, draft.frame_words * sizeof(i64))
        for position in range(draft.count if draft.deletes else 0):
            draft.mentions[position].variable.is_deleted.store(1, "relaxed")
        receipt.sequence = operator.sequence
        admission.sequence += 1
        operator.epoch = epochs.join(admission, parent)
        receipt.ready = operator if request_all(operator) else None
    sync.release(admission.lock)

    if operator is not None:
        return ADMITTED
    if sealed:
        return SEALED
    if deleted is None:
        py.PyErr_NoMemory()
    else:
        refusals.refuse(scheduler.runtime, refusals.DELETED, py.carrier_of(deleted))
    return REFUSED


@function
def claim_variables(draft: Draft) -> bool:
    """Make this engine their owner. None is claimed if one is deleted, or another engine's."""
    scheduler, unowned = draft.scheduler, False
    for position in range(draft.count):
        variable = draft.mentions[position].variable
        if variable.engine.load("acquire") != scheduler.identity:
            unowned = True
            if not disown(scheduler, variable):
                return False
    deleted = find_deleted(draft) if unowned else None
    if deleted is not None:
        return refusals.refuse(scheduler.runtime, refusals.DELETED, py.carrier_of(deleted))
    for position in range(draft.count if unowned else 0):
        variable = draft.mentions[position].variable
        while variable.engine.load("acquire") != scheduler.identity:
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
    size = sizeof(Operator) + count * sizeof(Request) + words * sizeof(i64)
    size += -size % SIZE_STEP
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
    if granted == count:
        return True
    return granted != 0 and operator.waiting.fetch_add(-granted, "acq_rel") == granted


@function
def seal(queue: Queue) -> None:
    """Every push to the queue has either been admitted when this returns, or will be rerouted."""
    lock = queue.crew.scheduler.admission.lock
    sync.acquire(lock)
    queue.crew.is_sealed = True
    sync.release(lock)
