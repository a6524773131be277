"""`Var`, `vars_of`, `delete`, and L9's rule of one engine for each variable."""

import copy
import pickle
import types

import pytest

from tests.children import run_script
from tests.engine.harness import (
    TIMEOUT,
    Gate,
    at_every_size,
    counts,
    fail,
    nothing,
    raised_by,
    reported_by,
)
from weftline.engine import EngineError, Var, vars_of

USES = {
    "read": lambda engine, v: engine.push(nothing, reads=[v]),
    "write": lambda engine, v: engine.push(nothing, writes=[v]),
    "push_async": lambda engine, v: engine.push_async(lambda done: done(), writes=[v]),
    "wait": lambda engine, v: engine.wait(v, timeout=TIMEOUT),
    "delete": lambda engine, v: engine.delete(v),
}


def test_a_new_variable_is_ready_at_version_zero():
    named, unnamed = Var("x"), Var(empty=True)
    assert (named.name, named.version, named.ready) == ("x", 0, True)
    assert (unnamed.name, unnamed.version, unnamed.ready) == (None, 0, True)
    assert "x" in repr(named)
    assert named != Var("x")


def test_what_pushers_and_workers_share_of_a_variable_is_one_cache_line():
    source = """
        from weftline.engine import Var
        from weftline.engine.core.state import Variable
        from weftline.jit.cpython import OBJECT_HEADER
        from weftline.jit.layout import layout_of

        lock, poison = (layout_of(Variable).fields[name][1] for name in ("lock", "poison"))
        many = [Var() for _ in range(1000)]
        print({(id(var) + OBJECT_HEADER + lock) % 64 for var in many}, poison + 8 - lock)
    """
    assert run_script(source, env={"PYTHONMALLOC": "default"}).stdout == "{0} 64\n"


def test_a_variable_refuses_misuse():
    with pytest.raises(TypeError, match="name"):
        Var(3)
    for attribute in ("version", "ready"):
        with pytest.raises(AttributeError):
            setattr(Var(), attribute, 1)
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError):
            duplicate(Var())


def test_version_counts_writes_that_succeeded_and_ready_tracks_pending_ones(engine):
    v = Var()
    reader = Gate(engine, reads=[v])
    assert v.ready
    for fn in (nothing, nothing, fail, nothing):
        engine.push(fn, writes=[v])
    assert (v.version, v.ready) == (0, False)
    reader.open()
    assert raised_by(engine.wait, v)
    assert (v.version, v.ready) == (2, True)


@pytest.mark.parametrize("writers", [3, 256, 257, 258, 1000])
def test_a_queue_of_writers_leaves_a_variable_ready_only_at_its_end(engine, writers):
    v, seen = Var(), []
    gate = Gate(engine, writes=[v])
    for _ in range(writers):
        engine.push(lambda: seen.append(v.ready), writes=[v])
    gate.open()
    engine.waitall(TIMEOUT)
    assert seen == [False] * writers
    assert (v.ready, v.version) == (True, writers + 1)


def test_an_object_stands_for_the_variables_that_it_holds(engine):
    class Special(Var):
        pass

    a, b = Var(), Special()
    one, both, none = (types.SimpleNamespace(__engine_var__=held) for held in (a, (a, b), ()))
    assert [*map(vars_of, (a, b, one, both, none))] == [(a,), (b,), (a,), (a, b), ()]
    engine.push(nothing, writes=[one, none])
    engine.push(nothing, writes=both)
    engine.push(nothing, args=[both])
    engine.wait(both, none, timeout=TIMEOUT)
    assert (a.version, b.version) == (3, 2)
    engine.delete(both)
    with pytest.raises(EngineError, match="deleted"):
        engine.wait(b)


@at_every_size
def test_a_finalizer_runs_once_after_all_earlier_users(engine):
    v, log = Var(), []
    gate = Gate(engine, writes=[v])
    for _ in range(20):
        engine.push(log.append, reads=[v], args=["read"])
    assert engine.delete(v, lambda: log.append("finalized")) is None
    gate.open()
    engine.waitall(TIMEOUT)
    assert log == ["read"] * 20 + ["finalized"]


def test_a_finalizer_runs_on_a_poisoned_variable_and_the_failure_is_kept(engine):
    v, log = Var(empty=True), []
    engine.push(fail, writes=[v], name="bad")
    engine.delete(v, lambda: log.append("finalized"))
    assert reported_by(engine.waitall) == ["bad"]
    assert log == ["finalized"]


def test_deleting_a_variable_with_no_value_is_no_failure(engine):
    v, log = Var(empty=True), []
    engine.push(fail, writes=[v], name="bad")
    assert reported_by(engine.waitall) == ["bad"]
    engine.delete(v, lambda: log.append("finalized"))
    assert reported_by(engine.waitall) == []
    assert log == ["finalized"]


def test_dropping_a_variable_in_use_needs_no_call(engine):
    v, log = Var(), []
    gate = Gate(engine, writes=[v])
    engine.push(log.append, reads=[v], args=["ran"])
    del v
    gate.open()
    engine.waitall(TIMEOUT)
    assert log == ["ran"]


@pytest.mark.parametrize("use", USES)
def test_a_deleted_variable_raises_at_the_call_even_before_it_is_retired(engine, use):
    v = Var("gone")
    gate = Gate(engine, writes=[v])
    engine.delete(v)
    for _ in range(2):
        with pytest.raises(EngineError, match=r"gone.*deleted"):
            USES[use](engine, v)
        gate.open()
        engine.waitall(TIMEOUT)
    assert engine.stats()["pushed"] == 2


@pytest.mark.parametrize("use", USES)
def test_a_variable_belongs_to_its_first_engine_until_that_closes(engine, open_engine, use):
    other, v = open_engine(workers=1), Var("mine")
    engine.push(nothing, writes=[v])
    with pytest.raises(EngineError, match=r"mine.*another engine"):
        USES[use](other, v)
    assert other.stats()["pushed"] == 0
    engine.close()
    assert v.version == 1
    USES[use](other, v)


@pytest.mark.parametrize("reason", ["foreign variable", "deleted variable", "bad lane"])
def test_a_refused_push_claims_no_variable(engine, open_engine, reason):
    other, fresh, culprit = open_engine(workers=1), Var(), Var()
    if reason == "foreign variable":
        other.push(nothing, writes=[culprit])
    if reason == "deleted variable":
        engine.delete(culprit)
    with pytest.raises((EngineError, ValueError)):
        engine.push(nothing, [fresh, culprit], lane="" if reason == "bad lane" else "compute")
    other.push(nothing, writes=[fresh])
    other.waitall(TIMEOUT)
    assert fresh.version == 1


def test_a_reported_failure_does_not_follow_a_variable_to_its_next_engine(engine, open_engine):
    other, v, valueless = open_engine(workers=1), Var(), Var(empty=True)
    for _ in range(10):
        engine.push(nothing)
    engine.push(fail, writes=[v, valueless], name="bad")
    assert reported_by(engine.waitall) == ["bad"]
    engine.close()
    other.push(nothing, [v], [v])
    assert reported_by(other.wait, v) == []
    assert reported_by(other.wait, valueless) == ["bad"]
    other.push(nothing, [valueless])
    assert str(raised_by(other.waitall).__cause__) == "boom"
    assert counts(other) == (1, 1, 0)
