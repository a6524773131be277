"""Cases in which variables pass from one operator to the next."""

from __future__ import annotations

from typing import cast

from weftline.jit import function
from weftline.jit.lowlevel import stack_array, text
from weftline.tools.explore.cases import calls, graphs, inspection, jobs, rig
from weftline.tools.explore.cases.calls import READ, WRITE
from weftline.tools.explore.cases.graphs import STEPS
from weftline.tools.explore.cases.jobs import Job, has_ended, new, push, succeed, using
from weftline.tools.explore.cases.rig import A, B
from weftline.tools.explore.model import threads


@function
def hand_over(_: object) -> None:
    """A writer, two readers and a writer of one variable, on two workers."""
    shop = jobs.open_shop(2)
    first = push(using(new(shop, succeed), A, WRITE))
    one = push(using(new(shop, succeed), A, READ))
    other = push(using(new(shop, succeed), A, READ))
    last = push(using(new(shop, succeed), A, WRITE))
    inspection.settle(shop.rig)
    assert has_ended(first) and has_ended(one) and has_ended(other) and has_ended(last)


@function
def bequest(_: object) -> None:
    """A failed writer may pass a variable on without its lock, as two more writers are pushed."""
    shop = jobs.open_shop(1)
    push(using(new(shop, jobs.fail), A, WRITE))
    push(using(new(shop, jobs.must_be_skipped), A, WRITE))
    push(using(new(shop, jobs.must_be_skipped), A, WRITE))
    inspection.settle(shop.rig)
    assert inspection.count_skipped(shop.rig) == 2


@function
def replay(_: object) -> None:
    """A graph of three writers joins a variable's FIFO as an earlier writer ends."""
    shop, steps = jobs.open_shop(1), stack_array(object, STEPS)
    for position in range(STEPS):
        steps[position] = using(new(shop, succeed), A, WRITE)
    push(using(new(shop, succeed), A, WRITE))
    graphs.replay_steps(shop.rig, jobs.perform, steps, A, WRITE)
    inspection.settle(shop.rig)
    for position in range(STEPS):
        assert has_ended(cast(Job, steps[position]))


@function
def bundle(_: object) -> None:
    """Two workers retire three replayed readers onto one stack, as another thread empties it."""
    shop, steps = jobs.open_shop(2), stack_array(object, STEPS)
    for position in range(STEPS):
        steps[position] = using(new(shop, succeed), A, READ)
    graphs.replay_steps(shop.rig, jobs.perform, steps, A, READ)
    calls.collect(shop.rig)
    inspection.settle(shop.rig)
    assert inspection.count_completed(shop.rig) == STEPS, "an operator was not counted once"


@function
def inbox(_: object) -> None:
    """Four independent operators start in order on one worker, whichever go through the inbox."""
    shop = jobs.open_shop(1)
    latest = push(new(shop, succeed))
    for _step in range(3):
        job = new(shop, jobs.follow_other)
        job.other, latest = latest, job
        push(job)
    inspection.settle(shop.rig)
    assert has_ended(latest), "an operator was left in the inbox"


@function
def opposite_orders(_: object) -> None:
    """Two threads push writers that name two variables in opposite orders, on two workers."""
    shop = jobs.open_shop(2)
    ours = using(using(new(shop, succeed), A, WRITE), B, WRITE)
    theirs = using(using(new(shop, succeed), B, WRITE), A, WRITE)
    threads.spawn(push_from_thread, theirs, text("pusher"))
    push(ours)
    inspection.settle(shop.rig)
    assert has_ended(ours) and has_ended(theirs)


@function
def push_from_thread(job: object) -> None:
    push(cast(Job, job))


@function
def poison(_: object) -> None:
    """A failure skips a reader, which passes the poison to the next reader and to a wait."""
    shop = jobs.open_shop(1)
    push(using(new(shop, jobs.fail), A, WRITE))
    push(using(using(new(shop, jobs.must_be_skipped), A, READ), B, WRITE))
    push(using(new(shop, jobs.must_be_skipped), B, READ))
    ending = calls.wait(shop.rig, B, False, False)
    assert ending == rig.POISONED, "dropped poison: a wait missed the failure"
    inspection.settle(shop.rig)
    assert inspection.count_skipped(shop.rig) == 2


@function
def two_failures(_: object) -> None:
    """Two operators fail at once on two workers, and both failures count the one that they skip."""
    shop = jobs.open_shop(2)
    push(using(new(shop, jobs.fail), A, WRITE))
    push(using(new(shop, jobs.fail), B, WRITE))
    push(using(using(new(shop, jobs.must_be_skipped), A, READ), B, READ))
    inspection.settle(shop.rig)
    assert inspection.count_failures_that_skipped(shop.rig) == 2, "a failure was lost"


@function
def report_versus_push(_: object) -> None:
    """A failure is reported while a thread pushes a reader, which is skipped if it is first."""
    shop = jobs.open_shop(1)
    push(using(new(shop, jobs.fail), A, WRITE))
    inspection.settle(shop.rig)
    reader = using(new(shop, succeed), A, READ)
    threads.spawn(push_from_thread, reader, text("pusher"))
    reported_at = calls.report_latest_failure(shop.rig)
    inspection.settle(shop.rig)
    assert has_ended(reader) == (reader.sequence >= reported_at), "skipping depended on timing"


@function
def split(_: object) -> None:
    """A variable is split while a thread pushes a writer of it. A writer of its part follows."""
    shop = jobs.open_shop(2)
    shop.is_one_variable = True
    of_whole = using(new(shop, succeed), A, WRITE)
    threads.spawn(push_from_thread, of_whole, text("pusher"))
    calls.split(shop.rig, A, B)
    of_part = push(using(new(shop, succeed), B, WRITE))
    inspection.settle(shop.rig)
    assert has_ended(of_whole) and has_ended(of_part)
