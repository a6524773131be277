"""What `waitall` waits for.

Each push from outside joins the open epoch, and an operator's own pushes join its epoch. `waitall`
closes the open epoch, so a thread that keeps pushing cannot starve it. An epoch also counts its
predecessor as a member, so it drains only after all earlier ones have.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import signals, sync
from weftline.engine.core.state import CACHE_LINE, Admission, Epoch, Operator, Signal
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import i32, i64

# Members leave before their pushes are added, which happens at closing. Until then, this
# keeps the count from reaching zero.
_WHILE_OPEN = 2**62


@function
def create(predecessors: i64) -> Epoch:
    epoch = cast(Epoch, sync.allocate(2 * CACHE_LINE))  # Keeps the next allocation off its line.
    epoch.remaining.store(_WHILE_OPEN + predecessors, "relaxed")
    return epoch


@function
def join(admission: Admission, parent: Operator | None, members: i64) -> tuple[Epoch, i32]:
    """Gives the epoch and its number. The caller holds the admission lock."""
    if parent is None:
        admission.epoch_pushes += members
        return admission.epoch, i32(admission.epoch_number)
    parent.epoch.remaining.fetch_add(members, "relaxed")  # The parent keeps it from draining.
    return parent.epoch, parent.epoch_number


@function
def leave(epoch: Epoch, members: i64) -> None:
    while epoch.remaining.fetch_add(-members, "acq_rel") == members:
        drained, epoch, members = epoch, epoch.next, 1
        signals.fire(drained.drained)
        py.free(drained)


@function
def close(admission: Admission, drained: Signal) -> i64:
    """Have the signal fired when all pushed so far has ended. Gives the closed epoch's number."""
    successor = create(1)
    sync.acquire(admission.lock)
    epoch, pushes, number = admission.epoch, admission.epoch_pushes, admission.epoch.number
    successor.number = admission.epoch_number = number + 1
    admission.epoch, admission.epoch_pushes = successor, 0
    sync.release(admission.lock)
    epoch.next, epoch.drained, drained.epoch = successor, drained, number
    leave(epoch, _WHILE_OPEN - pushes)
    return number
