"""`capture`, and the graphs that it makes."""

import contextvars
import copy
import pickle
import re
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
    raised_by,
    reported_by,
)
from tests.engine.machine_code import ADD_ONE, increment, new_counter, store_at
from tests.engine.machine_code import copy as copy_array
from tests.engine.outcomes import (
    error_of,
    in_every_mode,
    in_queueing_modes,
    is_held_back,
    names_in,
    with_one_worker,
)
from weftline.engine import (
    CancelledError,
    EngineError,
    Group,
    Native,
    OperatorError,
    Var,
    cpu,
    current_worker,
    gpu,
)


def chain(engine, v, length=2, **options):
    with engine.capture() as graph:
        for _ in range(length):
            engine.push(nothing, writes=[v], **options)
    return graph


@in_every_mode
def test_a_capture_runs_nothing_and_each_replay_runs_every_kind_of_push(open_engine, mode):
    engine, x, y, cell = open_engine(mode=mode, workers=2), np.zeros(3), np.zeros(3), new_counter()
    seen = []
    with engine.capture() as graph:
        engine.push(increment, args=[x])
        engine.push(copy_array.bind(x, y), device=cpu(1), lane="copy")
        engine.push(lambda y: np.multiply(y, 10, out=y), args=[y])
        engine.push(Native(ADD_ONE, cell.ctypes.data), writes=[cell])
        engine.push_async(lambda done, *a: (seen.append([v[0] for v in a]), done()), args=(y, cell))
    engine.waitall(TIMEOUT)
    assert (engine.stats()["pushed"], x[0], len(graph)) == (0, 0, 5)
    for _ in range(3):
        assert graph.replay() is None
    engine.waitall(TIMEOUT)
    assert seen == [[10, 1], [20, 2], [30, 3]]
    assert engine.stats()["completed"] == 15


@in_every_mode
@pytest.mark.parametrize("seed", range(4))
def test_replays_among_other_pushes_equal_running_the_pushes_in_order(open_engine, mode, seed):
    engine, rng = open_engine(mode=mode, workers=4), np.random.default_rng(seed)
    variables, actual, expected = [Var() for _ in range(5)], [1] * 5, [1] * 5

    def mix(cells, reads, writes, salt):
        value = hash((salt, *(cells[at] for at in reads)))
        for at in writes:
            cells[at] = value

    def draw(count):
        return [
            (rng.choice(5, rng.integers(4)), rng.choice(5, rng.integers(3)), salt)
            for salt in range(count)
        ]

    def push(steps):
        for step in steps:
            lists = ([variables[at] for at in indices] for indices in step[:2])
            engine.push(lambda step=step: mix(actual, *step), *lists, priority=step[2] % 3)

    recorded = draw(12)
    with engine.capture() as graph:
        push(recorded)
    for _ in range(15):
        push(between := draw(rng.integers(3)))
        graph.replay()
        for step in between + recorded:
            mix(expected, *step)
        engine.wait(variables[0], timeout=TIMEOUT)
        assert actual[0] == expected[0]
    engine.waitall(TIMEOUT)
    assert actual == expected


@with_one_worker
def test_a_replay_keeps_names_devices_lanes_and_priorities(engine):
    seen = []
    with engine.capture() as graph:
        for priority in (1, 3, 2):
            engine.push(seen.append, args=[priority], priority=priority, name=f"p{priority}")
    blocker = Blocker(engine, name="blocker")
    graph.replay()
    assert [each.name for each in engine.pending()] == ["blocker", "p1", "p3", "p2"]
    blocker.open()
    engine.waitall(TIMEOUT)
    with engine.capture() as graph:
        engine.push(lambda: seen.append(current_worker()[:2]), device=cpu(2), lane="copy")
    graph.replay()
    engine.waitall(TIMEOUT)
    assert seen == [3, 2, 1, (cpu(2), "copy")]


def test_readers_of_one_replay_and_of_the_next_overlap(open_engine):
    engine, v, everyone = open_engine(workers=4), Var(), threading.Barrier(4, timeout=TIMEOUT)
    with engine.capture() as graph:
        engine.push(everyone.wait, [v])
        engine.push(everyone.wait, [v])
    graph.replay()
    graph.replay()
    assert reported_by(engine.waitall) == []


def test_a_replay_runs_in_the_context_of_its_caller(engine):
    setting, seen = contextvars.ContextVar("setting"), []
    setting.set("captured")
    with engine.capture() as graph:
        engine.push(lambda: seen.append(setting.get()))
    setting.set("replayed")
    graph.replay()
    engine.waitall(TIMEOUT)
    assert seen == ["replayed"]


def test_a_graph_is_unaffected_by_later_changes_to_the_lists_it_was_given(engine):
    v, seen = Var(), []
    writes, args = [v], ["recorded"]
    with engine.capture() as graph:
        engine.push(seen.append, writes=writes, args=args)
    writes.clear()
    args[0] = "changed"
    graph.replay()
    engine.waitall(TIMEOUT)
    assert (seen, v.version) == (["recorded"], 1)


def test_a_future_in_a_recorded_push_arrives_as_its_result_each_time(engine):
    future, seen, x = engine.submit(int, args=["1"]), [], np.zeros(2)
    with engine.capture() as graph:
        engine.push(seen.append, args=[future])
        engine.push(store_at, args=(x, future))
    for _ in range(3):
        graph.replay()
    engine.waitall(TIMEOUT)
    assert (seen, x.tolist()) == ([1] * 3, [0, 1])


@in_every_mode
def test_waits_submit_and_delete_raise_in_a_capture_and_spoil_nothing(open_engine, mode):
    engine, v = open_engine(mode=mode, workers=1), Var()
    future = engine.submit(int)
    refused = [engine.waitall, engine.configure, engine.close, future.result, future.exception]
    refused += [lambda: engine.wait(v), lambda: engine.submit(int), lambda: engine.delete(v)]
    with engine.capture() as graph:
        for call in refused:
            with pytest.raises(EngineError, match="capture"):
                call()
        with pytest.raises(EngineError, match="capture"), Group():
            engine.push(nothing, writes=[v])
        engine.push(nothing, writes=[v])
    graph.replay()
    engine.waitall(TIMEOUT)
    assert v.version == 1


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"fn": 3}, TypeError),
        ({"fn": increment, "args": ["text"]}, TypeError),
        ({"lane": "slow"}, ValueError),
        ({"device": gpu(99)}, EngineError),
        ({"nbytes": -1}, ValueError),
    ],
)
def test_a_bad_push_raises_in_the_capture_and_is_not_recorded(engine, arguments, kind):
    with engine.capture() as graph, pytest.raises(kind):
        engine.push(**{"fn": nothing} | arguments)
    assert len(graph) == 0


def test_a_deleted_variable_raises_in_the_capture(engine):
    engine.delete(gone := Var())
    with engine.capture(), pytest.raises(EngineError, match="deleted"):
        engine.push(nothing, [gone])


def test_a_capture_records_only_its_own_thread(engine):
    v, started = Var(), threading.Event()
    gate = Gate(engine, writes=[v])
    engine.push(lambda: engine.push(started.set), [v])
    with engine.capture() as graph:
        gate.open()
        assert started.wait(TIMEOUT)
        assert in_thread(lambda: engine.submit(int).result(TIMEOUT)).result(TIMEOUT) == 0
        other = in_thread(chain, engine, v, 3).result(TIMEOUT)
        engine.push(nothing)
    assert (len(graph), len(other)) == (1, 3)


def test_a_capture_that_raises_ends(engine):
    with pytest.raises(KeyError), engine.capture():
        engine.push(fail)
        raise KeyError
    assert engine.submit(int).result(TIMEOUT) == 0


def test_captures_nest_and_a_replay_inside_one_is_recorded(engine):
    v = Var()
    with engine.capture() as outer:
        inner = chain(engine, v, 2)
        inner.replay()
        inner.replay()
        engine.push(nothing, writes=[v])
        with pytest.raises(EngineError, match="capture"):
            outer.replay()
    assert engine.stats()["pushed"] == 0
    outer.replay()
    engine.waitall(TIMEOUT)
    assert v.version == 5


def test_pushes_run_again_after_captures_that_ended_out_of_order(engine):
    def suspended():
        with engine.capture():
            yield

    def overlap():
        first, second = suspended(), suspended()
        for generator in (first, second, first, second):
            next(generator, None)
        engine.push(nothing)

    in_thread(overlap).result(TIMEOUT)
    assert engine.stats()["pushed"] == 1


def test_a_push_to_another_engine_is_refused_in_a_capture(engine, open_engine):
    other = open_engine(workers=1)
    foreign = chain(other, Var())
    with engine.capture() as graph:
        for push in (lambda: other.push(nothing), foreign.replay):
            with pytest.raises(EngineError, match="another engine"):
                push()
    assert (len(graph), other.stats()["pushed"]) == (0, 0)


@in_every_mode
def test_an_operator_may_capture_and_replay_and_waitall_covers_that(open_engine, mode):
    engine, v = open_engine(mode=mode, workers=1, max_pending=2), Var()

    def parent():
        graph = chain(engine, v)
        for _ in range(100):
            graph.replay()

    engine.push(parent, writes=[v])
    engine.waitall(TIMEOUT)
    assert v.version == 201


@at_every_size
def test_replays_from_several_threads_do_not_interleave(engine):
    v, log = Var(), []
    with engine.capture() as graph:
        for index in range(5):
            engine.push(log.append, writes=[v], args=[index])
    threads = [in_thread(lambda: [graph.replay() for _ in range(100)]) for _ in range(3)]
    for thread in threads:
        thread.result(TIMEOUT)
    engine.waitall(TIMEOUT)
    assert log == [0, 1, 2, 3, 4] * 300


@in_queueing_modes
def test_a_failure_in_a_replay_poisons_and_is_reported_as_ever(open_engine, mode):
    engine, v, ran = open_engine(mode=mode, workers=2), Var(), []
    with engine.capture() as graph:
        engine.push(store_at, writes=[v], args=(np.zeros(1), 5), name="bad")
        engine.push(ran.append, [v], args=["skipped"])
        engine.push(ran.append, [v], args=["always"], always=True)
    for _ in range(2):
        graph.replay()
        error = raised_by(engine.waitall)
        assert (names_in(error), type(error.__cause__)) == (["bad"], IndexError)
        assert "1 dependent operator was skipped" in str(error)
        assert "test_graphs.py" in str(error).partition("Pushed at:")[2]
    assert ran == ["always"] * 2


def test_a_naive_replay_raises_the_failure_and_runs_nothing_that_depended_on_it(naive):
    v, ran = Var(), []
    with naive.capture() as graph:
        naive.push(ran.append, args=["before"], priority=-5)
        naive.push(fail, writes=[v], name="bad")
        naive.push(ran.append, [v], args=["dependent"])
    assert [names_in(error_of(graph.replay)) for _ in range(2)] == [["bad"]] * 2
    assert ran == ["before"] * 2


def test_a_replay_belongs_to_the_group_that_it_is_made_in(engine):
    with Group(), engine.capture() as graph:
        engine.push(lambda: engine.push(fail, name="child"))
    with pytest.raises(OperatorError) as caught, Group():
        graph.replay()
        graph.replay()
    assert names_in(caught.value) == ["child"] * 2
    graph.replay()
    assert reported_by(engine.waitall) == ["child"]


@with_one_worker
def test_a_replay_can_be_cancelled_and_made_again(engine):
    v = Var()
    graph, blocker = chain(engine, v), Blocker(engine)
    graph.replay()
    engine.cancel()
    blocker.open()
    assert isinstance(error_of(engine.waitall, TIMEOUT), CancelledError)
    graph.replay()
    engine.waitall(TIMEOUT)
    assert v.version == 2


def test_a_graph_follows_the_engine_through_configure(engine):
    threads, x = [], np.zeros(1)
    with engine.capture() as graph:
        engine.push(increment, args=[x])
        engine.push(lambda: threads.append(threading.current_thread().name), [x])
    for change in (
        {},
        {"workers": 1},
        {"mode": "naive"},
        {"mode": "shuffle"},
        {"mode": "threaded"},
    ):
        engine.configure(**change)
        graph.replay()
        engine.waitall(TIMEOUT)
    assert x[0] == 5
    assert [name == threading.current_thread().name for name in threads] == [0, 0, 1, 0, 0]


@in_every_mode
@pytest.mark.parametrize("replayed_before", [False, True])
def test_after_one_of_its_variables_is_deleted_a_replay_pushes_nothing(
    open_engine, mode, replayed_before
):
    engine, kept, gone = open_engine(mode=mode, workers=1), Var(), Var("gone")
    with engine.capture() as graph:
        engine.push(nothing, writes=[kept])
        engine.push(nothing, reads=[gone])
    if replayed_before:
        graph.replay()
    engine.delete(gone)
    with Group(), pytest.raises(EngineError, match=r"gone.*deleted"):
        graph.replay()
    engine.waitall(TIMEOUT)
    assert (kept.version, kept.ready) == (replayed_before, True)


def test_a_replay_that_meets_another_engines_variable_pushes_nothing(engine, open_engine):
    other, v = open_engine(workers=1), Var()
    other.push(nothing, writes=[v])
    assert "engine" in str(error_of(lambda: chain(engine, v).replay()))
    assert engine.stats()["pushed"] == 0


@pytest.mark.parametrize("length", [0, 2])
def test_a_closed_engine_neither_replays_nor_captures(engine, length):
    graph = chain(engine, Var(), length)
    graph.replay()
    engine.close()
    for call in (graph.replay, lambda: chain(engine, Var())):
        with pytest.raises(EngineError, match="closed"):
            call()
    assert graph.to_dot().count("nothing") == length


@pytest.mark.parametrize("limit", ["max_pending", "max_pending_bytes"])
def test_a_replay_counts_against_the_limits_and_an_oversized_one_passes_alone(open_engine, limit):
    engine, v = open_engine(workers=1, **{limit: 3}), Var()
    gate = Gate(engine, nbytes=1)
    oversized = chain(engine, v, 5, nbytes=1)
    assert is_held_back(chain(engine, v, 3, nbytes=1).replay, gate.open)
    in_thread(lambda: [oversized.replay() for _ in range(100)]).result(TIMEOUT)
    engine.waitall(TIMEOUT)
    assert v.version == 503


def test_a_full_backlog_does_not_hold_up_a_capture(open_engine):
    engine = open_engine(workers=1, max_pending=1)
    Gate(engine)
    assert len(in_thread(chain, engine, Var(), 200).result(TIMEOUT)) == 200


def test_to_dot_has_each_operator_and_each_direct_dependency(engine):
    a, b = Var("a"), Var()
    with engine.capture() as graph:
        engine.push(nothing, writes=[a], name="load")
        engine.push(nothing, [a], [b], name="left")
        engine.push(nothing, [a, a], name="right")
        engine.push(nothing, [b], [a], name="store")
        engine.push(increment, args=[np.zeros(1)])
    dot = graph.to_dot()
    labels = dict(re.findall(r'^  (\d+) \[label="(.*)"\];$', dot, re.MULTILINE))
    edges = sorted(f"{labels[x]} {labels[y]}" for x, y in re.findall(r"(\d+) -> (\d+)", dot))
    assert dot.startswith("digraph {") and dot.rstrip().endswith("}")
    assert list(labels.values()) == ["load", "left", "right", "store", "increment"]
    assert edges == ["left store", "load left", "load right", "right store"]


def test_no_name_breaks_out_of_its_label(engine):
    name = 'x"]; 7 -> 8 [label="\\\n\\'
    dot = chain(engine, Var(name), name=name).to_dot()
    skeleton = re.sub(r'"(?:[^"\\\n]|\\.)*"', "_", dot).split()
    assert " ".join(skeleton) == "digraph { 0 [label=_]; 1 [label=_]; 0 -> 1 [label=_]; }"


def test_a_graph_cannot_be_copied(engine):
    for duplicate in (copy.copy, pickle.dumps):
        with pytest.raises(TypeError, match="Graph"):
            duplicate(chain(engine, Var()))
