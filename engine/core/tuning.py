"""The tuner: how many threads each launch of a parallel loop gets.

It measures only real launches. For each loop, and each power of two of its amount of work, it keeps
the serial cost of a unit of work, and what a parallel launch took beyond its share of that, with
helpers awake and with helpers parked. Threads pay when the time saved exceeds that overhead. Now
and then a launch takes the other choice, so that no estimate is believed for ever.

Workers update the estimates without a lock. A lost update costs one sample.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core import entries, forkjoin, gangs, guests, journal, sync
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
    stack,
)

# Outside these serial times there is nothing to decide. `weftline tune` shows where the real
# break-even points lie between them.
_ALWAYS_SERIAL_BELOW = 3 * MICROSECOND // 4
_ALWAYS_PARALLEL_ABOVE = 250 * MICROSECOND
# A loop under this gains from threads only in a run of launches, on cores that are close together.
_TINY = 3 * MICROSECOND // 2

# In a run of launches trials come in bursts: the first only wakes the helpers and moves the data.
# Trying serial is rare: it costs more, and parallel launches already say much about it. So is
# trying parallel on a tiny loop, which may then take twice as long.
_TRIAL_LENGTH, _TRIAL_PERIOD, _RARE_TRIAL_PERIOD = 4, 128, 1024

_LONGEST_BOUNDED = 20 * MILLISECOND  # A guest must notice a Ctrl-C within 100 ms.
# A caller with cold caches needs this long from its push to its wait. If it is missed it sleeps, is
# colder still, and is missed again, which the benchmark's broadcast shows.
_LONGEST_LOOK_OUT = 10 * MICROSECOND

# Short chunks let a late helper join in, and their data must be a small part of a cache, or a
# launch in reverse evicts what it came for (the benchmark's saxpy and broadcast). Yet each jump to
# another restarts the processor's prefetching.
_CHUNK_TIME, _MOST_CHUNKS = 3 * MICROSECOND, 32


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


class Launch(Struct):
    worker: Worker
    queue: Queue
    loop: Loop
    known: SizeClass
    work: i64
    expected: f64  # Serial nanoseconds, or 0 if unknown.
    started: i64
    takes_guest: bool
    awake: i64  # Helpers that need no waking.


@function
def run_loop(context: Context, loop: Loop) -> i32:
    """The runner that workers give to kernels."""
    worker, launch = cast(Worker, context.runner_state), stack(Launch)
    launch.queue, launch.loop, launch.started = worker.queue, loop, sync.now()
    launch.worker = worker
    launch.work = min(max(i64(loop.work), 1), 2**SIZE_CLASSES - 1)
    known = cast(Pointer[Inline[SizeClass]], loop.notes)[63 - leading_zeros(launch.work)]
    launch.known = known
    launch.expected = serial_time(launch)

    threads = choose_threads(launch, worker.running.tuning)
    journal.note(worker.running, entries.LOOP, threads, loop.count, i64(launch.expected))
    succeeded = run_alone(launch, context) if threads == 1 else run_shared(launch, context, threads)

    launches = known.serial_launches if threads == 1 else known.parallel_launches
    launches.fetch_add(1, "relaxed")
    known.last_threads.store(threads, "relaxed")
    known.last_work.store(launch.work, "relaxed")
    return i32(not succeeded)


@function
def serial_time(launch: Launch) -> f64:
    return bitcast(f64, launch.known.cost.load("relaxed")) * launch.work


@function
def choose_threads(launch: Launch, forced: i64) -> i64:
    crew, expected = launch.queue.crew, launch.expected
    tuning = crew.tuning if forced == AUTO else forced
    most = min(crew.size, crew.thread_limit, launch.loop.count, forkjoin.MAX_THREADS)
    if most == 1 or tuning == SERIAL or (tuning == AUTO and is_too_short(launch)):
        return 1
    launch.awake = launch.queue.searching.load("relaxed")
    has_core = crew.size - launch.awake - crew.sleeping.load("relaxed") < crew.cores
    launch.takes_guest = is_bounded(launch) and (has_core or tuning == PARALLEL)
    if launch.takes_guest:
        launch.awake += guests.look_out(crew.scheduler, min(i64(expected) // 8, _LONGEST_LOOK_OUT))
    if tuning == PARALLEL:
        return most
    most = min(most, crew.cores)
    if expected == 0 or expected > _ALWAYS_PARALLEL_ABOVE:
        return most  # Long enough for workers that are busy now to join later.
    most = min(most, 1 + launch.awake + crew.sleeping.load("relaxed"))
    return 1 if most == 1 else weigh(launch, most)


@function
def is_bounded(launch: Launch) -> bool:
    """Whether it will end soon enough for those who have other things to do to help with it."""
    return launch.loop.is_predictable and 0 < launch.expected < _LONGEST_BOUNDED


@function
def is_too_short(launch: Launch) -> bool:
    return 0 < launch.expected < (_ALWAYS_SERIAL_BELOW if is_in_a_run(launch) else _TINY)


@function
def is_in_a_run(launch: Launch) -> bool:
    """Helpers that are woken in a run of launches stay awake for the rest of it."""
    return launch.started - launch.queue.launches.last_ended.load("relaxed") < sync.SPIN_TIME


@function
def weigh(launch: Launch, most: i64) -> i64:
    queue, known = launch.queue, launch.known
    awake = launch.awake > 0 or is_in_a_run(launch)
    overhead = estimate(known.overhead, awake).load("relaxed")
    if overhead == 0:
        overhead = estimate(queue.crew.scheduler.runtime.overhead, awake).load("relaxed")
    threads = min(max(i64(launch.expected) // max(overhead, MICROSECOND), 2), most)
    pays = launch.expected / threads + overhead < launch.expected
    launches = known.serial_launches.load("relaxed") + known.parallel_launches.load("relaxed")
    period = _RARE_TRIAL_PERIOD if pays or launch.expected < _TINY else _TRIAL_PERIOD
    is_trial = 0 < launches % period <= (_TRIAL_LENGTH if awake else 1)
    return threads if pays != is_trial else 1


@function
def run_alone(launch: Launch, context: Context) -> bool:
    # A prange that a helper runs inside this one is not a launch of its own.
    runner = context.runner
    context.runner = run_serially
    succeeded = run_serially(context, launch.loop) == 0
    context.runner = runner
    elapsed = stop_clock(launch)
    if succeeded:
        learn_cost(launch.known, elapsed / launch.work, True)
    return succeeded


@function
def run_shared(launch: Launch, context: Context, threads: i64) -> bool:
    chunks = _MOST_CHUNKS if launch.expected == 0 else chunks_in(i64(launch.expected) // threads)
    is_for_gang = is_bounded(launch) and launch.expected > threads * gangs.SHORTEST_SHARE
    succeeded, busy, was_helped = forkjoin.run(
        launch.worker, launch.loop, threads, chunks, launch.takes_guest, is_for_gang, context.fault
    )
    elapsed = stop_clock(launch)
    if not succeeded:
        return False
    learn_cost(launch.known, busy / launch.work, False)
    serial, awake = serial_time(launch), launch.awake > 0
    # A helper that is awake and does not come has no core for now. That is no reason to stop,
    # unless asking cost half of what help would have saved, as between cores that are far apart.
    is_telling = was_helped or not awake or elapsed - busy > serial / 4
    if serial < _ALWAYS_PARALLEL_ABOVE and is_telling:
        overhead = max(elapsed - i64(serial / threads), 1)
        learn_overhead(launch.known.overhead, awake, overhead)
        learn_overhead(launch.queue.crew.scheduler.runtime.overhead, awake, overhead)
    return True


@function
def chunks_in(share: i64) -> i64:
    """How many to cut a share of so many nanoseconds into."""
    return min(max(share // _CHUNK_TIME, 1), _MOST_CHUNKS)


@function
def stop_clock(launch: Launch) -> i64:
    ended = sync.now()
    launch.queue.launches.last_ended.store(ended, "relaxed")
    return ended - launch.started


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
