"""How a compiled kernel is called.

A kernel's entry point is `entry(frame, context) -> status`, with status 1 after a fault. The frame
holds the arguments as words: one for a scalar; for an array its data pointer, then its lengths,
then its strides in bytes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, TypeAlias

from weftline.jit.markers import function
from weftline.jit.vocabulary import Inline, Length, Pointer, Struct, f64, i32, i64

MAX_TRACE = 10
MAX_RESULTS = 16
NOTES_BYTES = 4096


class Fault(Struct):
    """Why a kernel stopped. The numbers index the kernel's table of fault sites."""

    depth: i64
    index: i64  # Of a bad subscript,
    extent: i64  # and the length of its axis.
    trace: Annotated[Pointer[i32], Length(MAX_TRACE)]  # The fault, then the calls that led to it.


class Context(Struct):
    """What one thread's run of a kernel is given, and what it leaves behind."""

    runner: Callable[[Context, Loop], i32]  # Runs each parallel loop, and returns its status.
    runner_state: object
    fault: Inline[Fault]
    results: Annotated[Pointer[i64], Length(MAX_RESULTS)]


class Loop(Struct):
    """One launch of a `prange`. The runner calls `body` on ranges that cover 0 to `count` once."""

    body: Callable[[object, Context, i64, i64], i32]
    frame: object
    count: i64
    work: f64  # Iterations, those of inner loops included where their bounds are known.
    is_predictable: bool  # Its time follows from `work`, whatever the data.
    notes: object  # NOTES_BYTES, zero at first, that the runner may keep for this loop.


Entry: TypeAlias = Callable[[Pointer[i64], Context], i32]


@function
def run_serially(context: Context, loop: Loop) -> i32:
    """The runner of a plain call."""
    return loop.body(loop.frame, context, 0, loop.count)
