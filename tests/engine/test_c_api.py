"""The C API, through a client that gcc builds."""

import ctypes
import gc
import shutil
import subprocess
import sys
import sysconfig
import weakref
from pathlib import Path

import numpy as np
import pytest

from tests.children import run_script
from tests.engine import c_client
from tests.engine.harness import (
    TIMEOUT,
    Gate,
    at_every_size,
    blocked_in,
    eventually,
    fail,
    in_thread,
    others_are_asleep,
    raised_by,
    reported_by,
)
from weftline import profiler
from weftline.engine import CancelledError, EngineError, Group, OperatorError, Var, hooks, partition

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")

OK, FAILED, TIMED_OUT, REFUSED, INTERRUPTED = range(5)
CLEAN = [
    "threads_push_and_wait",
    "completion_releases_dependents",
    "waiting_to_write_covers_readers",
    "many_variables_and_repeats",
    "an_operator_pushes",
]
FAILING = [
    "a_wait_reports_the_failure_once",
    "waitall_reports_every_failure",
    "a_long_message_is_cut",
    "the_pusher_hears_though_another_thread_did",
    "bad_input_is_refused",
    "flags_and_always",
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return c_client.build(tmp_path_factory.mktemp("c"))


@pytest.fixture
def client(library, engine):
    return c_client.Client(library, engine.c_api())


def run_client(library, source, **options):
    start = f"""
        import os, signal, sys
        sys.path.insert(0, {str(c_client.SOURCE.parents[3])!r})
        from tests.engine.c_client import Client
        from weftline import engine
        client = Client({library!r}, engine.c_api())
    """
    return run_script(start + source, **options)


@at_every_size
@pytest.mark.parametrize("scenario", CLEAN)
def test_foreign_threads_push_complete_and_wait_while_python_keeps_the_gil(client, scenario):
    assert client.foreign(scenario, keep_gil=True) == 0


def test_back_pressure_needs_no_gil(library, open_engine):
    engine = open_engine(workers=2, max_pending=16)
    client = c_client.Client(library, engine.c_api())
    assert client.foreign("threads_push_and_wait", keep_gil=True) == 0
    assert engine.stats()["completed"] == 200_000


@pytest.mark.parametrize("scenario", FAILING)
def test_foreign_threads_hear_of_failures(client, scenario):
    assert client.foreign(scenario) == 0


@pytest.mark.parametrize("caller", ["releasing", "holding"])
@pytest.mark.parametrize("scenario", [*CLEAN[3:], *FAILING[1:3], *FAILING[4:]])
def test_pythons_threads_may_call_with_or_without_the_gil(client, caller, scenario):
    assert getattr(getattr(client, caller), scenario)() == 0


@pytest.mark.parametrize("mode", ["naive", "shuffle"])
@pytest.mark.parametrize("scenario", CLEAN[3:])
def test_the_other_modes_work(library, open_engine, mode, scenario):
    assert c_client.Client(library, open_engine(mode=mode).c_api()).foreign(scenario) == 0


def test_a_naive_push_waits_for_completion_and_gives_the_failure(library, naive):
    client = c_client.Client(library, naive.c_api())
    pushing = in_thread(client.foreign, "push_deferred")
    client.releasing.await_start()
    assert not pushing.done()
    client.releasing.complete_deferred()
    assert pushing.result(TIMEOUT) == OK
    assert (client.foreign("push_failure"), client.deletions) == (FAILED, 2)


def test_an_error_from_c_reaches_pythons_wait_and_needs_no_gil_to_set(client, engine):
    assert client.foreign("fails_with_a_message", keep_gil=True) == 0
    error = raised_by(engine.wait, client.var)
    assert (error.name, str(error.__cause__)) == ("defer", "rank 3 has left")
    assert "a thread that runs no Python code" in str(error)
    engine.waitall(TIMEOUT)
    assert client.deletions == 2


def test_pythons_failure_skips_an_operator_of_cs_and_reaches_its_wait(client, engine):
    engine.push(fail, writes=[client.var])
    assert client.foreign("push_count") == OK
    assert client.foreign("wait_for_first") == FAILED
    assert "ValueError: boom" in client.message
    assert (client.counted, client.deletions) == (0, 1)
    assert reported_by(engine.waitall) == ["fail"]  # This thread pushed it.


@pytest.mark.parametrize("wait", ["wait_for_first", "wait_for_all"])
def test_foreign_threads_that_wait_together_each_get_the_error(client, engine, wait):
    gate = Gate(engine, writes=[client.var])
    waits = [in_thread(client.foreign, wait) for _ in range(3)]
    assert eventually(lambda: engine._scheduler.retirement.foreign_waits == 3)
    assert eventually(others_are_asleep)  # A wait is counted just before it begins.
    gate.open(ValueError("boom"))
    assert [each.result(TIMEOUT) for each in waits] == [FAILED] * 3
    assert client.foreign(wait) == OK
    assert reported_by(engine.waitall) == ["set_result"]  # This thread pushed it.


@pytest.mark.parametrize("wait", ["wait_for_first", "wait_for_all"])
def test_a_foreign_wait_gets_an_error_that_is_reported_as_it_concludes(client, engine, wait):
    bulletin_at, reported = engine._ledger.bulletin_at, []

    def and_then_report(news):
        held = bulletin_at(news)
        reported.extend(in_thread(reported_by, engine.waitall).result(TIMEOUT))
        return held

    engine._ledger.bulletin_at = and_then_report
    gate = Gate(engine, writes=[client.var])
    waiting = in_thread(client.foreign, wait)
    assert eventually(lambda: engine._scheduler.retirement.foreign_waits)
    assert eventually(others_are_asleep)
    gate.open(ValueError("boom"))
    assert waiting.result(TIMEOUT) == FAILED
    assert reported == reported_by(engine.waitall) == ["set_result"]


def test_a_failure_is_not_kept_for_a_pusher_that_has_ended(client, engine):
    assert client.foreign("push_failure") == OK
    assert reported_by(engine.waitall) == ["fail"]
    assert client.foreign("wait_for_all") == OK
    assert not engine._ledger._owed
    assert client.foreign("wait_for_all", keep_gil=True) == OK


def test_foreign_waits_that_overlap_keep_only_the_failures_of_their_own_time(client, engine):
    waits = []
    for _ in range(10):
        waits.append((Gate(engine), in_thread(client.foreign, "wait_for_all")))
        assert eventually(lambda: engine._scheduler.admission.epoch_pushes == 0)
        engine.push(fail, writes=[x := Var()])
        assert reported_by(engine.wait, x) == ["fail"]
        if len(waits) == 3:
            gate, wait = waits.pop(0)
            gate.open()
            assert wait.result(TIMEOUT) in (OK, FAILED)
    assert len(engine._ledger._for_foreign_waits) <= 3
    for gate, wait in waits:
        gate.open()
        wait.result(TIMEOUT)


def test_a_payload_lives_until_its_operator_is_cancelled_and_its_turn_comes(client, engine):
    gate = Gate(engine, writes=[client.var], always=True)
    assert client.foreign("push_count") == OK
    assert [each.name for each in engine.pending()] == ["set_result", "count"]
    engine.cancel()
    assert client.deletions == 0
    gate.open()
    with pytest.raises(CancelledError, match="'count'"):
        engine.waitall(TIMEOUT)
    assert (client.counted, client.deletions) == (0, 1)


def test_a_timeout_in_python_names_the_operator_that_c_has_not_completed(client, engine):
    client.foreign("push_deferred")
    client.releasing.await_start()
    with pytest.raises(TimeoutError, match=r"'defer' .* has not had its `done` called"):
        engine.waitall(0)
    client.releasing.complete_deferred()


@pytest.mark.parametrize("caller", ["releasing", "holding"])
def test_a_group_owns_what_c_pushes_in_its_block_and_what_that_pushes(client, engine, caller):
    with pytest.raises(OperatorError, match="status 7"), Group():
        assert getattr(client, caller).push_spawn_of_failure() == OK
    engine.waitall(TIMEOUT)


def test_a_push_that_is_refused_deletes_its_payload(client, engine):
    with engine.capture():
        assert client.holding.push_count() == REFUSED
    engine.delete(client.var)
    assert client.foreign("push_count") == client.foreign("wait_for_first") == REFUSED
    assert "was deleted" in client.message
    engine.close()
    assert client.foreign("push_spawn_of_failure") == client.foreign("wait_for_all") == REFUSED
    assert client.deletions == 3
    with pytest.raises(EngineError, match="closed"):
        engine.c_api()


def test_a_variable_of_another_engine_is_refused(client, open_engine):
    open_engine().push(int, writes=[client.var])
    assert client.foreign("push_count") == REFUSED


def test_pushes_go_on_after_the_engine_is_configured(client, engine):
    for workers in (1, 3):
        assert client.foreign("push_count") == OK
        engine.configure(workers=workers)
    assert client.foreign("push_count") == client.foreign("wait_for_first", keep_gil=True) == OK
    assert client.counted == 3


@pytest.mark.parametrize("how", ["release_first", "push_release_of_first"])
def test_a_released_variable_lives_until_its_operators_end(client, engine, how):
    alive = weakref.ref(client.var)
    assert client.foreign("push_deferred") == client.foreign("push_count") == OK
    assert client.foreign(how, keep_gil=True) == OK
    client.releasing.await_start()
    engine.stats()
    assert alive() is not None
    client.releasing.complete_deferred()
    engine.waitall(TIMEOUT)
    assert client.counted == 1
    assert eventually(lambda: gc.collect(0) < 0 or alive() is None)


def test_a_variable_that_is_released_as_its_engine_closes_outlives_its_operators(client, engine):
    alive, gate = weakref.ref(client.var), Gate(engine)
    closing = blocked_in(engine.close)
    assert client.foreign("push_deferred") == OK
    client.releasing.await_start()
    gate.open()
    assert eventually(lambda: engine._scheduler.is_closed)
    held = client.var  # So that a mistake is no crash.
    before = sys.getrefcount(held)
    client.foreign("release_first")
    dropped = before - sys.getrefcount(held)
    client.releasing.complete_deferred()
    closing.result(TIMEOUT)
    del held
    assert dropped == 0
    assert eventually(lambda: gc.collect(0) < 0 or alive() is None)


def test_an_exception_that_the_caller_has_set_stays_set(client):
    alive = weakref.ref(client.var)
    with pytest.raises(KeyError):
        client.holding.release_between(ctypes.pythonapi.PyErr_SetNone, ctypes.py_object(KeyError))
    assert alive() is None


def test_an_unused_variable_is_freed_as_it_is_released(client):
    alive = weakref.ref(client.var)
    client.holding.release_first()
    assert alive() is None


def test_c_orders_its_work_by_an_arrays_variable_even_once_that_is_partitioned(client, engine):
    array, seen = np.zeros((4, 4)), []
    assert client.holding.adopt(ctypes.py_object(array)) == OK
    client.foreign("push_count")
    partition(array, (2, 2))
    client.foreign("push_deferred")
    engine.push(lambda tile: seen.append(client.deletions), args=(array[2:, 2:],))
    client.releasing.await_start()
    client.releasing.complete_deferred()
    engine.waitall(TIMEOUT)
    assert seen == [2]
    assert client.holding.adopt(ctypes.py_object(array)) == REFUSED
    assert "has 4 variables" in client.message
    assert client.holding.adopt(ctypes.py_object("text")) == REFUSED


def test_listeners_and_the_profiler_see_operators_from_c(client, engine):
    events = []
    hooks.add_listener(events.append)
    try:
        with profiler.profile() as profile:
            assert client.foreign("completion_releases_dependents") == 0
            engine.waitall(TIMEOUT)
    finally:
        hooks.remove_listener(events.append)
    assert [event.name for event in events] == ["defer", "count"]
    assert [event.name for event in profile.critical_path()] == ["defer", "count"]


def test_exit_finishes_cs_work_and_outlives_a_thread_that_keeps_calling(library):
    child = run_client(
        library,
        """
        client.releasing.leave_a_thread_pushing()
        print("done")
        """,
    )
    assert child.stdout == "done\n"


def test_exit_names_an_operator_that_c_never_completes(library):
    child = run_client(library, """    client.foreign("push_deferred")""")
    assert "'defer' on cpu(0) has not had its `done` called" in child.stderr


def test_the_child_of_a_fork_uses_the_same_table(library):
    child = run_client(
        library,
        """
        client.foreign("push_count"), engine.waitall()
        if os.fork() == 0:
            print(client.foreign("push_count"), client.foreign("wait_for_first"), client.counted)
        else:
            os.wait()
        """,
    )
    assert child.stdout == "0 0 2\n"


def test_ctrl_c_ends_a_wait_on_the_main_thread_and_is_then_raised(library):
    child = run_client(
        library,
        """
        kept = []
        def interrupt(done):
            kept.append(done)
            while "_finish" not in repr(sys._current_frames()[main]):
                os.sched_yield()
            os.kill(os.getpid(), signal.SIGINT)
        import threading
        main = threading.get_ident()
        engine.push_async(interrupt)
        try:
            client.releasing.wait_for_all()
            print("not interrupted")
        except KeyboardInterrupt:
            print(client.message)
        kept[0]()
        """,
    )
    assert child.stdout.startswith("KeyboardInterrupt")


def test_a_signal_handler_that_exits_ends_a_wait_and_then_the_program(library):
    child = run_client(
        library,
        """
        kept = []
        def terminate(done):
            kept.append(done)
            while "_finish" not in repr(sys._current_frames()[main]):
                os.sched_yield()
            os.kill(os.getpid(), signal.SIGTERM)
        import threading
        main = threading.get_ident()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(5))
        engine.push_async(terminate)
        try:
            client.releasing.wait_for_all()
            print("not interrupted")
        except SystemExit as error:
            print(error.code)
        kept[0]()
        """,
    )
    assert child.stdout == "5\n"


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_the_header_compiles_beside_python_h_as_c_and_as_cpp(compiler):
    include = sysconfig.get_path("include")
    if not shutil.which(compiler) or not Path(include, "Python.h").exists():
        pytest.skip(f"it needs {compiler} and Python.h")
    source = (
        '#include <Python.h>\n#include "weftline.h"\nint f(void) { return !weftline_import(); }'
    )
    language = "c" if compiler == "gcc" else "c++"
    command = [
        compiler,
        "-fsyntax-only",
        "-isystem",
        include,
        *c_client.STRICT,
        "-x",
        language,
        "-",
    ]
    subprocess.run(command, input=source, text=True, check=True)


def test_the_example_in_the_manual_works(engine, tmp_path):
    page = (c_client.SOURCE.parents[3] / "docs" / "c-api.md").read_text()
    source = tmp_path / "example.c"
    source.write_text(page.partition("```c\n")[2].partition("```")[0])
    example, array = ctypes.CDLL(c_client.build(tmp_path, source)), np.ones(1)
    assert example.set_up(c_client.table_in(engine.c_api()))
    for _ in range(3):
        assert example.push_twice(ctypes.py_object(array), ctypes.c_void_p(array.ctypes.data)) == OK
        engine.push(np.add, args=(array, 1, array))
    engine.wait(array, timeout=TIMEOUT)
    assert array[0] == 15
