"""`pending` and `settings`."""

import itertools
import threading

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    at_every_size,
    fail,
    in_thread,
    nothing,
    reported_by,
)
from tests.engine.machine_code import increment
from tests.engine.outcomes import error_of, in_every_mode, states, with_one_worker
from weftline.engine import Engine, Var, cpu


@with_one_worker
def test_pending_lists_what_is_unfinished_in_push_order(engine):
    a, b, x = Var("a"), Var("b"), np.zeros(1)
    engine.submit(int).result(TIMEOUT)
    Gate(engine, writes=[a], name="asynchronous")
    Blocker(engine, name="busy", writes=[b])
    engine.push(nothing)
    engine.push(nothing, [a], name="reader", device=cpu(1))
    engine.push(increment, [a, b], args=[x], lane="priority", device=cpu(2))
    engine.push(nothing, writes=[a], name="writer")
    listed = [(x.name, x.device, x.state, sorted(x.waits_for)) for x in engine.pending()]
    assert listed == [
        ("asynchronous", cpu(0), "running", []),
        ("busy", cpu(0), "running", []),
        ("nothing", cpu(0), "ready", []),
        ("reader", cpu(1), "waiting", ["asynchronous"]),
        ("increment", cpu(2), "waiting", ["asynchronous", "busy"]),
        ("writer", cpu(0), "waiting", ["increment", "reader"]),
    ]
    assert engine.stats()["pending"] == 6


def test_a_record_has_the_variables_and_the_line_of_its_push(engine):
    a, b = Var(), Var()
    Gate(engine, writes=[a])
    engine.push(nothing, [a], [b])
    record = engine.pending()[-1]
    assert (record.reads, record.writes) == ((a,), (b,))
    assert "test_introspection.py" in record.pushed_at


@with_one_worker
def test_a_wait_is_not_listed(engine):
    v = Var()
    Gate(engine, writes=[v], name="gate")
    engine.push(lambda: engine.wait(v, write=True, timeout=TIMEOUT), name="waiter")
    engine.submit(nothing).result(TIMEOUT)
    engine.push(nothing, writes=[v], name="later")
    assert states(engine) == {"gate": "running", "waiter": "running", "later": "waiting"}
    assert engine.pending()[-1].waits_for == ("gate",)


@with_one_worker
def test_a_cancelled_operator_is_listed_as_such_until_its_turn(engine):
    blocker, future = Blocker(engine, name="busy"), engine.submit(nothing)
    assert future.cancel() and error_of(future.result)
    assert states(engine) == {"busy": "running", "nothing": "cancelled"}
    blocker.open()
    engine.waitall(TIMEOUT)
    assert engine.pending() == []


@in_every_mode
def test_an_operator_sees_itself_running_and_nothing_is_left_after_a_wait(open_engine, mode):
    engine = open_engine(mode=mode, workers=1)
    assert engine.pending() == []
    assert engine.submit(states, args=[engine]).result(TIMEOUT) == {"states": "running"}
    assert engine.pending() == []
    engine.close()
    assert engine.pending() == []


def test_pending_neither_lists_nor_reports_a_failure(engine):
    v = Var()
    engine.push(fail, writes=[v])
    engine.submit(nothing, [v], always=True).result(TIMEOUT)
    assert engine.pending() == []
    assert reported_by(engine.waitall) == ["fail"]


def test_pending_lists_a_long_backlog_whole(engine):
    variables = [Var() for _ in range(300)]
    Gate(engine, writes=variables, name="0")
    for number in range(1, 1000):
        engine.push(nothing, writes=variables[:2], name=str(number))
    records = engine.pending()
    assert [x.waits_for for x in records] == [(), *((str(number),) for number in range(999))]
    assert set(records[0].writes) == set(variables)


@at_every_size
def test_pending_is_coherent_while_operators_come_and_go(engine):
    v, enough = Var(), threading.Event()

    def push():
        numbers = itertools.count()
        while not enough.is_set():
            for number in itertools.islice(numbers, 50):
                engine.push(nothing, writes=[v], name=str(number))
            engine.waitall(TIMEOUT)

    pusher, busy_looks = in_thread(push), 0
    try:
        while busy_looks < 10 and not pusher.done():
            records = engine.pending()
            numbers = [int(each.name) for each in records]
            assert numbers == sorted(set(numbers))
            assert all(each.writes == (v,) for each in records)
            busy_looks += bool(records)
    finally:
        enough.set()
    pusher.result(TIMEOUT)


def test_settings_has_the_defaults_and_what_was_chosen(open_engine):
    assert open_engine(workers=3).settings() == {
        "mode": "threaded",
        "workers": 3,
        "max_pending": 65536,
        "max_pending_bytes": 2**30,
        "check": False,
        "seed": None,
    }
    chosen = {"mode": "shuffle", "workers": 1, "max_pending": None, "max_pending_bytes": 5}
    chosen |= {"check": True, "seed": 0}
    assert open_engine(**chosen).settings() == chosen


def test_configure_changes_only_what_it_is_given_and_takes_settings_back(engine):
    before = engine.settings()
    engine.configure(mode=" Naive ", max_pending=7)
    engine.configure(check=True)
    assert engine.settings() == before | {"mode": "naive", "max_pending": 7, "check": True}
    engine.configure(**before)
    engine.settings().clear()
    assert engine.settings() == before


@pytest.mark.parametrize("bad", [{"mode": "fast"}, {"check": "yes"}, {"seed": 1.5}, {"colour": 1}])
def test_a_bad_setting_is_named_and_changes_nothing(engine, bad):
    before, (name,) = engine.settings(), bad
    for make in (Engine, engine.configure):
        with pytest.raises((TypeError, ValueError), match=name):
            make(max_pending=7, **bad)
    assert engine.settings() == before
