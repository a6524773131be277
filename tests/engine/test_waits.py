"""O6: what `wait` and `waitall` wait for, and how a wait ends early."""

import threading

import pytest

from tests.children import run_script
from tests.engine.harness import (
    TIMEOUT,
    Gate,
    at_every_size,
    blocked_in,
    fail,
    nothing,
    on_both_queues,
    raised_by,
    reported_by,
)
from weftline.engine import DeadlockError, Var, cpu


@at_every_size
def test_waitall_covers_all_that_operators_push(engine):
    leaves = []

    def split(depth):
        if depth == 0:
            leaves.append(depth)
        for index in range(2 if depth else 0):
            engine.push(split, args=[depth - 1], device=cpu(index))

    engine.push(split, args=[8])
    engine.waitall(TIMEOUT)
    assert len(leaves) == 256


@on_both_queues
def test_waitall_covers_a_child_that_is_pushed_after_the_wait_began(engine, wrap):
    v, children, log = Var(), [], []
    gate = Gate(engine, writes=[v])
    engine.push(wrap(lambda: children.append(Gate(engine))), writes=[v])
    waiter = blocked_in(lambda: (engine.waitall(TIMEOUT), log.append("returned")))
    gate.open()
    engine.wait(v, timeout=TIMEOUT)
    with pytest.raises(TimeoutError):
        waiter.result(0.02)
    log.append("opened")
    children[0].open()
    waiter.result(TIMEOUT)
    assert log == ["opened", "returned"]


@at_every_size
def test_waitall_ignores_what_other_threads_push_after_the_call(engine):
    earlier = Gate(engine)
    waiter = blocked_in(engine.waitall, TIMEOUT)
    Gate(engine)
    earlier.open()
    waiter.result(TIMEOUT)
    assert engine.stats()["pending"] == 1


def test_waitall_covers_what_an_earlier_waitall_gave_up_on(engine):
    gate = Gate(engine)
    for timeout in (0, 0.01, 0):
        with pytest.raises(TimeoutError):
            engine.waitall(timeout)
    gate.open()
    engine.waitall(TIMEOUT)
    assert engine.stats()["completed"] == 1


@at_every_size
def test_wait_ignores_other_variables_readers_and_later_writes(engine):
    v = Var()
    Gate(engine, writes=[Var()])
    earlier = Gate(engine, writes=[v])
    Gate(engine, reads=[v])
    waiter = blocked_in(engine.wait, v, timeout=TIMEOUT)
    engine.push(nothing, writes=[v])
    assert not waiter.done()
    earlier.open()
    waiter.result(TIMEOUT)
    assert (v.version, v.ready) == (1, False)


def test_wait_with_write_covers_readers_and_counts_as_no_write(engine):
    v = Var()
    reader = Gate(engine, reads=[v])
    with pytest.raises(TimeoutError):
        engine.wait(v, write=True, timeout=0.01)
    assert v.ready
    reader.open()
    engine.wait(v, write=True, timeout=TIMEOUT)
    assert v.version == 0


@pytest.mark.parametrize("slow", range(3))
def test_wait_covers_each_of_its_variables(engine, slow):
    variables = [Var(f"v{number}") for number in range(3)]
    gate = Gate(engine, writes=[variables[slow]])
    with pytest.raises(TimeoutError, match=f"v{slow}"):
        engine.wait(*variables, *variables, timeout=0.01)
    gate.open()
    engine.wait(*variables, *variables, write=True, timeout=TIMEOUT)
    assert variables[slow].version == 1


def test_a_wait_on_several_variables_holds_none_of_them(engine):
    slow, free = Var(), Var()
    gate = Gate(engine, writes=[slow])
    waiter = blocked_in(engine.wait, free, slow, write=True, timeout=TIMEOUT)
    engine.push(nothing, writes=[free])
    engine.wait(free, timeout=TIMEOUT)
    assert not waiter.done()
    gate.open()
    waiter.result(TIMEOUT)


@pytest.mark.parametrize("timeout", [0, 0.0, 1e300, float("inf")])
def test_a_wait_with_nothing_to_wait_for_returns_whatever_its_timeout(engine, timeout):
    assert engine.wait(timeout=timeout) is None
    assert engine.wait(Var(), Var(empty=True), write=True, timeout=timeout) is None
    assert engine.waitall(timeout) is None


def test_a_wait_that_timed_out_does_not_keep_readers_apart(engine):
    v, ran = Var(), threading.Event()
    Gate(engine, reads=[v])
    with pytest.raises(TimeoutError):
        engine.wait(v, write=True, timeout=0)
    engine.push(ran.set, reads=[v])
    assert ran.wait(TIMEOUT / 4)


def test_a_timeout_reports_no_failure(engine):
    bad, slow = Var(), Var()
    engine.push(fail, writes=[bad], name="bad")
    gate = Gate(engine, reads=[bad], writes=[slow], always=True)
    with pytest.raises(TimeoutError):
        engine.wait(bad, slow, timeout=0.01)
    with pytest.raises(TimeoutError):
        engine.waitall(0.01)
    gate.open()
    assert reported_by(engine.waitall) == ["bad"]


@pytest.mark.parametrize("mode", ["threaded", "naive"])
@on_both_queues
def test_waitall_inside_an_operator_raises_deadlock_error(open_engine, mode, wrap):
    engine, raised = open_engine(mode=mode, workers=1), []

    def wait_for_itself():
        try:
            engine.waitall(TIMEOUT)
        except DeadlockError as error:
            raised.append(error)

    engine.push(wrap(wait_for_itself))
    engine.waitall(TIMEOUT)
    assert len(raised) == 1


def test_an_uncaught_deadlock_error_is_a_failure(engine):
    engine.push_async(lambda done: engine.waitall(TIMEOUT))
    assert isinstance(raised_by(engine.waitall).__cause__, DeadlockError)


def test_an_operator_may_wait_for_all_of_another_engine(engine, open_engine):
    other, v, seen = open_engine(workers=1), Var(), []

    def delegate():
        other.push(nothing, writes=[v])
        other.waitall(TIMEOUT)
        seen.append(v.version)

    engine.push(delegate)
    engine.waitall(TIMEOUT)
    assert seen == [1]


def test_ctrl_c_ends_every_kind_of_wait_and_leaves_the_engine_usable():
    child = run_script("""
        import queue, signal, sys, threading
        from weftline import engine

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setswitchinterval(1000)  # The sender runs only once the main thread has blocked.
        targets, dones = queue.SimpleQueue(), queue.SimpleQueue()

        def send():
            while True:
                signal.pthread_kill(targets.get().ident, signal.SIGINT)

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        separate = engine.Engine(workers=1)
        waits = [
            lambda v: separate.wait(v),
            lambda v: separate.wait(v, write=True, timeout=1000),
            lambda v: separate.waitall(),
            lambda v: separate.configure(workers=2),
            lambda v: separate.close(),
        ]
        for receiver in (threading.main_thread(), sender):
            for wait in waits:
                v = engine.Var()
                separate.push_async(dones.put, writes=[v])
                done = dones.get(timeout=20)
                try:
                    targets.put(receiver)
                    wait(v)
                except KeyboardInterrupt:
                    done()
                    separate.push(int, writes=[v])
                    separate.waitall(20)
                    print(v.version)
    """)
    assert child.stdout.split() == ["2"] * 10
