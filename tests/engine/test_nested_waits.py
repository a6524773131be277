"""L1 and O5: an operator may wait for other work, and its pool keeps its size."""

import itertools
import threading

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    as_native,
    at_every_size,
    eventually,
    fail,
    in_thread,
    nothing,
    on_both_queues,
    raised_by,
    reported_by,
    settle,
)
from tests.engine.machine_code import copy, meet_in_one_loop, new_counter
from tests.engine.outcomes import (
    in_every_mode,
    in_queueing_modes,
    is_held_back,
    with_one_worker,
)
from weftline.engine import Group, Var, cpu, current_worker, tuner


def by_variable(engine, fn, **options):
    engine.push(fn, writes=[v := Var()], **options)
    engine.wait(v, timeout=TIMEOUT)


def by_readers(engine, fn, **options):
    engine.push(fn, reads=[v := Var()], **options)
    engine.wait(v, write=True, timeout=TIMEOUT)


def by_future(engine, fn, **options):
    engine.submit(fn, **options).result(TIMEOUT)


def by_group(engine, fn, **options):
    with Group():
        engine.push(fn, **options)


in_every_way = pytest.mark.parametrize("run", [by_variable, by_readers, by_future, by_group])


@in_every_mode
@in_every_way
@on_both_queues
def test_the_only_worker_may_wait_for_its_own_pool(open_engine, mode, run, wrap):
    engine, log = open_engine(mode=mode, workers=1), []

    def descend(depth):
        if depth:
            run(engine, wrap(lambda: descend(depth - 1)))
        log.append(depth)

    descend(4)
    assert log == [0, 1, 2, 3, 4]


@with_one_worker
@pytest.mark.parametrize("lane", ["copy", "priority"])
def test_every_lane_makes_up_for_a_waiting_thread(engine, lane):
    lanes = []

    def parent():
        by_variable(engine, lambda: lanes.append(current_worker().lane), lane=lane)
        lanes.append(current_worker().lane)

    by_variable(engine, parent, lane=lane)
    assert lanes == [lane, lane]


@with_one_worker
def test_an_asynchronous_operator_may_wait_before_and_after_done(engine):
    log = []

    def start(done):
        by_future(engine, lambda: log.append("before"))
        done()
        by_future(engine, lambda: log.append("after"))

    engine.push_async(start)
    engine.waitall(TIMEOUT)
    assert log == ["before", "after"]


@at_every_size
def test_recursion_through_futures_ends_and_its_threads_go(engine, workers):
    def fibonacci(n):
        if n < 2:
            return n
        halves = [engine.submit(fibonacci, args=[n - step]) for step in (1, 2)]
        return sum(half.result(TIMEOUT) for half in halves)

    before = set(threading.enumerate())
    assert engine.submit(fibonacci, args=[9]).result(TIMEOUT) == 34
    engine.close()
    assert set(threading.enumerate()) <= before


def test_the_thread_count_returns_to_normal_and_the_pool_to_full_strength(engine, workers):
    before, v, arrived = set(threading.enumerate()), Var(), threading.Barrier(2, timeout=TIMEOUT)

    def pool():
        return [x for x in threading.enumerate() if x not in before and "compute" in x.name]

    gate = Gate(engine, writes=[v])
    for _ in range(10):
        engine.push(lambda: (arrived.wait(), engine.wait(v, timeout=TIMEOUT)))
        arrived.wait()
    assert len(pool()) >= 10
    gate.open()
    engine.waitall(TIMEOUT)
    assert eventually(lambda: len(pool()) == workers)
    everyone = threading.Barrier(workers, timeout=TIMEOUT)
    for _ in range(workers):
        engine.push(everyone.wait)
    engine.waitall(TIMEOUT)


@at_every_size
def test_exactly_workers_callables_run_beside_those_that_wait(engine, workers):
    v, arrived = Var(), threading.Semaphore(0)
    Gate(engine, writes=[v])
    for _ in range(3):
        engine.push(lambda: (arrived.release(), engine.wait(v, timeout=TIMEOUT)))
    assert all(arrived.acquire(timeout=TIMEOUT) for _ in range(3))
    blockers = [Blocker(engine) for _ in range(workers)]
    extra = engine.submit(int)
    assert is_held_back(lambda: extra.result(TIMEOUT), blockers[0].open)


@with_one_worker
@on_both_queues
def test_an_operator_whose_wait_has_ended_goes_on_when_a_place_is_free(engine, wrap):
    v, resumed = Var(), threading.Event()
    gate = Gate(engine, writes=[v], device=cpu(1))
    engine.push(wrap(lambda: (engine.wait(v, timeout=TIMEOUT), resumed.set())))
    blocker = Blocker(engine, wrap)
    assert is_held_back(lambda: (gate.open(), resumed.wait(TIMEOUT)), blocker.open)
    assert resumed.is_set()


@with_one_worker
def test_an_operator_may_wait_while_it_holds_a_lock_that_its_stand_in_needs(engine):
    v, lock, wanted = Var(), threading.Lock(), threading.Event()
    gate = Gate(engine, writes=[v])

    def holder():
        with lock:
            engine.wait(v, timeout=TIMEOUT)

    engine.push(holder)
    rival = engine.submit(lambda: (wanted.set(), lock.acquire(timeout=TIMEOUT))[1])
    assert wanted.wait(TIMEOUT)
    gate.open()
    assert rival.result(2 * TIMEOUT)


@with_one_worker
def test_waits_that_time_out_inside_an_operator_leave_the_pool_its_size(engine):
    v = Var("slow")
    Gate(engine, writes=[v])
    for timeout in (0, 0.001, 0.02):
        future = engine.submit(lambda timeout=timeout: engine.wait(v, timeout=timeout))
        assert "slow" in str(future.exception(TIMEOUT))
    blocker, extra = Blocker(engine), engine.submit(int)
    assert is_held_back(lambda: extra.result(TIMEOUT), blocker.open)


@in_every_mode
@pytest.mark.parametrize("held_as", ["reads", "writes"])
@pytest.mark.parametrize("write", [False, True])
def test_a_wait_for_what_the_operator_holds_returns_at_once(open_engine, mode, held_as, write):
    engine, v, x, versions = open_engine(mode=mode, workers=1), Var(), np.zeros(4), []

    def holder(x):
        engine.push(nothing, writes=[v, x])
        engine.wait(v, x[1:], write=write, timeout=0)
        versions.append(v.version)

    engine.push(holder, args=[x], **{held_as: [v]})
    engine.waitall(TIMEOUT)
    assert versions == [0]


@with_one_worker
def test_a_wait_for_a_held_variable_and_another_covers_the_other(engine):
    held, other = Var(), Var()

    def holder():
        engine.push(nothing, writes=[other])
        engine.wait(held, other, timeout=TIMEOUT)
        return other.version

    assert engine.submit(holder, writes=[held]).result(TIMEOUT) == 1


@in_queueing_modes
def test_an_operator_may_catch_the_failure_of_what_it_waited_for(open_engine, mode):
    engine, v = open_engine(mode=mode, workers=1), Var()

    def parent():
        engine.push(fail, writes=[v], name="child")
        return reported_by(engine.wait, v)

    assert engine.submit(parent).result(TIMEOUT) == ["child"]
    assert reported_by(engine.waitall) == []


def test_a_failure_that_an_operator_caught_is_not_raised_by_a_waitall_around_it(
    engine, open_engine
):
    observer, start, v = open_engine(workers=1), Var(), Var()
    gate = Gate(engine, writes=[start])
    parent = engine.submit(
        lambda: engine.push(fail, writes=[v]) or reported_by(engine.wait, v), [start]
    )
    waiter = observer.submit(reported_by, args=[engine.waitall])
    observer.push(gate.open)  # With one worker, this runs only once the wait has begun.
    assert (parent.result(TIMEOUT), waiter.result(TIMEOUT)) == (["fail"], [])


@with_one_worker
def test_a_failure_that_a_parent_does_not_catch_is_the_cause_of_its_own(engine):
    engine.push(by_variable, args=(engine, fail), name="parent")
    settle(engine)
    error = raised_by(engine.waitall)
    assert (error.name, error.others, error.__cause__.name) == ("parent", [], "fail")


@in_every_way
@pytest.mark.parametrize("modes", [*itertools.product(["threaded", "naive", "shuffle"], repeat=2)])
def test_engines_with_one_worker_each_may_wait_for_each_other(open_engine, modes, run):
    engines, log = [open_engine(mode=mode, workers=1) for mode in modes], []

    def descend(depth):
        if depth:
            run(engines[depth % 2], lambda: descend(depth - 1))
        log.append(depth)

    descend(4)
    assert log == [0, 1, 2, 3, 4]


@at_every_size
def test_parallel_kernels_may_be_launched_from_threads_and_from_operators(engine):
    source = np.arange(50_000.0)

    def launch():
        direct, pushed = np.zeros_like(source), np.zeros_like(source)
        with tuner.force("parallel"):
            copy(source, direct)
            engine.push(copy, args=(direct, pushed))
        engine.wait(pushed, timeout=TIMEOUT)
        return np.array_equal(pushed, source)

    launches = [start(launch) for start in (engine.submit, in_thread) for _ in range(4)]
    assert all(each.result(TIMEOUT) for each in launches)


@pytest.mark.parametrize("workers", [2], indirect=True)
def test_a_parallel_loop_gets_the_stand_ins_of_natives_that_wait(engine, workers):
    from_natives, v, arrived = [], Var(), threading.Semaphore(0)
    gate = Gate(engine, writes=[v])

    def wait():
        arrived.release()
        from_natives.append(engine.wait(v, timeout=TIMEOUT))

    for _ in range(workers):
        engine.push(as_native(wait))
    assert all(arrived.acquire(timeout=TIMEOUT) for _ in range(workers))
    with tuner.force("parallel"):
        engine.submit(meet_in_one_loop, args=(new_counter(), workers)).result(TIMEOUT)
    assert from_natives == []
    gate.open()


@with_one_worker
def test_configure_and_close_outlast_operators_that_are_waiting(engine):
    for finish in (lambda: engine.configure(workers=2), engine.close):
        engine.push(lambda: by_group(engine, lambda: by_future(engine, nothing)))
        engine.push(lambda: by_variable(engine, nothing))
        in_thread(finish).result(TIMEOUT)
        assert engine.stats()["pending"] == 0
    assert engine.stats()["completed"] == 10
