"""`Executor`, which must behave as `ThreadPoolExecutor` does. Most tests run on both."""

import asyncio
import concurrent.futures as standard
import gc
import threading
import weakref
from unittest import mock

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Gate, eventually, fail, in_thread, reported_by
from tests.engine.outcomes import in_every_mode
from weftline.engine import Device, Executor, Group, OperatorError, Var, cpu, current_worker


@pytest.fixture(params=["standard", "own pool", "shared pool"])
def executor(request, engine):
    """Each has two workers."""
    if request.param == "standard":
        made = standard.ThreadPoolExecutor(2)
    else:
        made = Executor(2 if request.param == "own pool" else None, engine=engine)
    with made:
        yield made


@pytest.fixture
def occupy(executor):
    """Fills both workers, and gives the event that frees them."""
    release, started = threading.Event(), threading.Barrier(3)

    def fill():
        busy = [executor.submit(lambda: (started.wait(), release.wait(TIMEOUT))) for _ in "ab"]
        started.wait(TIMEOUT)
        return release, busy

    yield fill
    release.set()


def test_arguments_arrive_as_they_were_given(executor):
    earlier, array = executor.submit(int), np.zeros(1)
    given = executor.submit(lambda *a, **k: (a, k), earlier, array, fn=1, self=2, reads=3)
    (future, same), keywords = given.result(TIMEOUT)
    assert future is earlier and same is array
    assert keywords == {"fn": 1, "self": 2, "reads": 3}


def test_calls_that_share_an_array_overlap(executor):
    array, both = np.zeros(1), threading.Barrier(2)
    futures = [executor.submit(lambda _: both.wait(TIMEOUT), array) for _ in "ab"]
    assert sorted(future.result(TIMEOUT) for future in futures) == [0, 1]


def test_a_failure_stays_with_its_future(executor):
    failed, fine = executor.submit(fail), executor.submit(pow, 2, 5)
    executor.shutdown()
    assert (type(failed.exception()), fine.result()) == (ValueError, 32)


def test_map_keeps_order_and_raises_in_turn(executor):
    assert [*executor.map(pow, range(50), [2] * 50, chunksize=7)] == [x * x for x in range(50)]
    results = executor.map(lambda x: 6 // x, [3, 0, 1])
    assert next(results) == 2
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_times_out_and_cancels_the_rest(executor, occupy):
    (release, _), log = occupy(), []
    with pytest.raises(TimeoutError):
        [*executor.map(log.append, range(3), timeout=0.001)]
    release.set()
    executor.shutdown()
    assert log == []


def test_wait_and_as_completed_see_futures_end(executor):
    release = threading.Event()
    slow, failed = executor.submit(release.wait, TIMEOUT), executor.submit(fail)
    assert standard.wait([slow, failed], TIMEOUT, standard.FIRST_EXCEPTION) == ({failed}, {slow})
    order = standard.as_completed([slow, failed], TIMEOUT)
    assert next(order) is failed
    release.set()
    assert next(order) is slow
    assert isinstance(failed.exception(), ValueError)


def test_only_what_has_not_started_can_be_cancelled(executor, occupy):
    release, busy = occupy()
    queued = executor.submit(fail)
    assert busy[0].running() and not busy[0].cancel()
    assert queued.cancel() and queued.cancelled()
    with pytest.raises(standard.CancelledError):
        queued.result()
    release.set()


def test_shutdown_waits_for_calls_and_their_callbacks(executor, occupy):
    (release, _), log = occupy(), []
    executor.submit(log.append, "call").add_done_callback(lambda _: log.append("callback"))
    executor.shutdown(wait=False)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(int)
    closing = in_thread(executor.shutdown)
    release.set()
    closing.result(TIMEOUT)
    assert log == ["call", "callback"]


def test_shutdown_can_cancel_even_what_was_dropped(executor, occupy):
    (release, busy), log = occupy(), []
    kept, _ = executor.submit(log.append, 1), executor.submit(log.append, 2) is None
    executor.shutdown(wait=False, cancel_futures=True)
    release.set()
    executor.shutdown()
    assert (kept.cancelled(), log, busy[0].result()[1]) == (True, [], True)


def test_every_call_that_races_with_shutdown_is_refused_or_waited_for(executor):
    futures, going = [], threading.Barrier(3)

    def submit_until_refused():
        going.wait(TIMEOUT)
        with pytest.raises(RuntimeError, match="after shutdown"):
            while True:
                futures.append(executor.submit(log.append, 1))

    log = []
    submitters = [in_thread(submit_until_refused) for _ in "ab"]
    going.wait(TIMEOUT)
    executor.shutdown()
    ran = len(log)
    standard.wait(submitters, TIMEOUT)
    assert ran == len(futures)


def test_a_call_cannot_wait_for_its_own_executor(executor):
    pushed = threading.Event()
    future = executor.submit(lambda: (pushed.wait(TIMEOUT), executor.shutdown()))
    pushed.set()
    assert isinstance(future.exception(TIMEOUT), RuntimeError)


def test_run_in_executor_gives_results_failures_and_cancellation(executor, occupy):
    async def main():
        loop = asyncio.get_running_loop()
        assert await loop.run_in_executor(executor, pow, 2, 5) == 32
        with pytest.raises(ValueError, match="boom"):
            await loop.run_in_executor(executor, fail)
        release, _ = occupy()
        loop.run_in_executor(executor, log.append, 1).cancel()
        await asyncio.sleep(0)
        release.set()

    log = []
    asyncio.run(asyncio.wait_for(main(), TIMEOUT))
    executor.shutdown()
    assert log == []


def own_threads():
    return [x for x in threading.enumerate() if x.name.startswith("weftline-own")]


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_pool_of_its_own_has_its_size_and_initializer_and_ends_with_it(engine, is_dropped):
    all_three, executor = threading.Barrier(3), Executor(3, "own", str, ["state"], engine=engine)
    futures = [executor.submit(lambda: (all_three.wait(TIMEOUT), current_worker())) for _ in "abc"]
    executor = None if is_dropped else executor.shutdown(wait=False)
    assert {future.result(TIMEOUT)[1].state for future in futures} == {"state"}
    assert eventually(lambda: not own_threads())


@pytest.mark.parametrize("ending", ["wait", "cancel", "leave", "drop"])
def test_its_threads_do_not_stay_for_unrelated_work(engine, ending):
    gate, release, executor = Gate(engine), threading.Event(), Executor(1, "own", engine=engine)
    for _ in range(3):
        executor.submit(release.wait, TIMEOUT)
    if ending == "wait":
        release.set()
    if ending != "drop":
        executor.shutdown(ending == "wait", cancel_futures=ending == "cancel")
    del executor
    release.set()
    assert eventually(lambda: not own_threads())
    gate.open()


def test_its_threads_stay_for_other_work_on_its_device(engine):
    gate, log = Gate(engine, writes=[x := Var()]), []
    with Executor(1, "own", engine=engine) as executor:
        device = executor.submit(current_worker).result(TIMEOUT).device
        engine.push(log.append, x, args=[1], device=device)
    gate.open()
    engine.waitall(TIMEOUT)
    assert log == [1]
    assert eventually(lambda: not own_threads())


@in_every_mode
def test_a_pool_of_its_own_leaves_nothing_behind(open_engine, mode):
    engine, state = open_engine(mode=mode, workers=1), np.zeros(1)
    engine.submit(int).result(TIMEOUT)
    crews, watched = engine._pools.crews(), weakref.ref(state)
    with Executor(2, "own", len, [state], engine=engine) as executor:
        executor.submit(int)
    del executor, state
    engine.waitall(TIMEOUT)

    def is_clean():
        gc.collect()
        return watched() is None and engine._pools.crews() == crews

    assert eventually(is_clean)


def test_closing_the_engine_waits_for_a_thread_that_has_outlived_its_pool(engine):
    class Connection:
        def __del__(self):
            closing.set()
            may_close.wait(2 * TIMEOUT)

    def has_lost_its_pool():
        gc.collect()
        return not any(crew.duty.pool.startswith("own") for crew in engine._pools.crews())

    def join(self, real=threading.Thread.join):
        if self is thread:
            may_close.set()
        real(self, TIMEOUT)

    local, closing, may_close = threading.local(), threading.Event(), threading.Event()
    with Executor(1, "own", lambda: setattr(local, "held", Connection()), engine=engine) as pool:
        thread = pool.submit(threading.current_thread).result(TIMEOUT)
    del pool
    try:
        assert closing.wait(TIMEOUT) and eventually(has_lost_its_pool)
        with mock.patch.object(threading.Thread, "join", join):
            engine.close()
        assert not thread.is_alive()
    finally:
        may_close.set()


def test_a_failure_names_its_worker_after_the_pool_has_gone(engine):
    with Executor(1, "own", engine=engine) as executor:
        device = executor.submit(current_worker).result(TIMEOUT).device
        engine.push(fail, device=device)
    del executor, device
    assert eventually(lambda: not own_threads())
    gc.collect()
    with pytest.raises(OperatorError, match="worker weftline-own0-compute-1"):
        engine.waitall(TIMEOUT)


def test_the_child_of_a_fork_does_not_wait_for_the_parents_calls():
    child = run_script(
        """
        import os, signal, threading
        from weftline import engine
        release = threading.Event()
        with engine.Executor(2) as executor:
            executor.submit(release.wait)
            if pid := os.fork():
                os.wait(), release.set()
            else:
                signal.alarm(10)
                answer = executor.submit(int, "7")
        if not pid:
            print(answer.result())
        """
    )
    assert child.stdout == "7\n"


@pytest.mark.parametrize("prefix", ["cpu", "gpu"])
def test_its_threads_may_be_named_like_a_built_in_device(engine, prefix):
    with Executor(1, prefix, engine=engine) as executor:
        assert prefix in executor.submit(threading.current_thread).result(TIMEOUT).name


def test_it_runs_on_the_device_that_it_is_given(engine):
    executor = Executor(engine=engine, device=cpu(1))
    assert executor.submit(current_worker).result(TIMEOUT).device is cpu(1)


def test_a_call_may_wait_for_another_with_one_worker(engine):
    with Executor(1, engine=engine) as executor:
        assert executor.submit(lambda: executor.submit(int, "7").result()).result(TIMEOUT) == 7


def test_the_failure_of_a_dropped_future_goes_to_its_group_or_to_waitall(engine):
    executor = Executor(engine=engine)
    with pytest.raises(OperatorError, match="'fail'"), Group():
        executor.submit(fail)
    executor.submit(fail)
    assert reported_by(engine.waitall) == ["fail"]


def test_in_naive_mode_a_call_has_ended_when_submit_returns(naive):
    with Executor(2, engine=naive) as executor:
        assert executor.submit(int).done()
        assert isinstance(executor.submit(fail).exception(), ValueError)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"max_workers": 0}, ValueError),
        ({"max_workers": "2"}, TypeError),
        ({"initializer": 3}, TypeError),
        ({"engine": 3}, TypeError),
        ({"device": "cpu"}, TypeError),
        ({"max_workers": 2, "device": Device("io")}, ValueError),
    ],
)
def test_bad_options_are_refused(options, error):
    with pytest.raises(error):
        Executor(**options)
