"""Cases in which operators belong to a group or a promise, or are cancelled."""

from __future__ import annotations

from typing import cast

from weftline.engine.core import owners
from weftline.jit import function
from weftline.jit.lowlevel import i64, text
from weftline.tools.explore.cases import calls, inspection, jobs, rig
from weftline.tools.explore.cases.calls import READ, WRITE
from weftline.tools.explore.cases.jobs import has_ended, new, push, succeed, using
from weftline.tools.explore.cases.rig import POISONED, RETURNED, TIMED_OUT, A, B, Rig
from weftline.tools.explore.model import threads


@function
def cancel_versus_start(_: object) -> None:
    """A writer and a reader are cancelled as a worker starts them. Each runs or is cancelled."""
    shop = jobs.open_shop(1)
    writer = push(using(new(shop, succeed), A, WRITE))
    reader = push(using(new(shop, succeed), A, READ))
    calls.cancel_all(shop.rig, None)
    later = push(using(new(shop, succeed), B, WRITE))
    ending = calls.wait(shop.rig, A, False, False)
    assert (ending == POISONED) != has_ended(writer), "poison must mean that the writer never ran"
    inspection.settle(shop.rig)
    ran = i64(has_ended(writer)) + i64(has_ended(reader))
    cancelled, skipped = inspection.count_cancelled(shop.rig), inspection.count_skipped(shop.rig)
    assert ran + cancelled + skipped == 2, "an operator both ran and was cancelled, or neither"
    assert has_ended(writer) or not has_ended(reader), "a reader ran without its writer"
    assert has_ended(later), "a push after the cancelling did not run"


@function
def cancel_future(_: object) -> None:
    """A Future is cancelled as a worker starts it. It ends once, and the courier hears of that."""
    shop = jobs.open_shop(1)
    threads.spawn_daemon(rig.serve_as_courier, shop.rig, text("courier"))
    job = using(new(shop, succeed), A, WRITE)
    job.promise = promise = calls.new_promise(shop.rig)
    push(job)
    calls.cancel_promised(shop.rig, promise)
    assert calls.await_owner(shop.rig, promise, False) == RETURNED
    was_cancelled = inspection.count_cancelled(shop.rig) == 1
    assert was_cancelled != has_ended(job), "a Future ended with both outcomes, or neither"
    inspection.settle(shop.rig)
    assert was_cancelled != has_ended(job), "a cancelled operator ran"
    assert inspection.has_started(promise) == has_ended(job)
    assert inspection.count_letters(shop.rig) == 1, "a Future's end was not delivered exactly once"


@function
def group_end(_: object) -> None:
    """A group waits for an operator and what that pushes, perhaps twice, and is then freed."""
    shop = jobs.open_shop(1)
    group = calls.enter_group(shop.rig)
    parent = new(shop, jobs.push_other)
    parent.other = new(shop, succeed)
    push(parent)
    calls.leave_block(shop.rig, group)
    if calls.await_owner(shop.rig, group, True) == TIMED_OUT:
        assert calls.await_owner(shop.rig, group, False) == RETURNED
    assert has_ended(parent) and has_ended(parent.other), "a group ended before its operators"
    calls.drop_owner(group)
    inspection.settle(shop.rig)


@function
def group_blame(_: object) -> None:
    """An outsider's failure skips a group's operator, and the group knows that when it ends."""
    shop = jobs.open_shop(1)
    push(using(new(shop, jobs.fail), A, WRITE))
    group = calls.enter_group(shop.rig)
    push(using(new(shop, jobs.must_be_skipped), A, READ))
    calls.leave_block(shop.rig, group)
    assert calls.await_owner(shop.rig, group, False) == RETURNED
    assert inspection.has_blame(group), "dropped poison: a group ended without the failure"
    calls.drop_owner(group)
    inspection.settle(shop.rig)


@function
def cancel_group(_: object) -> None:
    """A group is cancelled and freed. Its operator is behind an outsider, which must still run."""
    shop = jobs.open_shop(1)
    outsider = push(using(new(shop, succeed), A, WRITE))
    group = calls.enter_group(shop.rig)
    member = push(using(new(shop, succeed), A, WRITE))
    calls.leave_block(shop.rig, group)
    calls.cancel_all(shop.rig, group)
    assert calls.await_owner(shop.rig, group, False) == RETURNED
    was_cancelled = inspection.count_cancelled(shop.rig) == 1
    assert was_cancelled != has_ended(member), "a group ended before its operator"
    calls.drop_owner(group)
    inspection.settle(shop.rig)
    assert was_cancelled != has_ended(member), "a cancelled operator ran"
    assert has_ended(outsider), "cancelling a group stopped an operator outside it"


@function
def mail(_: object) -> None:
    """Three promises end, one on a thread that collects the mail itself. None is missed."""
    engine = rig.create(0)
    threads.spawn_daemon(rig.serve_as_courier, engine, text("courier"))
    threads.spawn(end_two_promises, engine, text("poster"))
    calls.end_and_collect(engine, calls.new_promise(engine))
    inspection.settle(engine)
    assert inspection.count_letters(engine) == 3, "lost wake-up: a letter lies in the mail"


@function
def end_two_promises(engine: object) -> None:
    for _ in range(2):
        owners.leave(calls.new_promise(cast(Rig, engine)))
