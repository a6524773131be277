"""The state of the simulated machine. Its threads are coroutines on one real thread.

Everything that decides what happens next lies in `Machine.common` and the threads, so copying those
bytes takes a snapshot, and hashing them names a state.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, cast

from weftline.jit import function
from weftline.jit.lowlevel import Inline, Length, Pointer, Struct, i64, u8

MAX_THREADS = 6
MAX_SITES = 2**14
STACK_BYTES = 2**16
HEAP_BYTES = 2**14
GRANULE = 16
THREAD_LOCALS = 6

# Thread.status: what it does next, and so what it needs in order to move.
READY, CHOOSING, LOCKING, PARKED, PARKED_FOR_A_TIME, SPINNING, AWAITING_QUIET, ENDED = range(8)

# Machine.verdict
(
    SOUND,
    DEADLOCK,
    BROKEN_INVARIANT,
    BAD_ACCESS,
    BAD_CALL,
    BAD_FREE,
    DOUBLE_UNPARK,
    ENDLESS_STEP,
    UNMODELLED_CALL,
    TOO_LARGE,
) = range(10)


class Context(Struct):
    """The buffer of LLVM's `setjmp` intrinsic. Every other register is saved on the stack."""

    frame_pointer: i64
    resume_address: i64
    stack_pointer: i64
    reserved: Annotated[Pointer[i64], Length(2)]


class Thread(Struct, align=64):
    """The stack grows down and the heap up, so the part that is in use is one span of bytes."""

    stack: Annotated[Pointer[u8], Length(STACK_BYTES)]
    context: Inline[Context]
    floor: i64  # Its stack is dead below this address, but for the model's own frames.
    site: i64  # The line at which it is suspended.
    status: i64
    awaited: Pointer[u8]  # A lock or a parker.
    answer: bool  # To a choice; or after a timed park, whether the time ran out.
    has_published: bool  # It has released something since it was last suspended.
    is_daemon: bool
    relies_on_timeouts: bool
    patience: i64  # See `clock.py`.
    name: Pointer[u8]
    body: Callable[[object], None]
    argument: object
    variables: Annotated[Pointer[object], Length(THREAD_LOCALS)]
    heap_used: i64
    live: Annotated[Pointer[u8], Length(HEAP_BYTES // GRANULE // 8)]  # A bit for each granule.
    padding: Annotated[Pointer[i64], Length(1)]
    heap: Annotated[Pointer[u8], Length(HEAP_BYTES)]


class Common(Struct):
    thread_count: i64
    spinners: i64  # A bit for each thread that has backed off since the last write to memory.


class Machine(Struct):
    common: Inline[Common]
    threads: Annotated[Pointer[Inline[Thread]], Length(MAX_THREADS)]

    # None of the rest is carried from one step to the next.
    running: Thread
    searcher: Inline[Context]
    resumer: Context  # Where `suspend` goes: the search, or the thread that is spawning this one.
    site: i64  # The running thread's, like the next.
    floor: i64
    overwritten: i64  # The word around an atomic, before the operation.
    fuel: i64  # Accesses left in this step.
    verdict: i64
    reached: Annotated[Pointer[u8], Length(MAX_SITES)]


# `instrument.py` supplies the bodies of these two, which the subset cannot express.


@function
def the_machine() -> Machine:
    return cast(Machine, 0)


@function
def switch(saved: Context, resumed: Context) -> None:
    """Returns when another call resumes `saved`."""
