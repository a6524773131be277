"""What a profile records of operators, and what it works out from them."""

import contextlib
import gc
import re
import sys
import threading
import time
import weakref
from pathlib import Path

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
    raised_by,
    settle,
)
from tests.engine.outcomes import in_every_mode
from tests.profiler.reports import names_in, trace_of
from weftline import ops, profiler
from weftline.engine import CancelledError, Var, cpu, partition, vars_of
from weftline.profiler import recordings

MANUAL = Path(__file__).parents[2] / "docs" / "profiler.md"


@in_every_mode
@on_both_queues
def test_an_event_says_what_was_pushed_and_when(open_engine, mode, wrap):
    engine, x, y = open_engine(mode=mode), Var("x"), Var("y")
    before = time.monotonic()
    with profiler.profile() as p:
        engine.push(wrap(nothing), [x], [y], name="step", device=cpu(1), lane="copy")
        line = sys._getframe().f_lineno - 1
        engine.waitall()
    (event,) = p.events
    assert (event.name, event.category, event.outcome) == ("step", "operator", "completed")
    assert (event.device, event.lane, event.reads, event.writes) == (cpu(1), "copy", (x,), (y,))
    assert f"test_events.py:{line} in test_an_event" in event.pushed_at
    assert before <= event.pushed == event.ready <= event.start <= event.end <= time.monotonic()
    assert event.worker == "MainThread" if mode == "naive" else "weftline" in event.worker


def test_an_event_has_only_the_documented_fields_and_is_one_object_in_every_report(engine):
    x = Var()
    with profiler.profile() as p:
        engine.push(nothing, writes=[x])
        engine.push(nothing, [x])
    first, second = p.events
    assert first is p.critical_path()[0] is second.predecessors[0]
    table = MANUAL.read_text().partition("| field of an event |")[2].partition("\n\n")[0]
    documented = re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    assert sorted(documented) == [name for name in dir(first) if not name.startswith("_")]


def test_it_has_what_was_pushed_in_its_block_and_all_that_those_push(engine):
    x = Var()
    gate = Gate(engine, writes=[x])
    engine.push(lambda: engine.push(nothing, name="child of earlier"), [x], name="earlier")
    with profiler.profile() as p:
        engine.push(lambda: engine.push(nothing, name="child"), [x], name="parent")
    engine.push(nothing, name="later")
    gate.open()
    assert names_in(p) == ["parent", "child"]


def test_predecessors_are_the_operators_that_it_waited_for_directly(engine):
    x, y = Var(), Var()
    with profiler.profile() as p:
        engine.push(nothing, writes=[x, y], name="a")
        engine.push(nothing, [x, y], name="b")
        engine.push(nothing, [x], name="c")
        engine.push(nothing, [x], [x], name="d")
        engine.push(nothing, [x], name="e")
    found = {each.name: "".join(x.name for x in each.predecessors) for each in p.events}
    assert found == {"a": "", "b": "a", "c": "a", "d": "bc", "e": "d"}


@pytest.mark.parametrize("partitions", [1, 2, 600])
def test_a_tile_comes_after_the_last_users_of_its_array(engine, partitions):
    x = np.zeros(8)
    with profiler.profile() as p:
        engine.push(nothing, writes=[x], name="a")
        engine.push(nothing, [x], name="b")
        engine.push(nothing, [x], name="c")
        for turn in reversed(range(partitions)):
            partition(x, (4, 2)[turn % 2])
        engine.push(nothing, [x[:4]], name="d")
        engine.push(nothing, writes=[x[:4]], name="e")
        engine.push(nothing, writes=[x[4:]], name="f")
        partition(x, 1)
        engine.push(nothing, [x[:1]], name="g")
    found = {each.name: "".join(x.name for x in each.predecessors) for each in p.events}
    assert found == {"a": "", "b": "a", "c": "a", "d": "bc", "e": "d", "f": "bc", "g": "ef"}
    assert len(p.critical_path()) >= 4


def test_a_graph_that_was_captured_before_a_partition_is_linked_to_the_tiles(engine):
    x = np.zeros(8)
    with engine.capture() as graph:
        engine.push(nothing, writes=[x], name="b")
    with profiler.profile() as p:
        partition(x, 4)
        engine.push(nothing, writes=[x[:4]], name="a")
        graph.replay()
        engine.push(nothing, [x[4:]], name="c")
    assert trace_of(p).arrows == [("a", "b"), ("b", "c")]


def test_a_full_recording_keeps_nothing_of_later_partitions(engine):
    x = np.zeros(8)
    with profiler.profile(max_events=1) as p:
        engine.push(nothing)
        partition(x, 4)
    assert len(p.events) == 1
    (tile,) = vars_of(x[:4])
    assert tile not in p._recording._dependencies._origins


def test_waiting_for_dependencies_is_told_from_waiting_for_a_worker(open_engine):
    engine, x = open_engine(workers=1), Var()
    with profiler.profile() as p:
        blocker = Blocker(engine, writes=[x])
        engine.push(nothing, [x], name="dependent")
        engine.push(nothing, name="free")
        blocker.open()
    first, dependent, free = p.events
    assert dependent.ready == first.end
    assert dependent.dependency_wait > 0
    assert free.dependency_wait == 0
    assert free.worker_wait >= first.end - free.pushed - 1e-6
    spent = dependent.dependency_wait + dependent.worker_wait + dependent.running
    assert spent == pytest.approx(dependent.end - dependent.pushed, abs=1e-6)


def test_the_critical_path_is_the_chain_that_ran_for_longest(engine):
    x, y, z = Var(), Var(), Var()
    with profiler.profile() as p:
        engine.push(nothing, writes=[x], name="first")
        blocker = Blocker(engine, reads=[x], writes=[y], name="long")
        for _ in range(3):
            engine.push(nothing, [x], [z], name="short")
        engine.push(nothing, [y, z], name="last")
        engine.wait(z)
        blocker.open()
    path, summary = p.critical_path(), p.summary()
    assert [each.name for each in path] == ["first", "long", "last"]
    assert summary.critical == pytest.approx(sum(each.running for each in path))
    assert summary.work == pytest.approx(sum(each.running for each in p.events))
    assert summary.available == pytest.approx(summary.work / summary.critical)
    assert summary.achieved == pytest.approx(sum(summary.utilisation.values()))
    assert summary.available >= summary.achieved
    assert "The critical path has 3," in p.table()


def test_the_workers_of_two_engines_each_have_their_own_utilisation(open_engine):
    engines = open_engine(workers=1), open_engine(workers=1)
    with profiler.profile() as p:
        for blocker in [Blocker(each) for each in engines]:
            blocker.open()
    shares = p.summary().utilisation
    assert len(shares) == 2
    assert max(shares.values()) <= 1


def test_an_operator_that_runs_inside_another_is_work_only_once(open_engine):
    engine = open_engine(mode="naive")
    with profiler.profile() as p:
        engine.push(lambda: engine.push(nothing))
    assert len(p.events) == 2
    assert p.summary().work <= p.summary().wall


def test_failed_skipped_and_cancelled_operators_are_marked_and_no_report_raises(engine):
    x, y = Var(), Var()
    with profiler.profile() as p:
        engine.push(fail, writes=[x])
        engine.push(nothing, [x], name="skipped")
        settle(engine)
        blocker = Blocker(engine, writes=[y])
        engine.push(nothing, [y], name="cancelled")
        engine.cancel()
        blocker.open()
    found = [(each.outcome, each.worker is not None) for each in p.events]
    assert found == [("failed", True), ("skipped", False), ("completed", True), ("failed", False)]
    assert all(each.worker_wait >= 0 for each in p.events)
    assert "2 failed and 1 were skipped" in p.table()
    assert trace_of(p).arrows == [("_block", "cancelled"), ("fail", "skipped")]
    with contextlib.suppress(CancelledError):
        assert raised_by(engine.waitall).name == "fail"


def test_an_asynchronous_operator_runs_until_done_and_needs_no_worker(engine):
    with profiler.profile() as p:
        gate = Gate(engine, name="read")
    opened = time.monotonic()
    gate.open()
    (event,) = p.events
    assert event.end >= opened
    assert p.summary().work == 0


def test_a_future_among_the_arguments_is_a_dependency(engine):
    with profiler.profile() as p:
        assert engine.submit(abs, args=(engine.submit(int, args=("-3",)),)).result() == 3
    assert trace_of(p).arrows == [("int", "abs")]


@in_every_mode
def test_a_capture_counts_for_each_replay_and_not_for_itself(open_engine, mode):
    engine, x = open_engine(mode=mode), Var()
    with profiler.profile() as p:
        with engine.capture() as graph:
            engine.push(nothing, writes=[x], name="a")
            engine.push(nothing, [x], name="b")
        graph.replay()
        graph.replay()
    graph.replay()
    engine.waitall()
    assert names_in(p) == ["a", "b", "a", "b"]
    assert trace_of(p).arrows == [("a", "b"), ("a", "b"), ("b", "a")]


def test_a_worker_that_lived_only_after_the_block_keeps_its_name(open_engine):
    engine, x = open_engine(workers=1), Var()
    gate = Gate(engine, writes=[x])
    with profiler.profile() as p:
        engine.push(lambda: engine.push(nothing, device=cpu(3)), [x])
    gate.open()
    engine.waitall()
    engine.close()
    gc.collect()
    assert p.events[1].worker.startswith("weftline-cpu3")


@at_every_size
def test_counts_are_exact_with_many_threads_and_reports_in_between(engine):
    barrier, shared = threading.Barrier(4), Var()

    def push_many(name):
        barrier.wait(TIMEOUT)
        for turn in range(150):
            engine.push(nothing, writes=[shared], name=name)
            if turn % 50 == 0:
                with profiler.profile() as inner:
                    engine.push(nothing, name="inner")
                assert "inner" in names_in(inner)

    with profiler.profile() as p:
        for each in [in_thread(push_many, name) for name in "abcd"]:
            each.result(TIMEOUT)
    assert sorted(names_in(p)) == sorted([*"abcd"] * 150 + ["inner"] * 12)
    assert len(trace_of(p).arrows) == 599


def test_profiles_may_overlap_and_one_may_be_entered_again(engine):
    first, second = profiler.profile(), profiler.profile()
    with contextlib.ExitStack() as later:
        with first:
            engine.push(nothing, name="a")
            later.enter_context(second)
            engine.push(nothing, name="b")
            with pytest.raises(RuntimeError, match="recording already"):
                later.enter_context(first)
        engine.push(nothing, name="c")
    engine.push(nothing, name="d")
    with first:
        engine.push(nothing, name="e")
    assert (names_in(first), names_in(second)) == (["a", "b", "e"], ["b", "c"])


def test_a_report_gives_up_on_stuck_operators_and_says_so(engine, monkeypatch):
    monkeypatch.setattr(recordings, "_PATIENCE", 0)
    with profiler.profile() as p:
        gate = Gate(engine)
    assert "1 operators had not ended" in p.table()
    gate.open()
    engine.waitall()
    assert len(p.events) == 1
    assert "had not ended" not in p.table()


def test_a_long_recording_is_capped_and_says_so(engine):
    with profiler.profile(max_events=10) as p, profiler.profile() as roomy:
        for _ in range(25):
            engine.push(nothing)
    assert (len(p.events), p.dropped, len(roomy.events), roomy.dropped) == (10, 15, 25, 0)
    assert "15 events were dropped" in p.table()
    assert trace_of(p).document["otherData"]["dropped"] == 15


def test_events_for_which_the_journal_has_no_room_are_counted_too(engine, monkeypatch):
    monkeypatch.setattr(recordings, "_SLACK", 0)
    with profiler.profile(max_events=10) as p:
        for _ in range(25):
            engine.push(nothing)
    assert len(p.events) + p.dropped == 25
    assert "had not ended" not in p.table()


@pytest.mark.parametrize("limit", [0, -1, 1.5, True, None])
def test_a_bad_cap_is_refused(limit):
    with pytest.raises(ValueError, match="max_events must be a whole number"):
        profiler.profile(max_events=limit)


def test_an_empty_profile_has_every_report():
    with profiler.profile() as p:
        pass
    assert (p.events, p.critical_path(), p.peak_memory(), trace_of(p).events) == ([], [], {}, [])
    assert p.summary() == (0, 0, 0, 0, 0, {})
    assert "0 operators" in p.table()


class Job:
    def __call__(self, *args):
        return Job()


def test_a_recording_keeps_no_callable_argument_or_result_alive(engine):
    held = [Job(), Job(), np.zeros(3)]
    with profiler.profile() as p:
        held.append(engine.submit(held[0], args=held[1:]).result())
        engine.push(fail, writes=[Var()], args=held[1:2])
        assert raised_by(engine.waitall) is not None
    references = [*map(weakref.ref, held)]
    held.clear()
    assert names_in(p) == ["Job", "fail"]

    def are_gone():  # The courier or the janitor may be the one that lets go.
        gc.collect()
        return all(each() is None for each in references)

    assert eventually(are_gone)


@pytest.mark.parametrize("is_read", [True, False])
def test_references_are_balanced_once_a_profile_is_gone(engine, is_read):
    name, x = "".join(["a ", "name"]), Var()

    def record():
        with profiler.profile(max_events=30) as p:
            for _ in range(50):
                engine.push(nothing, [x], [x], name=name)
                profiler.Domain(name).new_marker(name).mark()
            engine.waitall()
        assert not is_read or p.dropped

    def references():
        with profiler.profile():  # Which empties the journal of what nobody read.
            gc.collect()
        return sys.getrefcount(name), sys.getrefcount(x)

    with profiler.profile() as survivor:
        pass
    before = references()
    record()
    assert eventually(lambda: references() == before)
    assert survivor.events == []


def test_profiling_changes_neither_what_runs_nor_what_is_fused():
    from weftline import engine

    def pushes(function):
        before = engine.stats()["pushed"]
        assert function(x).asnumpy().tolist() == [4, 4, 4]
        return engine.stats()["pushed"] - before

    x, compiled = ops.ones(3), ops.compile(lambda x: (x + x) + (x + x))
    with profiler.profile() as p:
        profiled = pushes(ops.compile(lambda x: (x + x) + (x + x)))
    assert pushes(compiled) == profiled == len(p.events) == 1


def test_a_profiles_repr_says_whether_it_records():
    with profiler.profile() as profile:
        assert repr(profile).startswith("<Profile, recording")
    assert repr(profile).startswith("<Profile, not recording")
