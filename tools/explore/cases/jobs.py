"""Operators that check the order in which they run, against a record of their own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, cast

from weftline.engine.core import sync
from weftline.engine.core.state import Owner
from weftline.jit import function
from weftline.jit.lowlevel import Inline, Length, Pointer, Struct, i32, i64, sizeof
from weftline.tools.explore.cases import calls, inspection, rig
from weftline.tools.explore.cases.calls import WRITE, Use
from weftline.tools.explore.cases.rig import RETURNED, VARIABLES, A, Rig
from weftline.tools.explore.model import threads

UNSTARTED, RUNNING, ENDED = range(3)


class Record(Struct):
    """What the jobs have done to one variable."""

    readers: i64
    writers: i64
    latest_use: i64  # The highest sequence number that has started, like the next.
    latest_write: i64


class Workshop(Struct):
    rig: Rig
    working: i64  # Jobs that are running, and not in a wait.
    workers: i64
    is_one_variable: bool  # B is a part of A, so the two share a record.
    records: Annotated[Pointer[Inline[Record]], Length(VARIABLES)]


class Job(Struct):
    shop: Workshop
    uses: Annotated[Pointer[Inline[Use]], Length(VARIABLES)]
    use_count: i64
    action: Callable[[Job], i32]  # Gives the operator's status.
    other: Job  # For the action.
    promise: Owner | None
    sequence: i64  # Set when its push returns.
    progress: i64


@function
def open_shop(workers: i64) -> Workshop:
    shop = cast(Workshop, sync.allocate(sizeof(Workshop)))
    shop.workers, shop.rig = workers, rig.create(workers)
    return shop


@function
def new(shop: Workshop, action: Callable[[Job], i32]) -> Job:
    job = cast(Job, sync.allocate(sizeof(Job)))
    job.shop, job.action = shop, action
    return job


@function
def using(job: Job, variable: i64, mode: i64) -> Job:
    job.uses[job.use_count].variable, job.uses[job.use_count].mode = variable, mode
    job.use_count += 1
    return job


@function
def push(job: Job) -> Job:
    job.sequence = calls.push(job.shop.rig, perform, job, job.uses, job.use_count, job.promise)
    return job


@function
def perform(payload: object) -> i32:
    job = cast(Job, payload)
    sequence = inspection.running_sequence(job.shop.rig)
    assert job.progress == UNSTARTED, "an operator ran twice"
    job.progress = RUNNING
    start_working(job.shop)
    for position in range(job.use_count):
        use = job.uses[position]
        begin_use(record_of(job.shop, use), use.mode == WRITE, sequence)
    threads.interleave()
    status = job.action(job)
    for position in range(job.use_count):
        use = job.uses[position]
        count_use(record_of(job.shop, use), use.mode == WRITE, -1)
    job.progress = ENDED
    job.shop.working -= 1
    return status


@function
def start_working(shop: Workshop) -> None:
    shop.working += 1
    assert shop.working <= shop.workers, "more operators run at once than the pool has workers"


@function
def record_of(shop: Workshop, use: Use) -> Record:
    return shop.records[A if shop.is_one_variable else use.variable]


@function
def begin_use(record: Record, writes: bool, sequence: i64) -> None:
    assert record.writers == 0, "an operator started while a writer was running"
    assert sequence >= record.latest_write, "a writer overtook an earlier operator"
    if writes:
        assert record.readers == 0, "a writer started while a reader was running"
        assert sequence >= record.latest_use, "a reader overtook an earlier writer"
        record.latest_write = sequence
    record.latest_use = max(record.latest_use, sequence)
    count_use(record, writes, 1)


@function
def count_use(record: Record, writes: bool, change: i64) -> None:
    if writes:
        record.writers += change
    else:
        record.readers += change


@function
def has_ended(job: Job) -> bool:
    return job.progress == ENDED


# Actions


@function
def succeed(job: Job) -> i32:
    return 0


@function
def fail(job: Job) -> i32:
    return 1


@function
def must_be_skipped(job: Job) -> i32:
    assert job.progress != RUNNING, "dropped poison: an operator ran after its input had failed"
    return 0


@function
def follow_other(job: Job) -> i32:
    assert has_ended(job.other), "an operator overtook one that was ready before it"
    return 0


@function
def meet_other(job: Job) -> i32:
    """It ends only if the two run at the same time."""
    while job.other.progress == UNSTARTED:
        sync.back_off(0)
    return 0


@function
def push_other(job: Job) -> i32:
    push(job.other)
    return 0


@function
def await_other(job: Job) -> i32:
    """Push a writer of one variable, and wait for that."""
    push(job.other)
    job.shop.working -= 1
    assert calls.wait(job.shop.rig, job.other.uses[0].variable, False, False) == RETURNED
    assert has_ended(job.other), "a wait returned before the writer had ended"
    start_working(job.shop)
    threads.interleave()
    return 0
