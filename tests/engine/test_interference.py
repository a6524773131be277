"""Pushes from finalizers and signal handlers, and `configure` and `close` racing with pushers."""

import textwrap

import pytest

from tests.children import run_script

PRELUDE = """
import faulthandler, gc, itertools, os, queue, signal, sys, threading, weakref
import numpy as np
from weftline.engine import Engine, EngineError, OperatorError, Var, cpu, vars_of

def start(fn, *args):
    thread = threading.Thread(target=fn, args=args, daemon=True)
    thread.start()
    return thread

def expect_end(*threads, within=20):
    for thread in threads:
        thread.join(within)
        if thread.is_alive():
            faulthandler.dump_traceback()
            os._exit(1)

def let_run(thread, until):
    # Whether it gets there is up to the engine, so this gives up after a while.
    for _ in range(100):
        if not until():
            thread.join(0.005)

def start_configuring(**options):
    def is_draining():
        frame = sys._current_frames().get(thread.ident)
        return frame and frame.f_back and frame.f_back.f_code.co_name == "waitall"

    sys.setswitchinterval(1000)  # So that a thread is only ever seen where it has blocked.
    thread = start(lambda: engine.configure(**options))
    let_run(thread, is_draining)
    return thread

def interrupt(call, point, handler):
    # Calls and returns are where a signal's handler can run. Gives whether there were that many.
    events = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(events) == point:
            handler()

    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
    return next(events) > point

faulthandler.dump_traceback_later(40, exit=True)
"""


def output_of(source):
    child = run_script(PRELUDE + textwrap.dedent(source))
    assert child.stderr == ""
    return child.stdout.split()


def test_finalizers_may_push_wherever_they_run():
    printed = output_of("""
        class Pushes:
            def __call__(self, *args):
                pass

            def __del__(self):
                engine.push(len, writes=[tally], args=[np.zeros(1)], device=cpu(next(turn) % 3))

        turn = itertools.count()
        for mode in ("threaded", "naive"):
            with Engine(mode=mode, workers=2) as engine:
                tally = Var()
                gc.set_threshold(1)
                for _ in range(200):
                    engine.push(Pushes())
                    engine.push(id, args=[Pushes()])
                    engine.push_async(lambda done, x: done(), args=[Pushes()])
                    cycle = [Pushes()]
                    cycle.append(cycle)
                    array = np.zeros(3)
                    weakref.finalize(array, id, Pushes())
                    engine.push(len, args=[array])
                    del cycle, array
                gc.set_threshold(700)
                engine.waitall(20)
                gc.collect()
                while tally.version < 1000:
                    engine.waitall(20)
            print(tally.version)
    """)
    assert printed == ["1000", "1000"]


def test_signal_handlers_may_push_in_the_middle_of_any_call():
    printed = output_of("""
        def handler(*args):
            engine.push(int, writes=[tally], lane="copy")
            handled.append(None)
            if len(handled) < 300:
                signal.setitimer(signal.ITIMER_REAL, 2e-4)
            else:
                finished.append(None)

        signal.signal(signal.SIGALRM, handler)
        for mode in ("threaded", "naive"):
            with Engine(mode=mode, workers=2) as engine:
                tally, v, handled, finished, rounds = Var(), Var(), [], [], 0
                signal.setitimer(signal.ITIMER_REAL, 2e-4)
                while not finished:
                    rounds += 1
                    engine.push(int, writes=[v], device=cpu(rounds % 4))
                    try:
                        engine.push(int, args=["?"])
                        engine.wait(v, timeout=20)
                        engine.waitall(20)
                    except OperatorError as error:
                        assert not error.others
                    else:
                        raise AssertionError("a failure was lost")
            print(tally.version, v.version == rounds)
    """)
    assert printed == ["300", "True"] * 2


def test_a_handler_may_push_an_array_at_any_point_of_a_push_of_another():
    printed = output_of("""
        def push_window(start, length):
            window = np.frombuffer(buffer, np.uint8, length, start)
            engine.push(int, writes=[window])
            return window

        engine, agreed = Engine(mode="naive"), set()
        engine.push(int)
        for point in itertools.count():
            buffer, windows = bytearray(64), []
            push_window(8, 8), push_window(48, 8)  # These die, and leave something to tidy.
            if not interrupt(
                lambda: windows.append(push_window(16, 32)),
                point,
                lambda: windows.append(push_window(0, 32)),
            ):
                break
            agreed.add(not set(vars_of(windows[0])).isdisjoint(vars_of(windows[1])))
        print(*agreed)
    """)
    assert printed == ["True"]


def test_a_signal_handler_may_end_the_operator_that_its_thread_waits_for():
    printed = output_of("""
        engine, v, dones = Engine(workers=1), Var(), queue.SimpleQueue()
        engine.push_async(dones.put, writes=[v])
        done = dones.get(timeout=20)

        def handler(*args):
            done()
            engine.push(int, writes=[v])
            engine.waitall(20)

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        engine.wait(v, timeout=20)
        print(v.version)
    """)
    assert printed == ["2"]


@pytest.mark.parametrize("modes", [("threaded",), ("threaded", "naive")], ids="-".join)
def test_configure_loses_and_reorders_nothing_that_other_threads_push(modes):
    printed = output_of(f"""
        def push_until_stopped(index):
            v, log = Var(), []
            for number in itertools.count():
                engine.push(log.append, writes=[v], args=[number], device=cpu(number % 2))
                if number % 50 == index:
                    engine.wait(v, timeout=20)
                    if stop.is_set():
                        results.append(log == [*range(number + 1)])
                        return

        sys.setswitchinterval(1e-4)
        engine, stop, results = Engine(workers=2), threading.Event(), []
        pushers = [start(push_until_stopped, index) for index in range(3)]
        for turn, mode in zip(range(30), itertools.cycle({modes})):
            engine.configure(mode=mode, workers=turn % 3 + 1)
        stop.set()
        expect_end(*pushers)
        print(*results)
    """)
    assert printed == ["True"] * 3


def test_an_operator_may_push_while_configure_turns_naive():
    printed = output_of("""
        engine, v, dones, go_on = Engine(workers=1), Var(), queue.SimpleQueue(), threading.Event()
        engine.push_async(dones.put)
        done = dones.get(timeout=20)
        configurer = start_configuring(mode="naive", workers=2)
        engine.push(lambda: (go_on.wait(20), engine.push(int, writes=[v])), writes=[v])
        done()
        let_run(configurer, until=lambda: engine.stats()["workers"] == 2)
        go_on.set()
        expect_end(configurer, within=5)
        engine.waitall(20)
        print(v.version)
    """)
    assert printed == ["2"]


def test_two_threads_may_configure_at_once():
    printed = output_of("""
        def hold(writes=()):
            engine.push_async(dones.put, writes=writes)
            return dones.get(timeout=20)

        engine, v, dones = Engine(workers=1), Var(), queue.SimpleQueue()
        before_first = hold()
        first = start_configuring(workers=2)
        before_second = hold()
        second = start_configuring(workers=3)
        after_both = hold()
        before_first()
        let_run(first, until=lambda: engine.stats()["workers"] == 2)
        between = hold([v])
        engine.push(int, writes=[v])
        before_second()
        let_run(second, until=lambda: engine.stats()["workers"] == 3)
        after_both()
        let_run(first, until=lambda: not first.is_alive())
        between()
        expect_end(first, second, within=5)
        engine.waitall(20)
        print(v.version)
    """)
    assert printed == ["2"]


def test_a_push_that_races_with_close_either_runs_or_raises():
    printed = output_of("""
        def push_until_closed(engine, index, started):
            v, accepted = Var(), 0
            try:
                while True:
                    engine.push(int, writes=[v], device=cpu(index))
                    accepted += 1
                    if accepted == 1:
                        started.release()
                    if accepted % 200 == 0:
                        engine.wait(v, timeout=20)
            except EngineError as error:
                outcomes.append((v, accepted, str(error)))

        sys.setswitchinterval(1e-4)
        outcomes = []
        for _ in range(15):
            engine, started = Engine(workers=2), threading.Semaphore(0)
            pushers = [start(push_until_closed, engine, index, started) for index in range(3)]
            for _ in pushers:
                assert started.acquire(timeout=20)
            expect_end(start(engine.close), start(engine.close), *pushers)
            assert engine.stats()["pending"] == 0
        print(sum(v.version == accepted and "closed" in text for v, accepted, text in outcomes))
        print(threading.active_count())
    """)
    assert printed == ["45", "1"]
