"""Dropping the Python references of operators that have ended.

A worker that runs kernels never takes the GIL, so it only puts operators on a stack. That is
emptied by pushers now and then, by every wait, and by a janitor thread if neither comes along.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    arena,
    backlog,
    bundles,
    contexts,
    leftovers,
    operators,
    references,
    sync,
)
from weftline.engine.core.state import (
    BORROWERS_STACK,
    BORROWS,
    FINISHED,
    HINT_DISTANCE,
    RETIRED_STACKS,
    WAITER,
    WORKERS_STACKS,
    Admission,
    Operator,
    Retired,
    Runtime,
    Scheduler,
    Worker,
)
from weftline.engine.core.sync import MILLISECOND
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import IS_FREE_THREADED
from weftline.jit.lowlevel import i64, prefetch

_WATCHING, _PARKED, _DISMISSED = range(3)

COLLECT_EVERY = 64  # Retirements. Collecting takes a cache line from the kernels' workers.

_JANITOR_DELAY = 20 * MILLISECOND
_PATIENCE = 200 * MILLISECOND  # For another reclaimer, which may be in a finalizer that blocks.
_SLABS_KEPT_WHILE_BUSY = 64
_SLABS_KEPT_WHILE_IDLE = 1


@function
def stack_for(scheduler: Scheduler, operator: Operator) -> Retired:
    borrows = operator.references == BORROWS
    number = BORROWERS_STACK if borrows else operator.worker % WORKERS_STACKS
    return scheduler.retirement.stacks[number]


@function
def leave_hint(operator: Operator, worker: Worker) -> None:
    """Point `other` at an operator that the worker ended earlier. That may be gone by now.

    A reclaimer only prefetches it. Following `next` alone, it would wait out a miss at each step.
    """
    if not bundles.follows(operator, worker.recent[worker.turn]):  # Or it may replace that one.
        worker.turn = (worker.turn + 1) % HINT_DISTANCE
    operator.other, worker.recent[worker.turn] = worker.recent[worker.turn], operator


@function
def retire(scheduler: Scheduler, operator: Operator) -> None:
    retirement, retired = scheduler.retirement, stack_for(scheduler, operator)
    if operator.place != 0 and bundles.replace_top(retired, operator):
        return
    top = retired.top
    earlier = operator.next = top.load("relaxed")
    while not top.compare_exchange(earlier, operator, "seq_cst"):
        earlier = operator.next = top.load("relaxed")
    # The janitor says that it is parking and then looks at the stack; this does the reverse. Both
    # are sequentially consistent, so at least one of them sees the other.
    parked = earlier is None and retirement.janitor_state.load("seq_cst") == _PARKED
    if parked and retirement.janitor_state.compare_exchange(_PARKED, _WATCHING, "seq_cst"):
        sync.unpark(retirement.janitor_parker)


@function
def has_retired(scheduler: Scheduler) -> bool:
    found = False
    for number in range(RETIRED_STACKS):
        found |= scheduler.retirement.stacks[number].top.load("seq_cst") is not None
    return found


@function
def collect(scheduler: Scheduler) -> None:
    """Needs the GIL, and no lock may be held: finalizers run here."""
    for number in range(RETIRED_STACKS):
        retired = scheduler.retirement.stacks[number]
        if retired.top.load("acquire") is not None:
            collect_from(scheduler, retired)
    free_failures(scheduler.runtime)


@function
def collect_from(scheduler: Scheduler, retired: Retired) -> None:
    admission = scheduler.admission
    admission.reclaimers.fetch_add(1, "relaxed")
    outer = sync.swap_thread_local(scheduler.runtime.collecting_key, scheduler)
    contexts.forget(scheduler)
    operator = retired.top.exchange(None, "acq_rel")
    operators.prefetch_shared(operator)
    outwait_census(scheduler)
    while operator is not None:
        operator = collect_some(admission, operator)
    sync.swap_thread_local(scheduler.runtime.collecting_key, outer)
    admission.reclaimers.fetch_add(-1, "release")


@function
def collect_borrowers(scheduler: Scheduler) -> None:
    """Needs no GIL."""
    admission, retired = scheduler.admission, scheduler.retirement.stacks[BORROWERS_STACK]
    admission.reclaimers.fetch_add(1, "relaxed")
    operator = retired.top.exchange(None, "acq_rel")
    while operator is not None:
        operator = collect_some(admission, operator)
    admission.reclaimers.fetch_add(-1, "release")


@function
def collect_some(admission: Admission, first: Operator) -> Operator | None:
    """Few enough to stay in the cache from one pass to the next. Gives the rest."""
    rest: Operator | None = first
    count = 0
    while rest is not None and count < COLLECT_EVERY:
        prefetch_whole(rest.next)
        prefetch_whole(rest.other)
        attempts = 0
        while rest.stage.load("acquire") != FINISHED:
            attempts = sync.back_off(attempts)
        if rest.place != 0:
            bundles.prefetch_header(rest)
        rest, count = rest.next, count + 1

    ended = first
    for _ in range(count):
        drop_references(ended)
        ended = cast(Operator, ended.next)

    sync.acquire(admission.lock)
    for _ in range(count):
        ended, first = first, cast(Operator, first.next)
        count_out(admission, ended)
    sync.release(admission.lock)
    return rest


@function
def drop_references(ended: Operator) -> None:
    """With those of any that it stands for. Its own go last, since they keep the originals."""
    places = bundles.replaced_by(ended)
    while places != 0:
        original, places = bundles.take_original(ended, places)
        references.drop_origin(original.origin)
        references.drop(original.arguments)
    references.drop_all(ended)


@function
def count_out(admission: Admission, ended: Operator) -> None:
    is_counted, outcome, nbytes, others = ended.kind < WAITER, ended.outcome, ended.nbytes, 0
    if ended.place == 0:
        arena.give_back(admission.arena, ended)
    else:
        others = bundles.leave(admission.arena, ended)
    if is_counted:
        admission.ended[outcome] += 1 + others  # It stands only for those that ended as it did.
        backlog.remove(admission.backlog, 1 + others, nbytes)


@function
def prefetch_whole(operator: Operator | None) -> None:
    prefetch(operator)
    operators.prefetch_shared(operator)


@function
def outwait_census(scheduler: Scheduler) -> None:
    """One may have seen an operator just before it ENDED, and be about to use its objects."""
    if IS_FREE_THREADED:  # Otherwise it holds the GIL throughout.
        sync.acquire(scheduler.admission.lock)
        sync.release(scheduler.admission.lock)


@function
def collect_all(scheduler: Scheduler, deadline: i64) -> None:
    """Also waits for what other threads are in the middle of collecting."""
    collect(scheduler)
    contexts.forget(scheduler)  # A refused push may have left one.
    outwait_census(scheduler)  # The caller may be about to free a group.
    reclaimers = scheduler.admission.reclaimers
    if reclaimers.load("acquire") == 0 or py.PyThread_tss_get(scheduler.runtime.collecting_key):
        return  # A finalizer that waits must not wait for the collection that is running it.
    thread, attempts = py.PyEval_SaveThread(), 0
    give_up = min(sync.now() + _PATIENCE, deadline)
    while reclaimers.load("acquire") != 0 and sync.now() < give_up:
        attempts = sync.back_off(attempts)
    py.PyEval_RestoreThread(thread)


@function
def free_failures(runtime: Runtime) -> None:
    if runtime.dead_failures.load("relaxed") is not None:
        failure = runtime.dead_failures.exchange(None, "acquire")
        while failure is not None:
            dead, failure = failure, failure.next
            py.Py_DecRef(dead.record)
            py.free(dead.message)
            py.free(dead)


@function
def trim(scheduler: Scheduler, slabs_allowed: i64) -> None:
    sync.acquire(scheduler.admission.lock)
    slabs = arena.rewind(scheduler.admission.arena, slabs_allowed)
    sync.release(scheduler.admission.lock)
    arena.free_slabs(slabs)


@function
def trim_after_drain(scheduler: Scheduler) -> None:
    trim(scheduler, _SLABS_KEPT_WHILE_BUSY)


@function
def serve_as_janitor(scheduler: Scheduler) -> None:
    """Called with the GIL. Returns when dismissed."""
    retirement = scheduler.retirement
    state, parker = retirement.janitor_state, retirement.janitor_parker
    thread, changes = py.PyEval_SaveThread(), 0
    while state.load("seq_cst") != _DISMISSED:
        sync.park_for(parker, _JANITOR_DELAY)
        earlier, changes = changes, scheduler.admission.backlog.changes.load("relaxed")
        if has_retired(scheduler):
            py.PyEval_RestoreThread(thread)
            collect(scheduler)
            thread = py.PyEval_SaveThread()
        elif changes != earlier:  # A gap between two bursts, so the memory may be wanted again.
            leftovers.rouse_from_janitor(scheduler, thread)
        elif state.compare_exchange(_WATCHING, _PARKED, "seq_cst"):
            trim(scheduler, _SLABS_KEPT_WHILE_IDLE)
            leftovers.rouse_from_janitor(scheduler, thread)
            missed = has_retired(scheduler)
            if not (missed and state.compare_exchange(_PARKED, _WATCHING, "seq_cst")):
                sync.park(parker)
    py.PyEval_RestoreThread(thread)


@function
def dismiss_janitor(scheduler: Scheduler) -> None:
    """One that is watching notices within its delay."""
    if scheduler.retirement.janitor_state.exchange(_DISMISSED, "seq_cst") == _PARKED:
        sync.unpark(scheduler.retirement.janitor_parker)
