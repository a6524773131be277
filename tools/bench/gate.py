"""A gate: an asynchronous operator that holds variables, so that work queues up behind it."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Sequence

from weftline.engine import Engine, Var


@contextlib.contextmanager
def gate(engine: Engine, variables: Sequence[Var]) -> Iterator[None]:
    """It is closed on entry and opens on exit. It counts as one write of each variable."""
    handover: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
    engine.push_async(handover.put, writes=variables)
    done = handover.get()
    try:
        yield
    finally:
        done()
