"""Dask's callbacks and diagnostics see what they would under Dask's own schedulers."""

import copy
import io
import operator
import threading

import dask
import pytest
from dask.callbacks import Callback
from dask.diagnostics import CacheProfiler, Profiler, ProgressBar

from tests.engine.harness import TIMEOUT, eventually, fail
from weftline.engine.dask import get

GRAPH = {
    "one": 1,
    "two": (operator.add, "one", "one"),
    "three": (operator.add, "one", "two"),
    "six": (operator.mul, "two", "three"),
    "unneeded": (fail,),
}


class Recorder(Callback):
    def __init__(self):
        self.calls = []

    def _start(self, graph):
        self.calls.append(("start", dict(graph)))

    def _start_state(self, graph, state):
        self.calls.append(("start_state", copy.deepcopy(state)))

    def _pretask(self, key, graph, state):
        self.calls.append(("pretask", key, copy.deepcopy(state)))

    def _posttask(self, key, result, graph, state, worker):
        self.calls.append(("posttask", key, result, copy.deepcopy(state)))

    def _finish(self, graph, state, has_failed):
        self.calls.append(("finish", has_failed, copy.deepcopy(state)))


@pytest.mark.parametrize("mode", ["threaded", "naive", "shuffle"])
@pytest.mark.parametrize("keys", ["six", ["two", "six"], ["one"], ["one", "three"]])
def test_every_call_and_its_state_are_dasks(open_engine, mode, keys):
    with Recorder() as ours:
        get(GRAPH, keys, engine=open_engine(mode=mode))
    with Recorder() as theirs:
        dask.get(GRAPH, keys)
    assert ours.calls == theirs.calls


def test_the_progress_bar_moves_while_tasks_run(engine):
    shown = io.StringIO()
    graph = {"a": (int,), "b": (lambda _: eventually(lambda: " 50% " in shown.getvalue()), "a")}
    with ProgressBar(out=shown, dt=0.001):
        assert get(graph, "b", engine=engine)
    assert "100% Completed" in shown.getvalue()


def test_the_profilers_see_each_task_its_thread_and_its_release(engine):
    barrier = threading.Barrier(2, timeout=TIMEOUT)
    graph = {"a": (barrier.wait,), "b": (barrier.wait,), "c": (max, "a", "b"), "d": (str, "c")}
    with Profiler() as tasks, CacheProfiler() as results:
        get(graph, "d", engine=engine)
    ran, held = ({each.key: each for each in x.results} for x in (tasks, results))
    assert ran.keys() == held.keys() == graph.keys()
    assert ran["a"].worker_id != ran["b"].worker_id
    assert held["a"].free_time == held["c"].cache_time < held["c"].free_time


def test_a_start_callback_may_replace_a_task_with_its_value(engine):
    graph = {"slow": (fail,), "costly": (str, "slow"), "use": (len, "costly")}
    with Callback(start=lambda graph: graph.update(costly="kept")):
        assert get(graph, "use", engine=engine) == 4
    assert graph["costly"] == (str, "slow")


@pytest.mark.parametrize("key", ["unneeded", "absent"])
def test_finish_hears_of_a_failure(engine, key):
    with Recorder() as recorder, pytest.raises((ValueError, KeyError)):
        get(GRAPH, key, engine=engine)
    assert recorder.calls[-1][:2] == ("finish", True)


@pytest.mark.parametrize("hook", ["start", "start_state", "pretask", "posttask", "finish"])
def test_a_callbacks_exception_is_raised(engine, hook):
    with Callback(**{hook: fail}) as callback:
        with pytest.raises(ValueError, match="boom"):
            get(GRAPH, "six", engine=engine)
        assert Callback.active == {callback._callback}


def test_given_callbacks_replace_the_active_ones(engine):
    given, keys = Recorder(), []
    plain = (None, None, lambda key, graph, state: keys.append(key), None, None)
    with Recorder() as active:
        get(GRAPH, "two", engine=engine, callbacks=[given, plain])
    assert (len(active.calls), len(given.calls), keys) == (0, 5, ["two"])


def test_a_nested_call_is_not_reported(engine):
    with Profiler() as profiler:
        assert (
            get({"outer": (lambda: get(GRAPH, "six", engine=engine),)}, "outer", engine=engine) == 6
        )
    assert [each.key for each in profiler.results] == ["outer"]


@pytest.mark.parametrize("workers", [8], indirect=True)
def test_each_task_is_in_one_stage_whenever_a_callback_looks(engine):
    graph = {f"leaf{at}": (int,) for at in range(200)}
    graph |= {f"pair{at}": (max, f"leaf{at}", f"leaf{at + 1}") for at in range(199)}
    seen = []

    def look(state):
        stages = [state[name] for name in ("waiting", "ready", "running", "finished")]
        seen.append(sorted(key for stage in stages for key in stage) == sorted(graph))

    with Callback(pretask=lambda *args: look(args[2]), posttask=lambda *args: look(args[3])):
        get(graph, [*graph], engine=engine)
    assert seen == [True] * (2 * len(graph))
