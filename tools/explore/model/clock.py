"""A stand-in for the clock, under which every timeout is a choice.

A clock that advanced would make every state a new one. So it reads zero, except where the reading
is compared with something. There the search tries both zero and a time past every deadline but
`FOREVER`. A timed spin gets the first answer only so often, since its laps are all alike.
"""

from __future__ import annotations

from weftline.engine.core import sync
from weftline.jit import function
from weftline.jit.lowlevel import i64
from weftline.tools.explore.model import threads
from weftline.tools.explore.model.machine import the_machine

PATIENCE = 2  # Comparisons that may find time left, after each reading that sets a deadline.
_LATE = sync.FOREVER // 2


@function
def now() -> i64:
    the_machine().running.patience = PATIENCE
    return 0


@function
def now_for_comparing() -> i64:
    thread = the_machine().running
    if thread.patience and threads.choose():
        thread.patience -= 1
        return 0
    thread.patience = 0
    return _LATE


@function
def time_of_day() -> i64:
    return 0
