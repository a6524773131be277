"""Every piece of the scheduler's state, and what guards it.

Locks nest in one order: a scheduler's admission lock, then one variable's lock. A queue's lock and
a region's are taken alone. The GIL guards nothing here, but a `PyObject` field is a counted
reference (unless it says otherwise) that only a thread holding the GIL may drop.

Structs that different threads write are aligned, so that they share no cache line.
"""

from __future__ import annotations

from typing import Annotated, TypeAlias

from weftline.engine.core.sync import Lock
from weftline.jit.abi import Fault, Loop
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.dispatch import Known
from weftline.jit.lowlevel import Atomic, Inline, Length, Pointer, Struct, i16, i32, i64, u8

CACHE_LINE = 64

# Request.mode
READS = 1
WRITES = 2
EXCLUDES = 4  # Waits for earlier readers too. Every write does, and `wait(write=True)`.
IMPLIED = 8  # Guessed from a callable's arguments, so any other mention of the variable wins.

# Operator.kind
KERNEL, NATIVE, CALLABLE, ASYNCHRONOUS, WAITER = range(5)

# Operator.outcome. DROPPED, for a `done` that was collected uncalled, soon becomes FAILED.
UNDECIDED, COMPLETED, FAILED, SKIPPED, DROPPED = range(5)

# Operator.tuning and Crew.tuning. An operator's AUTO leaves the choice to its crew's.
AUTO, SERIAL, PARALLEL = range(3)


# Signal.state
PENDING, SLEPT_ON, FIRED = range(3)


class Variable(Struct):
    """Inside a `Var`: a FIFO of requests. All zeros is an idle variable."""

    # These share the cache line of the Var's reference count, which only pushers write.
    engine: Atomic[i64]  # The identity of the scheduler that owns it, or 0.
    is_deleted: Atomic[u8]  # Set under the owner's admission lock, which also guards the next.
    mention: Request | None  # Of the operator being admitted, to spot a second mention.
    padding: Annotated[Pointer[u8], Length(CACHE_LINE - 8)]

    lock: Inline[Lock]  # Guards the next four.
    holders: i32  # Granted requests: a number of readers, or -1 for one that excludes.
    first: Request | None  # Not yet granted.
    last: Request | None
    pending_writes: Atomic[i32]  # Also read without the lock.

    is_immune: bool  # Declared `poison=False`. Constant.
    # Changed only by the operator that holds the variable for writing.
    is_empty: bool  # Declared `empty`, and not written since.
    version: Atomic[i64]
    poison: Atomic[Poison | None]


class Request(Struct):
    """One operator's place in one variable's FIFO. Requests lie right after their operator."""

    next: Request | None
    operator: Operator
    variable: Variable  # Keeps its `Var` alive.
    mode: i64  # 0 for a repeated mention, which takes no place.


class Origin(Struct):
    """What an error message needs to know about a push."""

    callee: Maybe
    name: Maybe
    device: Maybe
    code: Maybe  # With the offset, the line that pushed. Working that out is left until needed.
    offset: i32
    thread: i32  # The pusher's number; see `Runtime.thread_key`.


class Operator(Struct):
    """One push. It belongs to its pusher, then to the worker that takes it, then to a reclaimer."""

    origin: Inline[Origin]
    arguments: Maybe
    converted: Maybe  # The arguments as the callee sees them, if that differs.
    context: Maybe  # A callable's `contextvars`.
    error: Atomic[Maybe]  # What a callable raised or `done` was given.
    sequence: i64  # Its place in the engine's one order of pushes.
    ticket: i64  # Its place among the ready operators of its priority.
    other: Operator | None  # In a queue's heap, the second child.

    next: Operator | None  # In a queue, a chain of ready operators, the retired or the free list.
    queue: Queue
    epoch: Epoch
    entry: object  # A kernel's or Native's function.
    payload: object  # Its frame or payload, or a Signal for its end.
    waiting: Atomic[i32]  # Requests not yet granted. Once it runs: parties that have yet to end it.
    priority: i32
    request_count: i32
    size: i32  # In bytes, with its requests and frame.
    worker: i16  # The number of the thread that ran it.
    kind: u8
    tuning: u8
    outcome: u8
    runs_always: bool
    is_tainted: Atomic[u8]  # One of its variables had poison, perhaps lifted, when it was granted.
    is_finished: Atomic[u8]  # No worker will touch it again.


class Activation(Struct):
    """On the stack of a thread while it runs an operator. Naive pushes make them nest."""

    operator: Operator
    outer: Activation | None


class Chain(Struct):
    """Operators linked by `next`, in order."""

    first: Operator | None
    last: Operator | None


class Failure(Struct):
    """One operator's failure. Python reads the plain fields once, to make the `record`."""

    references: Atomic[i64]
    sequence: i64
    reported_at: Atomic[i64]  # It poisons operators whose sequence is below this.
    skipped: Atomic[i64]
    voided: Atomic[u8]  # It left an `empty` variable without a value.
    next: Failure | None  # In the scheduler's list of new failures, or the runtime's of dead ones.
    runtime: Runtime
    record: Maybe

    origin: Inline[Origin]
    epoch: i64
    time: i64
    queue: Queue
    worker: i64
    # The cause is whichever of these is set. With none, `done` was dropped.
    error: Maybe
    inherited: Failure | None  # It read a variable that this failure left without a value.
    fault: Inline[Fault]
    status: i64


class Handle(Struct):
    """Inside the object by which Python keeps a failure alive."""

    failure: Failure | None


class Ticket(Struct):
    """Inside a `done`."""

    operator: Atomic[Operator | None]  # Until it is used.
    is_void: Atomic[u8]  # The operator's function raised.


class Poison(Struct):
    """An immutable set of failures: a list, latest push first, whose tails are shared."""

    references: Atomic[i64]
    failure: Failure
    rest: Poison | None


class Signal(Struct):
    """A one-time event, shared by the thread that waits for it and the one that will fire it."""

    state: Atomic[i32]
    references: Atomic[i32]
    parker: object  # Made only if the waiter has to sleep.
    # In a wait for variables: one of them, what was found there, and the signal for the next.
    variable: Variable
    poison: Poison | None
    is_empty: bool
    next: Signal | None


class Epoch(Struct):
    """The operators pushed between two calls of `waitall`, with all that they push."""

    remaining: Atomic[i64]
    number: i64
    next: Epoch  # These two are set when it closes.
    drained: Signal


class Queue(Struct, align=CACHE_LINE):
    """The ready operators of one kind in one pool, and the workers that serve them."""

    lock: Inline[Lock]  # Guards this cache line. Its atomics are also read without it.
    searching: Atomic[i32]  # Workers that will look at the queue again before they sleep.
    best: Atomic[i64]  # The highest ready priority.
    ordinary: Inline[Chain]  # Priority 0.
    heap: Operator | None  # All other priorities.
    tickets: i64
    regions: Atomic[Region | None]  # Those with a free seat.
    sleepers: Worker | None

    crew: Inline[Crew]
    launches: Inline[Launches]


class Crew(Struct, align=CACHE_LINE):
    """The part of a queue that rarely changes."""

    scheduler: Scheduler
    size: i64
    tuning: i64
    cores: i64
    thread_limit: i64  # For one kernel.
    is_inline: bool  # It has no workers: pushers run its operators.
    is_sealed: bool  # It admits no more. Guarded by the admission lock.
    sleeping: Atomic[i32]  # These two are changed under the queue's lock.
    is_dismissed: Atomic[u8]


class Launches(Struct, align=CACHE_LINE):
    last_ended: Atomic[i64]  # When a parallel loop, however it ran, last ended in this pool.
    count: Atomic[i64]  # Of those that were shared.


class FloatMode(Struct):
    """Room for a `fenv_t`: a thread's rounding mode, and whether it flushes to zero."""

    words: Annotated[Pointer[i64], Length(8)]


class Worker(Struct, align=CACHE_LINE):
    """Private to its thread, except that `next` belongs to the queue's lock."""

    queue: Queue
    number: i64
    parker: object
    next: Worker | None
    is_searching: bool
    streak: i64  # Successors run in a row, ahead of operators that were ready before them.
    tuning: i64  # Of the kernel that it is running.
    may_move_at: i64  # See `placement.py`.
    float_mode: Inline[FloatMode]  # Constant. A guest borrows it.


class Share(Struct, align=CACHE_LINE):
    """The iterations that one thread of a region starts with. Any thread may claim from it."""

    begin: i64
    end: i64
    chunks: i64
    claimed: Atomic[i64]


class Region(Struct):
    """A parallel loop that is running. It lives on its launcher's stack."""

    loop: Loop
    launcher: Worker
    core: i32  # The launcher's.
    shares: Pointer[Inline[Share]]
    threads: i64
    chunk: i64
    goes_backwards: bool
    seated: i64  # These two belong to the queue's lock.
    next: Region | None
    inside: Atomic[i64]  # Helpers that joined and have not left.
    busy: Atomic[i64]  # Nanoseconds spent in the body, by all threads.
    lock: Inline[Lock]  # Guards changes to the next two.
    failed_at: Atomic[i64]  # The start of the earliest chunk that failed.
    fault: Fault


SIZE_STEP = 16
LARGEST_POOLED = 1024


class Slab(Struct):
    next: Slab | None


class Arena(Struct):
    """Memory for operators."""

    live: i64
    slabs: Slab | None
    slab_count: i64
    unused: Pointer[u8]  # The rest of the newest slab.
    unused_bytes: i64
    free: Annotated[Pointer[Operator | None], Length(LARGEST_POOLED // SIZE_STEP + 1)]


class Admission(Struct, align=CACHE_LINE):
    """The pushers' side of a scheduler."""

    lock: Inline[Lock]  # Guards all of this. It makes each push atomic with respect to the others.
    sequence: i64  # Of the next operator. Waiters take no number.
    epoch: Epoch
    epoch_pushes: i64  # From outside any operator. Counted here to keep off the workers' line.
    ended: Annotated[Pointer[i64], Length(SKIPPED + 1)]  # Reclaimed operators, by outcome.
    reclaimers: Atomic[i64]  # These two are not guarded.
    context: Atomic[Maybe]  # The latest snapshot of `contextvars`.
    arena: Inline[Arena]


class Retirement(Struct, align=CACHE_LINE):
    """The workers' side of a scheduler: lock-free stacks, emptied whole or by one thread."""

    operators: Atomic[Operator | None]
    failures: Atomic[Failure | None]
    janitor_state: Atomic[i32]
    janitor_parker: object


class Lobby(Struct, align=CACHE_LINE):
    """See `guests.py`."""

    mailbox: Atomic[i64]
    core: Atomic[i32]  # The guest's. This and the rest are only hints.
    is_wanted: Atomic[u8]
    was_visited: Atomic[u8]


class Scheduler(Struct, align=CACHE_LINE):
    """One engine. The plain fields are set by Python."""

    identity: i64
    runtime: Runtime
    engine: PyObject  # Borrowed, like the other objects here.
    routes: PyObject  # {lane: ({device: address of its native queue}, {device: of its other})}
    default_queues: Annotated[Pointer[Queue | None], Length(2)]
    bulletin: PyObject  # See `Ledger.bulletin`.
    has_inline_queues: bool
    is_closed: bool
    is_inherited: bool  # From the parent of this process, so its locks may be held for ever.
    admission: Inline[Admission]
    retirement: Inline[Retirement]
    lobby: Inline[Lobby]


class EngineState(Struct):
    """Inside an `Engine`."""

    scheduler: Scheduler | None


class NativeState(Struct):
    """Inside a `Native`."""

    function: object
    payload: object


class Overhead(Struct):
    """What a parallel launch costs beyond its share of the work, in nanoseconds; 0 if unknown."""

    awake: Atomic[i64]
    parked: Atomic[i64]


Callback: TypeAlias = PyObject


class Runtime(Struct):
    """What every engine in the process shares. Its Python objects are immortal."""

    overhead: Inline[Overhead]
    dead_failures: Atomic[Failure | None]  # Waiting for a thread that holds the GIL.
    thread_key: object  # Thread-local: the thread's number, 0 before its first push.
    operator_key: object  # Thread-local: the thread's innermost Activation.
    collecting_key: object  # Thread-local: set while the thread reclaims operators.
    known: Known

    var_type: PyObject
    kernel_type: PyObject
    bound_type: PyObject
    native_type: PyObject
    done_type: PyObject
    handle_type: PyObject
    tuple_type: PyObject
    list_type: PyObject
    str_type: PyObject
    empty_tuple: PyObject
    base_name: PyObject  # "base"
    default_lane: PyObject
    keywords: PyObject  # {name: position} for the parameters of `push`.
    array_variables: PyObject  # {id of an array that has no array as its base: its Vars}
    forced_tuning: PyObject  # A ContextVar.

    # Python takes over wherever speed does not matter. `engine/bridge.py` says with what.
    refuse: Callback
    route: Callback
    adopt: Callback
    number_thread: Callback
    vars_of: Callback
    vars_in: Callback
    unwrap: Callback
    attach_variables: Callback
    after_inline: Callback
    serve_inline: Callback
    read_wait_options: Callback
    conclude_wait: Callback
