"""F10: `cancel`, `Group.cancel` and `Future.cancel`."""

import asyncio
import concurrent.futures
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
    on_both_queues,
    settle,
)
from tests.engine.machine_code import ADD_ONE, increment, new_counter
from tests.engine.outcomes import error_of, in_every_mode, names_in, states, with_one_worker
from weftline.engine import CancelledError, EngineError, Group, Native, OperatorError, Var, cpu


def started_gate(engine, **options):
    gate = Gate(engine, name="gate", **options)
    assert eventually(lambda: states(engine).get("gate") == "running")
    return gate


def test_cancel_stops_every_kind_of_operator_with_one_error(engine):
    v, x, cell, ran = Var(), np.zeros(1), new_counter(), []
    gate = started_gate(engine, writes=[v])
    engine.push(ran.append, [v], args=[1], name="first", device=cpu(1))
    engine.push(increment, [v], args=[x])
    engine.push(increment.bind(x), [v], lane="copy")
    engine.push(Native(ADD_ONE, cell.ctypes.data), [v], lane="priority")
    engine.push_async(ran.append, [v])
    engine.cancel()
    gate.open()
    error = error_of(engine.waitall, TIMEOUT)
    assert type(error) is CancelledError
    assert isinstance(error, concurrent.futures.CancelledError)
    assert "5 operators" in str(error) and "'first' on cpu(1)" in str(error)
    assert (ran, x[0], cell[0], v.version) == ([], 0, 0, 1)
    assert (engine.stats()["failed"], engine.stats()["pending"]) == (5, 0)
    assert error_of(engine.waitall, TIMEOUT) is None


@with_one_worker
@on_both_queues
def test_cancel_spares_what_runs_what_runs_always_and_what_comes_later(engine, wrap):
    running, ran = Var(), []
    blocker = Blocker(engine, wrap, writes=[running])
    engine.push(wrap(lambda: ran.append("ready")))
    engine.push(wrap(lambda: ran.append("always")), always=True)
    engine.delete(Var(), lambda: ran.append("finalizer"))
    engine.cancel()
    engine.push(wrap(lambda: ran.append("later")))
    blocker.open()
    assert type(error_of(engine.waitall, TIMEOUT)) is CancelledError
    assert (sorted(ran), running.version) == (["always", "finalizer", "later"], 1)


@in_every_mode
def test_cancelling_nothing_is_no_failure(open_engine, mode):
    engine = open_engine(mode=mode)
    engine.cancel()
    with Group() as group:
        group.cancel()
        future = engine.submit(int)
    group.cancel()
    Group().cancel()
    assert (future.cancel(), future.result(0)) == (False, 0)
    assert error_of(engine.waitall, TIMEOUT) is None


def test_a_cancelled_operator_poisons_what_it_writes_until_that_is_reported(engine):
    held, written, scratch, ran = Var(), Var(), Var(poison=False), []
    gate = started_gate(engine, writes=[held])
    engine.push(nothing, [held], [written, scratch])
    engine.cancel()
    for name, v in {"held": held, "written": written, "scratch": scratch}.items():
        engine.push(ran.append, [v], args=[name])
    gate.open()
    assert type(error_of(engine.wait, written, timeout=TIMEOUT)) is CancelledError
    engine.push(ran.append, [written], args=["after the report"])
    assert error_of(engine.waitall, TIMEOUT) is None
    assert (sorted(ran), written.version) == (["after the report", "held", "scratch"], 0)


def test_an_empty_variable_whose_writer_was_cancelled_has_no_value(engine):
    held, result = Var(), Var(empty=True)
    gate = started_gate(engine, writes=[held])
    engine.push(nothing, [held], [result])
    engine.cancel()
    gate.open()
    for _ in range(3):
        assert type(error_of(engine.wait, result, timeout=TIMEOUT)) is CancelledError
    engine.push(nothing, [result], name="reader")
    assert isinstance(error_of(engine.waitall, TIMEOUT).__cause__, CancelledError)
    engine.push(nothing, writes=[result])
    assert error_of(engine.wait, result, timeout=TIMEOUT) is None


def test_nothing_overtakes_through_the_gap_that_a_cancelled_operator_leaves(engine):
    v = Var(poison=False)
    gate = started_gate(engine, writes=[v])
    cancelled, follower = engine.submit(nothing, writes=[v]), engine.submit(lambda: v.version, [v])
    assert cancelled.cancel()
    with pytest.raises(TimeoutError):
        follower.result(0.02)
    gate.open()
    assert follower.result(TIMEOUT) == 1
    assert type(error_of(cancelled.result, 0)) is CancelledError


def test_a_real_failure_leads_and_all_cancellations_make_one_error_beside_it(engine):
    v = Var()
    gate = started_gate(engine, writes=[v])
    for _ in range(3):
        engine.push(nothing, [v], name="cancelled")
        engine.cancel()
    engine.push(fail, name="real")
    gate.open()
    error = error_of(engine.waitall, TIMEOUT)
    for each in (error, pickle.loads(pickle.dumps(error))):
        assert (type(each), names_in(each)) == (OperatorError, ["real", "cancelled"])
        assert (type(each.others[0]), each.others[0].device) == (CancelledError, cpu(0))
        assert "3 operators" in str(each.others[0])


def test_each_owner_gets_one_error_of_its_own(engine):
    v = Var()
    gate = started_gate(engine, writes=[v])
    engine.push(nothing, [v], name="unowned")
    with pytest.raises(CancelledError) as outer, Group():
        engine.push(nothing, [v], name="outer")
        with pytest.raises(CancelledError) as inner, Group():
            engine.push(nothing, [v], name="inner")
            engine.push(nothing, [v], name="inner too")
            future = engine.submit(nothing, [v], name="promised")
            engine.cancel()
    gate.open()
    errors = inner.value, outer.value, error_of(engine.waitall, TIMEOUT), error_of(future.result, 0)
    assert [*map(names_in, errors)] == [["inner"], ["outer"], ["unowned"], ["promised"]]


def test_cancel_leaves_other_engines_alone(engine, open_engine):
    other = open_engine(workers=1)
    blocker = Blocker(other)
    with Group():
        future = other.submit(int)
        engine.cancel()
        blocker.open()
    assert future.result(0) == 0


@in_every_mode
def test_an_operator_may_cancel_and_goes_on_itself(open_engine, mode):
    engine, v, ran = open_engine(mode=mode, workers=1), Var(), []

    def parent():
        engine.push(ran.append, [v], args=["child"])
        engine.cancel()
        ran.append("parent")

    error = error_of(engine.push, parent, writes=[v]) or error_of(engine.waitall, TIMEOUT)
    assert (type(error), ran, v.version) == (CancelledError, ["parent"], 1)


@with_one_worker
def test_cancelling_ends_an_operators_wait_for_what_was_cancelled(engine):
    held, waiting = Var(), threading.Event()
    started_gate(engine, writes=[held])

    def parent():
        child = engine.submit(nothing, [held])
        engine.push(waiting.set)
        return error_of(child.result, TIMEOUT)

    future = engine.submit(parent)
    assert waiting.wait(TIMEOUT)
    engine.cancel()
    assert type(future.result(TIMEOUT)) is CancelledError


def test_a_group_cancels_its_members_and_their_children_and_no_others(engine):
    v, pushed, ran = Var(), Var(), []
    gate = started_gate(engine, writes=[v])
    engine.push(ran.append, [v], args=["outsider"])
    with Group():
        engine.push(ran.append, [v], args=["outer"])
        with pytest.raises(CancelledError, match="2 operators"), Group() as group:
            engine.push(ran.append, [v], args=["member"])
            engine.push(lambda: engine.push(ran.append, [v], args=["child"]), writes=[pushed])
            future = engine.submit(ran.append, [v], args=["promised"])
            engine.wait(pushed, timeout=TIMEOUT)
            group.cancel()
            engine.push(ran.append, args=["later"])
        gate.open()
    assert type(error_of(future.result, 0)) is CancelledError
    engine.waitall(TIMEOUT)
    assert sorted(ran) == ["later", "outer", "outsider"]


def test_cancelling_a_group_reaches_the_groups_in_its_block_and_in_its_operators(engine):
    v, pushed = Var(), threading.Event()
    started_gate(engine, writes=[v])

    def block():
        with Group():
            engine.push(nothing, [v], name="in an operator")
            pushed.set()

    with Group() as outer:
        future = engine.submit(error_of, args=[block])
        assert pushed.wait(TIMEOUT)
        with pytest.raises(CancelledError, match="nested"), Group():
            engine.push(nothing, [v], name="nested")
            outer.cancel()
    assert names_in(future.result(0)) == ["in an operator"]


def test_another_thread_may_cancel_a_group_that_is_being_left(engine):
    v, group, pushed = Var(), Group(), threading.Event()
    started_gate(engine, writes=[v])

    def block():
        with group:
            engine.push(nothing, [v])
            pushed.set()

    leaving = in_thread(block)
    assert pushed.wait(TIMEOUT)
    group.cancel()
    assert type(leaving.exception(TIMEOUT)) is CancelledError


def test_a_group_that_has_raised_its_cancellation_leaves_no_poison(engine):
    held, v = Var(), Var()
    gate = started_gate(engine, writes=[held])
    with pytest.raises(CancelledError), Group() as group:
        engine.push(nothing, [held], [v])
        group.cancel()
    engine.push(nothing, [v], [v])
    gate.open()
    engine.waitall(TIMEOUT)
    assert v.version == 1


@with_one_worker
def test_a_cancelled_future_is_done_at_once_for_everyone(engine):
    blocker, called = Blocker(engine), []
    future, neighbour = engine.submit(called.append, args=["ran"]), engine.submit(int)
    future.add_done_callback(called.append)
    assert future.cancel() and future.cancel()
    assert (future.cancelled(), future.done(), future.running()) == (True, True, False)
    assert concurrent.futures.wait([future], TIMEOUT).done == {future}
    for ask in (future.result, future.exception, future.result):
        assert type(error_of(ask, 0)) is CancelledError
    blocker.open()
    assert neighbour.result(TIMEOUT) == 0
    engine.waitall(TIMEOUT)
    assert called == [future]


def test_a_future_cannot_be_cancelled_once_started_or_if_it_runs_always(engine):
    v, started, finish = Var(), threading.Event(), threading.Event()
    running = engine.submit(lambda: (started.set(), finish.wait(TIMEOUT))[1], writes=[v])
    always = engine.submit(int, [v], always=True)
    assert started.wait(TIMEOUT)
    answers = running.cancel(), always.cancel()
    finish.set()
    assert (answers, running.result(TIMEOUT), always.result(TIMEOUT)) == ((False, False), True, 0)


@pytest.mark.parametrize("always", [False, True])
def test_an_operator_does_not_run_on_the_result_of_a_cancelled_future(engine, always):
    v, ran = Var(), []
    gate = started_gate(engine, writes=[v])
    source = engine.submit(int, [v])
    reader = engine.submit(ran.append, args=[source], always=always)
    assert source.cancel()
    gate.open()
    assert type(error_of(reader.result, TIMEOUT)) is CancelledError
    assert type(error_of(source.result, 0)) is CancelledError
    assert ran == []


def test_a_dropped_futures_cancellation_goes_to_waitall(engine):
    v = Var()
    gate = started_gate(engine, writes=[v])
    engine.submit(nothing, [v], name="dropped")
    engine.cancel()
    gate.open()
    assert names_in(error_of(engine.waitall, TIMEOUT)) == ["dropped"]


@pytest.mark.parametrize("writes", [False, True])
def test_cancelling_a_future_reports_that_unless_it_poisons_a_variable(engine, writes):
    v = Var()
    gate = started_gate(engine, writes=[v])
    assert engine.submit(nothing, [v], [Var()] * writes, name="dropped").cancel()
    gate.open()
    assert names_in(error_of(engine.waitall, TIMEOUT)) == ["dropped"] * writes


def test_cancel_wakes_the_standard_waits(engine):
    v = Var()
    started_gate(engine, writes=[v])
    future = engine.submit(nothing, [v])
    waiter = in_thread(concurrent.futures.wait, [future], TIMEOUT)
    engine.cancel()
    assert waiter.result(TIMEOUT).done == {future}
    assert type(error_of(future.result, 0)) is CancelledError


def test_an_asyncio_timeout_cancels_the_operator(engine):
    v, ran = Var(), []
    gate = started_gate(engine, writes=[v])
    future = engine.submit(ran.append, [v], args=[1])

    async def main():
        await asyncio.wait_for(asyncio.wrap_future(future), 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    gate.open()
    settle(engine)
    assert (type(error_of(future.result, 0)), ran) == (CancelledError, [])


@at_every_size
@on_both_queues
def test_an_operator_that_races_with_its_cancellation_runs_or_is_cancelled(engine, wrap):
    ran, kept = [], []
    for number in range(200):
        future = engine.submit(wrap(lambda number=number: ran.append(number)))
        if not future.cancel():
            kept.append(number)
        assert (error_of(future.result, TIMEOUT) is None) == (number in kept)
    engine.waitall(TIMEOUT)
    assert ran == kept


@at_every_size
def test_cancelling_a_stream_from_another_thread_loses_no_operator(engine):
    cell, v = new_counter(), Var(poison=False)
    native = Native(ADD_ONE, cell.ctypes.data)
    pusher = in_thread(lambda: [engine.push(native, writes=[v]) for _ in range(20_000)])
    while not concurrent.futures.wait([pusher], 0.0005).done:
        engine.cancel()
    error, stats = error_of(engine.waitall, TIMEOUT), engine.stats()
    assert cell[0] == v.version == stats["completed"] == 20_000 - stats["failed"]
    assert (error is None) == (stats["failed"] == 0)


def test_a_closed_engine_refuses_to_cancel(engine):
    engine.close()
    with pytest.raises(EngineError, match="closed"):
        engine.cancel()
