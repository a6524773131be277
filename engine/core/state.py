"""Every piece of the scheduler's state, and what guards it.

Locks nest in one order: the runtime's cancellation lock, a scheduler's admission lock, then one
variable's or owner's lock. A region's is taken alone, a queue's around none but its inbox's, and
the journal's last of all.

The GIL guards nothing here, but a `PyObject` field is a counted reference (unless it says
otherwise) that only a thread holding the GIL may drop.

Structs that different threads write are aligned, so that they share no cache line.
"""

from __future__ import annotations

import sys
from typing import Annotated

from weftline.engine.core.entries import Journal
from weftline.engine.core.python_side import PythonSide
from weftline.engine.core.sync import Lock
from weftline.jit.abi import Context, Fault, Loop
from weftline.jit.cpython import IS_FREE_THREADED, OBJECT_HEADER, Maybe, PyObject
from weftline.jit.dispatch import Known
from weftline.jit.lowlevel import Atomic, Inline, Length, Pointer, Struct, i16, i32, i64, u8

PUSH_PARAMETERS = 11  # The fields of `parameters.Parameters`.
CACHE_LINE = 64
LINE_PAIR = 2 * CACHE_LINE  # Intel processors fetch a line together with its neighbour.

# Request.mode
READS = 1
WRITES = 2
EXCLUDES = 4  # Waits for earlier readers too. Every write does, and `wait(write=True)`.
IMPLIED = 8  # Guessed from a callable's arguments, so any other mention of the variable wins.
WATCHES = 16  # A waiter's: it looks at the variable when its turn comes, and never holds it.
FILLS = 32  # Added as its operator takes off, if it writes a variable that was empty.

# Operator.kind. Those before CALLABLE run without the GIL, and FOREIGN ones are the C API's.
KERNEL, NATIVE, FOREIGN, FOREIGN_ASYNCHRONOUS, GPU_KERNEL, CALLABLE, ASYNCHRONOUS = range(7)
WAITER, BRIDGE, RESUMPTION = range(7, 10)  # The engine's own: they run nothing and get no number.

# Operator.references. It LENDS its origin's to its failure. One that was made without the GIL
# BORROWS all its objects, its Vars too; `foreign/__init__.py` says who keeps them alive.
# One that KEEPS_PROMISE owns that too, since it was not handed to the mail.
OWNS, LENDS, BORROWS, KEEPS_PROMISE = range(4)

# Operator.stage. A worker and a canceller race to move it on from UNSTARTED. Once it has ENDED its
# references may be dropped, and once FINISHED no worker will touch it again.
UNSTARTED, CANCELLING, CANCELLED, STARTED, ENDED, FINISHED = range(6)

FRESH = -1  # Operator.ticket, at priority 0, if it was ready as soon as it was pushed.

# Operator.outcome. DROPPED, for a `done` that was collected uncalled, soon becomes FAILED.
UNDECIDED, COMPLETED, FAILED, SKIPPED, DROPPED = range(5)

# Operator.tuning and Crew.tuning. An operator's AUTO leaves the choice to its crew's.
AUTO, SERIAL, PARALLEL = range(3)

# Signal.state
PENDING, SLEPT_ON, SUBSCRIBED_TO, FIRED = range(4)

FIRST_FOREIGN_THREAD = 2**30  # The C API numbers threads from here on. See `Runtime.thread_key`.

SPLIT = -1  # Variable.engine, once the variable stands for others.

# CPython lays objects of one size end to end. So if a Var fills whole cache lines, each starts this
# far into one: from Python 3.12 its weak references lie before it. Only speed depends on this.
_VAR_OFFSET = 16 if IS_FREE_THREADED or sys.version_info >= (3, 12) else 0
_VAR_PADDING = -(_VAR_OFFSET + OBJECT_HEADER + 3 * 8) % CACHE_LINE  # After three words.

HINT_DISTANCE = 16  # See `reclaim.leave_hint`.


class Variable(Struct):
    """Inside a `Var`: a FIFO of requests. All zeros is an idle variable."""

    # These lie beside the Var's reference count, which only pushers write.
    engine: Atomic[i64]  # The identity of the scheduler that owns it, 0 or SPLIT.
    was_poisoned: Atomic[u8]  # A worker may set this. Without it, freeing need not fetch `poison`.
    is_deleted: Atomic[u8]  # Set under the owner's admission lock, which also guards the next.
    mention: Request | None  # Of the operator being admitted, to spot a second mention.
    padding: Annotated[Pointer[u8], Length(_VAR_PADDING)]

    # From here to `poison` is one line, which passes between pushers and workers.
    lock: Inline[Lock]  # Guards the next six.
    holders: i32  # Granted requests: a number of readers, or -1 for one that excludes.
    first: Atomic[Request | None]  # Not yet granted. For the exceptions to the lock,
    last: Atomic[Request | None]  # see `variables.bequeath`.
    watchers: Operator | None  # Waiters whose turn has come, but for some earlier readers.
    writes_pushed: i64  # Only Python reads it, without the lock.
    pending_writes: Atomic[i32]  # Also read without the lock.

    is_flown: bool  # It has a flying request.
    is_immune: bool  # Declared `poison=False`. Constant.
    # Changed only by the operator that holds the variable for writing, or that fails in flight.
    is_empty: bool  # Declared `empty`, and not written since.
    bequests: u8  # Writes that have ended, and that `pending_writes` still counts.
    version: Atomic[i64]
    poison: Atomic[Poison | None]

    # Requests whose operators have been launched on a GPU, and have let others of their kind in.
    # The lock guards these, and `is_flown`. See `gpu/flights.py`.
    flying_reads: i32
    flying_writes: i32
    flights: Request | None  # The latest write, and each stream's latest read since.
    filler: i64  # With `Var.__slots__` and the allocator's rounding, a Var is then whole lines.


class Request(Struct):
    """One operator's place in one variable's FIFO. Requests lie right after their operator."""

    next: Request | None
    operator: Operator
    variable: Variable  # Its operator keeps the `Var` alive.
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
    """One push. It belongs to its pusher, then to the worker that takes it, then to a reclaimer.

    Each paragraph is a cache line. A short kernel's worker leaves the first alone.
    """

    origin: Inline[Origin]
    arguments: Maybe
    converted: Maybe  # The arguments as the callee sees them, if that differs.
    context: Maybe  # A callable's `contextvars`.

    # A function, or a GPU's Program and then its Flight. For a callable with Futures among its
    # arguments, what turns them into results. Once CANCELLED, a Failure.
    entry: object
    payload: object  # Its frame or payload, or a Signal for its end.
    probe: Probe | None  # Keeps its carrier alive.
    error: Atomic[Maybe]  # What a callable raised or `done` was given.
    sequence: i64  # Its place in the engine's one order of pushes.
    nbytes: i64
    # Its turn among its priority in a heap, or FRESH. A watcher's count of readers. Once it has
    # retired from a bundle, `bundles.replaced_by`.
    ticket: i64
    other: Operator | None  # A heap's second child, the next watcher, or a hint to prefetch.

    next: Operator | None  # In a queue, a chain of ready operators, the retired or the free list.
    queue: Queue
    epoch: Epoch
    owner: Owner | None
    waiting: Atomic[i32]  # Until it is ready, ungranted requests. As it runs, parties yet to end.
    priority: i32
    request_count: i32
    size: i32  # In bytes, with its requests and frame.
    epoch_number: i32  # Its low bits. A census cannot ask the epoch, which may be gone.
    worker: i16  # The number of the thread that ran it.
    kind: u8
    lane: u8
    tuning: u8
    outcome: u8
    runs_always: bool
    place: u8  # If it is replayed, how many SIZE_STEPs into its bundle it lies. Otherwise 0.
    references: u8
    is_journaled: bool
    is_tainted: Atomic[u8]  # One of its variables had poison, perhaps lifted, when it was granted.
    stage: Atomic[u8]


class ForeignCall(Struct):
    """The frame of a FOREIGN operator. It is continued in `foreign/state.py`."""

    ended: Signal | None  # To fire at its end.


class Letter(Struct):
    """The start of the struct inside a Python object that can go by mail. See `mail.py`."""

    following: Letter | None


class Probe(Letter):
    """Inside the Python object that observes one operator. Whoever runs that writes the rest."""

    checks: bool  # It is called before and after the operator runs.
    is_reported: bool  # It is posted when the operator ends, with a reference of its own.
    started: i64
    ended: i64
    queue: Queue
    worker: i64
    outcome: i64


class Owner(Letter):
    """Inside a `Group`, or the promise behind a Future. See `owners.py`."""

    members: Atomic[i64]
    lock: Inline[Lock]  # Guards the next three.
    is_over: bool
    signals: Signal | None
    blame: Poison | None  # The failures that skipped a member, in no order, some twice.
    cancellation: Failure | None  # Those being made, under the runtime's cancellation lock.

    # A group's. Only the thread that entered it changes them.
    identity: i64
    thread: i64  # 0 once the block has ended.
    host: Activation | None  # What that thread was running.
    outer: Owner | None
    engine: i64  # The identity of the scheduler of its latest push.

    # A promise's. Its operator keeps it alive, and then the mail does unless it is quiet.
    is_observed: bool  # Its Future has waiters or callbacks, or may have. Under the lock.
    is_quiet: i64  # It succeeded unobserved, so there is nothing to deliver. Set under the lock.
    is_open: Atomic[u8]  # It counts in `Mail.open_promises`.
    scheduler: Scheduler | None
    group: Owner | None
    operator: Operator | None  # Valid while it is a member, under the admission lock.
    variable: Variable
    has_started: Atomic[u8]
    returned: PyObject  # A list, borrowed, for what a callable returns, or for a kernel's Variant.
    is_kernel: bool
    writes_more: bool  # Than `variable`.
    context: Inline[Context]  # A kernel's results are in here.


class Activation(Struct):
    """On the stack of a thread while it runs an operator. Naive pushes make them nest."""

    operator: Operator
    outer: Activation | None


class Chain(Struct):
    """Operators linked by `next`, in order."""

    first: Operator | None
    last: Operator | None


class Failure(Struct):
    """One operator's failure, or the cancelling of some of one owner's, named for the earliest.

    Python reads the plain fields once, to make the `record`.
    """

    references: Atomic[i64]
    sequence: i64
    reported_at: Atomic[i64]  # It poisons operators whose sequence is below this.
    skipped: Atomic[i64]
    voided: Atomic[u8]  # It left an `empty` variable without a value.
    next: Failure | None  # In the scheduler's list of new failures, or the runtime's of dead ones.
    runtime: Runtime
    record: Maybe

    origin: Inline[Origin]
    borrows_origin: bool
    sibling: Failure | None  # While cancelling: the next for the same owner.
    last_blamed_by: Atomic[i64]  # The identity of a group.
    owner: Owner | None
    epoch: i64
    time: i64
    queue: Queue
    worker: i64
    # The cause is whichever of these is set. With none, `done` was dropped.
    cancelled: i64  # How many operators were.
    error: Maybe
    inherited: Failure | None  # It read a variable that this failure left without a value.
    fault: Inline[Fault]
    status: i64
    driver_call: Pointer[u8] | None  # The name of the CUDA function that gave that status.
    message: Pointer[u8] | None  # From C. It is freed with the failure.


class SignalHandle(Struct):
    """Inside the object by which Python keeps a signal alive."""

    signal: Signal | None
    has_chain: bool  # It also keeps those that follow, of a wait for variables.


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
    letter: Letter  # These two are set only if it subscribes instead.
    mail: Mail
    next: Signal | None  # Of the same wait for variables, or in an owner's list.
    # What it stands for: an owner's members, or the epochs up to this one,
    owner: Owner | None
    epoch: i64
    # or what a request of this mode and number would wait for, and then what it found there.
    variable: Variable | None
    mode: i64
    sequence: i64
    poison: Poison | None
    is_empty: bool


class Epoch(Struct):
    """The operators pushed between two calls of `waitall`, with all that they push."""

    remaining: Atomic[i64]
    number: i64
    next: Epoch  # These two are set when it closes.
    drained: Signal


class Queue(Struct, align=LINE_PAIR):
    """The ready operators of one kind in one pool, and the workers that serve them."""

    lock: Inline[Lock]  # Guards this cache line. Its atomics are also read without it.
    searching: Atomic[i32]  # Workers that will look at the queue again before they sleep.
    best: Atomic[i64]  # The highest ready priority.
    ordinary: Inline[Chain]  # Priority 0.
    heap: Operator | None  # All other priorities.
    tickets: i64
    regions: Atomic[Region | None]  # Those with a free seat.
    sleepers: Worker | None

    inbox: Inline[Inbox]
    crew: Inline[Crew]
    launches: Inline[Launches]


class Inbox(Struct, align=LINE_PAIR):
    """The far end of `Queue.ordinary`, while that has a backlog. See `inboxes.py`."""

    lock: Inline[Lock]  # Guards `arrivals`.
    is_open: Atomic[u8]  # Opened under the queue's lock, and closed under both.
    arrivals: Inline[Chain]


class Crew(Struct, align=LINE_PAIR):
    """The part of a queue that rarely changes."""

    scheduler: Scheduler
    size: i64
    tuning: i64
    cores: i64
    thread_limit: i64  # For one kernel.
    is_inline: bool  # It has no workers: pushers run its operators.
    is_gpu: bool
    is_naive: bool  # It is inline by choice, and not for want of threads.
    is_sealed: bool  # It admits no more. Guarded by the admission lock.
    sleeping: Atomic[i32]  # These two are changed under the queue's lock.
    is_dismissed: Atomic[u8]


class Launches(Struct, align=LINE_PAIR):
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
    is_prepared: bool  # The initializer of its device, if there is one, has succeeded.
    streak: i64  # Successors run in a row, ahead of operators that were ready before them.
    running: Operator  # Valid while it runs a kernel.
    joined_at: i64  # For these two, see `gangs.py`.
    passed_over: i64  # An operator's sequence.
    may_move_at: i64  # See `placement.py`.
    catches: i64  # Fresh operators taken in a row. For this and the next, see `pacing.py`.
    waits_seen: i64
    untold: i64  # Members of its operator's epoch that it has ended, and not yet subtracted.
    recent: Annotated[Pointer[Operator | None], Length(HINT_DISTANCE)]  # A ring of those it ended,
    turn: i64  # and the latest one's place in it.
    float_mode: Inline[FloatMode]  # Constant. A guest borrows it.


class Share(Struct, align=CACHE_LINE):
    """The iterations that one thread of a region starts with. Any thread may claim from it."""

    begin: i64
    end: i64
    chunks: i64
    claimed: Atomic[i64]  # Of all chunks but the last.
    is_last_claimed: Atomic[u8]


class Region(Struct):
    """A parallel loop that is running. It lives on its launcher's stack."""

    loop: Loop
    launcher: Worker
    journaled: Operator | None
    kernel: Maybe  # The callee of the launcher's operator, borrowed, if the loop is for a gang.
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


SIZE_STEP = CACHE_LINE  # Neighbours in memory may be running on different cores.
LARGEST_POOLED = 4096


class Slab(Struct, align=SIZE_STEP):
    """Operators lie right after it, end to end. Free ones keep their size, and are FINISHED."""

    next: Slab | None
    previous: Slab | None
    end: Pointer[u8]


class Arena(Struct):
    """Memory for operators."""

    live: i64
    slabs: Slab | None
    spare: Slab | None
    slab_count: i64  # Of those that are shared or spare.
    newest: Slab
    unused_bytes: i64
    free: Annotated[Pointer[Operator | None], Length(LARGEST_POOLED // SIZE_STEP + 1)]


class Backlog(Struct):
    """Operators that have not been reclaimed. See `backlog.py`."""

    count: i64
    bytes: i64
    most_count: i64
    most_bytes: i64
    credit_count: i64  # What may still pass beyond the limits.
    credit_bytes: i64
    changes: Atomic[i64]  # How often it has shrunk or been given credit. Also read unguarded.


class Admission(Struct, align=CACHE_LINE):
    """The pushers' side of a scheduler."""

    lock: Inline[Lock]  # Guards all of this. It makes each push atomic with respect to the others.
    sequence: i64  # Of the next operator.
    epoch: Epoch
    epoch_number: i64
    epoch_pushes: i64  # From outside any operator. Counted here to keep off the workers' line.
    ended: Annotated[Pointer[i64], Length(SKIPPED + 1)]  # Reclaimed operators, by outcome.
    backlog: Inline[Backlog]
    shuffle: i64  # The state of the generator of priorities.
    reclaimers: Atomic[i64]  # These two are not guarded.
    context: Atomic[Maybe]  # The latest snapshot of `contextvars`.
    arena: Inline[Arena]


WORKERS_STACKS = 8  # Chosen by the worker's number.
BORROWERS_STACK = WORKERS_STACKS  # This one can be emptied without the GIL.
RETIRED_STACKS = WORKERS_STACKS + 1


class Retired(Struct, align=CACHE_LINE):
    top: Atomic[Operator | None]


class Retirement(Struct, align=CACHE_LINE):
    """The workers' side of a scheduler: lock-free stacks, emptied whole or by one thread."""

    stacks: Annotated[Pointer[Inline[Retired]], Length(RETIRED_STACKS)]
    failures: Atomic[Failure | None]
    news: Atomic[i64]  # Grows when Python takes a failure, or reports one.
    foreign_waits: Atomic[i64]  # Under way without the GIL. See `foreign/waits.py`.
    janitor_state: Atomic[i32]
    janitor_parker: object


class Mail(Struct, align=CACHE_LINE):
    """See `mail.py`."""

    letters: Atomic[Letter | None]
    collectors: Atomic[i32]  # Threads that are about to empty it.
    is_rung: Atomic[i32]
    bell: object  # A parker.
    open_promises: Atomic[i64]  # Those that may yet look at their blame.


class Lobby(Struct, align=CACHE_LINE):
    """See `guests.py`."""

    mailbox: Atomic[i64]
    core: Atomic[i32]  # The guest's. This and the rest are only hints.
    is_wanted: Atomic[u8]
    was_visited: Atomic[u8]
    waits: Atomic[i64]  # Changes when one begins. See `pacing.py`.


class Scheduler(Struct, align=CACHE_LINE):
    """One engine. The plain fields are set by Python."""

    identity: i64
    runtime: Runtime
    engine: PyObject  # Borrowed, like the other objects here.
    routes: PyObject  # {lane: ({device: its native queue's address}, {device: the other's}, index)}
    default_queues: Annotated[Pointer[Queue | None], Length(2)]
    bulletin: PyObject  # See `Ledger.bulletin`.
    has_inline_queues: bool
    is_shuffled: bool
    checks: bool
    is_closed: bool
    is_inherited: bool  # From the parent of this process, so its locks may be held for ever.
    admission: Inline[Admission]
    retirement: Inline[Retirement]
    mail: Inline[Mail]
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


class Runtime(PythonSide):
    """What every engine in the process shares."""

    overhead: Inline[Overhead]
    dead_failures: Atomic[Failure | None]  # Waiting for a thread that holds the GIL.
    thread_key: object  # Thread-local: its number. An engine's is negative; 0 is none yet.
    operator_key: object  # Thread-local: the thread's innermost Activation.
    collecting_key: object  # Thread-local: set while the thread reclaims operators.
    cancellation_lock: Inline[Lock]
    known: Known
    interned_keywords: Annotated[Pointer[PyObject], Length(PUSH_PARAMETERS)]  # Of `keywords`.
    last_caller: Maybe  # A code object. The GIL guards these three; without one they stay unset.
    last_globals: i64  # The address of the globals that it ran in.
    wrappers_then: i64  # `wrappers`, when that code was found to be none of them.

    # Python sets these while a feature may be in use, so that other programs do not pay for it.
    has_groups: bool
    has_captures: bool
    has_scopes: bool
    has_listeners: bool
    is_cancelling: bool  # At exit. See `refusals.is_spared`.
    wrappers: i64  # How many packages other than this one are in `is_wrapper`.
    journal: Journal | None  # From when it is first turned on.
    layout: i64  # Changes when arrays get other variables.
    foreign_threads: Atomic[i64]  # How many have been numbered.
    # These two are compiled only for those who use them.
    run_foreign: object  # `foreign.calls.run`
    run_on_gpu: object  # `gpu.running.run`
