"""Pushes share snapshots of `contextvars`, and no callable can tell."""

import contextvars
import gc
import weakref

from tests.engine.harness import TIMEOUT, Gate
from weftline.engine import Var

setting = contextvars.ContextVar("setting", default=None)


class Value:
    pass


def in_fresh_context(test):
    return lambda engine: contextvars.Context().run(test, engine)


@in_fresh_context
def test_each_callable_sees_the_very_object_that_was_set_at_its_push(engine):
    order, seen, equal_values = Var(), [], [[], [], [], 1, True, 1.0]
    gate = Gate(engine, writes=[order])
    for value in equal_values:
        setting.set(value)
        engine.push(lambda: seen.append(setting.get()), writes=[order])
    gate.open()
    engine.waitall(TIMEOUT)
    assert list(map(id, seen)) == list(map(id, equal_values))


@in_fresh_context
def test_what_one_callable_sets_does_not_reach_the_next(engine):
    order, seen = Var(), []
    gate = Gate(engine, writes=[order])
    for _ in range(3):
        engine.push(lambda: (seen.append(setting.get()), setting.set("changed")), writes=[order])
    gate.open()
    engine.waitall(TIMEOUT)
    assert seen == [None] * 3


@in_fresh_context
def test_a_snapshot_is_released_with_its_operators(engine):
    value = Value()
    reference, token = weakref.ref(value), setting.set(value)
    engine.push(int)
    setting.reset(token)
    del value
    engine.waitall(TIMEOUT)
    assert reference() is None


def test_a_backlog_of_callables_gives_the_collector_nothing_to_do(engine):
    order = [Var()]
    gate, before = Gate(engine, writes=order), len(gc.get_objects())
    for _ in range(10_000):
        engine.push(int, writes=order)
    assert len(gc.get_objects()) - before < 1000
    gate.open()
