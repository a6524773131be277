"""O1 to O3: operators that conflict run in push order, and no others wait for each other."""

import functools
import threading

import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    as_native,
    at_every_size,
    in_thread,
    nothing,
    on_both_queues,
    switch_interval,
)
from weftline.engine import Var, cpu

PLACES = [
    {},
    {"device": cpu(1)},
    {"lane": "copy"},
    {"device": cpu(1), "lane": "copy"},
    {"lane": "priority"},
]


@at_every_size
def test_writers_run_in_push_order_whatever_their_place_and_priority(engine):
    v, log = Var(), []
    gate = Gate(engine, writes=[v])
    for number in range(300):
        fn = functools.partial(log.append, number)
        fn = as_native(fn) if number % 3 == 0 else fn
        engine.push(fn, writes=[v], priority=number, **PLACES[number % len(PLACES)])
    gate.open()
    engine.wait(v, timeout=TIMEOUT)
    assert log == [*range(300)]


@at_every_size
@on_both_queues
def test_readers_released_by_one_writer_overlap(engine, workers, wrap):
    v, barrier, met = Var(), threading.Barrier(workers, timeout=TIMEOUT), []
    gate = Gate(engine, writes=[v])
    for _ in range(workers):
        engine.push(wrap(lambda: met.append(barrier.wait())), reads=[v])
    gate.open()
    engine.waitall(TIMEOUT)
    assert sorted(met) == [*range(workers)]


@on_both_queues
def test_operators_that_gather_behind_a_busy_worker_start_as_they_became_ready(open_engine, wrap):
    engine, v, log = open_engine(workers=1), Var(), []
    gate = Gate(engine, writes=[v], lane="copy")
    engine.push(wrap(functools.partial(log.append, 10)), reads=[v])
    blocker = Blocker(engine, wrap)
    for number in range(20):
        if number == 10:
            gate.open()
            engine.wait(v, timeout=TIMEOUT)
        else:
            engine.push(wrap(functools.partial(log.append, number)))
    blocker.open()
    engine.waitall(TIMEOUT)
    assert log == [*range(20)]


def let_ready_work_run(engine):
    """With one worker, whatever was ready goes before this."""
    marker = Var()
    engine.push(nothing, writes=[marker], priority=-100)
    engine.wait(marker, timeout=TIMEOUT)


@pytest.mark.parametrize("first", ["reads", "writes"])
@pytest.mark.parametrize("second", ["reads", "writes"])
def test_only_two_reads_do_not_conflict(open_engine, first, second):
    engine, v, log = open_engine(workers=1), Var(), []
    gate = Gate(engine, **{first: [v]}, device=cpu(1))
    engine.push(log.append, args=["second"], **{second: [v]})
    let_ready_work_run(engine)
    assert bool(log) == (first == second == "reads")
    gate.open()
    engine.waitall(TIMEOUT)
    assert log == ["second"]


def test_a_writer_waits_for_the_last_reader_and_later_readers_wait_for_it(open_engine):
    engine, v, log = open_engine(workers=1), Var(), []
    readers = [Gate(engine, reads=[v]) for _ in range(3)]
    engine.push(log.append, writes=[v], args=["writer"])
    engine.push(log.append, reads=[v], args=["late reader"], priority=9)
    for reader in reversed(readers):
        let_ready_work_run(engine)
        assert log == []
        reader.open()
    engine.waitall(TIMEOUT)
    assert log == ["writer", "late reader"]


def test_an_operator_held_up_on_one_variable_keeps_its_place_on_another(open_engine):
    engine, busy, free, log = open_engine(workers=1), Var(), Var(), []
    gate = Gate(engine, writes=[busy])
    engine.push(log.append, reads=[busy], writes=[free], args=["first"])
    engine.push(log.append, writes=[free], args=["second"])
    let_ready_work_run(engine)
    gate.open()
    engine.waitall(TIMEOUT)
    assert log == ["first", "second"]


@pytest.mark.parametrize(("reads", "writes"), [(2, 0), (0, 2), (1, 1), (40, 40)])
def test_a_variable_named_twice_counts_once(open_engine, reads, writes):
    engine, v, log = open_engine(workers=1), Var(), []
    reader = Gate(engine, reads=[v])
    engine.push(log.append, [v] * reads, [v] * writes, args=["ran"])
    let_ready_work_run(engine)
    assert bool(log) == (writes == 0)
    reader.open()
    engine.waitall(TIMEOUT)
    assert (log, v.version) == (["ran"], min(writes, 1))


@pytest.mark.parametrize("count", [15, 16, 17, 65, 5000])
def test_an_operator_may_name_any_number_of_variables(engine, count):
    variables, seen = [Var() for _ in range(count)], []
    gate = Gate(engine, writes=variables[-1:])
    engine.push(lambda: seen.append(variables[-1].version), writes=variables)
    gate.open()
    engine.wait(*variables, timeout=TIMEOUT)
    assert seen == [1]
    assert [v.version for v in variables] == [1] * (count - 1) + [2]


@at_every_size
def test_pushes_from_many_threads_take_one_order_on_every_variable(engine):
    variables, logs = [Var() for _ in range(3)], [[], [], []]

    def record(entry):
        for log in logs:
            log.append(entry)

    def push_many(thread):
        rotated = variables[thread % 3 :] + variables[: thread % 3]
        for number in range(500):
            engine.push(record, writes=rotated, args=[(thread, number)], **PLACES[thread])

    with switch_interval(1e-5):
        for pusher in [in_thread(push_many, thread) for thread in range(4)]:
            pusher.result(TIMEOUT)
        engine.waitall(TIMEOUT)
    assert logs[0] == logs[1] == logs[2]
    for thread in range(4):
        assert [number for who, number in logs[0] if who == thread] == [*range(500)]


@at_every_size
@on_both_queues
def test_an_operators_push_does_not_take_its_parents_place(engine, wrap):
    v, log = Var(), []
    gate = Gate(engine, writes=[v])
    engine.push(wrap(lambda: engine.push(log.append, writes=[v], args=["child"])), writes=[v])
    engine.push(log.append, writes=[v], args=["sibling"])
    gate.open()
    engine.waitall(TIMEOUT)
    assert log == ["sibling", "child"]


@at_every_size
def test_an_operators_push_takes_effect_before_the_operator_ends(engine):
    v, log, pushed, go_on = Var(), [], threading.Event(), threading.Event()

    def parent():
        engine.push(log.append, writes=[v], args=["child"], device=cpu(1))
        pushed.set()
        assert go_on.wait(TIMEOUT)

    engine.push(parent)
    assert pushed.wait(TIMEOUT)
    engine.push(log.append, writes=[v], args=["later"], device=cpu(1))
    engine.wait(v, timeout=TIMEOUT)
    go_on.set()
    assert log == ["child", "later"]


def test_lists_changed_after_the_push_make_no_difference(engine):
    v, other, log = Var(), Var(), []
    gate = Gate(engine, writes=[v])
    writes, args = [v], ["as pushed"]
    engine.push(log.append, writes=writes, args=args)
    writes[0], args[0] = other, "changed"
    gate.open()
    engine.waitall(TIMEOUT)
    assert (log, v.version, other.version) == (["as pushed"], 2, 0)
