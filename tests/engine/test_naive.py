"""F11: naive mode runs each push on its caller."""

import pickle
import threading

import numpy as np
import pytest

from tests.engine import machine_code
from tests.engine.harness import (
    TIMEOUT,
    as_native,
    counts,
    fail,
    in_thread,
    nothing,
    on_both_queues,
    reported_by,
    switch_interval,
)
from weftline.engine import EngineError, Native, OperatorError, Var, cpu, tuner


def test_everything_runs_on_the_caller_and_no_thread_starts(open_engine):
    before, threads, x, y = set(threading.enumerate()), [], np.ones(9999), np.zeros(9999)
    naive = open_engine(mode="naive", workers=4)

    def note(done=nothing):
        threads.append(threading.current_thread())
        done()

    for lane in ("compute", "copy", "priority"):
        naive.push(note, lane=lane, device=cpu(1))
        naive.push(as_native(note), lane=lane)
        naive.push_async(note, lane=lane)
    naive.delete(Var(), note)
    with tuner.force("parallel"):
        naive.push(machine_code.copy, args=(x, y))
    assert threads == [threading.current_thread()] * 10
    assert y.all()
    assert set(threading.enumerate()) <= before


FAILING = {
    "callable": lambda naive, v: naive.push(fail, writes=[v]),
    "native": lambda naive, v: naive.push(Native(machine_code.RETURN_PAYLOAD, 1), writes=[v]),
    "kernel": lambda naive, v: naive.push(machine_code.store_at, [], [v], args=(np.zeros(1), 1)),
    "done(error)": lambda naive, v: naive.push_async(lambda done: done(OSError()), writes=[v]),
    "dropped done": lambda naive, v: naive.push_async(nothing, writes=[v]),
    "finalizer": lambda naive, v: naive.delete(Var(), fail),
}


@pytest.mark.parametrize("kind", FAILING)
def test_the_push_raises_and_that_reports_the_failure(naive, kind):
    v = Var()
    with pytest.raises(OperatorError, match=r"Pushed at:\n.*test_naive\.py"):
        FAILING[kind](naive, v)
    naive.push(nothing, [v], [v])
    assert reported_by(naive.waitall) == []
    assert counts(naive) == (1, 1, 0)


def test_reading_a_variable_with_no_value_raises_at_the_push(naive):
    v = Var(empty=True)
    for fn, reads in [(fail, []), (nothing, [v]), (nothing, [v])]:
        with pytest.raises(OperatorError, match="boom"):
            naive.push(fn, reads, [v])


def test_push_async_blocks_until_done(naive):
    v, dones, started = Var(), [], threading.Event()
    pusher = in_thread(naive.push_async, lambda done: (dones.append(done), started.set()), [], [v])
    assert started.wait(TIMEOUT)
    with pytest.raises(TimeoutError):
        pusher.result(0.02)
    dones[0](OSError())
    assert isinstance(pusher.exception(TIMEOUT).__cause__, OSError)


@on_both_queues
def test_a_push_from_an_operator_runs_after_it_only_if_they_conflict(naive, wrap):
    v, w, log = Var(), Var(), []

    def parent():
        naive.push(wrap(lambda: log.append("conflicting")), [v], [w])
        naive.push(log.append, [w], args=["behind that"])
        naive.push(log.append, args=["independent"])
        log.append("parent")

    naive.push(wrap(parent), writes=[v])
    assert log == ["independent", "parent", "conflicting", "behind that"]


def test_a_deferred_childs_failure_is_raised_by_the_outer_push(naive):
    v = Var()
    with pytest.raises(OperatorError) as raised:
        naive.push(lambda: naive.push(fail, writes=[v], name="child"), writes=[v])
    assert raised.value.name == "child"
    assert reported_by(naive.waitall) == []


def test_a_parents_failure_skips_its_deferred_child(naive):
    v, log = Var(), []
    with pytest.raises(OperatorError, match="1 dependent operator was skipped"):
        naive.push(lambda: (naive.push(log.append, [v], args=["child"]), fail()), writes=[v])
    assert log == []


def test_an_operator_may_push_its_own_successor_many_times(naive):
    v = Var()

    def again():
        if v.version < 4999:
            naive.push(again, writes=[v])

    naive.push(again, writes=[v])
    assert v.version == 5000


def test_a_failure_deep_in_nested_pushes_costs_no_more_at_each_level(naive):
    copies = []

    class Counted(Exception):
        def __reduce__(self):
            copies.append(None)
            return ValueError, ()

    def nest(depth):
        if depth == 0:
            raise Counted
        naive.push(nest, args=[depth - 1])

    with pytest.raises(OperatorError) as raised:
        naive.push(nest, args=[12])
    pickle.dumps(raised.value)
    assert len(copies) < 100  # Doubling at each level, 30 of them would hang.


def test_a_push_waits_for_another_threads_operator(naive):
    v, log, started, go_on = Var(), [], threading.Event(), threading.Event()

    def first():
        started.set()
        assert go_on.wait(TIMEOUT)
        log.append("first")

    holder = in_thread(naive.push, first, writes=[v])
    assert started.wait(TIMEOUT)
    # A push looks at the inline queues once, and then again and again only if it is waiting.
    looks, look = threading.Semaphore(0), naive._pools.run_inline_queues
    naive._pools.run_inline_queues = lambda: looks.release() or look()
    follower = in_thread(naive.push, log.append, writes=[v], args=["second"])
    assert all(looks.acquire(timeout=TIMEOUT) for _ in range(2))
    assert not follower.done()
    go_on.set()
    follower.result(TIMEOUT)
    assert log == ["first", "second"]
    holder.result(TIMEOUT)


def test_each_thread_finds_its_push_done_and_gets_its_own_failures(naive):
    shared = Var(poison=False)

    def push_many(name):
        mine = Var()
        for number in range(1, 101):
            naive.push(nothing, writes=[shared, mine])
            assert mine.version == number
            with pytest.raises(OperatorError) as raised:
                naive.push(fail, writes=[shared], name=name)
            assert (raised.value.name, raised.value.others) == (name, [])

    with switch_interval(1e-5):
        for thread in [in_thread(push_many, name) for name in "abc"]:
            thread.result(TIMEOUT)
    assert counts(naive) == (300, 300, 0)


def test_a_closed_naive_engine_refuses_pushes(naive):
    naive.push(nothing)
    naive.close()
    with pytest.raises(EngineError, match="closed"):
        naive.push(nothing)
