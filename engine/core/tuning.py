"""The tuner: how many threads each launch of a parallel loop gets.

It measures only real launches. For each loop, and each power of two of its amount of work, it keeps
the serial cost of a unit of work, and what a parallel launch took beyond its share of that, with
helpers awake and with helpers parked. Threads pay when the time saved exceeds that overhead. A few
launches in every hundred take the other choice, so that no estimate is believed for ever.

Workers update the estimates without a lock. A lost update costs one sample.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import forkjoin, guests, sync
from weftline.engine.core.state import AUTO, PARALLEL, SERIAL, Overhead, Queue, Worker
from weftline.engine.core.sync import MICROSECOND, MILLISECOND
from weftline.jit import function
from weftline.jit.abi import NOTES_BYTES, Context, Loop, run_serially
from weftline.jit.lowlevel import (
    Atomic,
    Inline,
    Pointer,
    Struct,
    bitcast,
    f64,
    i32,
    i64,
    leading_zeros,
    sizeof,
)

# Outside these serial times there is nothing to decide. `weftline tune` shows where the real
# break-even points lie between them.
_ALWAYS_SERIAL_BELOW = 1 * MICROSECOND
_ALWAYS_PARALLEL_ABOVE = 250 * MICROSECOND

# Trials come in bursts, since the first launch of one only wakes the helpers and moves the data.
_TRIAL_PERIOD, _TRIAL_LENGTH = 128, 4

_LONGEST_FOR_GUESTS = 20 * MILLISECOND  # A waiter must notice a Ctrl-C within 100 ms.

_LONGEST_LOOK_OUT = 3 * MICROSECOND

_CHUNK_TIME = 4 * MICROSECOND  # Long enough to hide the cost of claiming and starting a chunk.
_MOST_CHUNKS_EACH = 32


class SizeClass(Struct):
    """What is known about one loop at one size."""

    cost: Atomic[i64]  # The bits of a float64: serial nanoseconds for a unit of work, or 0.
    overhead: Inline[Overhead]
    serial_launches: Atomic[i64]
    parallel_launches: Atomic[i64]
    last_threads: Atomic[i64]
    last_work: Atomic[i64]


SIZE_CLASSES = 62
assert SIZE_CLASSES * sizeof(SizeClass) <= NOTES_BYTES


@function
def run_loop(context: Context, loop: Loop) -> i32:
    """The runner that workers give to kernels."""
    worker = cast(Worker, context.runner_state)
    queue, work = worker.queue, min(max(i64(loop.work), 1), 2**SIZE_CLASSES - 1)
    scheduler = queue.crew.scheduler
    known = cast(Pointer[Inline[SizeClass]], loop.notes)[63 - leading_zeros(work)]
    expected = bitcast(f64, known.cost.load("relaxed")) * work
    started = sync.now()
    is_short = loop.is_predictable and 0 < expected < _LONGEST_FOR_GUESTS
    awake = queue.searching.load("relaxed")
    if (
        is_short
        and expected >= _ALWAYS_SERIAL_BELOW
        and worker.tuning != SERIAL
        and queue.crew.size > 1
    ):
        awake += guests.look_out(scheduler, min(i64(expected) // 8, _LONGEST_LOOK_OUT))
    threads = choose_threads(queue, worker.tuning, known, expected, loop.count, awake, started)

    if threads == 1:
        # A prange that a helper runs inside this one is not a launch of its own.
        runner = context.runner
        context.runner = run_serially
        succeeded = run_serially(context, loop) == 0
        context.runner = runner
        ended = sync.now()
        if succeeded:
            learn_cost(known, (ended - started) / work, True)
    else:
        chunks = min(max(i64(expected) // (threads * _CHUNK_TIME), 1), _MOST_CHUNKS_EACH)
        chunks = _MOST_CHUNKS_EACH if expected == 0 else chunks
        succeeded, busy = forkjoin.run(queue, loop, threads, chunks, is_short, context.fault)
        ended = sync.now()
        if succeeded:
            learn_cost(known, busy / work, False)
            serial = bitcast(f64, known.cost.load("relaxed")) * work
            if serial < _ALWAYS_PARALLEL_ABOVE:
                overhead = max(ended - started - i64(serial / threads), 1)
                learn_overhead(known.overhead, awake > 0, overhead)
                learn_overhead(scheduler.runtime.overhead, awake > 0, overhead)

    launches = known.serial_launches if threads == 1 else known.parallel_launches
    launches.fetch_add(1, "relaxed")
    known.last_threads.store(threads, "relaxed")
    known.last_work.store(work, "relaxed")
    queue.launches.last_ended.store(ended, "relaxed")
    return i32(not succeeded)


@function
def choose_threads(
    queue: Queue,
    tuning: i64,
    known: SizeClass,
    expected: f64,
    iterations: i64,
    awake: i64,
    now: i64,
) -> i64:
    crew = queue.crew
    most = min(crew.size, crew.thread_limit, iterations, forkjoin.MAX_THREADS)
    tuning = crew.tuning if tuning == AUTO else tuning
    if tuning != AUTO:
        return most if tuning == PARALLEL else 1
    if 0 < expected < _ALWAYS_SERIAL_BELOW:
        return 1
    most = min(most, crew.cores, 1 + awake + crew.sleeping.load("relaxed"))
    if most == 1 or expected == 0 or expected > _ALWAYS_PARALLEL_ABOVE:
        return most

    # Helpers that are woken in a run of launches stay awake for the rest of it.
    stay_awake = awake > 0 or now - queue.launches.last_ended.load("relaxed") < sync.SPIN_TIME
    overhead = estimate(known.overhead, stay_awake).load("relaxed")
    if overhead == 0:
        overhead = estimate(crew.scheduler.runtime.overhead, stay_awake).load("relaxed")
    threads = min(max(i64(expected) // max(overhead, MICROSECOND), 2), most)
    pays = expected / threads + overhead < expected
    launches = known.serial_launches.load("relaxed") + known.parallel_launches.load("relaxed")
    is_trial = launches % _TRIAL_PERIOD < _TRIAL_LENGTH
    return threads if pays != is_trial else 1


@function
def estimate(overhead: Overhead, awake: bool) -> Atomic[i64]:
    return overhead.awake if awake else overhead.parked


@function
def learn_cost(known: SizeClass, sample: f64, ran_serially: bool) -> None:
    """A sample far from the estimate replaces it: if it was noise, the next one undoes that."""
    cost = bitcast(f64, known.cost.load("relaxed"))
    if not cost / 2 < sample < cost * 4:
        cost = sample
    elif ran_serially or sample < cost:  # What sharing the work adds counts as overhead instead.
        cost += (sample - cost) / 4
    known.cost.store(bitcast(i64, cost), "relaxed")


@function
def learn_overhead(overhead: Overhead, awake: bool, sample: i64) -> None:
    """An outlier, such as a preempted helper, moves the estimate by an eighth at most."""
    cell = estimate(overhead, awake)
    old = cell.load("relaxed")
    if old != 0:
        sample = old + (min(sample, 2 * old + MICROSECOND) - old) // (2 if sample < old else 8)
    cell.store(sample, "relaxed")
