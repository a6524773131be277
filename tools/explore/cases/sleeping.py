"""Cases in which threads park, and must be woken."""

from __future__ import annotations

from weftline.engine.core import parking, reclaim
from weftline.jit import function
from weftline.jit.lowlevel import text
from weftline.tools.explore.cases import inspection, jobs, rig
from weftline.tools.explore.cases.jobs import Job, Workshop, has_ended, new, push, succeed
from weftline.tools.explore.model import threads


@function
def new_pair(shop: Workshop) -> tuple[Job, Job]:
    one, other = new(shop, jobs.meet_other), new(shop, jobs.meet_other)
    one.other, other.other = other, one
    return one, other


@function
def park_and_wake(_: object) -> None:
    """Two operators that end only if both workers are woken to run them at the same time."""
    shop = jobs.open_shop(2)
    one, other = new_pair(shop)
    push(one)
    push(other)
    inspection.settle(shop.rig)
    assert has_ended(one) and has_ended(other)


@function
def inbox_and_wake(_: object) -> None:
    """Two operators must meet on two workers, and the later one may go through the inbox."""
    shop = jobs.open_shop(2)
    one, other = new_pair(shop)
    push(one)
    push(new(shop, succeed))
    push(other)
    inspection.settle(shop.rig)
    assert has_ended(one) and has_ended(other)


@function
def dismissal(_: object) -> None:
    """Two workers are dismissed just after a push. They run it, and both leave."""
    shop = jobs.open_shop(2)
    job = push(new(shop, succeed))
    parking.dismiss(shop.rig.queue)
    inspection.settle(shop.rig)
    assert has_ended(job)
    assert threads.count_unended() == 1, "lost wake-up: a dismissed worker sleeps on"


@function
def janitor(_: object) -> None:
    """The janitor reclaims two operators that nobody waits for, parks, and is dismissed."""
    shop = jobs.open_shop(1)
    threads.spawn_daemon(rig.serve_as_janitor, shop.rig, text("janitor"))
    push(new(shop, succeed))
    push(new(shop, succeed))
    threads.await_quiet()
    assert inspection.count_unreclaimed(shop.rig) == 0, "lost wake-up: the janitor missed one"
    reclaim.dismiss_janitor(shop.rig.core)
    inspection.settle(shop.rig)
    assert threads.count_unended() == 2, "lost wake-up: a dismissed janitor sleeps on"


@function
def janitor_dismissal(_: object) -> None:
    """The janitor is dismissed at any moment, while an operator retires."""
    shop = jobs.open_shop(1)
    threads.spawn(rig.serve_as_janitor, shop.rig, text("janitor"))
    push(new(shop, succeed))
    reclaim.dismiss_janitor(shop.rig.core)
    inspection.settle(shop.rig)
