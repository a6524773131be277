"""Hearing of a Future's end by a callback, by the standard waits or in asyncio."""

import asyncio
import concurrent.futures
import queue
import threading

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    as_native,
    at_every_size,
    fail,
    in_thread,
    nothing,
    on_both_queues,
    reported_by,
)
from tests.engine.outcomes import (
    in_every_mode,
    notes_of,
    with_one_worker,
)
from tests.engine.test_futures import throw, total
from weftline.engine import Group, Var


@in_every_mode
def test_the_standard_waits_end_with_no_engine_wait(open_engine, mode):
    engine = open_engine(mode=mode, workers=2)
    futures = [engine.submit(int, args=[number]) for number in range(20)]
    futures += [engine.submit(total, args=[np.full(1, 20.0)]), engine.submit(fail)]
    assert not concurrent.futures.wait(futures, TIMEOUT).not_done
    assert set(concurrent.futures.as_completed(futures, TIMEOUT)) == set(futures)
    assert isinstance(futures.pop().exception(), ValueError)
    assert [future.result(0) for future in futures] == list(range(21))


def test_as_completed_follows_the_order_of_completion(engine):
    variables = [Var() for _ in range(3)]
    gates = [Gate(engine, writes=[v]) for v in variables]
    futures = [engine.submit(nothing, [v]) for v in variables]
    completed = concurrent.futures.as_completed(futures, TIMEOUT)
    for index in (2, 0, 1):
        gates[index].open()
        assert next(completed) is futures[index]


def test_waiting_for_the_first_exception_sees_a_skipped_future(engine):
    slow, bad = Var(), Var()
    Gate(engine, writes=[slow])
    gate = Gate(engine, writes=[bad])
    futures = [engine.submit(nothing, [slow]), engine.submit(nothing, [bad])]
    gate.open(KeyError())
    done, _ = concurrent.futures.wait(futures, TIMEOUT, concurrent.futures.FIRST_EXCEPTION)
    assert done == {futures[1]}
    assert isinstance(futures[1].exception(), KeyError)


@at_every_size
def test_each_callback_runs_once_even_if_the_future_is_dropped(engine):
    seen = queue.SimpleQueue()
    for number in range(200):
        engine.submit(int, args=[number]).add_done_callback(lambda f: seen.put(f.result()))
    assert sorted(seen.get(timeout=TIMEOUT) for _ in range(200)) == list(range(200))
    engine.close()
    assert seen.empty()


def test_a_callback_that_asks_for_the_exception_reports_it(engine):
    v, seen = Var(), queue.SimpleQueue()
    gate = Gate(engine, writes=[v])
    engine.submit(fail, [v]).add_done_callback(lambda future: seen.put(future.exception()))
    gate.open()
    assert "Pushed at" in notes_of(seen.get(timeout=TIMEOUT))
    assert reported_by(engine.waitall) == []


@with_one_worker
@pytest.mark.parametrize("wait", ["result", "waitall", "group", "standard wait"])
def test_a_callback_may_submit_and_wait(engine, wait):
    v, seen = Var(), queue.SimpleQueue()

    def callback(_):
        with Group():
            future = engine.submit(int, args=["5"])
            if wait == "result":
                future.result(TIMEOUT)
            elif wait == "waitall":
                engine.waitall(TIMEOUT)
        if wait == "standard wait":
            concurrent.futures.wait([future], TIMEOUT)
        seen.put(future.result(0))

    gate = Gate(engine, writes=[v])
    engine.submit(nothing, [v]).add_done_callback(callback)
    gate.open()
    assert seen.get(timeout=TIMEOUT) == 5


def test_a_callback_that_blocks_holds_up_no_engine_wait(engine):
    v, entered, release = Var(), threading.Event(), threading.Event()
    blocker = Blocker(engine, writes=[v])
    future = engine.submit(int, [v])
    future.add_done_callback(lambda _: (entered.set(), release.wait(2 * TIMEOUT)))
    blocker.open()
    assert entered.wait(TIMEOUT)
    try:
        assert (future.result(TIMEOUT), engine.submit(int).result(TIMEOUT)) == (0, 0)
        in_thread(engine.waitall).result(TIMEOUT)
    finally:
        release.set()


@with_one_worker
@on_both_queues
@pytest.mark.parametrize("kind", [ValueError, SystemExit, KeyboardInterrupt])
def test_a_callback_that_raises_is_logged_and_the_others_run(engine, wrap, kind, caplog):
    blocker, called = Blocker(engine, wrap), threading.Semaphore(0)
    first, second = engine.submit(wrap(nothing)), engine.submit(wrap(nothing))
    first.add_done_callback(lambda _: throw(kind("in a callback")))
    for future in (first, second):
        future.add_done_callback(lambda _: called.release())
    blocker.open()
    assert called.acquire(timeout=TIMEOUT) and called.acquire(timeout=TIMEOUT)
    assert f"{kind.__name__}: in a callback" in caplog.text


def test_asking_a_future_runs_no_callback_in_the_askers_group(engine):
    for _ in range(30):
        v, pushed = Var(), threading.Event()
        gate = Gate(engine, writes=[v])
        future = engine.submit(as_native(nothing), [v])
        future.add_done_callback(lambda _, pushed=pushed: (engine.push(fail), pushed.set()))
        with Group():
            gate.open()
            future.result(TIMEOUT)
            assert pushed.wait(TIMEOUT)
        assert reported_by(engine.waitall) == ["fail"]


@in_every_mode
def test_asyncio_can_await_a_future(open_engine, mode):
    engine = open_engine(mode=mode, workers=2)

    async def main():
        futures = engine.submit(int, args=["3"]), engine.submit(fail)
        both = asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
        return await asyncio.wait_for(both, TIMEOUT)

    value, error = asyncio.run(main())
    assert (value, type(error)) == (3, ValueError)
    assert "Operator 'fail' failed" in notes_of(error)


def test_callbacks_still_run_after_configure(engine):
    for mode in ("naive", "threaded", "shuffle", "threaded"):
        engine.configure(mode=mode)
        called = threading.Event()
        engine.submit(int).add_done_callback(lambda _, called=called: called.set())
        assert called.wait(TIMEOUT)
