"""Shuffle mode: one operator at a time, in a legal order that a seed decides."""

import itertools
import threading

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Blocker, as_native, fail, nothing, raised_by
from tests.engine.machine_code import increment
from tests.engine.outcomes import is_held_back, names_in
from weftline.engine import Device, Group, Var, cpu


def flat(engine, log):
    for number in range(12):
        engine.push(log.append, args=[number], device=cpu(number % 3), priority=number % 2)


def nested(engine, log):
    def parent(number):
        log.append(number)
        for child in range(2):
            engine.push(as_native(lambda child=child: log.append((number, child))))

    for number in range(5):
        engine.push(parent, args=[number])


def with_partial_waits(engine, log):
    variables = [Var() for _ in range(4)]
    for number in range(24):
        engine.push(log.append, writes=[variables[number % 4]], args=[number])
        if number % 7 == 6:
            engine.wait(variables[number % 4], timeout=TIMEOUT)
            log.append("waited")


def with_futures_and_groups(engine, log):
    for lap in range(3):
        futures = [engine.submit(log.append, args=[(lap, number)]) for number in range(4)]
        futures[1].result(TIMEOUT)
        with Group():
            engine.push(log.append, args=[lap])


def with_waits_inside(engine, log):
    def parent(number):
        children = [engine.submit(log.append, args=[(number, child)]) for child in range(2)]
        children[0].result(TIMEOUT)
        log.append(number)

    for number in range(4):
        engine.push(parent, args=[number])


def replayed(engine, log):
    with engine.capture() as graph:
        flat(engine, log)
    graph.replay()
    graph.replay()


def past_the_limit(engine, log):
    engine.configure(max_pending=5)
    flat(engine, log)


PROGRAMS = [
    flat,
    nested,
    with_partial_waits,
    with_futures_and_groups,
    with_waits_inside,
    replayed,
    past_the_limit,
]


@pytest.fixture
def no_pauses(monkeypatch):
    """Work also starts when pushes pause, and a busy machine can pause a test."""
    monkeypatch.setattr("weftline.engine.shuffling._PAUSE", TIMEOUT)


@pytest.fixture
def order(open_engine, no_pauses):
    def run(program, seed):
        engine, log = open_engine(mode="shuffle", seed=seed), []
        program(engine, log)
        engine.waitall(TIMEOUT)
        engine.close()
        return tuple(log)

    return run


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_seed_gives_the_same_order_each_time_and_other_seeds_give_others(order, program):
    orders = [{order(program, seed) for _ in range(4)} for seed in range(3)]
    assert [len(each) for each in orders] == [1, 1, 1]
    assert len(set.union(*orders)) == 3


def test_an_engine_with_no_seed_tells_the_one_that_repeats_its_order(open_engine, order):
    engine, log = open_engine(mode="shuffle"), []
    flat(engine, log)
    engine.waitall(TIMEOUT)
    assert order(flat, engine.settings()["seed"]) == tuple(log)


def test_configure_with_a_seed_starts_its_order_afresh(engine, order):
    for seed in (1, -1, 2**80, 1):
        engine.configure(mode="shuffle", seed=seed)
        flat(engine, log := [])
        engine.waitall(TIMEOUT)
        assert tuple(log) == order(flat, seed)


def test_every_legal_order_comes_up_and_no_other(engine, no_pauses):
    engine.configure(mode="shuffle", seed=0)
    seen, v = set(), Var()
    for _ in range(300):
        log = []
        engine.push(log.append, writes=[v], args=["w"])
        engine.push(log.append, reads=[v], args=["a"], priority=9)
        engine.push(log.append, reads=[v], args=["b"], lane="copy")
        engine.push(log.append, args=["x"], priority=-9)
        engine.waitall(TIMEOUT)
        seen.add("".join(log))
    orders = map("".join, itertools.permutations("wabx"))
    assert seen == {each for each in orders if each.replace("x", "").startswith("w")}


@pytest.mark.parametrize("declared", [False, True])
def test_a_missing_dependency_is_exposed_and_a_declared_one_is_kept(order, declared):
    def program(engine, log):
        x = np.zeros(1)
        engine.push(increment, args=[x])
        engine.push(lambda: log.append(x[0]), reads=[x] * declared)

    assert {order(program, seed) for seed in range(12)} == ({(1,)} if declared else {(0,), (1,)})


def test_a_missing_wait_is_exposed(order):
    def program(engine, log):
        ran, v = [], Var()
        engine.push(ran.append, args=[1])
        engine.push(nothing, writes=[v])
        engine.wait(v, timeout=TIMEOUT)
        log.append(len(ran))

    assert {order(program, seed) for seed in range(12)} == {(0,), (1,)}


def test_one_operator_runs_at_a_time_whatever_its_pool(open_engine):
    engine = open_engine(mode="shuffle", workers=4)
    blocker = Blocker(engine)
    futures = [
        engine.submit(nothing),
        engine.submit(as_native(nothing), device=cpu(1)),
        engine.submit(increment, args=[np.zeros(1)], lane="priority"),
        engine.submit(nothing, device=Device("disk", workers=2), lane="copy"),
    ]
    with pytest.raises(TimeoutError):
        engine.waitall(0.03)
    assert not any(future.done() for future in futures)
    assert is_held_back(lambda: futures[0].result(TIMEOUT), blocker.open)


def test_work_runs_for_a_program_that_waits_in_its_own_way(open_engine):
    engine, ran = open_engine(mode="shuffle"), threading.Event()
    engine.push(lambda: engine.push(ran.set))
    assert ran.wait(TIMEOUT)


def test_an_asynchronous_operator_does_not_hold_up_the_one_that_completes_it(open_engine):
    engine, v = open_engine(mode="shuffle"), Var()
    engine.push_async(lambda done: engine.push(done), writes=[v])
    engine.wait(v, timeout=TIMEOUT)
    assert v.version == 1


def test_failures_come_in_push_order_whatever_the_seed(open_engine):
    engine = open_engine(mode="shuffle")
    for _ in range(5):
        for name in "abcd":
            engine.push(fail, name=name)
        assert names_in(raised_by(engine.waitall)) == list("abcd")


def test_the_environment_can_choose_shuffle_and_a_seed_holds_between_processes(order):
    child = run_script(
        """
        from weftline import engine

        engine.shuffling._PAUSE = 20
        engine.configure(seed=5)
        for number in range(12):
            engine.push(print, args=[number])
        engine.waitall(20)
        """,
        env={"WEFTLINE_MODE": " Shuffle "},
    )
    assert tuple(map(int, child.stdout.split())) == order(flat, 5)
