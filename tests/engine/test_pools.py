"""O4 and O5: priorities, lanes, devices, and which thread runs what."""

import contextvars
import functools
import pickle
import random
import threading

import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    as_callable,
    as_native,
    at_every_size,
    nothing,
    on_both_queues,
)
from weftline.engine import EngineError, Var, cpu, devices, gpu

POOLS = [
    {"device": cpu(0)},
    {"device": cpu(1)},
    {"device": cpu(0), "lane": "copy"},
    {"device": cpu(1), "lane": "copy"},
    {"lane": "priority"},
]


@pytest.fixture
def single(open_engine):
    return open_engine(workers=1)


def logger(wrap, log, entry):
    return wrap(functools.partial(log.append, entry))


@on_both_queues
@pytest.mark.parametrize("lane", ["compute", "copy", "priority"])
def test_higher_priority_starts_first_and_ties_keep_their_order(single, wrap, lane):
    choices = [-(2**31), -7, -1, 0, 0, 1, 7, 2**31 - 1]
    priorities, log = random.Random(0).choices(choices, k=200), []
    blocker = Blocker(single, wrap, lane=lane)
    for number, priority in enumerate(priorities):
        single.push(logger(wrap, log, number), priority=priority, lane=lane)
    blocker.open()
    single.waitall(TIMEOUT)
    assert log == sorted(range(200), key=lambda number: -priorities[number])


@at_every_size
@on_both_queues
def test_the_first_worker_to_come_free_takes_the_highest_priority(engine, workers, wrap):
    blockers, log, last = [Blocker(engine, wrap) for _ in range(workers)], [], Var()
    engine.push(logger(wrap, log, -1), writes=[last], priority=-1)
    for priority in (1, 3, 0, 2):
        engine.push(logger(wrap, log, priority), priority=priority)
    blockers[-1].open()
    engine.wait(last, timeout=TIMEOUT)
    assert log == [3, 2, 1, 0, -1]


@on_both_queues
@pytest.mark.parametrize("priority", [-1, 0, 1])
def test_equal_priorities_start_in_the_order_they_became_ready(single, wrap, priority):
    variables, log = [Var() for _ in range(4)], []
    gates = [Gate(single, writes=[v], device=cpu(1)) for v in variables]
    blocker = Blocker(single, wrap)
    for number, v in enumerate(variables):
        single.push(logger(wrap, log, number), reads=[v], priority=priority)
    for number in (2, 0, 3, 1):
        gates[number].open()
        single.wait(variables[number], timeout=TIMEOUT)
        marker = Var()  # By the time this runs, the gate's worker has passed its successor on.
        single.push(nothing, writes=[marker], device=cpu(1), priority=-1)
        single.wait(marker, timeout=TIMEOUT)
    blocker.open()
    single.waitall(TIMEOUT)
    assert log == [2, 0, 3, 1]


@on_both_queues
def test_a_successor_does_not_overtake_a_higher_priority(single, wrap):
    v, log = Var(), []
    blocker = Blocker(single, wrap, writes=[v])
    single.push(logger(wrap, log, "successor"), reads=[v])
    single.push(logger(wrap, log, "urgent successor"), reads=[v], priority=2)
    single.push(logger(wrap, log, "ready"), priority=1)
    blocker.open()
    single.waitall(TIMEOUT)
    assert log == ["urgent successor", "ready", "successor"]


@on_both_queues
def test_successors_go_first_at_most_64_times_in_a_row(single, wrap):
    v, log = Var(), []
    blocker = Blocker(single, wrap, writes=[v])
    for _ in range(200):
        single.push(logger(wrap, log, "chain"), writes=[v])
    single.push(logger(wrap, log, "bystander"))
    blocker.open()
    single.waitall(TIMEOUT)
    assert log.index("bystander") <= 64


@at_every_size
@pytest.mark.parametrize(("busy", "other"), [(as_callable, as_native), (as_native, as_callable)])
def test_callables_and_native_work_do_not_queue_behind_each_other(engine, workers, busy, other):
    for _ in range(workers):
        Blocker(engine, busy)
    v = Var()
    engine.push(other(nothing), writes=[v])
    engine.wait(v, timeout=TIMEOUT)
    assert v.version == 1


@on_both_queues
@pytest.mark.parametrize("free", POOLS, ids=str)
def test_busy_pools_delay_no_other_pool_and_no_wait_on_its_work(single, wrap, free):
    for pool in POOLS:
        if pool is not free:
            Blocker(single, wrap, **pool)
            single.push(wrap(nothing), **pool)
    v = Var()
    single.push(wrap(nothing), writes=[v], **free)
    single.wait(v, write=True, timeout=TIMEOUT)
    assert v.version == 1


def test_cpu_devices_share_the_priority_pool_and_no_other(single):
    threads = {}

    def note(*place):
        threads[place] = threading.current_thread()

    for index in (0, 1, 1000):
        for lane in ("compute", "copy", "priority"):
            single.push(note, args=(index, lane), device=cpu(index), lane=lane)
    single.push(note, args=["default"])
    single.waitall(TIMEOUT)
    assert threads[0, "priority"] is threads[1, "priority"] is threads[1000, "priority"]
    assert threads["default",] is threads[0, "compute"]
    assert len(set(threads.values())) == 7


def test_threads_start_on_first_need_and_end_at_close(open_engine):
    before = set(threading.enumerate())

    def started():
        return [thread.name for thread in set(threading.enumerate()) - before]

    engine = open_engine(workers=3)
    engine.wait(Var(), timeout=TIMEOUT)
    engine.waitall(TIMEOUT)
    assert engine.stats()["workers"] == 3
    assert started() == []
    engine.push(nothing, device=cpu(2), lane="copy")
    assert any("cpu2-copy" in name for name in started())
    assert not any("compute" in name or "priority" in name for name in started())
    engine.close()
    assert started() == []


@at_every_size
def test_exactly_workers_callables_run_at_once(engine, workers):
    barrier, threads = threading.Barrier(workers, timeout=TIMEOUT), set()

    def meet():
        threads.add(threading.current_thread())
        barrier.wait()

    for _ in range(10 * workers):
        engine.push(meet)
    engine.waitall(TIMEOUT)
    assert len(threads) == workers


@at_every_size
def test_a_callable_never_runs_on_the_thread_that_pushes_and_waits(engine):
    v, threads = Var(), set()
    for _ in range(200):
        engine.push(lambda: threads.add(threading.get_ident()), writes=[v])
        engine.wait(v, timeout=TIMEOUT)
    assert threads
    assert threading.get_ident() not in threads


@pytest.mark.parametrize("mode", ["threaded", "naive"])
def test_a_callable_runs_in_a_copy_of_the_pushers_context(open_engine, mode):
    engine, v, seen = open_engine(mode=mode, workers=1), Var(), []
    setting = contextvars.ContextVar("setting")

    def look_and_change(done=nothing):
        seen.append(setting.get())
        setting.set("changed")
        done()

    for value in ("first", "second"):
        setting.set(value)
        engine.push(look_and_change, writes=[v])
        engine.push_async(look_and_change, writes=[v])
    engine.waitall(TIMEOUT)
    assert seen == ["first", "first", "second", "second"]
    assert setting.get() == "second"


def test_devices_are_values():
    assert [str(cpu()), str(cpu(1)), str(gpu()), str(gpu(3))] == [
        *("cpu(0)", "cpu(1)", "gpu(0)", "gpu(3)")
    ]
    assert len({cpu(), cpu(0), cpu(1), gpu(0)}) == 3
    assert pickle.loads(pickle.dumps(cpu(5))) == cpu(5)
    assert cpu(0) in devices()


@pytest.mark.parametrize("make", [cpu, gpu])
@pytest.mark.parametrize("index", [-1, "0", 1.0, None, True])
def test_a_bad_device_index_is_refused(make, index):
    with pytest.raises(ValueError if index == -1 else TypeError, match="index"):
        make(index)


def test_a_push_to_an_absent_gpu_says_what_is_missing(engine):
    with pytest.raises(EngineError, match=r"gpu\(99\).*GPU"):
        engine.push(nothing, device=gpu(99))
    assert engine.stats()["pushed"] == 0
