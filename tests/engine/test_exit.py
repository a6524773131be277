"""What becomes of queued work when the main program exits."""

import subprocess
import sys
import textwrap

import pytest

from tests.children import run_script

PRELUDE = """
import atexit, os, queue, signal, sys, threading, time
from weftline import engine

def say(text):
    os.write(1, f"{text}\\n".encode())

def fail(text):
    raise ValueError(text.upper())

def until(condition):
    while not condition():
        time.sleep(0.001)

def is_draining():
    frame = sys._current_frames().get(threading.main_thread().ident)
    while frame and frame.f_code.co_name != "_drain":
        frame = frame.f_back
    return frame is not None

def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

def has_cancelled():
    return any(each.state == "cancelled" for each in engine.pending())

def hold(then=lambda: until(is_draining)):
    # Gives a variable that a running operator writes.
    var, started = engine.Var(), threading.Event()
    engine.push(lambda: (started.set(), then(), say("held")), writes=[var])
    assert started.wait(20)
    return var

def refuse_threads():
    # As Python 3.12.1 does.
    def start(thread, start=threading.Thread.start):
        if not threading.main_thread().is_alive():
            raise RuntimeError("can't create new thread at interpreter shutdown")
        start(thread)

    threading.Thread.start = start

signal.signal(signal.SIGINT, signal.default_int_handler)
dones, kept = queue.SimpleQueue(), []
"""


def run(source, **options):
    return run_script(PRELUDE + textwrap.dedent(source), **options)


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(7)", 7)])
def test_queued_work_is_finished_and_unreported_failures_are_printed(ending, status):
    child = run_script(
        f"""
        import atexit, contextlib, sys, threading
        import numpy as np
        from weftline import engine, jit

        @jit.kernel
        def increment(x):
            for i in jit.prange(x.shape[0]):
                x[i] += 1

        def fail(text):
            raise ValueError(text)

        engine.push(fail, args=["was " + "caught"])
        with contextlib.suppress(engine.OperatorError):
            engine.waitall(20)

        x, exiting, separate = np.zeros(1000), threading.Event(), engine.Engine(workers=1)
        atexit.register(exiting.set)
        engine.push(lambda x: exiting.wait(20), args=[x])
        for _ in range(500):
            engine.push(increment, args=[x])
        engine.push(lambda: engine.push(print, args=[x.sum()], lane="copy"), reads=[x])
        engine.push(fail, reads=[x], args=["first " + "lost"])
        engine.push(fail, reads=[x], args=["second " + "lost"])
        separate.push(exiting.wait, args=[20])
        separate.push(fail, args=["third " + "lost"])
        {ending}
        """,
        status=status,
    )
    assert child.stdout == "500000.0\n"
    assert child.stderr.index("first lost") < child.stderr.index("second lost")
    assert "third lost" in child.stderr
    assert "was caught" not in child.stderr


def test_an_uncalled_done_is_abandoned_but_a_late_one_is_awaited():
    child = run_script("""
        import atexit, queue, threading
        from weftline import engine

        dones, stuck, slow = queue.SimpleQueue(), engine.Var(), engine.Var()
        engine.push_async(dones.put, writes=[stuck])
        never_called = dones.get(timeout=20)
        engine.push_async(dones.put, writes=[slow])
        late, exiting = dones.get(timeout=20), threading.Event()
        engine.push(print, reads=[stuck], args=["behind the stuck one"])
        engine.push(print, reads=[slow], args=["behind the slow one"])
        engine.push(int, args=["unreported"])
        threading.Thread(target=lambda: (exiting.wait(), late()), daemon=True).start()
        atexit.register(exiting.set)
    """)
    assert child.stdout == "behind the slow one\n"
    assert "abandon" in child.stderr
    assert "unreported" in child.stderr


def test_pushes_made_after_the_main_script_has_ended_still_run():
    child = run_script("""
        import atexit, threading

        atexit.register(lambda: engine.push(print, writes=[v], args=["exit handler"]))
        from weftline import engine

        def outlive_main():
            threading.main_thread().join()
            engine.push(print, writes=[v], args=["thread"])

        v = engine.Var()
        threading.Thread(target=outlive_main).start()
    """)
    assert (child.stdout, child.stderr) == ("thread\nexit handler\n", "")


def test_a_daemon_thread_that_keeps_pushing_does_not_disturb_the_exit():
    child = run_script("""
        import threading
        from weftline import engine

        def push_for_ever():
            v = engine.Var()
            while True:
                for _ in range(100):
                    engine.push(int, writes=[v])
                engine.wait(v)
                started.set()

        started = threading.Event()
        threading.Thread(target=push_for_ever, daemon=True).start()
        assert started.wait(20)
    """)
    assert child.stderr == ""


def test_a_daemon_thread_that_always_has_work_pending_cannot_starve_the_exit():
    child = run("""
        def relay():
            # Each of these slow operators ends only when the next has been pushed.
            last = None
            while engine.settings()["mode"] != "naive":
                engine.push_async(dones.put)
                done, last = last, dones.get()
                started.set()
                time.sleep(0.3)
                done and done()
            last()

        started = threading.Event()
        threading.Thread(target=relay, daemon=True).start()
        assert started.wait(20)
        engine.push(say, args=["finished"], lane="copy")
    """)
    assert child.stdout == "finished\n"


def test_an_engine_made_after_the_exit_runs_on_its_pusher():
    child = run_script("""
        import atexit, threading

        def late():
            engine.Engine(workers=2).push(lambda: print(threading.current_thread().name))

        atexit.register(late)
        from weftline import engine
    """)
    assert (child.stdout, child.stderr) == ("MainThread\n", "")


@pytest.mark.parametrize(
    ("ending", "status"), [("1 / 0", 1), ("interrupt(); until(bool)", -2)], ids=["error", "ctrl-c"]
)
def test_after_an_uncaught_exception_what_has_not_started_is_cancelled(ending, status):
    child = run(
        f"""
        engine.configure(workers=2)
        failed = engine.Var()
        engine.push(fail, writes=[failed], args=["real failure"])
        until(lambda: failed.ready)
        held = hold()
        engine.push(say, [held], args=["pushed"])
        future = engine.submit(say, [held], args=["submitted"])
        engine.Group().__enter__()
        engine.push(say, [held], args=["in a group"])
        engine.delete(held, lambda: say("finalizer"))
        {ending}
        """,
        status=status,
    )
    assert child.stdout.split() == ["held", "finalizer"]
    assert "REAL FAILURE" in child.stderr
    assert "ancel" not in child.stderr


def test_operators_that_keep_pushing_do_not_hold_up_a_cancelling_exit():
    child = run(
        """
        def relay():
            engine.push(relay)
            time.sleep(0.01)

        def repeat(step):
            started.wait()
            while True:
                step()

        engine.configure(workers=8)
        with engine.capture() as graph:
            engine.push(int)
        started = threading.Barrier(4, timeout=20)
        for step in (lambda: engine.push(int), lambda: engine.submit(int).result(), graph.replay):
            engine.push(repeat, args=[step])
        engine.push(relay)
        started.wait()
        1 / 0
        """,
        status=1,
    )
    assert child.stderr.endswith("ZeroDivisionError: division by zero\n")


def test_an_operator_may_clean_up_during_a_cancelling_exit():
    child = run(
        """
        def clean_up():
            until(is_draining)
            engine.delete(engine.Var(), lambda: engine.push(say, args=["cleaned"], always=True))

        hold(clean_up)
        1 / 0
        """,
        status=1,
    )
    assert sorted(child.stdout.split()) == ["cleaned", "held"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(1)", 1),
        ("import code; code.InteractiveInterpreter().runsource('1 / 0')", 0),
        ("threading.Thread(target=lambda: 1 / 0).start()", 0),
    ],
    ids=["status 1", "console", "thread"],
)
def test_an_exit_that_no_exception_caused_finishes_the_work(ending, status):
    child = run(f"engine.push(say, [hold()], args=['finished'])\n{ending}", status=status)
    assert child.stdout.split() == ["held", "finished"]


@pytest.mark.parametrize(
    ("flags", "printed"), [(["-i", "-c"], ["held", "finished"]), (["-c"], ["held"])]
)
def test_an_error_shown_at_the_prompt_is_not_an_uncaught_one(flags, printed):
    script = PRELUDE + "engine.push(say, [hold()], args=['finished'])\n1 / 0"
    child = subprocess.run(
        [sys.executable, *flags, script],
        input="[][0]\n",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert child.stdout.split() == printed
    assert ("IndexError" in child.stderr) == ("-i" in flags)


def test_ctrl_c_during_the_exit_cancels_the_rest_and_keeps_the_status():
    child = run(
        """
        held = hold(lambda: (until(is_draining), interrupt(), until(has_cancelled)))
        engine.push(say, [held], args=["not started"])
        sys.exit(3)
        """,
        status=3,
    )
    assert (child.stdout, child.stderr) == ("held\n", "")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_exit_is_explained_once_and_only_at_a_terminal(is_terminal):
    child = run(
        f"""
        from weftline.engine import exiting

        exiting._SILENCE, sys.stderr.isatty = 0, lambda: {is_terminal}
        look = exiting._Watchdog.look
        exiting._Watchdog.look = lambda watchdog: kept.append(look(watchdog))
        engine.push(int, [hold(lambda: until(lambda: len(kept) > 1))])
        """
    )
    line = "weftline: the exit waits for 2 operators; Ctrl-C cuts it short\n"
    assert (child.stdout, child.stderr) == ("held\n", line * is_terminal)


def test_a_second_ctrl_c_abandons_what_is_running():
    child = run("""
        def for_ever():
            until(is_draining)
            interrupt()
            until(has_cancelled)
            interrupt()
            threading.Event().wait()

        engine.push(fail, args=["unreported"], lane="copy", writes=[failed := engine.Var()])
        until(lambda: failed.ready)
        engine.push(say, [hold(for_ever)], args=["not started"])
    """)
    assert child.stdout == ""
    assert "abandoning 2 operators, since the exit was interrupted" in child.stderr
    assert "UNREPORTED" in child.stderr


def test_ctrl_c_while_python_waits_for_a_thread_cancels_too():
    child = run("""
        def linger():
            threading.main_thread().join()
            # CPython misses a signal that comes just before it blocks on a lock.
            stat = f"/proc/self/task/{threading.main_thread().native_id}/stat"
            until(lambda: not os.path.exists(stat) or ") S " in open(stat).read())
            interrupt()
            threading.Event().wait()

        engine.push(say, [hold()], args=["not started"])
        threading.Thread(target=linger).start()
    """)
    assert child.stdout == "held\n"


@pytest.mark.parametrize("mode", ["threaded", "shuffle"])
def test_an_uncalled_done_is_named_even_with_operators_waiting_behind_it(mode):
    child = run(f"""
        engine.configure(mode={mode!r}, workers=1)
        stuck = engine.Var()
        engine.push_async(kept.append, writes=[stuck], name="forgetful")
        for _ in range(2):
            engine.push(lambda: (say("waiting"), engine.wait(stuck)), name="patient")
    """)
    assert child.stdout.split() == ["waiting"] * 2
    assert "abandoning 3 operators" in child.stderr
    assert "'forgetful' on cpu(0), pushed at " in child.stderr
    assert "has not had its `done` called" in child.stderr


@pytest.mark.parametrize(
    "start",
    [
        "engine.Engine(workers=1).push(slow)",
        "threading.Thread(target=naive.push, args=[slow], daemon=True).start()",
    ],
    ids=["worker", "pusher"],
)
def test_nothing_is_abandoned_while_an_operator_of_any_engine_runs(start):
    child = run(f"""
        from weftline.engine import exiting

        def slow():
            started.set()
            until(is_draining)
            time.sleep(0.8)
            dones.get()()

        exiting._PATIENCE, started, v = 0.2, threading.Event(), engine.Var()
        naive = engine.Engine(mode="naive")
        engine.push_async(dones.put, writes=[v])
        engine.push(say, [v], args=["finished"])
        {start}
        assert started.wait(20)
    """)
    assert (child.stdout, child.stderr) == ("finished\n", "")


def test_with_no_new_threads_the_exiting_thread_finishes_the_work():
    child = run("""
        def nested(depth):
            return depth and 1 + engine.submit(nested, args=[depth - 1]).result()

        def late():
            until(is_draining)
            say(nested(5))
            v = engine.Var()
            engine.push_async(dones.put, writes=[v], lane="copy")
            engine.push(lambda: dones.get()(), device=engine.cpu(1))
            engine.push(fail, [v], args=["late failure"], device=engine.cpu(2))

        refuse_threads()
        engine.configure(workers=1)
        hold(late)
    """)
    assert child.stdout.split() == ["5", "held"]
    assert "LATE FAILURE" in child.stderr


def test_with_no_new_threads_a_wait_behind_an_uncalled_done_is_abandoned_too():
    child = run("""
        def late():
            until(is_draining)
            engine.push(lambda: (say("waiting"), engine.wait(stuck)), [held], lane="copy")
            engine.push(engine.wait, args=[stuck])

        refuse_threads()
        engine.configure(workers=1)
        stuck = engine.Var()
        engine.push_async(kept.append, writes=[stuck], name="forgetful")
        held = hold(late)
    """)
    assert child.stdout.split() == ["held", "waiting"]
    assert "'forgetful'" in child.stderr
    assert "failed" not in child.stderr


def test_with_no_new_threads_a_thread_that_outlives_the_script_can_start_the_engine():
    child = run("""
        def outlive_main():
            threading.main_thread().join()
            say(engine.submit(lambda: engine.submit(int, args=["7"]).result()).result())

        refuse_threads()
        threading.Thread(target=outlive_main).start()
    """)
    assert (child.stdout, child.stderr) == ("7\n", "")


def test_failures_that_futures_and_groups_still_hold_are_printed():
    child = run("""
        closed = engine.Engine(workers=1)
        futures = engine.submit(fail, args=["future 0"]), closed.submit(fail, args=["future 1"])
        heard = engine.submit(fail, args=["heard"])
        heard.exception(20)
        group = engine.Group().__enter__()
        engine.push(fail, args=["group 0"])
        closed.push(fail, args=["group 1"])
        closed.close()
    """)
    for text in ("FUTURE 0", "FUTURE 1", "GROUP 0", "GROUP 1"):
        assert child.stderr.count(f"\nValueError: {text}\n") == 1
    assert "HEARD" not in child.stderr


def test_operators_can_still_use_a_process_pool():
    child = run("""
        import multiprocessing

        pool = multiprocessing.get_context("fork").Pool(1)
        engine.push(lambda: say(pool.apply(abs, [-7])), [hold()])
    """)
    assert (child.stdout.split(), child.stderr) == (["held", "7"], "")
