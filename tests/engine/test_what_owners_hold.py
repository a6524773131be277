"""L5 for Futures, groups, graphs and cancelled operators."""

import gc
import weakref

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Blocker, Gate, eventually, fail, nothing, settle
from tests.engine.machine_code import ADD_ONE, increment, new_counter
from tests.engine.outcomes import Token, error_of, in_every_mode, watched, with_one_worker
from weftline.engine import Device, Engine, Group, Native, Var, hooks


def is_collected(reference):
    def is_gone():
        if reference() is not None:
            gc.collect()
        return reference() is None

    return eventually(is_gone)


def submit_kind(engine, kind):
    """Gives the Future, and a weak reference to its argument."""
    x = np.zeros(1)
    if kind == "bound":
        return engine.submit(increment.bind(x)), weakref.ref(x)
    return engine.submit(increment if kind == "kernel" else nothing, args=[x]), weakref.ref(x)


of_every_kind = pytest.mark.parametrize("kind", ["callable", "kernel", "bound"])


@in_every_mode
@of_every_kind
def test_a_future_does_not_keep_its_arguments_past_result(open_engine, mode, kind):
    engine = open_engine(mode=mode, workers=2)
    for _ in range(50):
        future, argument = submit_kind(engine, kind)
        future.result(TIMEOUT)
        assert argument() is None


@in_every_mode
@of_every_kind
def test_a_group_does_not_keep_arguments_past_its_block(open_engine, mode, kind):
    engine = open_engine(mode=mode, workers=2)
    for _ in range(50):
        with Group():
            _, argument = submit_kind(engine, kind)
        assert argument() is None


@in_every_mode
def test_a_result_lives_as_long_as_its_future_or_an_operator_that_takes_it(open_engine, mode):
    engine = open_engine(mode=mode, workers=1)
    future = engine.submit(Token)
    result = weakref.ref(future.result(TIMEOUT))
    engine.waitall(TIMEOUT)
    assert result() is not None
    reader = engine.submit(type, args=[future])
    del future
    assert reader.result(TIMEOUT) is Token
    assert is_collected(result)  # With no GIL, what an idle thread made awaits a collection.


def test_the_result_of_a_dropped_future_goes_with_nobody_waiting(engine):
    box, result = watched()
    engine.submit(box.pop).add_done_callback(nothing)
    assert eventually(lambda: result() is None)


@pytest.mark.parametrize("ask", ["result", "exception"])
def test_a_failed_futures_arguments_go_with_it(engine, ask):
    box, argument = watched()
    future = engine.submit(fail, args=[box.pop()])
    try:
        getattr(future, ask)(TIMEOUT)
    except ValueError:
        assert argument() is not None
    del future
    assert is_collected(argument)


def test_a_finished_future_does_not_keep_the_failures_that_come_after_it(engine):
    kept, (box, argument) = engine.submit(int), watched()
    assert kept.result(TIMEOUT) == 0
    engine.push(fail, args=[box.pop()])
    assert error_of(engine.waitall, TIMEOUT)
    assert is_collected(argument)


def test_an_unfinished_future_does_not_keep_unrelated_failures(engine):
    held, (box, argument) = Var(), watched()
    Gate(engine, writes=[held])
    slow = engine.submit(int, [held])
    assert engine.submit(fail, args=[box.pop()]).exception(TIMEOUT)
    assert is_collected(argument)
    assert not slow.done()


def test_a_group_that_is_kept_holds_neither_its_failures_nor_its_engine():
    engine, group, (box, argument) = Engine(workers=1), Group(), watched()

    def block(engine):
        with group:
            engine.push(fail, args=[box.pop()])

    assert error_of(block, engine)
    assert is_collected(argument)
    engine.close()
    closed = weakref.ref(engine)
    del engine
    assert is_collected(closed)


def test_a_long_block_does_not_keep_the_failures_that_it_has_caught(engine):
    with Group():
        v, (box, argument) = Var(), watched()
        engine.push(fail, writes=[v], args=[box.pop()])
        assert error_of(engine.wait, v, timeout=TIMEOUT)
        assert is_collected(argument)


@with_one_worker
def test_cancelled_operators_release_their_arguments_and_payloads(engine):
    blocker, (box, argument), deleted, v = Blocker(engine), watched(), [], Var()
    engine.push(nothing, writes=[v], args=[box.pop()])
    engine.push(Native(ADD_ONE, 8, deleter=deleted.append), [v])
    engine.cancel()
    blocker.open()
    assert error_of(engine.waitall, TIMEOUT)
    assert (argument(), deleted) == (None, [8])


@in_every_mode
@pytest.mark.parametrize("replays", [0, 3])
def test_a_graph_keeps_its_arguments_until_it_is_dropped(open_engine, mode, replays):
    engine, (box, token), x = open_engine(mode=mode, workers=1), watched(), np.zeros(1)
    array, cell, deleted = weakref.ref(x), new_counter(), []
    with engine.capture() as graph:
        engine.push(nothing, args=[box.pop()])
        engine.push(increment, args=[x])
        engine.push(Native(ADD_ONE, cell.ctypes.data, deleter=deleted.append), writes=[cell])
    del x
    for _ in range(replays):
        graph.replay()
    engine.waitall(TIMEOUT)
    assert token() is not None and (array()[0], deleted) == (replays, [])
    del graph
    assert (token(), array(), len(deleted)) == (None, None, 1)


def test_a_replay_outlives_its_graph(engine):
    v, x, seen = Var(), np.zeros(1), []
    gate = Gate(engine, writes=[v])
    with engine.capture() as graph:
        engine.push(increment, [v], args=[x])
        engine.push(lambda x: seen.append(x[0]), args=[x])
    graph.replay()
    array = weakref.ref(x)
    del graph, x
    gc.collect()
    gate.open()
    engine.waitall(TIMEOUT)
    assert (seen, array()) == ([1], None)


def test_check_and_listeners_keep_no_arguments_past_a_wait(open_engine):
    engine = open_engine(workers=2, check=True)
    hooks.add_listener(nothing)
    try:
        for _ in range(50):
            x, v = np.zeros(1), Var()
            engine.push(nothing, [x], [v])
            array = weakref.ref(x)
            del x
            engine.wait(v, timeout=TIMEOUT)
            assert array() is None
    finally:
        hooks.remove_listener(nothing)


def test_a_devices_state_goes_when_the_engine_closes(engine):
    box, state = watched()
    device = Device("disk", initializer=box.pop)
    engine.push(nothing, device=device)
    settle(engine)
    assert state() is not None
    engine.close()
    assert is_collected(state)


def test_futures_groups_replays_and_cancellations_leave_memory_where_it_was():
    child = run_script("""
        import contextlib, gc, sys
        from weftline import engine

        v = engine.Var()
        with engine.capture() as graph:
            engine.push(int, writes=[v])

        def blocks_after(laps):
            for _ in range(laps):
                engine.submit(int, args=[engine.submit(int)]).result(20)
                engine.submit(int, args=["bad"]).exception(20)
                with contextlib.suppress(engine.EngineError), engine.Group() as group:
                    graph.replay()
                    engine.push(int, args=["bad"])
                    group.cancel()
            engine.waitall(20)
            gc.collect()
            return sys.getallocatedblocks()

        print(*(blocks_after(300) for _ in range(4)))
    """)
    # A leak shows in every round, and a cache that fills does not.
    growths = np.diff([int(blocks) for blocks in child.stdout.split()])
    assert min(growths) < 150
