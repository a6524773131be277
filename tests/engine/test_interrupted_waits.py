"""L3: what a timeout says, what Ctrl-C ends, and what a wait holds back meanwhile."""

import gc
import re
import threading

import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Blocker, Gate, eventually, fail, nothing, reported_by
from tests.engine.outcomes import is_still_going, states, with_one_worker
from weftline.engine import Var, cpu


def timeout_of(wait, *args, **kwargs):
    with pytest.raises(TimeoutError) as caught:
        wait(*args, **kwargs, timeout=0)
    return str(caught.value)


def line_about(name, message):
    (line,) = (line for line in message.splitlines() if line.lstrip().startswith(repr(name)))
    return line


@with_one_worker
def test_a_timeout_says_what_each_unfinished_operator_waits_for(engine):
    data, model = Var("data"), Var("model")
    Gate(engine, writes=[data], name="load")
    Blocker(engine, name="busy")
    engine.push(nothing, [data], [model], name="train", device=cpu(1))
    engine.push(nothing, name="queued")
    message = timeout_of(engine.waitall)
    assert "4 unfinished operators" in message
    assert "`done`" in line_about("load", message)
    assert "is running" in line_about("busy", message)
    assert "waits for a worker" in line_about("queued", message)
    train = line_about("train", message)
    assert re.search(r"cpu\(1\).*test_interrupted_waits.py:\d+.*'load'.*data", train)


@pytest.mark.parametrize("verb", ["wait", "result", "exception"])
def test_a_timeout_names_all_that_the_wait_needs_and_nothing_else(engine, verb):
    a, b, c = Var("a"), Var("b"), Var("c")
    gate = Gate(engine, writes=[a], name="root")
    Gate(engine, name="unrelated")
    engine.push(nothing, [a], name="sibling")
    engine.push(nothing, [a], [b], name="middle")
    future = engine.submit(int, [b], [c], name="last")
    engine.push(nothing, [c], name="later")
    message = timeout_of(engine.wait, c) if verb == "wait" else timeout_of(getattr(future, verb))
    assert re.findall(r"^  '(\w+)'", message, re.MULTILINE) == ["root", "middle", "last"]
    gate.open()
    assert future.result(TIMEOUT) == 0


def test_a_timeout_on_several_variables_names_the_work_behind_each(engine):
    a, b = Var("a"), Var("b")
    Gate(engine, writes=[a], name="first")
    Gate(engine, writes=[b], name="second")
    message = timeout_of(engine.wait, a, b)
    assert "'first'" in message and "'second'" in message


def test_a_timeout_of_waitall_names_a_child_that_was_pushed_after_it_began(engine, open_engine):
    observer, v = open_engine(workers=1), Var()
    gate = Gate(engine, writes=[v])
    engine.push(lambda: Gate(engine, name="child"), [v], name="parent")
    waiter = observer.submit(engine.waitall, args=[0.1])
    observer.push(gate.open)  # With one worker, this runs only once the wait has begun.
    assert re.search(r"^  '(parent|child)'", str(waiter.exception(TIMEOUT)), re.MULTILINE)
    engine.wait(v, write=True, timeout=TIMEOUT)


def test_a_timeout_with_write_names_the_readers(engine):
    v = Var()
    Gate(engine, reads=[v], name="reader")
    assert "'reader'" in timeout_of(engine.wait, v, write=True)


def test_a_timeout_behind_a_long_backlog_is_short_and_names_the_culprit(engine):
    other, root, v = Var(), Var(), Var()
    Gate(engine, writes=[other], name="unrelated")
    for _ in range(3000):
        engine.push(nothing, writes=[other])
    Gate(engine, writes=[root], name="culprit")
    assert eventually(lambda: states(engine)["culprit"] == "running")
    engine.push(nothing, [root], [v], name="awaited")
    everything, one = timeout_of(engine.waitall), timeout_of(engine.wait, v)
    assert "3003" in everything and len(everything.splitlines()) < 20
    assert "'awaited'" in one and "'culprit'" in one and "'unrelated'" not in one


def test_a_futures_timeout_neither_cancels_nor_reports(engine):
    v = Var()
    gate = Gate(engine, writes=[v])
    future = engine.submit(fail, [v], name="bad")
    assert "'bad'" in timeout_of(future.result)
    gate.open()
    assert reported_by(engine.waitall) == []
    del future
    gc.collect()  # The TimeoutError's traceback leads to it.
    assert reported_by(engine.waitall) == ["bad"]


@with_one_worker
def test_a_wait_with_write_holds_back_no_later_reader_and_does_not_cover_it(engine):
    v, waiting = Var(), threading.Event()
    earlier = Gate(engine, reads=[v])
    waiter = engine.submit(lambda: engine.wait(v, write=True, timeout=2 * TIMEOUT))
    engine.push(waiting.set)  # With one worker, this runs only once the wait has begun.
    assert waiting.wait(TIMEOUT)
    assert engine.submit(int, [v]).result(TIMEOUT) == 0
    assert is_still_going(waiter)
    Gate(engine, reads=[v])
    earlier.open()
    assert waiter.exception(TIMEOUT) is None


@with_one_worker
def test_a_wait_with_write_covers_readers_that_are_still_behind_a_writer(engine):
    v, waiting = Var(), threading.Event()
    writer, reader = Gate(engine, writes=[v]), Gate(engine, reads=[v])
    waiter = engine.submit(lambda: engine.wait(v, write=True, timeout=2 * TIMEOUT))
    engine.push(waiting.set)
    assert waiting.wait(TIMEOUT)
    later = engine.submit(int, [v])
    writer.open()
    assert later.result(TIMEOUT) == 0
    assert is_still_going(waiter)
    reader.open()
    assert waiter.exception(TIMEOUT) is None


CTRL_C = """
import contextlib, faulthandler, queue, signal
from weftline.engine import Engine, Group, Var

faulthandler.dump_traceback_later(40, exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
dones = queue.SimpleQueue()

@contextlib.contextmanager
def ctrl_c(progress=int):
    "Presses it at the fifth tick of a timer with no progress, and so inside a call that blocks."
    ticks = []

    def tick(*_):
        ticks.append(progress())
        if ticks[-5:] == [ticks[-1]] * 5:
            signal.raise_signal(signal.SIGINT)
        signal.setitimer(signal.ITIMER_REAL, 0.003)

    signal.signal(signal.SIGALRM, tick)
    caught = []
    try:
        yield caught, lambda: signal.setitimer(signal.ITIMER_REAL, 0.003)
    except KeyboardInterrupt as interrupt:
        caught.append(interrupt)
    assert caught

def hold(engine, v):
    engine.push_async(dones.put, writes=[v])
    return dones.get(timeout=20)
"""


def test_ctrl_c_ends_the_wait_of_a_future_and_every_wait_in_shuffle_mode():
    child = run_script(
        CTRL_C
        + """
for mode in ("threaded", "shuffle"):
    engine, v = Engine(mode=mode, workers=1), Var()
    done = hold(engine, v)
    future = engine.submit(int, [v], args=["7"])
    for wait in (future.result, future.exception, engine.waitall, lambda: engine.wait(future)):
        with ctrl_c() as (_, arm):
            arm()
            wait()
    done()
    print(future.result(20))
    engine.close()
"""
    )
    assert (child.stdout.split(), child.stderr) == (["7", "7"], "")


def test_ctrl_c_while_leaving_a_group_cancels_it_and_notes_its_failures():
    child = run_script(
        CTRL_C
        + """
engine, v, ran = Engine(workers=1), Var(), []
with ctrl_c() as (caught, arm), Group():
    engine.push(lambda: 1 / 0, name="early")
    done = hold(engine, v)
    engine.push(ran.append, [v], args=[1], name="unstarted")
    arm()
notes = "".join(caught[0].__notes__)
done(ValueError("late"))
try:
    engine.waitall(20)
except Exception as error:
    print(error.__cause__, error.others, ran, "'early'" in notes, "'unstarted'" in notes)
"""
    )
    assert (child.stdout, child.stderr) == ("late [] [] True True\n", "")


def test_ctrl_c_ends_a_naive_push_and_a_wait_inside_a_naive_operator():
    child = run_script(
        CTRL_C
        + """
naive, threaded, v = Engine(mode="naive"), Engine(workers=1), Var()
with ctrl_c() as (_, arm):
    naive.push_async(lambda done: (dones.put(done), arm()), writes=[v])
dones.get(timeout=20)()
naive.waitall(20)
print(v.version)

done = hold(threaded, held := Var())
with ctrl_c() as (_, arm):
    try:
        naive.push(lambda: (arm(), threaded.wait(held)))
    except Exception as error:
        raise error.__cause__
done()
naive.push(print, args=["usable"])
"""
    )
    assert (child.stdout.split(), child.stderr) == (["1", "usable"], "")


def test_ctrl_c_ends_a_blocked_push_which_is_queued_whole_or_not_at_all():
    child = run_script(
        CTRL_C
        + """
for limits in ({"max_pending": 3}, {"max_pending_bytes": 3}):
    engine, v = Engine(workers=1, **limits), Var()
    with engine.capture() as graph:
        engine.push(int, writes=[v], nbytes=1)
        engine.push(int, writes=[v], nbytes=1)
    pushes = [
        (1, lambda: engine.push(int, writes=[v], nbytes=1)),
        (1, lambda: engine.push_async(lambda done: done(), writes=[v], nbytes=1)),
        (1, lambda: engine.submit(int, writes=[v], nbytes=1)),
        (2, graph.replay),
    ]
    for size, push in pushes:
        done, before, returned = hold(engine, v), v.version, []
        with ctrl_c(returned.__len__) as (_, arm):
            arm()
            while True:
                returned.append(push())
        done()
        engine.waitall(20)
        print(v.version - before - 1 - size * len(returned) in (0, size), engine.stats()["pending"])
"""
    )
    assert (child.stdout.split(), child.stderr) == (["True", "0"] * 8, "")
