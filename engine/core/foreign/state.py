"""The structs of `weftline.h`, and what lies behind its opaque pointers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, TypeAlias

from weftline.engine.core.state import ForeignCall, Operator, Queue, Runtime, Variable
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Atomic, Length, Pointer, Struct, i32, i64, u8, u32

VERSION = 1
OK, FAILED, TIMED_OUT, REFUSED, INTERRUPTED = range(5)
EMPTY, NO_POISON = 1, 2
MESSAGE_SIZE = 2048

Text: TypeAlias = Pointer[u8]
Variables: TypeAlias = Pointer[Variable | None]


class Error(Struct):
    message: Annotated[Pointer[u8], Length(MESSAGE_SIZE)]


class Definition(Struct):
    name: Text | None
    run: object
    start: object
    deleter: object
    device: Maybe
    lane: Text | None
    always: i32


class Wish(Struct):
    """A `weftline_operator`."""

    payload: object
    reads: Variables | None
    read_count: i64
    writes: Variables | None
    write_count: i64
    nbytes: i64
    priority: i32


class Api(Struct):
    version: u32
    size: u32
    new_var: object
    vars_of: object
    var_object: object
    release_var: object
    define: object
    push: object
    complete: object
    wait: object
    waitall: object


class Caller(Struct):
    """A thread in the roster. Only that thread writes it."""

    next: Caller | None
    number: Atomic[i64]  # 0 once it has ended.
    waits_in: Atomic[i64]  # The identity of a scheduler, or 0.
    news: Atomic[i64]  # No more than that scheduler's, at the start of the wait.


class Roster(Struct):
    """See `roster.py`. There is one in the process."""

    first: Atomic[Caller | None]
    key: i64  # Thread-local: its Caller.


class Table(Api):
    """One engine's. It is immortal, and so are its objects."""

    runtime: Runtime
    roster: Roster
    engine: PyObject
    helper: PyObject  # See `capi/tables.py`.
    clear_at: Atomic[i64]  # The engine's news when it was last known to have no failure due.
    is_shut: Atomic[i32]  # Python is about to end, so a thread of C's must not enter it.
    visitors: Atomic[i32]  # Threads of C's that have, or are about to.


class Function(Struct):
    """Inside the callee of FOREIGN operators, which is immortal."""

    table: Table
    run: Callable[[object], i32] | None
    start: Callable[[object, Operator], None] | None
    deleter: Callable[[object], None] | None
    device: Maybe
    lane: PyObject
    lane_number: u8
    runs_always: bool
    queue: Atomic[Queue | None]  # Where its last push went.


class Call(ForeignCall):
    function: Function
    payload: object
    status: i64
    message: Text | None
