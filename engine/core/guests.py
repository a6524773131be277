"""A thread that is waiting anyway stands in for one helper of a parallel loop.

It is awake and has a core, where a worker would have to be woken and compete with it for one. The
scheduler has one mailbox for this. Only loops that are known to be short are offered, so the wait
still ends on time, and no loop depends on its guest: the launcher can take the offer back.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import placement, sync
from weftline.engine.core.state import Region, Scheduler, Worker
from weftline.jit import function
from weftline.jit.lowlevel import i64

# Any other value of the mailbox is the address of a region that is on offer.
_NOBODY, _AVAILABLE, _BUSY = range(3)

SEAT = 1


@function
def arrive(scheduler: Scheduler) -> bool:
    """Gives False if there is a guest already."""
    scheduler.lobby.was_visited.store(1, "relaxed")
    scheduler.lobby.core.store(placement.current_core(), "relaxed")
    return scheduler.lobby.mailbox.compare_exchange(_NOBODY, _AVAILABLE, "relaxed")


@function
def accept(scheduler: Scheduler) -> Region | None:
    """After helping with a region, the guest calls `resume` and only then leaves the region."""
    mailbox = scheduler.lobby.mailbox
    offer = mailbox.load("relaxed")
    if offer != _AVAILABLE and mailbox.compare_exchange(offer, _BUSY, "acquire"):
        return cast(Region, offer)
    return None


@function
def resume(scheduler: Scheduler) -> None:
    scheduler.lobby.core.store(placement.current_core(), "relaxed")
    scheduler.lobby.mailbox.store(_AVAILABLE, "relaxed")


@function
def depart(scheduler: Scheduler) -> Region | None:
    """Gives a region that was on offer, which the guest has to leave."""
    offer = scheduler.lobby.mailbox.exchange(_NOBODY, "acquire")
    return None if offer == _AVAILABLE else cast(Region, offer)


@function
def is_wanted(scheduler: Scheduler | None) -> bool:
    return scheduler is not None and scheduler.lobby.is_wanted.load("relaxed") != 0


@function
def look_out(scheduler: Scheduler, patience: i64) -> bool:
    """Gives whether a guest is available.

    A caller that waited for the last loop is probably a few instructions from waiting for this one.
    """
    lobby = scheduler.lobby
    if not is_available(scheduler) and lobby.was_visited.load("relaxed"):
        lobby.was_visited.store(0, "relaxed")
        lobby.is_wanted.store(1, "relaxed")
        give_up = sync.now() + patience
        while not is_available(scheduler) and sync.now() < give_up:
            pass
        lobby.is_wanted.store(0, "relaxed")
    return is_available(scheduler)


@function
def is_available(scheduler: Scheduler) -> bool:
    return scheduler.lobby.mailbox.load("relaxed") == _AVAILABLE


@function
def make_way(worker: Worker) -> None:
    if is_available(worker.queue.crew.scheduler):
        leave_its_core(worker)


@function
def invite(launcher: Worker, region: Region) -> bool:
    mailbox = launcher.queue.crew.scheduler.lobby.mailbox
    is_invited = mailbox.compare_exchange(_AVAILABLE, cast(i64, region), "release")
    if is_invited:
        leave_its_core(launcher)
    return is_invited


@function
def leave_its_core(worker: Worker) -> None:
    """There each would spin while the other needs to run, and the guest is not ours to move."""
    placement.step_aside(worker, worker.queue.crew.scheduler.lobby.core.load("relaxed"))


@function
def retract(scheduler: Scheduler, region: Region) -> bool:
    """Gives False if the guest has accepted."""
    return scheduler.lobby.mailbox.compare_exchange(cast(i64, region), _AVAILABLE, "relaxed")
