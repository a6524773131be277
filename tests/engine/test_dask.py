"""The Dask scheduler: results, errors, keywords, and what one call leaves alone."""

import ast
import contextvars
import functools
import gc
import operator
import random
import re
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import dask
import dask.array as da
import dask.bag as db
import numpy as np
import pytest
from dask.task_spec import Alias, DataNode, List, Task, TaskRef
from dask.utils_test import GetFunctionTestMixin

import weftline.engine
from tests.children import run_script
from tests.engine.harness import (
    HAS_GIL,
    TIMEOUT,
    Gate,
    at_every_size,
    eventually,
    fail,
    in_thread,
    nothing,
)
from weftline.engine import CancelledError, Group, OperatorError, Var, current_worker, hooks
from weftline.engine import dask as scheduler

ENGINES = {
    "one worker": {"workers": 1},
    "four workers": {"workers": 4},
    "naive": {"mode": "naive"},
    "shuffle": {"mode": "shuffle", "seed": 1},
    "small backlog": {"workers": 2, "max_pending": 8},
}


@pytest.fixture
def get(engine):
    return functools.partial(scheduler.get, engine=engine)


@pytest.fixture(params=ENGINES)
def any_get(request, open_engine):
    return functools.partial(scheduler.get, engine=open_engine(**ENGINES[request.param]))


def increment(x):
    return x + 1


def chain(length):
    return {("link", at): (increment, ("link", at - 1) if at else 0) for at in range(length)}


class TestWhatDaskExpectsOfAnyScheduler(GetFunctionTestMixin):
    get = staticmethod(scheduler.get)


def test_arrays_bags_and_delayed_values_compute(any_get):
    values = np.arange(400.0).reshape(20, 20)
    x = da.from_array(values, chunks=6)
    assert np.array_equal(
        (x @ x.T - x.sum(0)).compute(scheduler=any_get), values @ values.T - values.sum(0)
    )
    bag = db.range(100, npartitions=7).map(increment).filter(lambda x: x % 2)
    assert bag.sum().compute(scheduler=any_get) == 2500
    total = dask.delayed(sum)([dask.delayed(increment)(each) for each in range(10)])
    assert total.persist(scheduler=any_get).compute(scheduler=any_get) == 55


def test_tuples_and_task_objects_mix_in_one_graph(get):
    graph = {
        "one": DataNode("one", 1),
        "two": (increment, "one"),
        "same": Alias("same", "two"),
        "sum": Task("sum", sum, List(TaskRef("one"), TaskRef("same")), start=TaskRef("two")),
        7: (operator.neg, (increment, "sum")),
    }
    before = dict(graph)
    assert get(graph, [7, ["one", ["same", 7]], []]) == (-6, (1, (2, -6)), ())
    assert graph == before


@pytest.mark.parametrize(
    "argument",
    [
        "a",
        "text",
        7,
        7.0,
        8,
        True,
        None,
        (),
        ("b", 0),
        ("b", 1),
        ("a", 8),
        ("b", [0]),
        (abs, 7),
        ["a"],
    ],
    ids=repr,
)
def test_a_tuples_argument_means_what_it_does_to_dask(get, argument):
    graph = {"a": (int, "3"), 7: -4, 1: (str,), ("b", 0): (increment, "a"), "self": "self"}
    graph["out"] = (lambda *arguments: arguments, argument, "a", argument)
    assert get(graph, "out") == dask.get(graph, "out")


def test_nothing_asked_for_is_nothing_run(get):
    assert get({}, []) == ()
    assert get({"bad": (fail,), "good": (int,)}, "good") == 0


@pytest.mark.parametrize("seed", range(20))
def test_a_random_graph_runs_each_task_once_with_the_right_inputs(any_get, seed):
    draw, calls = random.Random(seed), []

    def mix(number, *inputs):
        calls.append(number)
        return hash((number, *inputs))

    graph, unused = {}, []
    sharing = draw.choice([0, 0.05, 0.5])
    for number in range(150):
        count = min(len(unused), draw.choice([0, 0, 1, 2, 3]))
        inputs = [unused.pop() for _ in range(count)]
        if graph and draw.random() < sharing:
            inputs.append(draw.choice([*graph]))
        graph[f"t{number}"] = (mix, number, *inputs)
        unused.append(f"t{number}")
    keys = unused + draw.sample([*graph], 3)
    graph = dict(draw.sample([*graph.items()], len(graph)))
    results = any_get(graph, keys)
    assert sorted(calls) == [*range(150)]
    assert results == dask.get(graph, keys)


def test_depth_is_not_limited_by_the_stack_or_the_backlog(any_get):
    assert any_get(chain(5000), ("link", 4999)) == 5000


def test_one_task_may_take_in_more_than_the_backlog_holds(any_get):
    graph = {("part", at): (increment, at) for at in range(3000)}
    assert any_get({**graph, "sum": (sum, [*graph])}, "sum") == sum(range(3001))


@at_every_size
def test_independent_tasks_run_side_by_side(get, workers):
    barrier = threading.Barrier(workers, timeout=TIMEOUT)
    graph = {f"meet{at}": (barrier.wait,) for at in range(workers)}
    assert sorted(get(graph, [*graph])) == [*range(workers)]


def test_the_engine_sees_the_dependencies_and_the_names(engine, get):
    events = []
    hooks.add_listener(events.append)
    try:
        get({("load", 0): (int,), "use": (increment, ("load", 0))}, "use")
        engine.waitall()
    finally:
        hooks.remove_listener(events.append)
    by_name = {event.name: event for event in events}
    assert by_name["use"].reads == by_name["load"].writes != ()


def test_tasks_see_the_callers_context(get):
    setting = contextvars.ContextVar("setting")
    setting.set("mine")
    assert get({"read": (setting.get,)}, "read") == "mine"


# Errors.


class Stop(BaseException):
    pass


@pytest.mark.parametrize("kind", [ValueError, StopIteration, SystemExit, Stop, CancelledError])
def test_a_tasks_own_exception_is_raised(any_get, kind):
    error, ran = kind("mine"), []

    def throw():
        raise error

    with pytest.raises(kind) as raised:
        any_get({"bad": (throw,), "after": (ran.append, "bad")}, "after")
    assert raised.value is error and raised.traceback[-1].name == "throw"
    assert (error.__context__, getattr(error, "__notes__", None), ran) == (None, None, [])


@pytest.mark.parametrize(
    "options", [{"workers": 1}, {"mode": "naive"}, {"workers": 1, "max_pending": 4}]
)
def test_a_failure_stops_what_has_not_started(open_engine, options):
    engine, ran = open_engine(**options), []
    graph = {"bad": (fail,)} | {f"other{at}": (ran.append, at) for at in range(100)}
    with pytest.raises(ValueError, match="boom"):
        scheduler.get(graph, [*graph], engine=engine)
    assert (ran, engine.stats()["pending"]) == ([], 0)


def is_freed(reference, get):
    """Without the GIL, what a worker made goes only when that worker next runs."""
    if HAS_GIL:
        return reference() is None
    return eventually(lambda: get({"more": (nothing,)}, "more") is None and reference() is None)


def test_a_failed_call_frees_its_results_while_the_exception_lives(get):
    made = []

    def make():
        made.append(weakref.ref(result := np.ones(1)))
        return result

    graph = {"kept": (make,), "size": (len, "kept"), "bad": (fail, "size")}
    with pytest.raises(ValueError) as raised:
        get(graph, ["kept", "bad"])
    assert raised.value and is_freed(made[0], get)


def test_an_exception_is_in_no_reference_cycle(get):
    class Mine(Exception):
        pass

    def throw():
        raise Mine

    gc.disable()
    try:
        try:
            get({"bad": (throw,)}, "bad")
        except Mine as error:
            reference = weakref.ref(error)
        assert is_freed(reference, get)
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("graph", "kind", "message"),
    [
        ({"b": 1}, KeyError, "'a'"),
        ({"a": Task("a", int, TaskRef("b"))}, ValueError, "Missing dependency b for .*'a'"),
        ({"a": (int, "a")}, RuntimeError, "Cycle detected"),
        (
            {"a": (int, "b"), "b": (max, "c", "d"), "c": (int, "b"), "d": (int,)},
            RuntimeError,
            "Cycle",
        ),
    ],
)
def test_a_graph_that_cannot_run_is_refused_as_dask_does(engine, get, graph, kind, message):
    for each in (get, dask.get):
        with pytest.raises(kind, match=message):
            each(graph, "a")
    assert engine.stats()["pushed"] == 0


def test_a_cycle_is_named_without_what_leads_to_it(get):
    with pytest.raises(RuntimeError, match=r"keys:\n  -> b\n  -> c\n  -> b$"):
        get({"a": (int, "b"), "b": (int, "c"), "c": (int, "b")}, "a")


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"engine": "threaded"}, TypeError, "engine must be"),
        ({"num_workers": 1.5}, TypeError, "num_workers must be an integer"),
        ({"num_workers": -1}, ValueError, "num_workers cannot be negative"),
        ({"cache": []}, TypeError, "cache must be a mutable mapping"),
        ({"callbacks": [(None, None)]}, TypeError, "a tuple of callbacks is"),
        ({"callbacks": [print]}, TypeError, "Callbacks must be"),
        ({"dsk": [1]}, TypeError, "expected a Dask graph"),
    ],
)
def test_a_bad_argument_is_named(keywords, kind, message):
    with pytest.raises(kind, match=message):
        scheduler.get(**{"dsk": {"a": 1}, "keys": "a"} | keywords)


def test_a_failed_task_can_be_rerun_on_the_caller_for_a_debugger(get):
    threads = []

    def throw(x):
        threads.append(threading.current_thread())
        raise ValueError(x)

    with pytest.raises(ValueError, match=r"^0$"):
        get({"a": (int,), "bad": (throw, "a")}, "bad", rerun_exceptions_locally=True)
    assert [each is threading.current_thread() for each in threads] == [False, True]


# One call and the rest of the program.


def test_a_call_neither_waits_for_the_users_work_nor_takes_its_failures(engine, get):
    held, ran = Var(), []
    gate = Gate(engine, writes=[held])
    engine.push(ran.append, [held], args=("mine",))
    engine.push(fail, name="mine")
    assert get(chain(3), ("link", 2)) == 3
    with pytest.raises(ZeroDivisionError):
        get({"bad": (divmod, 1, 0), "after": (nothing, "bad")}, "after")
    gate.open()
    with pytest.raises(OperatorError) as raised:
        engine.waitall()
    assert (raised.value.name, [*raised.value.others], ran) == ("mine", [], ["mine"])


def test_a_failure_leaves_a_concurrent_call_with_the_same_keys_alone(get):
    started, release = threading.Event(), threading.Event()

    def hold():
        started.set()
        return release.wait(TIMEOUT)

    other = in_thread(get, {"a": (hold,), "b": (increment, "a")}, "b")
    assert started.wait(TIMEOUT)
    with pytest.raises(ValueError, match="boom"):
        get({"a": (fail,), "b": (increment, "a")}, "b")
    release.set()
    assert other.result(TIMEOUT) == 2


def test_a_task_may_call_the_scheduler_and_catch_its_failure(any_get):
    def nest(depth):
        if not depth:
            with pytest.raises(ValueError, match="boom"):
                any_get({"bad": (fail,), "after": (nothing, "bad")}, "after")
            return 1
        return sum(any_get({"a": (nest, depth - 1), "b": (nest, depth - 1)}, ["a", "b"]))

    assert nest(4) == 16


@pytest.mark.parametrize("workers", [1], indirect=True)
def test_a_nested_call_goes_before_the_callers_siblings(get):
    log = []

    def nest():
        log.append("(")
        get(chain(50) | {"end": (lambda _: log.append(")"), ("link", 49))}, "end")

    graph = {f"nest{at}": (nest,) for at in range(30)}
    get(graph, [*graph])
    assert "".join(log) == "()" * 30


def test_cancelling_an_enclosing_group_cancels_the_call(engine, get):
    ran = []

    def cancel():
        assert eventually(lambda: engine.stats()["pushed"] == 2)
        group.cancel()

    with pytest.raises(CancelledError), Group() as group:
        get({"first": (cancel,), "second": (ran.append, "first")}, "second")
    assert ran == []


@pytest.mark.parametrize("backlog", [None, 4])
def test_ctrl_c_ends_the_call_and_leaves_nothing_for_waitall(backlog):
    child = run_script(f"""
        import signal, threading
        from dask.callbacks import Callback
        from weftline import engine
        from weftline.engine.dask import get

        def interrupt():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            release.wait(20)
            raise ValueError("after the call has ended")

        engine.configure(max_pending={backlog})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for callbacks in [], [Callback(finish=lambda graph, state, failed: print(failed))]:
            release = threading.Event()
            graph = {{"first": (interrupt,)}} | {{at: (print, "first") for at in range(50)}}
            try:
                get(graph, [*graph], callbacks=callbacks)
            except KeyboardInterrupt:
                print("interrupted")
            release.set()
            engine.waitall()
        print(get({{"a": (int, "7")}}, "a"))
    """)
    assert (child.stdout.split(), child.stderr) == (["interrupted", "True", "interrupted", "7"], "")


# Keywords.


@pytest.mark.parametrize("count", [1, 2, 5])
def test_num_workers_is_the_number_of_threads(get, count):
    barrier = threading.Barrier(count, timeout=TIMEOUT)

    def meet():
        barrier.wait()
        return threading.get_ident()

    graph = {f"meet{at}": (meet,) for at in range(4 * count)}
    threads = get(graph, [*graph], num_workers=count)
    with dask.config.set(num_workers=count):
        threads += get(graph, [*graph])
    assert len(set(threads)) == count


def test_compute_passes_the_engine_on_and_other_keywords_are_ignored(engine):
    device = dask.delayed(lambda: str(current_worker().device))()
    assert device.compute(scheduler=scheduler.get, engine=engine, chunksize=6) == "cpu(0)"
    assert engine.stats()["completed"] > 0


def test_a_cache_supplies_missing_keys_and_ends_with_what_was_asked_for(get):
    cache = {"given": 0}
    graph = {"a": Task("a", increment, TaskRef("given")), "one": 1, "b": (operator.add, "a", "one")}
    assert get(graph, "b", cache=cache) == 2
    assert cache == {"given": 0, "b": 2}


# Importing.


def test_dask_is_imported_only_on_demand_and_its_absence_is_explained():
    child = run_script("""
        import sys
        import weftline.engine

        print("dask" in sys.modules)
        sys.modules["dask"] = None
        try:
            import weftline.engine.dask
        except ImportError as error:
            print(error)
    """)
    assert child.stdout.startswith("False\n") and "pip install 'weftline[dask]'" in child.stdout


def test_only_the_engines_public_names_are_used():
    used = set()
    for path in Path(scheduler.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                used |= {f"{node.module}.{x.name}".removeprefix("weftline.") for x in node.names}
            elif isinstance(node, ast.Attribute):
                used.add(ast.unparse(node))
    public = {f"engine.{name}" for name in weftline.engine.__all__}
    public |= {f"engine.hooks.{name}" for name in hooks.__all__}
    used = {name for name in used if name.startswith("engine.") and "engine.dask." not in name}
    assert "engine.Group" in used and used <= public


@pytest.mark.thorough
def test_some_of_dasks_own_array_tests_pass():
    modules = [f"dask.array.tests.test_{name}" for name in ("atop", "gufunc", "shuffle")]
    command = [sys.executable, "-m", "pytest", "-c", "setup.cfg", "-p", "tests.dask_plugin", "-q"]
    child = subprocess.run(
        [*command, "-p", "no:cacheprovider", "--pyargs", *modules],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    assert re.search(r"tasks run by Weftline: \d{4}", child.stdout)
