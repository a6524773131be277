"""What the child of a fork inherits, and what it does not."""

import textwrap

import pytest

from tests.children import run_script

PRELUDE = """
import concurrent.futures, contextlib, ctypes, os, queue, signal, sys, threading, time
import numpy as np
from weftline import engine

def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\\n".encode())

def outcome(call, *args):
    try:
        return call(*args)
    except Exception as error:
        cause = error.__cause__
        return f"{type(error).__name__} from {cause!r}" if cause else repr(error)

def until(condition):
    while not condition():
        time.sleep(0.001)

def in_child():
    # The parent waits here for the child to end.
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        return True
    say("status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

def start(fn, *args):
    threading.Thread(target=fn, args=args, daemon=True).start()

def gate(*writes):
    engine.push_async(dones.put, writes=writes)
    return dones.get(timeout=20)

dones = queue.SimpleQueue()
"""
LOST = "EngineError(\"<Var 'v'> has no value: it was being written when this process forked\")"


def output_of(source):
    child = run_script(PRELUDE + textwrap.dedent(source), env={"PYTHONWARNINGS": "ignore"})
    assert child.stderr == ""
    return child.stdout.splitlines()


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


def test_a_variable_that_was_being_written_has_no_value_until_it_is_overwritten():
    printed = output_of("""
        v, scratch = engine.Var("v"), engine.Var(poison=False)
        done = gate(v, scratch)
        if in_child():
            say(v.ready, outcome(engine.waitall), outcome(engine.wait, scratch))
            for _ in range(2):
                say(outcome(engine.wait, v))
            say(outcome(engine.waitall))
            for writes in ([], [v]):
                engine.push(say, [v], writes, args=["read garbage"])
                say(outcome(engine.waitall))
            if in_child():
                say(outcome(engine.wait, v))
                sys.exit()
            engine.push(int, writes=[v])
            engine.push(say, [v], args=["healed"])
            say(outcome(engine.waitall), outcome(engine.wait, v))
            sys.exit()
        done()
        say(outcome(engine.wait, v), v.version)
    """)
    lost = f"OperatorError from {LOST}"
    assert printed == [
        *("True None None", lost, lost, "None", lost, lost, lost, "status 0"),
        *("healed", "None None", "status 0", "None 1"),
    ]


def test_a_variable_that_had_no_value_has_none_in_the_child_either():
    printed = output_of("""
        reported, unreported = engine.Var(empty=True), engine.Var("v", empty=True)
        gate(reported)(KeyError("why"))
        outcome(engine.waitall)
        gate(unreported)(KeyError("why"))
        until(lambda: unreported.ready)
        if in_child():
            for var in (reported, unreported):
                say(outcome(engine.wait, var))
            sys.exit(engine.waitall())
        outcome(engine.waitall)
    """)
    assert printed == [
        *("OperatorError from KeyError('why')", f"OperatorError from {LOST}", "status 0")
    ]


def test_futures_keep_their_outcomes_and_pending_ones_fail():
    printed = output_of("""
        def hold_condition():
            with finished._condition, pending._condition:
                holding.set()
                forked.wait()

        v, holding, forked = engine.Var(), threading.Event(), threading.Event()
        finished, failed = engine.submit(int, args=["7"]), engine.submit({}.pop, args=["key"])
        failed.exception(20)
        done = gate(v)
        pending = engine.submit(int, [v])
        pending.add_done_callback(lambda _: say("parent's callback"))
        engine.wait(finished)
        start(hold_condition)
        holding.wait()
        if in_child():
            futures = [finished, failed, pending]
            say(len(concurrent.futures.wait(futures).done), pending.cancel())
            for future in futures:
                say(outcome(future.result))
                say(outcome(engine.submit(str, args=[future]).result))
            sys.exit(engine.waitall())
        forked.set()
        done()
    """)
    lost = LOST.replace("'v'", "'result of submit'")
    assert printed == [
        *("3 False", "7", "7", "KeyError('key')", "KeyError('key')"),
        *("EngineError('the operator stayed in the parent process')", lost),
        *("status 0", "parent's callback"),
    ]


def test_a_future_that_ended_unnoticed_has_its_result():
    printed = output_of("""
        def block(_):
            blocked.set()
            forked.wait()

        v, blocked, forked = engine.Var(), threading.Event(), threading.Event()
        native = engine.Native(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 0))
        done = gate(v)
        engine.submit(native, [v]).add_done_callback(block)  # It occupies the courier.
        done()
        blocked.wait()
        unnoticed = engine.submit(native)
        until(lambda: unnoticed.__engine_var__.ready)
        if in_child():
            delivered, _ = concurrent.futures.wait([engine.submit(native)])
            say(outcome(unnoticed.result), len(delivered))
            sys.exit()
        forked.set()
    """)
    assert printed == ["None 1", "status 0"]


def test_an_open_group_goes_on_with_the_childs_operators_alone():
    printed = output_of("""
        def block():
            with engine.Group():
                done = gate(engine.Var())
                engine.push({}.pop, writes=[v], args=["parent"])
                until(lambda: v.ready)
                if in_child():
                    return engine.push({}.pop, writes=[v], args=["child"])
                done()

        v = engine.Var()
        say(outcome(block), outcome(engine.waitall))
    """)
    assert printed == [
        *("OperatorError from KeyError('child') None", "status 0"),
        "OperatorError from KeyError('parent') None",
    ]


def test_graphs_replay_in_the_child_and_other_threads_captures_do_not_reach_it():
    printed = output_of("""
        def capture_for_ever():
            with engine.capture():
                capturing.set()
                threading.Event().wait()

        v, capturing = engine.Var(), threading.Event()
        with engine.capture() as graph:
            engine.push(int, [v], [v])
        graph.replay()
        engine.waitall()
        start(capture_for_ever)
        capturing.wait()
        with engine.capture() as open_graph:
            graph.replay()
            is_child = in_child()
            graph.replay()
        if is_child:
            graph.replay()
        open_graph.replay()
        engine.waitall()
        say(v.version)
    """)
    assert printed == ["4", "status 0", "3"]


def test_blocked_pushers_and_waiting_operators_stay_in_the_parent():
    printed = output_of("""
        engine.configure(workers=2, max_pending=3)
        v, waiting = engine.Var(), threading.Barrier(3, timeout=20)
        done = gate(v)
        for _ in range(2):
            engine.push(lambda: (waiting.wait(), engine.wait(v)))
        waiting.wait()
        until(lambda: sum("compute" in each.name for each in threading.enumerate()) == 4)
        pusher = threading.Thread(target=engine.push, args=[int], kwargs={"writes": [v]})
        pusher.start()
        until(lambda: sys._current_frames()[pusher.ident].f_code.co_name == "run")
        if in_child():
            for _ in range(2):
                engine.push(lambda: (waiting.wait(), engine.submit(int).result()))
            waiting.wait()
            engine.waitall()
            say(engine.stats()["completed"])
            sys.exit()
        done()
        pusher.join()
        engine.waitall()
        say(v.version)
    """)
    assert printed == ["4", "status 0", "2"]


@pytest.mark.parametrize("call", ["engine.waitall", "lambda: engine.push(int)"])
def test_a_blocked_call_raises_in_the_child_of_a_signal_handler(call):
    printed = output_of(f"""
        def handler(number, frame):
            if frame.f_code.co_name in ("_finish", "<lambda>"):
                signal.setitimer(signal.ITIMER_REAL, 0)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                in_child() or done()

        engine.configure(max_pending=1)
        done = gate()
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        say(outcome({call}))
    """)
    refusal = "EngineError('the process forked during this call, which goes on only in the parent')"
    assert printed == [refusal, "status 0", "None"]


@pytest.mark.parametrize("mode", ["threaded", "naive", "shuffle"])
def test_a_child_forked_in_an_operator_ends_with_it_and_runs_nothing_of_the_parents(mode):
    printed = output_of(f"""
        def fork_in_a_group():
            with engine.Group():
                if in_child():
                    engine.push({{}}.pop, args=["child"])
                    return True

        def operator():
            engine.push(say, [v], args=["parent's successor"])
            if (heard := outcome(fork_in_a_group)) is not None:
                say(heard, engine.current_worker(), outcome(engine.waitall))
                engine.push(say, args=["child's operator"])
                sys.exit(5)

        engine.configure(mode={mode!r}, workers=1)
        engine.push(operator, writes=[v := engine.Var()])
        engine.waitall()
    """)
    assert printed == [
        *("OperatorError from KeyError('child') None None", "child's operator", "status 5"),
        "parent's successor",
    ]


def test_a_child_forked_in_a_native_operator_ends_with_it():
    printed = output_of("""
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
        def fork(payload):
            in_child()
            return 0

        done = gate(v := engine.Var())
        engine.push(engine.Native(fork), writes=[v])
        engine.push(say, [v], args=["parent's successor"])
        done()
        engine.waitall()
    """)
    assert printed == ["status 0", "parent's successor"]


def test_an_operator_can_start_a_process_that_uses_the_engine():
    printed = output_of("""
        import multiprocessing

        def target():
            engine.push(say, args=[engine.submit(int, args=["7"]).result()])

        def operator():
            process = multiprocessing.get_context("fork").Process(target=target)
            process.start()
            process.join(20)
            return process.exitcode

        say(engine.submit(operator).result())
    """)
    assert printed == ["7", "0"]


@pytest.mark.parametrize("mode", ["threaded", "naive"])
def test_initializers_run_anew_and_the_parents_deleters_do_not_run(mode):
    printed = output_of(f"""
        def is_prepared_here():
            return engine.current_worker().state == os.getpid()

        engine.configure(mode={mode!r})
        device = engine.Device("disk", initializer=os.getpid)
        function = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(lambda _: 0)
        native = engine.Native(function, deleter=lambda _: say("parent's deleter"))
        say(engine.submit(is_prepared_here, device=device).result())
        if in_child():
            say(engine.submit(is_prepared_here, device=device).result())
            engine.submit(native).result()
            engine.Native(function, deleter=lambda _: say("child's deleter"))
        del native
    """)
    assert printed == ["True", "True", "child's deleter", "status 0", "parent's deleter"]


def test_the_child_prints_none_of_the_parents_failures_at_its_exit():
    printed = output_of("""
        closed = engine.Engine(workers=1)
        futures = [each.submit({}.pop, args=["key"]) for each in (engine, closed)]
        engine.waitall()
        closed.close()
        if in_child():
            sys.exit()
        say(*(outcome(future.result) for future in futures))
    """)
    assert printed == ["status 0", "KeyError('key') KeyError('key')"]


@pytest.mark.parametrize("first", ["pass", "outcome(engine.wait, x)"], ids=["unused", "used"])
def test_the_tiles_of_an_array_without_a_value_have_none(first):
    printed = output_of(f"""
        x = np.zeros(4)
        done = gate(x)
        if in_child():
            {first}
            engine.partition(x, 2)
            engine.push(int, writes=[x[:2]])
            say(outcome(engine.wait, x[:2]), "no value" in outcome(engine.wait, x[2:]))
            sys.exit()
        done()
    """)
    assert printed == ["None True", "status 0"]
