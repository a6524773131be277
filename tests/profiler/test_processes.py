"""`WEFTLINE_PROFILE`, exit, and child processes."""

import os
from pathlib import Path

import pytest

from tests.children import run_script
from tests.profiler.reports import Trace, read_rows

PROFILED = {"WEFTLINE_PROFILE": "run.json"}


def operators_by_file():
    """The parent's file comes last."""
    return [Trace(name).names() for name in sorted(os.listdir())]


@pytest.mark.parametrize(
    ("first", "ending", "status"), [("engine", "pass", 0), ("profiler", "1 / 0", 1)]
)
def test_the_variable_has_a_trace_written_however_the_program_ends(first, ending, status):
    script = f"""
        import os, weftline.{first}
        from weftline import engine

        engine.submit(int).result()
        os.chdir("/")
        {ending}
    """
    run_script(script, env=PROFILED, status=status)
    assert Trace("run.json").names() == ["int"]


def test_the_suffix_chooses_the_report_and_a_name_may_have_the_process_in_it():
    script = """
        import os
        from weftline.engine import hooks

        hooks.Allocation(9)
        print(os.getpid())
    """
    pid = run_script(script, env={"WEFTLINE_PROFILE": "{pid}.csv"}).stdout.strip()
    assert read_rows(f"{pid}.csv") == [("<unk>:allocation", 9, 0, 9, 0)]


def test_a_path_that_cannot_be_written_stops_the_program_at_its_start():
    child = run_script("import weftline.engine", env={"WEFTLINE_PROFILE": "no/a.json"}, status=1)
    assert "WEFTLINE_PROFILE must name a file that can be written" in child.stderr


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_that_runs_operators_writes_a_file_with_only_its_own(method):
    script = f"""
        import multiprocessing
        from weftline import engine

        def work():
            engine.push(int, name="child")

        if __name__ == "__main__":
            engine.push(int, name="parent")
            for target, method in [(work, {method!r}), (int, "fork")]:
                child = multiprocessing.get_context(method).Process(target=target)
                child.start()
                child.join()
                assert child.exitcode == 0
    """
    run_script(script, env=PROFILED)
    assert operators_by_file() == [["child"], ["parent"]]


@pytest.mark.parametrize("step", ["profiler.dumps()", "profiler.pause()"])
def test_a_forked_child_has_none_of_its_parents_session(step):
    run_script(f"""
        import os, sys
        from weftline import engine, profiler

        profiler.set_state("run")
        engine.submit(int, name="parent").result()
        profiler.dumps()
        {step}
        if os.fork() == 0:
            profiler.resume()
            engine.push(int, name="child")
            sys.exit()
        assert os.wait()[1] == 0
    """)
    assert operators_by_file() == [["child"], ["parent"]]


def test_a_fork_during_another_threads_report_leaves_both_processes_working():
    run_script("""
        import os, sys, threading
        from weftline import engine, profiler
        from weftline.profiler import files, recordings

        barrier = threading.Barrier(2)

        def parts():
            with recordings.lock:
                barrier.wait()
                barrier.wait()
                yield "whole"

        with profiler.profile() as p:
            engine.push(int, name="parent")
            writer = threading.Thread(target=files.write, args=("report", parts()))
            writer.start()
            barrier.wait()
            if os.fork() == 0:
                engine.push(int, name="child")
                engine.waitall()
                sys.exit([each.name for each in p.events] != ["child"])
            barrier.wait() if (status := os.wait()[1]) == 0 else os._exit(1)
            writer.join()
        assert [each.name for each in p.events] == ["parent"]
    """)
    assert Path("report").read_text() == "whole"


def test_work_that_was_in_flight_at_the_stop_is_in_the_trace_at_exit():
    run_script("""
        import threading
        from weftline import engine, profiler

        opened = threading.Event()
        profiler.set_state("run")
        engine.push(opened.wait)
        profiler.set_state("stop")
        opened.set()
    """)
    assert operators_by_file() == [["wait"]]
