"""The order of a queue's ready operators. The caller holds the queue's lock.

Priority 0 has a plain FIFO. Other priorities share a skew heap, which needs no memory of its own.
"""

from __future__ import annotations

from weftline.engine.core import inboxes, operators
from weftline.engine.core.state import Operator, Queue
from weftline.jit import function
from weftline.jit.lowlevel import stack

NOTHING_READY = -(2**63)


@function
def add(queue: Queue, operator: Operator) -> None:
    if operator.priority == 0:
        inboxes.collect(queue)  # Those were ready first.
        operators.append(queue.ordinary, operator)
    else:
        queue.tickets += 1
        operator.ticket, operator.next, operator.other = queue.tickets, None, None
        queue.heap = merge(queue.heap, operator)
    if operator.priority > queue.best.load("relaxed"):
        queue.best.store(operator.priority, "relaxed")


@function
def remove_best(queue: Queue) -> Operator | None:
    best = queue.heap
    if best is not None and (best.priority > 0 or queue.ordinary.first is None):
        queue.heap = merge(best.next, best.other)
    else:
        best = operators.pop(queue.ordinary)
        if queue.ordinary.first is None:
            inboxes.collect(queue)
    remaining = NOTHING_READY if queue.ordinary.first is None else 0
    if queue.heap is not None:
        remaining = max(remaining, queue.heap.priority)
    queue.best.store(remaining, "relaxed")
    return best


@function
def precedes(a: Operator, b: Operator) -> bool:
    return a.priority > b.priority or (a.priority == b.priority and a.ticket < b.ticket)


@function
def merge(a: Operator | None, b: Operator | None) -> Operator | None:
    above = parent = stack(Operator)
    while a is not None and b is not None:
        root, b = (a, b) if precedes(a, b) else (b, a)
        # Swapping the children at each step is what keeps the heap shallow on average.
        parent.next, a, root.other = root, root.other, root.next
        parent = root
    parent.next = b if a is None else a
    return above.next
