"""Where pushers leave ready operators while a queue has a backlog.

Workers take the queue's lock for each operator. If pushers did too, its cache line would cross
between cores twice an operator. So while there are others ahead anyway, a pusher appends to the
inbox, and a worker moves all that has gathered there when the queue's FIFO runs out. The invariant,
which holds whenever the queue's lock is free:

    If the inbox is open, the FIFO is not empty.

The queue therefore has work both before and after an arrival, which need wake nobody.
"""

from __future__ import annotations

from weftline.engine.core import operators, sync
from weftline.engine.core.state import Operator, Queue
from weftline.jit import function


@function
def accept(operator: Operator) -> bool:
    """Gives False if the operator has to go to its queue instead."""
    inbox = operator.queue.inbox
    if operator.priority != 0 or not inbox.is_open.load("relaxed"):
        return False
    sync.acquire(inbox.lock)
    is_open = inbox.is_open.load("relaxed") != 0  # The FIFO may have run out since the first look.
    if is_open:
        operators.append(inbox.arrivals, operator)
    sync.release(inbox.lock)
    return is_open


@function
def open_if_behind(queue: Queue) -> None:
    """The caller holds the queue's lock."""
    if queue.ordinary.first is not queue.ordinary.last:
        queue.inbox.is_open.store(1, "relaxed")


@function
def collect(queue: Queue) -> None:
    """Move any arrivals to the FIFO, or else close the inbox. The caller holds the queue's lock."""
    inbox = queue.inbox
    if inbox.is_open.load("relaxed"):
        sync.acquire(inbox.lock)
        if inbox.arrivals.first is None:
            inbox.is_open.store(0, "relaxed")
        else:
            operators.move_all(inbox.arrivals, queue.ordinary)
        sync.release(inbox.lock)
