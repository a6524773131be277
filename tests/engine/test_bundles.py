"""Replayed operators share memory, yet each is counted and lets go of its objects as it ends."""

import gc
import sys
import weakref

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, at_every_size, nothing, reported_by
from tests.engine.machine_code import increment, store_at
from tests.engine.outcomes import error_of, in_queueing_modes, with_one_worker
from weftline.engine import CancelledError, Var

LENGTH = 40  # Enough for several bundles.


def capture_two_chains(engine, early, late, x, y, **options):
    with engine.capture() as graph:
        for _ in range(LENGTH):
            engine.push(increment, writes=[early], args=[x], infer=False, **options)
            engine.push(increment, writes=[late], args=[y], infer=False, name="late", **options)
    return graph


@at_every_size
def test_a_wait_for_part_of_a_dropped_graph_releases_the_arguments_of_that_part(engine):
    early, late, x, y = Var(), Var(), np.zeros(1), np.zeros(1)
    increment(np.zeros(1))  # Compiling leaves cycles that hold the first arguments.
    first, second = Gate(engine, writes=[early]), Gate(engine, writes=[late])
    capture_two_chains(engine, early, late, x, y).replay()
    alive = weakref.ref(x), weakref.ref(y)
    del x, y
    gc.collect()
    assert [each() is not None for each in alive] == [True, True]
    first.open()
    engine.wait(early, timeout=TIMEOUT)
    assert [each() is not None for each in alive] == [False, True]
    second.open()
    engine.waitall(TIMEOUT)
    assert [each() is not None for each in alive] == [False, False]


@pytest.mark.parametrize("fn", [nothing, increment.bind(np.zeros(1))], ids=["callable", "kernel"])
def test_a_replayed_operator_keeps_its_variables_once_its_graph_is_gone(engine, fn):
    gated, own = Var(), Var()
    gate = Gate(engine, writes=[gated])
    with engine.capture() as graph:
        engine.push(fn, [gated], [own])
    graph.replay()
    alive = weakref.ref(own)
    del graph, own
    gc.collect()
    assert alive() is not None
    gate.open()
    engine.waitall(TIMEOUT)
    assert alive() is None


@at_every_size
def test_the_part_of_a_replay_that_has_ended_is_counted_and_no_longer_pending(engine):
    early, late = Var(), Var()
    gate = Gate(engine, writes=[late])
    capture_two_chains(engine, early, late, np.zeros(1), np.zeros(1), nbytes=10).replay()
    engine.wait(early, timeout=TIMEOUT)
    assert (engine.stats()["completed"], engine.stats()["pending"]) == (LENGTH, LENGTH + 1)
    assert [each.name for each in engine.pending()][1:] == ["late"] * LENGTH
    assert engine._scheduler.admission.backlog.bytes == 10 * LENGTH
    gate.open()
    engine.waitall(TIMEOUT)
    assert (engine.stats()["completed"], engine.stats()["pending"]) == (2 * LENGTH + 1, 0)
    assert (engine._scheduler.admission.backlog.bytes, engine._scheduler.admission.arena.live) == (
        0,
        0,
    )


@in_queueing_modes
@pytest.mark.parametrize("priority", [0, 3])
def test_steps_of_every_size_and_outcome_give_back_all_that_they_took(open_engine, mode, priority):
    engine, x, name = open_engine(mode=mode, workers=2), np.zeros(1), "".join("a name")
    v, others = Var(), [Var() for _ in range(300)]
    options = {"writes": [v], "name": name, "priority": priority, "infer": False}
    with engine.capture() as graph:
        for count in (0, 1, 2, 3, 0, 0, 110, 0, 118, 300, 0, 0):
            engine.push(increment, others[:count], args=[x], **options)
        engine.push(nothing, **options)
        engine.push(increment, args=[x], **options)
        engine.push(store_at, args=[x, 99], **options)
        engine.push(increment, args=[x], **options)
        engine.push(increment, args=[x], always=True, **options)

    def counts_after_a_replay():
        graph.replay()
        assert reported_by(engine.waitall) == [name]
        gc.collect()
        return [sys.getrefcount(each) for each in (x, name, *others)]

    assert counts_after_a_replay() == counts_after_a_replay() == counts_after_a_replay()
    counted = engine.stats()
    assert [counted[key] for key in ("completed", "failed", "skipped")] == [3 * 15, 3, 3]
    assert (x[0], engine._scheduler.admission.arena.live) == (3 * 14, 0)


@with_one_worker
def test_cancelling_finds_the_unstarted_members_among_those_that_are_gone(engine):
    early, late, x, y = Var(), Var(), np.zeros(1), np.zeros(1)
    gate = Gate(engine, writes=[late], always=True)
    graph = capture_two_chains(engine, early, late, x, y)
    for _ in range(3):
        graph.replay()
    engine.wait(early, timeout=TIMEOUT)
    engine.cancel()
    gate.open()
    assert isinstance(error_of(engine.waitall, TIMEOUT), CancelledError)
    assert (x[0], y[0], engine.stats()["failed"]) == (3 * LENGTH, 0, 3 * LENGTH)
