"""The loops in which workers live, and the pusher's stand-in for one in naive mode.

A loop gives True if its thread stepped down for a returning worker, and False if it was dismissed.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import (
    blocking,
    forkjoin,
    gangs,
    leftovers,
    operators,
    pacing,
    parking,
    placement,
    queues,
    reclaim,
    running,
    signals,
    sync,
    tuning,
)
from weftline.engine.core.state import (
    ASYNCHRONOUS,
    CALLABLE,
    RESUMPTION,
    ForeignCall,
    Operator,
    Queue,
    Region,
    Runtime,
    Signal,
    Worker,
)
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Context, run_serially
from weftline.jit.lowlevel import i16, i64, stack

_LOOK_FOR_LEFTOVERS_EVERY = 50 * sync.MILLISECOND


@function
def serve_native(worker: Worker) -> bool:
    """Runs without the GIL, and takes it only for `probes.py`."""
    context = stack(Context)
    context.runner_state = worker
    context.runner = tuning.run_loop
    py.fegetenv(worker.float_mode)
    worker.parker = sync.new_parker()
    while True:
        operator, region, seat = parking.take(worker)
        if worker.is_searching:
            pacing.hang_back(worker)
        else:
            pacing.note_taken(worker, operator)
        if region is not None:
            help_with(region, seat, worker)
        if operator is None and not parking.await_work(worker):
            return leave(worker, None)
        if operator is not None and operator.kind == RESUMPTION:
            return leave(worker, operator)
        worker.streak = 0
        while operator is not None:
            worker.running, operator.worker = operator, i16(worker.number)
            operator = running.run_without_gil(operator, context, worker)


@function
def help_with(region: Region, seat: i64, worker: Worker) -> None:
    placement.step_aside(worker, region.core)
    forkjoin.work(region, gangs.seat_for(worker, region, seat), None, 0)
    parking.start_searching(worker)  # First, or the next launch could find nobody idle.
    forkjoin.leave(region)
    gangs.regroup(worker)


@function
def serve_callables(worker: Worker) -> bool:
    """Called with the GIL, which it keeps for as long as callables are ready."""
    queue, uncollected = worker.queue, 0
    worker.parker = sync.new_parker()
    while True:
        # Not as a searcher: others count on those, and a finalizer may block.
        is_due = uncollected >= reclaim.COLLECT_EVERY or not parking.has_work(queue)
        if is_due and not worker.is_searching:
            reclaim.collect(queue.crew.scheduler)
            uncollected = 0
        operator, _, _ = parking.take(worker)
        if operator is None and not rest(worker):
            return leave(worker, None)
        if operator is not None and operator.kind == RESUMPTION:
            return leave(worker, operator)
        worker.streak = 0
        while operator is not None:
            operator.worker = i16(worker.number)
            operator = running.run_callable(operator, worker)
            uncollected += 1


@function
def serve_shuffled(worker: Worker) -> bool:
    """Called with the GIL. It runs operators of every kind, each when Python says so."""
    scheduler = worker.queue.crew.scheduler
    known, was_idle = scheduler.runtime.known, True
    worker.parker = sync.new_parker()
    while True:
        if not parking.has_work(worker.queue):
            parking.start_searching(worker)
            was_idle = True
            if not rest(worker):
                return leave(worker, None)
            continue
        turn = py.call(scheduler.runtime.await_turn, known.true if was_idle else known.none)
        if not py.succeeded(turn):
            py.PyErr_WriteUnraisable(scheduler.engine)
        operator, _, _ = parking.take(worker)
        if operator is not None and operator.kind == RESUMPTION:
            return leave(worker, operator)
        if operator is not None:
            operator.worker, was_idle = i16(worker.number), False
            run_any(operator)


@function
def rest(worker: Worker) -> bool:
    """`parking.await_work`, for a worker that holds the GIL."""
    thread = py.PyEval_SaveThread()
    is_wanted = parking.await_work(worker)
    py.PyEval_RestoreThread(thread)
    if not leftovers.free_own(worker.queue.crew.scheduler.runtime):
        py.PyErr_WriteUnraisable(worker.queue.crew.scheduler.engine)
    return is_wanted


@function
def leave(worker: Worker, resumption: Operator | None) -> bool:
    sync.free_parker(worker.parker)
    if resumption is not None:
        blocking.step_down(resumption)
    return resumption is not None


@function
def run_any(operator: Operator) -> None:
    """With the GIL, on this thread alone, and taking no successor."""
    if operator.kind >= CALLABLE:
        running.run_callable(operator, None)
        return
    context = stack(Context)
    context.runner = run_serially
    thread = py.PyEval_SaveThread()
    running.run_without_gil(operator, context, None)
    py.PyEval_RestoreThread(thread)


@function
def run_inline(operator: Operator) -> bool:
    """For a thread that holds the GIL and is no worker. On Ctrl-C, sets it and gives False."""
    if operator.kind == RESUMPTION:
        blocking.step_down(operator)
    elif not (operators.is_asynchronous(operator) and operator.queue.crew.is_naive):
        run_any(operator)
    else:
        runtime, ended = operator.queue.crew.scheduler.runtime, signals.create()
        if operator.kind == ASYNCHRONOUS:
            operator.payload = ended
        else:
            cast(ForeignCall, operator.payload).ended = ended
        run_any(operator)
        has_ended = await_done(ended, runtime)
        signals.drop(ended)
        return has_ended
    return True


@function
def await_done(ended: Signal, runtime: Runtime) -> bool:
    """A `done` that another thread drops may be left to this one. If False, an exception is set."""
    while True:
        outcome = signals.wait(ended, sync.now() + _LOOK_FOR_LEFTOVERS_EVERY, None)
        if outcome != signals.TIMED_OUT:
            return outcome == signals.ARRIVED
        if not leftovers.free_own(runtime):
            return False


@function
def run_one_queued(queue: Queue) -> bool:
    """Run an operator of an inline queue, if one is ready."""
    sync.acquire(queue.lock)
    operator = queues.remove_best(queue)
    sync.release(queue.lock)
    return operator is not None and run_inline(operator)
