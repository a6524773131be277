"""Cases in which a caller waits for variables, or for everything."""

from __future__ import annotations

from typing import cast

from weftline.jit import function
from weftline.jit.lowlevel import text
from weftline.tools.explore.cases import calls, inspection, jobs, rig
from weftline.tools.explore.cases.calls import READ, WRITE
from weftline.tools.explore.cases.jobs import Job, has_ended, new, push, succeed, using
from weftline.tools.explore.cases.rig import RETURNED, A
from weftline.tools.explore.model import threads


@function
def waiter(_: object) -> None:
    """A wait for a writer, and then a wait with `write=True` for a reader."""
    shop = jobs.open_shop(1)
    writer = push(using(new(shop, succeed), A, WRITE))
    reader = push(using(new(shop, succeed), A, READ))
    assert calls.wait(shop.rig, A, False, False) == RETURNED
    assert has_ended(writer), "a wait returned before the writer had ended"
    assert calls.wait(shop.rig, A, True, False) == RETURNED
    assert has_ended(reader), "a wait to write returned before the reader had ended"
    inspection.settle(shop.rig)


@function
def abandoned_wait(_: object) -> None:
    """A wait with `write=True` may time out, and must not hold back the operators after it."""
    shop = jobs.open_shop(1)
    writer = push(using(new(shop, succeed), A, WRITE))
    ending = calls.wait(shop.rig, A, True, True)
    assert ending == rig.TIMED_OUT or has_ended(writer), "a wait returned before the writer ended"
    reader = push(using(new(shop, succeed), A, READ))
    last = push(using(new(shop, succeed), A, WRITE))
    inspection.settle(shop.rig)
    assert has_ended(reader) and has_ended(last)


@function
def late_reader(_: object) -> None:
    """A wait with `write=True` is for an earlier reader, whatever a later reader does."""
    shop = jobs.open_shop(2)
    early = using(new(shop, jobs.push_other), A, READ)
    early.other = using(new(shop, succeed), A, READ)
    push(early)
    assert calls.wait(shop.rig, A, True, False) == RETURNED
    assert has_ended(early), "a wait to write returned before the reader had ended"
    inspection.settle(shop.rig)


@function
def waitall(_: object) -> None:
    """`waitall` covers an operator's own push, although an earlier call may have timed out."""
    shop = jobs.open_shop(1)
    parent = new(shop, jobs.push_other)
    parent.other = new(shop, succeed)
    push(parent)
    if calls.waitall(shop.rig, True) == rig.TIMED_OUT:
        assert calls.waitall(shop.rig, False) == RETURNED
    assert has_ended(parent) and has_ended(parent.other), "waitall returned too soon"
    assert inspection.count_unreclaimed(shop.rig) == 0, "waitall left an operator's arguments alive"
    inspection.settle(shop.rig)


@function
def two_waitalls(_: object) -> None:
    """Two threads call `waitall` for one operator, so that one epoch must wait for another."""
    shop = jobs.open_shop(1)
    job = push(new(shop, succeed))
    threads.spawn(call_waitall, job, text("caller"))
    call_waitall(job)
    inspection.settle(shop.rig)


@function
def call_waitall(argument: object) -> None:
    job = cast(Job, argument)
    assert calls.waitall(job.shop.rig, False) == RETURNED
    assert has_ended(job), "waitall returned too soon"


@function
def resumption(_: object) -> None:
    """The only worker waits inside an operator, lends its place out, and gets it back."""
    shop = jobs.open_shop(1)
    parent = new(shop, jobs.await_other)
    parent.other = using(new(shop, succeed), A, WRITE)
    push(parent)
    bystander = push(new(shop, succeed))
    inspection.settle(shop.rig)
    assert has_ended(parent) and has_ended(bystander)
    assert threads.count_unended() == 2, "the pool did not return to its size"


@function
def back_pressure(_: object) -> None:
    """Three pushes meet a limit of one, which only a push that runs out of patience may raise."""
    shop = jobs.open_shop(1)
    rig.limit_backlog(shop.rig, 1)
    for _turn in range(3):
        push(new(shop, succeed))
        allowed = 1 + inspection.count_credits(shop.rig)
        assert inspection.count_unreclaimed(shop.rig) <= allowed, "the backlog passed its limit"
    inspection.settle(shop.rig)
