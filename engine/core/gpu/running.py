"""Running a GPU_KERNEL: its host code, on this thread's stream."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import completion, failures, probes
from weftline.engine.core.gpu import flights, storage, streams
from weftline.engine.core.gpu.driver import CUDA_SUCCESS
from weftline.engine.core.gpu.state import Card, Stream
from weftline.engine.core.running import keep_results
from weftline.engine.core.state import Failure, Operator, Worker
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.abi import Context, Fault
from weftline.jit.gpus import Program
from weftline.jit.lowlevel import Pointer, i32, i64, sizeof, stack


@function
def run(operator: Operator, worker: Worker | None) -> Operator | None:
    """Gives the successor to run next."""
    if not failures.may_run(operator):
        return forgo(operator, None, worker)
    error = probes.before(operator, worker)
    if error is not None:
        unprepared = failures.create(operator)
        unprepared.error = error
        return forgo(operator, unprepared, worker)

    program, context = cast(Program, operator.entry), stack(Context)
    card = cast(Card, program.gpu)
    running = streams.own(card)
    running.status, running.sequel.function = CUDA_SUCCESS, None
    has_entered = worker is None and storage.enter(card)  # A worker's context is always current.
    if streams.create(running):
        flights.follow_predecessors(operator, running)
    if not streams.is_sound(running):
        if has_entered:
            storage.leave(card)
        return forgo(operator, flights.fail(operator, running.status, running.failed_call), worker)

    # Even if it launches nothing, it must end after its predecessors, and fail on a dead card.
    running.is_busy = True
    status = program.entry(cast(Pointer[i64], operator.payload), context)
    keep_results(operator, context)
    if status == 0 and worker is not None and may_take_off(operator, running):
        flight = flights.prepare(operator, running)
        if flight is not None:
            return flights.take_off(flight, worker)
    streams.synchronise(running)
    if has_entered:
        storage.leave(card)
    return completion.finish(operator, conclude(operator, running, status, context), worker)


@function
def forgo(operator: Operator, failure: Failure | None, worker: Worker | None) -> Operator | None:
    """End it without running it."""
    flights.outwait_predecessors(operator)
    return completion.finish(operator, failure, worker)


@function
def may_take_off(operator: Operator, running: Stream) -> bool:
    """One that is being watched is awaited, so that its times are those on the card."""
    if operator.runs_always and operator.is_tainted.load("relaxed"):
        return False  # It fails if an input has no value, and only an end may announce a failure.
    is_watched = operator.is_journaled or operator.probe is not None
    return running.is_busy and running.has_lander and streams.is_sound(running) and not is_watched


@function
def conclude(operator: Operator, running: Stream, status: i32, context: Context) -> Failure | None:
    has_succeeded = status == 0 and streams.is_sound(running)
    error = None if operator.probe is None else probes.after(operator.probe, has_succeeded)
    if not streams.is_sound(running):
        return flights.fail(operator, running.status, running.failed_call)
    if has_succeeded and error is None:
        streams.play(running.sequel)
        return None
    failure = failures.create(operator)
    failure.status, failure.error = status, error
    py.memcpy(failure.fault, context.fault, sizeof(Fault))
    return failure
