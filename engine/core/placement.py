"""Keeping threads that work together off each other's cores.

Linux may wake a thread on its waker's core although another is idle, and often does in a virtual
machine. It takes some milliseconds to part them, so a worker that notices moves by itself. It
leaves its affinity as it found it. On other systems this does nothing.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import sys

from weftline.engine.core import sync
from weftline.engine.core.state import Worker
from weftline.jit import function
from weftline.jit.lowlevel import Pointer, extern, i32, i64, sizeof, stack_array

UNKNOWN = -1

_IS_LINUX = sys.platform == "linux"
_MASK_WORDS = 16  # Of a `cpu_set_t`.
_REST_BETWEEN_MOVES = sync.MILLISECOND  # When every core is taken, moving only wastes time.
_FIRST_NAP, _LAST_NAP = 250 * sync.MICROSECOND, sync.MILLISECOND


@extern
def sched_getcpu() -> i32: ...
@extern
def sched_getaffinity(thread: i32, size: i64, mask: Pointer[i64]) -> i32: ...
@extern
def sched_setaffinity(thread: i32, size: i64, mask: Pointer[i64]) -> i32: ...


@function
def current_core() -> i32:
    return sched_getcpu() if _IS_LINUX else UNKNOWN


@function
def step_aside(worker: Worker, core: i32) -> None:
    """Move to another core if this thread is on that one."""
    if _IS_LINUX and 0 <= core < 64 * _MASK_WORDS and core == sched_getcpu():
        mask, size = stack_array(i64, _MASK_WORDS), _MASK_WORDS * sizeof(i64)
        if sync.now() > worker.may_move_at and sched_getaffinity(0, size, mask) == 0:
            allowed = mask[core // 64]
            mask[core // 64] &= ~(1 << i64(core % 64))
            sched_setaffinity(0, size, mask)  # It refuses an empty mask.
            mask[core // 64] = allowed
            sched_setaffinity(0, size, mask)
            worker.may_move_at = sync.now() + _REST_BETWEEN_MOVES


@function
def vacate(parker: object, duration: i64) -> None:
    """`sync.park_for`, for a caller whose workers may have crowded onto other cores while it ran.

    Linux gets a chance to move one over each time that this core goes idle, and often passes up the
    first. So the sleep starts with a few naps.
    """
    until, nap = sync.now() + duration, _FIRST_NAP
    while _IS_LINUX and nap <= min(duration, _LAST_NAP):
        due = sync.now() + nap
        if sync.park_for(parker, nap) or sync.now() < due:  # Unparked, or interrupted.
            return
        duration, nap = max(until - sync.now(), 0), 2 * nap
    sync.park_for(parker, duration)
