"""`hooks`: name scopes, listeners, allocation records and `pass_over`."""

import queue
import time

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    as_native,
    at_every_size,
    fail,
    in_thread,
    nothing,
    reported_by,
)
from tests.engine.machine_code import increment
from tests.engine.outcomes import error_of, in_every_mode, names_in, with_one_worker
from weftline.engine import Var, cpu, hooks, partition, vars_of


@pytest.fixture
def listen():
    listeners = []

    def add(listener):
        hooks.add_listener(listener)
        listeners.append(listener)

    yield add
    for listener in listeners:
        hooks.remove_listener(listener)


@pytest.fixture
def events(listen):
    heard = []
    listen(heard.append)
    return heard


def test_scopes_nest_and_end_with_their_blocks(engine):
    with hooks.name_scope("net"):
        engine.push(fail)
        with pytest.raises(KeyError), hooks.name_scope("layer"):
            assert hooks.current_scope() == ("net", "layer")
            engine.push(fail, name="given")
            raise KeyError
        engine.push_async(fail)
    engine.push(fail)
    assert reported_by(engine.waitall) == ["net/fail", "net/layer/given", "net/fail", "fail"]
    assert hooks.current_scope() == ()


def test_a_scope_reaches_children_and_what_is_pending(engine):
    v = Var()
    gate = Gate(engine, writes=[v])
    with hooks.name_scope("net"):
        engine.push(lambda: engine.push(fail, name="child"), [v], name="parent")
        engine.push(increment.bind(np.zeros(1)), [v])
    assert [each.name for each in engine.pending()[1:]] == ["net/parent", "net/increment"]
    gate.open()
    assert reported_by(engine.waitall) == ["net/child"]


def test_a_scope_leaves_other_threads_alone(engine):
    asked = queue.SimpleQueue()
    pusher = in_thread(lambda: engine.push(asked.get(timeout=TIMEOUT)))
    with hooks.name_scope("net"):
        asked.put(fail)
        pusher.result(TIMEOUT)
    assert reported_by(engine.waitall) == ["fail"]


def test_a_graph_keeps_the_scopes_of_its_capture(engine):
    with engine.capture() as graph, hooks.name_scope("net"):
        engine.push(fail)
    graph.replay()
    assert reported_by(engine.waitall) == ["net/fail"]


@in_every_mode
def test_an_event_describes_its_operator_by_the_time_waitall_returns(open_engine, mode, events):
    engine, a, b, during = open_engine(mode=mode, workers=1), Var(), Var(), []
    before = time.monotonic()
    engine.push(
        lambda: during.append(time.monotonic()), [a], [b], name="op", device=cpu(1), lane="copy"
    )
    engine.waitall(TIMEOUT)
    (event,) = events
    assert (event.name, event.device, event.lane) == ("op", cpu(1), "copy")
    assert (event.reads, event.writes, event.outcome) == ((a,), (b,), "completed")
    assert "test_hooks.py" in event.pushed_at
    assert before <= event.pushed <= event.start <= during[0] <= event.end <= time.monotonic()
    assert (event.worker is None) == (mode == "naive")


@with_one_worker
def test_every_kind_of_operator_and_every_outcome_has_one_event(engine, events):
    v, x = Var(), np.zeros(1)
    blocker = Blocker(engine, name="blocker")
    engine.push(nothing, name="cancelled")
    engine.cancel()
    blocker.open()
    engine.push(increment, args=[x], name="kernel")
    engine.push(as_native(nothing), name="native")
    engine.push_async(lambda done: done(), name="asynchronous")
    engine.submit(nothing, name="submitted")
    engine.push(fail, writes=[v], name="bad")
    engine.push(increment, [v], args=[x], name="skipped")
    with engine.capture() as graph:
        engine.push(nothing, name="replayed")
    graph.replay()
    assert names_in(error_of(engine.waitall, TIMEOUT)) == ["bad", "cancelled"]
    completed = ["blocker", "kernel", "native", "asynchronous", "submitted", "replayed"]
    expected = [(name, "completed", True) for name in completed] + [("bad", "failed", True)]
    expected += [("cancelled", "failed", False), ("skipped", "skipped", False)]
    assert sorted((x.name, x.outcome, x.start is not None) for x in events) == sorted(expected)
    assert all((event.start is None) == (event.end is None) for event in events)


def test_an_asynchronous_operator_ends_at_done(engine, events):
    gate = Gate(engine)
    engine.submit(nothing).result(TIMEOUT)
    before_done = time.monotonic()
    gate.open()
    engine.waitall(TIMEOUT)
    assert min(event.end for event in events if event.name != "nothing") >= before_done


@at_every_size
def test_no_event_is_lost_or_repeated(engine, events):
    call = increment.bind(np.zeros(1))
    for number in range(400):
        engine.push(call if number % 2 else nothing, name=str(number))
    engine.close()
    assert sorted(int(event.name) for event in events) == list(range(400))


def test_events_arrive_with_nobody_waiting_and_stop_with_the_listener(engine):
    heard = queue.SimpleQueue()
    hooks.add_listener(heard.put)
    try:
        engine.push(increment, args=[np.zeros(1)])
        assert heard.get(timeout=TIMEOUT).name == "increment"
    finally:
        hooks.remove_listener(heard.put)
    engine.push(nothing)
    engine.close()
    assert heard.empty()


def test_a_listener_that_raises_is_logged_and_harms_nothing(engine, listen, caplog):
    listen(fail)
    listen((heard := []).append)
    assert engine.submit(int).result(TIMEOUT) == 0
    engine.close()
    assert len(heard) == 1
    assert "ValueError: boom" in caplog.text


@in_every_mode
def test_a_listener_may_push_and_wait(open_engine, mode, listen):
    engine, results = open_engine(mode=mode, workers=1), queue.SimpleQueue()
    listen(lambda x: x.name == "first" and results.put(engine.submit(int).result(TIMEOUT)))
    engine.push(nothing, name="first")
    engine.waitall(TIMEOUT)
    assert results.get(timeout=TIMEOUT) == 0


def test_an_allocation_is_told_once_and_its_release_once(events):
    with hooks.name_scope("net"):
        allocation = hooks.Allocation(np.int64(64), cpu(1), "weights")
    allocation.release()
    allocation.release()
    assert [(x.allocation, x.change) for x in events] == [(allocation, 64), (allocation, -64)]
    assert events[0].time <= events[1].time
    assert (allocation.device, allocation.name, allocation.scope) == (cpu(1), "weights", ("net",))
    assert hooks.Allocation(0).device == cpu(0)


def test_pushed_at_passes_over_a_package_and_not_one_whose_name_only_begins_alike():
    child = run_script("""
        from weftline import engine

        source = "def push(): engine.push_async(lambda done: done(OSError()))"
        code, modules = compile(source, "shared.py", "exec"), []

        def module(name):
            modules.append({"__name__": name, "engine": engine})
            exec(code, modules[-1])
            return modules[-1]["push"]

        def pushed_at(push):
            push()
            try:
                engine.waitall(20)
            except engine.OperatorError as error:
                print(str(error).split()[-1])

        pushed_at(module("layer.inner"))
        engine.hooks.pass_over("layer")
        for name in ("layer", "layers", "layer.inner"):
            pushed_at(module(name))
        latest = module("late")
        pushed_at(latest)
        engine.hooks.pass_over("late")
        pushed_at(latest)
    """)
    assert child.stdout.split() == ["push", "pushed_at"] * 3


def test_a_push_that_could_not_tell_a_wrapper_does_not_mislead_later_ones():
    child = run_script("""
        from weftline import engine
        from weftline.engine import naming

        class Unreadable:
            def __format__(self, spec):
                raise MemoryError

        layer = {"__name__": "layer", "engine": engine}
        exec("def push(): engine.push_async(lambda done: done(OSError()))", layer)

        def user():
            layer["push"]()
            try:
                engine.waitall(20)
            except engine.OperatorError as error:
                print(str(error).split()[-1])

        engine.hooks.pass_over("layer")
        naming.wrappers.packages.insert(0, Unreadable())
        user()
        del naming.wrappers.packages[0]
        user()
    """)
    assert child.stdout.split() == ["push", "user"]


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda: hooks.name_scope(3), TypeError),
        (lambda: hooks.add_listener(3), TypeError),
        (lambda: hooks.remove_listener(nothing), ValueError),
        (lambda: hooks.pass_over(hooks), TypeError),
        (lambda: hooks.Allocation(-1), ValueError),
        (lambda: hooks.Allocation(1.5), TypeError),
        (lambda: hooks.Allocation(1, "cpu"), TypeError),
    ],
)
def test_bad_arguments_are_refused_and_told_to_nobody(events, call, kind):
    with pytest.raises(kind):
        call()
    assert events == []


def test_an_empty_var_is_a_new_unnamed_variable():
    var = hooks.empty_var()
    assert (type(var), var.name, var.version, var.ready) == (Var, None, 0, True)
    assert repr(var).startswith("<Var at") and var is not hooks.empty_var()


def test_an_empty_var_has_no_value_from_a_failure_until_it_is_written(engine):
    var = hooks.empty_var()
    engine.push(fail, writes=[var], name="bad")
    assert [reported_by(engine.wait, var) for _ in range(2)] == [["bad"], ["bad"]]
    engine.push(nothing, writes=[var])
    assert (reported_by(engine.wait, var), var.version) == ([], 1)


def test_capturing_gives_the_graph_of_this_thread_alone(engine):
    assert hooks.capturing() is None
    with engine.capture() as graph:
        assert hooks.capturing() is graph
        assert in_thread(hooks.capturing).result(TIMEOUT) is None
    assert hooks.capturing() is None


def test_capturing_is_over_once_the_block_has_raised_and_during_a_replay(engine):
    seen = []
    with pytest.raises(ValueError, match="boom"), engine.capture():
        fail()
    assert hooks.capturing() is None
    with engine.capture() as graph:
        engine.push(lambda: seen.append(hooks.capturing()))
    graph.replay()
    engine.waitall(TIMEOUT)
    assert seen == [None]


def test_writes_are_counted_as_they_are_pushed_and_reads_are_not(engine):
    v, other = Var(), Var()
    gate = Gate(engine, reads=[v])
    engine.push(nothing, reads=[v], writes=[other])
    assert hooks.writes_pushed(v) == 0
    engine.push(nothing, reads=[v], writes=[v])
    engine.push(fail, writes=[v])
    assert (hooks.writes_pushed(v), v.version) == (2, 0)
    gate.open()
    assert reported_by(engine.waitall) == ["fail"]
    engine.wait(v, write=True)
    assert (hooks.writes_pushed(v), hooks.writes_pushed(other)) == (2, 1)


@in_every_mode
def test_a_write_is_counted_when_it_is_captured_and_at_each_replay(open_engine, mode):
    engine, v = open_engine(mode=mode), Var()
    with engine.capture() as graph:
        engine.push(nothing, writes=[v])
    counts = [hooks.writes_pushed(v)]
    for _ in range(3):
        graph.replay()
        counts.append(hooks.writes_pushed(v))
    assert counts == [1, 2, 3, 4]


def test_the_count_of_writes_follows_a_variable_into_its_tiles(engine):
    a = np.zeros(4)
    (whole,) = vars_of(a)
    engine.push(nothing, writes=[a])
    partition(a, 2)
    watched = whole, a, a[:2], a[2:]
    before = [*map(hooks.writes_pushed, watched)]
    engine.push(nothing, writes=[a[:2]])
    grown = [hooks.writes_pushed(x) > count for x, count in zip(watched, before, strict=True)]
    assert grown == [True, True, True, False]


def make_label(name, like=None):
    return hooks.Label(name, like)


def test_a_label_is_a_name_that_knows_the_line_that_made_it():
    label = make_label("layer")
    assert isinstance(label, str) and label == "layer"
    line = make_label.__code__.co_firstlineno + 1
    assert label.made_at.endswith(f"test_hooks.py:{line} in make_label")
    assert hooks.Label("layer_backward", like=label).made_at == label.made_at


def test_a_failure_gives_the_line_of_its_label_even_in_a_scope(engine):
    label = make_label("layer")
    engine.push(fail, name=label)
    with hooks.name_scope("net"):
        engine.push(fail, name=label)
    engine.push(fail, name="plain")
    error = error_of(engine.waitall, TIMEOUT)
    assert names_in(error) == ["layer", "net/layer", "plain"]
    for each in (error, error.others[0]):
        assert f"Made at:\n  {label.made_at}\n" in str(each)
    assert "Made at" not in str(error.others[1])


def test_a_label_can_only_be_like_another_label():
    with pytest.raises(TypeError, match="like must be a Label or None, got str"):
        hooks.Label("name", like="plain")
