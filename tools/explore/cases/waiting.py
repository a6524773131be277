"""Cases in which a caller waits for variables, or for everything."""

from __future__ import annotations

from typing import cast

from weftline.jit import function
from weftline.jit.lowlevel import text
from weftline.tools.explore.cases import jobs, rig
from weftline.tools.explore.cases.jobs import Job, has_ended, new, push, succeed, using
from weftline.tools.explore.cases.rig import READ, RETURNED, WRITE, A
from weftline.tools.explore.model import threads


@function
def waiter(_: object) -> None:
    """A wait for a writer, and then a wait with `write=True` for a reader."""
    shop = jobs.open_shop(1)
    writer = push(using(new(shop, succeed), A, WRITE))
    reader = push(using(new(shop, succeed), A, READ))
    assert rig.wait(shop.rig, A, False, False) == RETURNED
    assert has_ended(writer), "a wait returned before the writer had ended"
    assert rig.wait(shop.rig, A, True, False) == RETURNED
    assert has_ended(reader), "a wait to write returned before the reader had ended"
    rig.settle(shop.rig)


@function
def abandoned_wait(_: object) -> None:
    """A wait with `write=True` may time out, and must not hold back the operators after it."""
    shop = jobs.open_shop(1)
    writer = push(using(new(shop, succeed), A, WRITE))
    ending = rig.wait(shop.rig, A, True, True)
    assert ending == rig.TIMED_OUT or has_ended(writer), "a wait returned before the writer ended"
    reader = push(using(new(shop, succeed), A, READ))
    last = push(using(new(shop, succeed), A, WRITE))
    rig.settle(shop.rig)
    assert has_ended(reader) and has_ended(last)


@function
def waitall(_: object) -> None:
    """`waitall` covers an operator's own push, although an earlier call may have timed out."""
    shop = jobs.open_shop(1)
    parent = new(shop, jobs.push_other)
    parent.other = new(shop, succeed)
    push(parent)
    if rig.waitall(shop.rig, True) == rig.TIMED_OUT:
        assert rig.waitall(shop.rig, False) == RETURNED
    assert has_ended(parent) and has_ended(parent.other), "waitall returned too soon"
    assert rig.count_unreclaimed(shop.rig) == 0, "waitall left an operator's arguments alive"
    rig.settle(shop.rig)


@function
def two_waitalls(_: object) -> None:
    """One thread calls `waitall` while another pushes an operator that pushes, and calls it too."""
    shop = jobs.open_shop(1)
    parent = new(shop, jobs.push_other)
    parent.other = new(shop, succeed)
    threads.spawn(call_waitall, parent, text("caller"))
    push(parent)
    assert rig.waitall(shop.rig, False) == RETURNED
    assert has_ended(parent) and has_ended(parent.other), "waitall returned too soon"
    rig.settle(shop.rig)


@function
def call_waitall(argument: object) -> None:
    parent = cast(Job, argument)
    was_pushed = parent.progress != jobs.UNSTARTED
    assert rig.waitall(parent.shop.rig, False) == RETURNED
    assert not was_pushed or has_ended(parent.other), "waitall returned too soon"
