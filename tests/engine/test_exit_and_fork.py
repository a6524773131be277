"""What becomes of queued work when the process exits or forks."""

import os

import pytest

from tests.children import run_script

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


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


@needs_fork
def test_a_forked_child_has_a_fresh_engine_and_the_parent_carries_on():
    child = run_script(
        """
        import contextlib, os, queue, signal, sys, threading
        import numpy as np
        from weftline import engine, jit

        @jit.kernel
        def increment(x):
            for i in jit.prange(x.shape[0]):
                x[i] += 1

        def say(text):
            os.write(1, f"{text}\\n".encode())

        engine.configure(workers=3)
        x, poisoned, being_read, dones = np.zeros(99), engine.Var(), engine.Var(), queue.Queue()
        engine.push(increment, args=[x])
        engine.push(int, writes=[poisoned], args=["parent's failure"])
        while not poisoned.ready:
            os.sched_yield()
        engine.wait(x, timeout=20)
        held = engine.Var()
        engine.push_async(dones.put, [being_read], [held])
        engine.push(say, reads=[held], args=["parent's operator"])
        engine.delete(held, lambda: say("parent's finalizer"))
        done = dones.get(timeout=20)

        if (pid := os.fork()) == 0:
            signal.alarm(30)
            assert engine.stats()["pushed"] == engine.stats()["pending"] == 0
            engine.waitall(20)
            done()
            barrier = threading.Barrier(3, timeout=20)
            for _ in range(3):
                engine.push(barrier.wait)
            with engine.tuner.force("parallel"):
                engine.push(increment, writes=[poisoned, being_read], args=[x])
            engine.waitall(20)
            engine.push(say, args=[f"child {x.sum()}"])
            sys.exit()

        say(f"status {os.waitpid(pid, 0)[1]}")
        done()
        try:
            engine.waitall(20)
        except engine.OperatorError as error:
            say(f"{type(error.__cause__).__name__} {x.sum()}")
        """,
        env={"PYTHONWARNINGS": "ignore"},
    )
    assert child.stdout.splitlines() == [
        *("child 198.0", "status 0", "parent's operator", "parent's finalizer", "ValueError 99.0")
    ]
    assert child.stderr == ""


@needs_fork
def test_forking_while_other_threads_push_leaves_no_lock_held():
    child = run_script("""
        import os, signal, sys, threading
        import numpy as np
        from weftline import engine

        def work():
            v = engine.Var()
            for index in range(20):
                engine.push(len, [shared], [v], args=[np.zeros(1)], device=engine.cpu(index % 2))
            engine.wait(v, timeout=20)
            return v.version

        def keep_working():
            while not stop.is_set():
                work()

        sys.setswitchinterval(1e-5)
        shared, stop = engine.Var(), threading.Event()
        threads = [threading.Thread(target=keep_working) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(15):
            if (pid := os.fork()) == 0:
                signal.alarm(20)
                os._exit(work())
            print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        stop.set()
    """)
    assert child.stdout.split() == ["20"] * 15
