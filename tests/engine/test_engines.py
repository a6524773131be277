"""`Engine`: its options, `stats`, `configure` and `close`."""

import threading

import pytest

from tests.children import run_script
from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    at_every_size,
    blocked_in,
    counts,
    fail,
    nothing,
    raised_by,
    settle,
)
from weftline.engine import DeadlockError, Engine, EngineError, OperatorError, Var


def runs_on_caller(engine):
    threads = []
    engine.push(lambda: threads.append(threading.current_thread()))
    engine.waitall(TIMEOUT)
    return threads == [threading.current_thread()]


def test_stats_count_each_outcome(engine):
    keys = ["workers", "pushed", "completed", "failed", "skipped", "pending"]
    assert engine.stats() == dict.fromkeys(keys, 0) | {"workers": 2}
    v = Var()
    for fn in (nothing, fail, nothing, nothing, nothing):
        engine.push(fn, writes=[v])
    assert raised_by(engine.wait, v)
    Gate(engine, writes=[v])
    engine.push(nothing, reads=[v])
    with pytest.raises(TimeoutError):
        engine.wait(v, timeout=0)
    assert engine.stats() == dict(zip(keys, [2, 7, 1, 1, 3, 2], strict=True))


def test_engines_share_no_workers_waits_or_failures(open_engine):
    busy, free = open_engine(workers=1), open_engine(workers=1)
    busy.push(fail)
    blocker = Blocker(busy)
    free.push(nothing)
    free.waitall(TIMEOUT)
    blocker.open()
    assert raised_by(busy.waitall)
    assert (counts(busy), counts(free)) == ((1, 1, 0), (1, 0, 0))


@pytest.mark.parametrize(
    ("expected", "options"),
    [
        (ValueError, {"mode": "fast"}),
        ((TypeError, ValueError), {"mode": 1}),
        (ValueError, {"workers": 0}),
        (ValueError, {"workers": -1}),
        (ValueError, {"workers": 10**9}),
        (TypeError, {"workers": 2.0}),
        (TypeError, {"workers": "2"}),
        (TypeError, {"workers": True}),
        (TypeError, {"threads": 2}),
    ],
    ids=str,
)
def test_bad_options_are_refused_and_change_nothing(engine, expected, options):
    for call in (Engine, engine.configure):
        with pytest.raises(expected, match=next(iter(options))):
            call(**options)
    assert engine.stats()["workers"] == 2
    assert not runs_on_caller(engine)


@at_every_size
def test_close_finishes_queued_work_and_what_that_pushes(engine):
    v = Var()

    def again():
        if v.version < 50:
            engine.push(again, writes=[v])

    gate = Gate(engine, writes=[v])
    engine.push(again, writes=[v])
    closer = blocked_in(engine.close)
    gate.open()
    closer.result(TIMEOUT)
    assert v.version == 51


def test_leaving_the_block_closes_and_raises_what_failed():
    before = set(threading.enumerate())
    with pytest.raises(OperatorError, match="boom"), Engine(workers=2) as engine:
        engine.push(fail)
    assert set(threading.enumerate()) <= before
    assert engine.close() is None
    assert counts(engine) == (0, 1, 0)


@pytest.mark.parametrize("was_used", [False, True])
def test_a_closed_engine_raises_at_the_call(engine, was_used):
    if was_used:
        engine.push(nothing)
    engine.close()
    v = Var()
    for call in (
        lambda: engine.push(nothing, [v]),
        lambda: engine.push(nothing, lane="copy"),
        lambda: engine.push_async(nothing),
        lambda: engine.delete(v),
        lambda: engine.wait(v),
        lambda: engine.configure(workers=1),
        engine.waitall,
        engine.__enter__,
    ):
        with pytest.raises(EngineError, match="closed"):
            call()
    assert engine.stats()["pushed"] == was_used


@pytest.mark.parametrize("verb", ["close", "configure"])
def test_an_operator_cannot_close_or_configure_its_own_engine(engine, verb):
    engine.push(getattr(engine, verb))
    assert isinstance(raised_by(engine.waitall).__cause__, DeadlockError)
    assert not runs_on_caller(engine)


def test_configure_resizes_the_pools_and_ends_the_old_threads(engine):
    v, threads = Var(), set()

    def meet(barrier):
        threads.add(threading.current_thread())
        barrier.wait()

    for size in (4, 1, 3):
        engine.configure(workers=size)
        assert not any(thread.is_alive() for thread in threads)
        threads.clear()
        barrier = threading.Barrier(size, timeout=TIMEOUT)
        for _ in range(3 * size):
            engine.push(meet, reads=[v], args=[barrier])
        engine.waitall(TIMEOUT)
        assert len(threads) == engine.stats()["workers"] == size


def test_configure_changes_only_the_options_that_are_given(engine):
    engine.configure(mode="naive")
    engine.configure(workers=3)
    assert runs_on_caller(engine)
    engine.configure(mode="threaded")
    assert not runs_on_caller(engine)
    assert engine.stats()["workers"] == 3


def test_configure_drains_first(engine):
    gate = Gate(engine)
    configurer = blocked_in(engine.configure, workers=5)
    assert engine.stats()["workers"] == 2
    gate.open()
    configurer.result(TIMEOUT)
    assert engine.stats()["workers"] == 5


def test_configure_raises_what_failed_as_waitall_does(engine):
    engine.push(fail)
    settle(engine)
    with pytest.raises(OperatorError, match="boom"):
        engine.configure(workers=1)
    assert raised_by(engine.waitall) is None


def test_the_modules_functions_work_on_one_default_engine():
    child = run_script("""
        import threading
        from weftline import engine

        assert threading.active_count() == 1
        v = engine.Var()
        engine.push(print, writes=[v], args=["pushed"])
        engine.push_async(lambda done: (print("async"), done()), writes=[v])
        engine.wait(v, timeout=20)
        engine.delete(v, lambda: print("deleted"))
        engine.waitall(20)
        engine.configure(mode="naive", workers=3)
        engine.push(lambda: print(threading.current_thread().name))
        print(engine.stats()["completed"], engine.stats()["workers"])
    """)
    assert child.stdout.split() == ["pushed", "async", "deleted", "MainThread", "4", "3"]
    assert child.stderr == ""


def test_its_repr_gives_its_settings_until_it_closes(open_engine):
    engine = open_engine(mode="threaded", workers=3)
    assert repr(engine) == "<Engine, mode='threaded', workers=3>"
    engine.close()
    assert repr(engine) == "<Engine, closed>"
