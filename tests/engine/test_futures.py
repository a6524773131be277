"""F9: `submit`, and Futures as results, as variables and as arguments."""

import concurrent.futures
import copy
import gc
import pickle
import threading

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    at_every_size,
    eventually,
    fail,
    in_thread,
    nothing,
    raised_by,
    reported_by,
    settle,
)
from tests.engine.machine_code import ADD_ONE, RETURN_PAYLOAD, new_counter, store_at
from tests.engine.outcomes import (
    error_of,
    in_every_mode,
    in_queueing_modes,
    names_in,
    notes_of,
    with_one_worker,
)
from weftline import jit
from weftline.engine import EngineError, Group, Native, OperatorError, Var, gpu, tuner, vars_of


@jit.kernel
def total(x):
    result = 0.0
    for i in jit.prange(x.shape[0]):
        result += x[i]
    return result


@jit.kernel
def identity(x):
    return x


def throw(error):
    raise error


@in_every_mode
def test_a_future_gives_what_each_kind_of_operator_returns(open_engine, mode):
    engine, x, cell, thing = open_engine(mode=mode), np.arange(5.0), new_counter(), object()
    futures = [
        engine.submit(lambda: thing),
        engine.submit(divmod, args=(7, 2)),
        engine.submit(total, args=[x]),
        engine.submit(total.bind(x)),
        engine.submit(store_at, args=(x, 0)),
        engine.submit(total.bind(x)),
        engine.submit(Native(ADD_ONE, cell.ctypes.data)),
    ]
    assert all(isinstance(future, concurrent.futures.Future) for future in futures)
    assert [each.result(TIMEOUT) for each in futures] == [thing, (3, 1), 10, 10, None, 11, None]
    assert [each.exception(0) for each in futures] == [None] * 7
    assert cell[0] == 1


@pytest.mark.parametrize("value", [True, -3, 2.5, np.float32(0.1), np.uint64(2**64 - 1)])
def test_a_kernels_result_is_that_of_a_direct_call(engine, value):
    result, direct = engine.submit(identity, args=[value]).result(TIMEOUT), identity(value)
    assert (result, type(result)) == (direct, type(direct))


@pytest.mark.parametrize("choice", ["serial", "parallel"])
def test_one_bound_kernel_gives_each_future_its_own_result(engine, choice):
    x = np.zeros(10_000)
    call, futures = total.bind(x), []
    with tuner.force(choice):
        for index in range(50):
            engine.push(store_at, args=(x, index))
            futures.append(engine.submit(call))
    assert [future.result(TIMEOUT) for future in futures] == list(range(1, 51))


def test_a_future_goes_from_pending_through_running_to_done(engine):
    v, started, finish = Var(), threading.Event(), threading.Event()
    gate = Gate(engine, writes=[v])
    future = engine.submit(lambda: (started.set(), finish.wait(TIMEOUT)), [v])
    assert (future.running(), future.done()) == (False, False)
    gate.open()
    assert started.wait(TIMEOUT)
    assert (future.running(), future.done()) == (True, False)
    finish.set()
    engine.waitall(TIMEOUT)
    assert (future.running(), future.done(), future.cancelled()) == (False, True, False)


def test_result_waits_neither_for_other_work_nor_for_children(engine):
    Gate(engine)
    child = engine.submit(Gate, args=[engine], name="parent").result(TIMEOUT)
    assert engine.stats()["pending"] == 2
    child.open()


def test_when_result_returns_the_operators_writes_are_over(engine):
    v = Var()
    for count in range(1, 300):
        future = engine.submit(nothing, writes=[v])
        future.result(TIMEOUT)
        assert (v.version, v.ready, vars_of(future)[0].ready) == (count, True, True)


@in_every_mode
def test_result_raises_the_original_exception_with_the_report_as_one_note(open_engine, mode):
    engine, original = open_engine(mode=mode), ValueError("mine")
    future = engine.submit(throw, args=[original], name="thrower")
    for _ in range(2):
        with pytest.raises(ValueError) as caught:
            future.result(TIMEOUT)
        assert caught.value is original is future.exception(0)
    (note,) = original.__notes__
    assert "Operator 'thrower' failed on cpu(0)" in note
    assert "in throw" in note
    assert "test_futures.py" in note.partition("Pushed at:")[2]


class Falsy(Exception):
    def __bool__(self):
        return False


@pytest.mark.parametrize(
    "kind",
    [
        SystemExit,
        KeyboardInterrupt,
        StopIteration,
        TimeoutError,
        Falsy,
        concurrent.futures.CancelledError,
        concurrent.futures.InvalidStateError,
    ],
)
def test_any_exception_is_a_failure_of_the_future_and_of_its_readers(engine, kind):
    original, ran = kind(), []
    future = engine.submit(throw, args=[original])
    reader = engine.submit(ran.append, args=[future], always=True)
    with pytest.raises(kind):
        future.result(TIMEOUT)
    assert future.exception(0) is original is reader.exception(TIMEOUT)
    assert not (future.cancelled() or ran)


def test_failures_of_machine_code_reach_the_future(engine):
    kernel = engine.submit(store_at, args=(np.zeros(1), 9))
    native = engine.submit(Native(RETURN_PAYLOAD, 7))
    assert isinstance(kernel.exception(TIMEOUT), IndexError)
    assert "machine_code.py" in notes_of(kernel.exception())
    assert "status 7" in str(native.exception(TIMEOUT))


@pytest.mark.parametrize("ask", ["result", "exception"])
def test_only_asking_a_future_reports_its_failure_and_lifts_the_poison(engine, ask):
    v, ran = Var(), []
    future = engine.submit(fail, writes=[v])
    assert reported_by(engine.waitall) == []
    assert future.done()
    engine.push(ran.append, reads=[v], args=["before"])
    outcome = in_thread(getattr(future, ask), TIMEOUT)
    assert isinstance(outcome.exception(TIMEOUT) or outcome.result(), ValueError)
    engine.push(ran.append, reads=[v], args=["after"])
    del future, outcome
    gc.collect()
    assert (reported_by(engine.waitall), ran) == ([], ["after"])


@in_every_mode
@pytest.mark.parametrize("when", ["at once", "after it failed", "with a callback"])
def test_a_dropped_futures_failure_goes_to_waitall(open_engine, mode, when):
    engine = open_engine(mode=mode)
    for _ in range(30):
        future = engine.submit(fail, name="dropped")
        if when == "after it failed":
            assert reported_by(engine.waitall) == []
        elif when == "with a callback":
            future.add_done_callback(nothing)
        del future
        assert reported_by(engine.waitall) == ["dropped"]


def test_a_dropped_future_that_its_own_traceback_leads_to_fails_waitall(engine):
    class Job:
        def __init__(self):
            self.future = engine.submit(self.work, name="job")

        def work(self):
            fail()

    Job()
    settle(engine)

    def is_reported():
        gc.collect()
        return reported_by(engine.waitall) == ["job"]

    assert eventually(is_reported)


def test_a_future_that_was_dropped_after_being_an_argument_fails_waitall(engine):
    for _ in range(30):
        engine.push(nothing, args=[engine.submit(fail, name="dropped")])
        assert reported_by(engine.waitall) == ["dropped"]


def test_the_failure_at_the_head_of_a_dropped_chain_goes_to_waitall(engine):
    for _ in range(30):
        engine.submit(nothing, args=[engine.submit(nothing, args=[engine.submit(fail)])])
        assert reported_by(engine.waitall) == ["fail"]


def test_a_future_owns_its_failure_ahead_of_a_group_until_it_is_dropped(engine):
    with pytest.raises(OperatorError) as caught, Group():
        kept, later = engine.submit(fail, name="kept"), engine.submit(fail, name="later")
        engine.submit(fail, name="dropped")
    assert names_in(caught.value) == ["dropped"]
    assert kept.done() and isinstance(kept.exception(0), ValueError)
    del later
    assert reported_by(engine.waitall) == ["later"]


def test_the_failure_of_a_child_is_not_the_futures(engine):
    future = engine.submit(lambda: engine.push(fail, name="child"))
    assert reported_by(engine.waitall) == ["child"]
    with pytest.raises(OperatorError, match="child"), Group():
        grouped = engine.submit(lambda: engine.push(fail, name="child"))
    assert future.exception(0) is grouped.exception(0) is None


@in_queueing_modes
def test_skipped_futures_give_and_report_the_earliest_failure_behind_them(open_engine, mode):
    engine, a, b, first = open_engine(mode=mode), Var(), Var(), KeyError("first")
    engine.push(throw, writes=[a], args=[first], name="first")
    engine.push(fail, writes=[b], name="second")
    futures = [engine.submit(nothing, [b, a]), engine.submit(nothing, [a, b])]
    assert [future.exception(TIMEOUT) for future in futures] == [first, first]
    assert len(first.__notes__) == 1
    assert reported_by(engine.waitall) == ["second"]


def test_a_skipped_future_has_its_cause_even_if_waitall_reported_that_long_ago(engine):
    v, late = Var(), Var()
    gate = Gate(engine, writes=[late])
    engine.push(fail, writes=[v], name="bad")
    future = engine.submit(nothing, [v, late])
    assert reported_by(engine.wait, v) == ["bad"]
    gc.collect()
    gate.open()
    assert reported_by(engine.waitall) == []
    assert str(future.exception(TIMEOUT)) == "boom"


def test_a_future_still_has_a_failure_that_a_wait_reported(engine):
    v = Var()
    future = engine.submit(fail, writes=[v])
    cause = raised_by(engine.wait, v).__cause__
    assert future.exception(TIMEOUT) is cause


@at_every_size
def test_threads_that_ask_one_future_all_get_its_failure(engine):
    v, original = Var(), ValueError()
    gate = Gate(engine, writes=[v])
    future = engine.submit(throw, [v], args=[original])
    askers = [in_thread(future.result, TIMEOUT) for _ in range(4)]
    gate.open()
    assert [asker.exception(TIMEOUT) for asker in askers] == [original] * 4
    assert len(original.__notes__) == 1


@in_every_mode
def test_a_future_in_args_arrives_as_its_result(open_engine, mode):
    engine, seen = open_engine(mode=mode, workers=2), []
    future = engine.submit(int)
    for _ in range(50):
        future = engine.submit(lambda a, b, c: a + b - c + 1, args=(future, future, future))
    engine.push(seen.append, args=[future])
    engine.push_async(lambda done, value: (seen.append(value), done()), args=[future])
    engine.push(seen.append, args=[future], infer=False)
    engine.waitall(TIMEOUT)
    assert seen == [50] * 3


def test_operators_that_share_a_future_in_args_overlap(engine):
    future, both = engine.submit(int), threading.Barrier(2, timeout=TIMEOUT)
    readers = [engine.submit(lambda _: both.wait(), args=[future]) for _ in range(2)]
    assert {reader.result(TIMEOUT) for reader in readers} == {0, 1}
    assert vars_of(future)[0].version == 1


def test_arrays_beside_a_future_in_args_are_still_inferred(engine):
    x, v = np.zeros(3), Var()
    gate = Gate(engine, writes=[v])
    engine.push(np.copyto, args=(x, engine.submit(lambda: 2.0, [v])))
    result = engine.submit(total, args=[x])
    gate.open()
    assert result.result(TIMEOUT) == 6


def test_a_standard_future_in_args_is_an_ordinary_argument(engine):
    foreign = concurrent.futures.Future()
    assert engine.submit(lambda x: x, args=[foreign]).result(TIMEOUT) is foreign


@in_every_mode
def test_a_future_among_a_kernels_args_arrives_as_its_result(open_engine, mode):
    engine, x = open_engine(mode=mode, workers=2), np.zeros(3)
    engine.push(store_at, args=(x, engine.submit(int, args=["2"])))
    assert engine.submit(total, args=[x]).result(TIMEOUT) == 1
    assert x.tolist() == [0, 0, 1]
    unsuitable = engine.submit(identity, args=[engine.submit(str)])
    assert isinstance(unsuitable.exception(TIMEOUT), TypeError)


@with_one_worker
def test_waitall_returns_after_a_chain_of_pushed_and_submitted_operators(engine):
    v = Var()
    blocker = Blocker(engine, writes=[v])
    for push in (engine.submit, engine.push, engine.push, engine.submit):
        push(nothing, writes=[v])
    blocker.open()
    engine.waitall(TIMEOUT)
    assert v.version == 5


def test_a_future_stands_for_a_variable_in_reads_and_wait(engine):
    v, log = Var(), []
    gate = Gate(engine, writes=[v])
    future = engine.submit(log.append, [v], args=["first"])
    engine.push(log.append, reads=[future], args=["second"], priority=9)
    with pytest.raises(TimeoutError):
        engine.wait(future, timeout=0.01)
    gate.open()
    engine.wait(future, timeout=TIMEOUT)
    assert future.done()
    engine.wait(future, write=True, timeout=TIMEOUT)
    assert log == ["first", "second"]


def test_a_failed_future_has_no_value_however_often_it_is_reported(engine):
    future, ran = engine.submit(fail, name="bad"), []
    early = engine.submit(ran.append, args=[future])
    cause = future.exception(TIMEOUT)
    late = engine.submit(ran.append, args=[future])
    assert early.exception(TIMEOUT) is cause is late.exception(TIMEOUT)
    engine.push(ran.append, reads=[future], args=[1], name="reader")
    assert raised_by(engine.waitall).__cause__ is cause
    assert [raised_by(engine.wait, future).__cause__ for _ in range(2)] == [cause] * 2
    assert ran == []


def test_a_future_belongs_to_its_engine_until_that_closes(engine, open_engine):
    other = open_engine(workers=1)
    future = other.submit(int, args=["7"])
    with pytest.raises(EngineError, match="engine"):
        engine.push(nothing, args=[future])
    other.close()
    assert engine.submit(str, args=[future]).result(TIMEOUT) == "7"


@in_every_mode
def test_futures_outlive_their_engine(open_engine, mode):
    engine = open_engine(mode=mode)
    good, bad = engine.submit(int), engine.submit(fail)
    engine.close()
    assert not concurrent.futures.wait([good, bad], 0).not_done
    assert (good.result(0), str(bad.exception(0)), good.cancel()) == (0, "boom", False)
    with pytest.raises(EngineError, match="closed"):
        engine.submit(int)


def test_naive_submit_starts_no_thread(naive):
    before = set(threading.enumerate())
    future = naive.submit(threading.current_thread)
    assert future.done() and future.result(0) is threading.current_thread()
    assert set(threading.enumerate()) <= before


def test_a_future_that_nobody_asks_comes_to_show_that_it_is_finished(engine):
    future = engine.submit(int)
    settle(engine)
    assert eventually(lambda: "finished" in repr(future))


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"fn": 3}, TypeError),
        ({"reads": [3]}, TypeError),
        ({"args": 3}, TypeError),
        ({"colour": 3}, TypeError),
        ({"lane": "slow"}, ValueError),
        ({"device": gpu(99)}, EngineError),
    ],
)
def test_a_bad_submit_raises_at_the_call_and_queues_nothing(engine, arguments, kind):
    with pytest.raises(kind):
        engine.submit(**{"fn": nothing} | arguments)
    assert engine.stats()["pushed"] == 0
    assert error_of(engine.waitall, 0) is None


def test_a_future_cannot_be_copied(engine):
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="Future"):
            duplicate(engine.submit(int))


def test_in_naive_mode_a_future_is_dropped_with_the_frame_that_held_it(naive):
    def forget():
        future = naive.submit(fail, name="forgotten")
        assert future.done()

    gc.disable()
    try:
        forget()
        assert reported_by(naive.waitall) == ["forgotten"]
    finally:
        gc.enable()


def test_a_future_that_is_first_watched_as_it_ends_is_seen_to_end(engine):
    """Until then nothing is delivered for it, so one of the two must notice the other."""
    for number in range(2000):
        future, heard = engine.submit(int, args=(number,)), threading.Event()
        if number % 2:
            future.add_done_callback(lambda _, heard=heard: heard.set())
            assert heard.wait(TIMEOUT)
        assert concurrent.futures.wait([future], TIMEOUT).done == {future}
        assert (future.result(), future.exception(), future.cancel()) == (number, None, False)
