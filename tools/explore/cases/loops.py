"""Cases in which a parallel loop is shared. The main thread is the worker that launches it."""

from __future__ import annotations

from typing import Annotated, cast

from weftline.engine.core import signals, sync
from weftline.engine.core.state import Operator, Signal, Worker
from weftline.jit import function
from weftline.jit.abi import Context, Fault, Loop
from weftline.jit.cpython import PyObject
from weftline.jit.lowlevel import Inline, Length, Pointer, Struct, i32, i64, sizeof, text
from weftline.tools.explore.cases import calls, inspection, jobs, rig
from weftline.tools.explore.cases.jobs import Job, Workshop
from weftline.tools.explore.cases.rig import Rig
from weftline.tools.explore.model import threads

_MOST_ITERATIONS = 4


class Tally(Struct):
    shop: Workshop
    rig: Rig
    launcher: Worker
    loop: Inline[Loop]
    fault: Inline[Fault]
    first_failing: i64  # This iteration fails, and so does every later one.
    runs: Annotated[Pointer[i64], Length(_MOST_ITERATIONS)]
    finished: Signal
    ready: Job | None  # Pushed before the launches.
    launches: i64
    helped_first_in: i64  # The launch, counted from 1, in which a worker passed that over.


@function
def prepare(helpers: i64, iterations: i64, first_failing: i64) -> Tally:
    tally = cast(Tally, sync.allocate(sizeof(Tally)))
    tally.shop = jobs.open_shop(helpers)
    tally.rig = tally.shop.rig
    tally.launcher, tally.first_failing = rig.new_worker(tally.rig), first_failing
    tally.launcher.running = cast(Operator, sync.allocate(sizeof(Operator)))
    tally.loop.body = iterate
    tally.loop.frame, tally.loop.count = tally, iterations
    return tally


@function
def iterate(frame: object, context: Context, begin: i64, end: i64) -> i32:
    tally = cast(Tally, frame)
    threads.interleave()
    if tally.ready is not None and not jobs.has_ended(tally.ready) and rig.is_worker(tally.rig):
        is_first = tally.helped_first_in == 0 or tally.helped_first_in == tally.launches
        assert is_first, "an operator was passed over twice"
        tally.helped_first_in = tally.launches
    for iteration in range(begin, end):
        if iteration >= tally.first_failing:
            context.fault.index = iteration
            return 1
        tally.runs[iteration] += 1
    return 0


@function
def launch(tally: Tally, seats: i64, takes_guest: bool) -> None:
    """Each chunk is one iteration."""
    loop, tally.launches = tally.loop, tally.launches + 1
    succeeded = calls.run_loop(tally.launcher, loop, seats, loop.count, takes_guest, tally.fault)
    assert succeeded == (tally.first_failing >= loop.count), "a loop misreported how it ended"
    assert succeeded or tally.fault.index == tally.first_failing, "the fault is not the earliest"
    for iteration in range(min(loop.count, tally.first_failing)):
        assert tally.runs[iteration] == 1, "an iteration had not run exactly once at the return"
        tally.runs[iteration] = 0


@function
def fork_join(_: object) -> None:
    """A loop of three iterations has three seats, for its launcher and two helpers."""
    tally = prepare(2, 3, 3)
    launch(tally, 3, False)
    inspection.settle(tally.rig)


@function
def relaunch(_: object) -> None:
    """Two loops of four iterations follow each other, forwards and backwards, with one helper."""
    tally = prepare(1, 4, 4)
    launch(tally, 2, False)
    launch(tally, 2, False)
    inspection.settle(tally.rig)


@function
def loop_fault(_: object) -> None:
    """Three of four iterations fail, with one helper. The earliest one's fault is reported."""
    tally = prepare(1, 4, 1)
    launch(tally, 2, False)
    inspection.settle(tally.rig)


@function
def gang(_: object) -> None:
    """A worker may help with one of two loops ahead of a ready operator, in the launcher's seat."""
    tally = prepare(1, 4, 4)
    tally.launcher.running.origin.callee = cast(PyObject, jobs.perform)
    tally.rig.core.admission.sequence = 1  # The launcher's operator was the first.
    job = tally.ready = jobs.push(jobs.new(tally.shop, jobs.succeed))
    launch(tally, 2, False)
    launch(tally, 2, False)
    inspection.settle(tally.rig)
    assert jobs.has_ended(job)


@function
def guest(_: object) -> None:
    """A waiting caller may take a seat in each of two loops, and may give up at any moment."""
    tally = prepare(0, 2, 2)
    tally.finished = signals.create()
    threads.spawn(await_loops, tally, text("guest"))
    launch(tally, 2, True)
    launch(tally, 2, True)
    signals.fire(tally.finished)
    inspection.settle(tally.rig)


@function
def guest_and_helper(_: object) -> None:
    """A waiting caller and a worker compete for the second seat of a loop."""
    tally = prepare(1, 2, 2)
    tally.finished = signals.create()
    threads.spawn(await_loops, tally, text("guest"))
    launch(tally, 2, True)
    signals.fire(tally.finished)
    inspection.settle(tally.rig)


@function
def await_loops(argument: object) -> None:
    tally = cast(Tally, argument)
    calls.await_signal(tally.rig, tally.finished)
