"""What becomes of queued work when a `multiprocessing` child exits."""

import textwrap

import pytest

from tests.children import run_script

PRELUDE = """
import multiprocessing, os, signal, sys, threading, time
if os.environ["IMPORTED"] == "before":
    import weftline.engine

def say(text):
    os.write(1, f"{text}\\n".encode())

def is_draining():
    frame = sys._current_frames().get(threading.main_thread().ident)
    while frame and frame.f_code.co_name != "_drain":
        frame = frame.f_back
    return frame is not None

def push_for_the_exit(fn, *args):
    from weftline import engine

    def hold():
        started.set()
        while not is_draining():
            time.sleep(0.001)

    held, started = engine.Var(), threading.Event()
    engine.push(hold, writes=[held])
    engine.push(fn, [held], args=args)
    assert started.wait(20)

def run(target, *args):
    process = context.Process(target=target, args=args)
    process.start()
    process.join(30)
    say(f"status {process.exitcode}")
    process.kill()

context = multiprocessing.get_context(os.environ["METHOD"])
"""


@pytest.fixture(params=["fork", "forkserver", "spawn"])
def method(request):
    return request.param


@pytest.fixture(params=["before", "inside"])
def run(request, method):
    env = {"METHOD": method, "IMPORTED": request.param, "PYTHONWARNINGS": "ignore"}
    return lambda source: run_script(PRELUDE + textwrap.dedent(source), env=env)


def test_work_is_finished_unless_the_target_raised(run):
    child = run("""
        def finish(results):
            print("finished", end=" ")
            results.put("queued")
            raise ValueError("never " + "reported")

        def exits(results):
            results.put("first")
            push_for_the_exit(finish, results)
            sys.exit(1)

        def raises():
            push_for_the_exit(say, "not started")
            raise KeyError("uncaught")

        if __name__ == "__main__":
            results = context.Queue()
            try:
                raise OSError("the parent is handling this")
            except OSError:
                run(exits, results)
            say([results.get(timeout=20) for _ in range(2)])
            run(raises)
    """)
    assert child.stdout.splitlines() == ["finished status 1", "['first', 'queued']", "status 1"]
    assert child.stderr.count("\nValueError: never reported") == 1
    assert "KeyError: 'uncaught'" in child.stderr
    assert "ancel" not in child.stderr


def test_a_thread_may_push_until_it_ends_and_pool_workers_finish_their_work(run):
    child = run("""
        def outlive_target():
            threading.main_thread().join()
            push_for_the_exit(say, "thread")

        def starts_a_thread():
            import weftline.engine
            weftline.engine.submit(int).result()  # Python 3.12.1 starts no workers later.
            threading.Thread(target=outlive_target).start()

        if __name__ == "__main__":
            run(starts_a_thread)
            pool = context.Pool(1)
            pool.apply(push_for_the_exit, [say, "worker"])
            pool.close()
            pool.join()
    """)
    assert (child.stdout.splitlines(), child.stderr) == (["thread", "status 0", "worker"], "")


def test_ctrl_c_in_a_child_cancels_whether_or_not_its_target_has_returned(method):
    source = """
        from weftline import engine

        def interrupt():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        def in_the_target():
            signal.signal(signal.SIGINT, signal.default_int_handler)
            push_for_the_exit(say, "not started")
            interrupt()
            time.sleep(20)

        def at_the_exit():
            def hold():
                while not is_draining():
                    time.sleep(0.001)
                interrupt()
                while engine.pending()[-1].state != "cancelled":
                    time.sleep(0.001)

            signal.signal(signal.SIGINT, signal.default_int_handler)
            engine.push(hold, writes=[held := engine.Var()])
            engine.push(say, [held], args=["not started"])

        if __name__ == "__main__":
            run(in_the_target)
            run(at_the_exit)
    """
    env = {"METHOD": method, "IMPORTED": "before"}
    child = run_script(PRELUDE + textwrap.dedent(source), env=env)
    assert child.stdout.splitlines() == ["status 1", "status 0"]
    assert child.stderr.endswith("KeyboardInterrupt\n")
