"""Collectives give every rank the result or a failure, and no way of ending a rank hangs a job."""

import textwrap

import pytest

from tests.children import run_script
from tests.ops.ranks import needs_mpi, run_ranks

PRELUDE = """
import atexit, sys, threading
import numpy as np
from weftline import engine, ops
from weftline.ops import mpi

def say(*words):
    sys.stdout.write(" ".join(map(str, words)) + "\\n")
"""


def run_job(count, source, **options):
    return run_ranks(count, "-c", PRELUDE + textwrap.dedent(source), **options)


@needs_mpi
@pytest.mark.parametrize("count", [None, 2, 3])
def test_every_scenario_passes_on_every_rank(count):
    job, size = run_ranks(count, "-m", "tests.ops.mpi_scenarios"), count or 1
    assert sorted(job.stdout.splitlines()) == [f"{rank} of {size} passed" for rank in range(size)]
    assert "weftline" not in job.stderr


@needs_mpi
def test_queued_collectives_end_before_mpi_does_at_exit_or_in_finalize():
    job = run_job(
        2,
        """
        x, ending = ops.array([1]), threading.Event()
        engine.push(ending.wait, writes=[x])
        for _ in range(3):
            mpi.allreduce(x)
        engine.push(say, args=(x,))
        if mpi.rank() == 0:
            atexit.register(ending.set)
        else:
            from mpi4py import MPI

            ending.set()
            MPI.Finalize()
            try:
                mpi.allreduce(x)
            except engine.EngineError as error:
                say("finalized" in str(error))
        """,
    )
    assert (sorted(job.stdout.splitlines()), job.stderr) == (["True", "[8]", "[8]"], "")


@needs_mpi
def test_a_rank_that_raises_before_its_first_collective_fails_all_later_ones():
    job = run_job(
        3,
        """
        if mpi.rank() == 1:
            raise ValueError("boom")
        for _ in range(2):
            try:
                mpi.allreduce(ops.array([1])).wait_to_read()
            except engine.OperatorError as error:
                say(error.__cause__)
        """,
        succeeds=False,
    )
    message = "allreduce(int64 (1,)) needs every rank, and the program has ended on rank 1"
    assert job.stdout.count(message) == 4
    assert "boom" in job.stderr


@needs_mpi
def test_a_rank_that_raises_still_answers_its_queued_collectives():
    job = run_job(
        2,
        """
        x, started = ops.array([1]), threading.Event()

        def until_cancelled():
            started.set()
            while True:
                engine.submit(int).result()

        if mpi.rank() == 1:
            engine.push(until_cancelled, writes=[x])
            started.wait()
        mpi.allreduce(x)
        if mpi.rank() == 1:
            raise ValueError("boom")
        try:
            x.wait_to_read()
        except engine.OperatorError as error:
            say(error.__cause__)
        """,
        succeeds=False,
    )
    assert "had no input on rank 1" in job.stdout


@needs_mpi
def test_a_rank_that_was_interrupted_in_a_roll_call_aborts_the_job_at_exit(tmp_path):
    log = tmp_path / "log"  # An abort can overtake the output that mpiexec is forwarding.
    job = run_job(
        2,
        f"""
        import time
        from mpi4py import MPI

        def interrupt(seconds):
            raise KeyboardInterrupt

        mpi.allreduce(ops.array([1])).wait_to_read()
        if mpi.rank() == 1:
            MPI.COMM_WORLD.recv(source=0)  # Nothing is ever sent.
        time.sleep = interrupt
        for _ in range(2):
            try:
                mpi.allreduce(ops.array([1])).wait_to_read()
            except (engine.OperatorError, KeyboardInterrupt) as error:
                with open({str(log)!r}, "w") as file:
                    print(error.__cause__, file=file)
        """,
        succeeds=False,
    )
    assert "out of step" in log.read_text()
    assert "timed out" not in (job.stdout + job.stderr).lower()


@needs_mpi
def test_mpi_must_be_running_and_allow_threads():
    job = run_job(
        None,
        """
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI

        for step in (lambda: MPI.Init_thread(MPI.THREAD_FUNNELED), MPI.Finalize, int):
            try:
                mpi.size()
            except engine.EngineError as error:
                say(error)
            step()
        """,
    )
    before, funneled, after = job.stdout.splitlines()
    assert "between MPI.Init_thread and MPI.Finalize" in before
    assert "thread_level" in funneled
    assert after == before


def test_mpi4py_is_imported_at_first_use_and_its_absence_is_explained():
    child = run_script("""
        import sys
        from weftline import ops

        assert "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        try:
            ops.mpi.allreduce(ops.array([1]))
        except ImportError as error:
            print(error)
    """)
    assert "pip install 'weftline[mpi]'" in child.stdout
    assert child.stderr == ""
