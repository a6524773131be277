"""L2: when an asynchronous operator ends."""

import gc
import queue
import threading

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Gate,
    at_every_size,
    counts,
    fail,
    in_thread,
    nothing,
    raised_by,
    reported_by,
)
from weftline.engine import EngineError, Var


def start(engine, **options):
    """The `done` of a new operator."""
    dones = queue.SimpleQueue()
    engine.push_async(dones.put, **options)
    return dones.get(timeout=TIMEOUT)


@at_every_size
def test_it_holds_its_variables_but_no_worker(engine):
    variables, other = [Var() for _ in range(50)], Var()
    dones = [start(engine, writes=[v]) for v in variables]
    engine.push(nothing, writes=[other])
    engine.wait(other, timeout=TIMEOUT)
    assert not any(v.ready for v in variables)
    for done in dones:
        in_thread(done)
    engine.wait(*variables, timeout=TIMEOUT)
    assert all(v.version == 1 for v in variables)


def test_arguments_follow_done_and_arrays_among_them_are_held(engine):
    x, calls = np.zeros(3), queue.SimpleQueue()
    assert engine.push_async(lambda *args: calls.put(args), args=(x, "more")) is None
    done, array, more = calls.get(timeout=TIMEOUT)
    assert array is x
    assert more == "more"
    with pytest.raises(TimeoutError):
        engine.wait(x, timeout=0)
    done()


def test_it_does_not_end_before_fn_returns(engine):
    v, called, go_on = Var(), threading.Event(), threading.Event()

    def linger(done):
        done()
        called.set()
        assert go_on.wait(TIMEOUT)

    engine.push_async(linger, writes=[v])
    assert called.wait(TIMEOUT)
    assert not v.ready
    go_on.set()
    engine.wait(v, timeout=TIMEOUT)
    assert v.version == 1


@pytest.mark.parametrize("cause", [OSError("disk"), KeyboardInterrupt()], ids=repr)
def test_done_with_an_error_fails_it(engine, cause):
    v = Var()
    done = start(engine, writes=[v])
    engine.push(nothing, reads=[v])
    done(cause)
    assert raised_by(engine.waitall).__cause__ is cause
    assert counts(engine) == (0, 1, 1)


@pytest.mark.parametrize("late", [None, OSError()], ids=repr)
def test_if_fn_raises_it_fails_and_a_later_done_is_ignored(engine, late):
    v, dones = Var(), []
    engine.push_async(lambda done: (dones.append(done), fail()), writes=[v])
    assert isinstance(raised_by(engine.wait, v).__cause__, ValueError)
    Gate(engine, writes=[v]).open()
    dones[0](late)
    assert reported_by(engine.waitall) == []
    assert (counts(engine), v.version) == ((1, 1, 0), 1)


@pytest.mark.parametrize("given", [None, OSError()], ids=repr)
def test_raising_after_done_is_one_failure(engine, given):
    engine.push_async(lambda done: (done(given), fail()))
    error = raised_by(engine.waitall)
    assert (type(error.__cause__), error.others) == (ValueError, [])
    assert error.__cause__.__context__ is given


def test_a_second_done_raises_in_its_caller_and_changes_nothing(engine):
    done = start(engine)
    done()
    engine.waitall(TIMEOUT)
    for error in (None, ValueError()):
        with pytest.raises(EngineError, match="twice"):
            done(error)
    assert reported_by(engine.waitall) == []
    assert counts(engine) == (1, 0, 0)


def test_of_threads_that_call_done_together_one_succeeds(engine):
    barrier = threading.Barrier(4, timeout=TIMEOUT)

    def race(done):
        barrier.wait()
        done()

    for _ in range(20):
        done = start(engine)
        racers = [in_thread(race, done) for _ in range(4)]
        assert sum(isinstance(racer.exception(TIMEOUT), EngineError) for racer in racers) == 3
    engine.waitall(TIMEOUT)
    assert counts(engine) == (20, 0, 0)


def test_a_done_given_something_else_raises_and_can_be_called_again(engine):
    done = start(engine)
    with pytest.raises(TypeError, match="exception"):
        done("a result")
    done()
    engine.waitall(TIMEOUT)
    assert counts(engine) == (1, 0, 0)


@pytest.mark.parametrize("when", ["at once", "later", "in a cycle"])
def test_a_done_collected_uncalled_fails_it(open_engine, when):
    engine, v, kept, marker = open_engine(workers=1), Var(), [], Var()
    engine.push_async(nothing if when == "at once" else kept.append, writes=[v])
    engine.push(nothing, writes=[marker])
    engine.wait(marker, timeout=TIMEOUT)
    if when == "in a cycle":
        cycle = [kept.pop()]
        cycle.append(cycle)
        del cycle
        gc.collect()
    kept.clear()
    cause = raised_by(engine.wait, v).__cause__
    assert isinstance(cause, EngineError)
    assert "done" in str(cause)


def test_a_skipped_one_is_never_called(engine):
    v, calls = Var(), []
    engine.push(fail, writes=[v], name="bad")
    engine.push_async(calls.append, writes=[v])
    assert reported_by(engine.waitall) == ["bad"]
    assert (calls, counts(engine)) == ([], (0, 1, 1))


def test_another_operator_may_call_done(open_engine):
    engine, v = open_engine(workers=1), Var()
    engine.push_async(lambda done: engine.push(done), writes=[v])
    engine.waitall(TIMEOUT)
    assert v.version == 1
