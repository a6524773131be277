"""L5: how long the engine keeps what it was given."""

import contextvars
import gc
import sys
import threading
import weakref

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import (
    TIMEOUT,
    Gate,
    at_every_size,
    collect_leftovers,
    eventually,
    fail,
    nothing,
    raised_by,
)
from tests.engine.machine_code import increment, store_at
from weftline.engine import Engine, OperatorError, Var

SETTING = contextvars.ContextVar("setting")


def push_in_context(engine, x, v):
    token = SETTING.set(x)
    engine.push(nothing, writes=[v])
    SETTING.reset(token)


PUSHES = {
    "argument": lambda engine, x, v: engine.push(nothing, writes=[v], args=[x]),
    "closure": lambda engine, x, v: engine.push(lambda: x, writes=[v]),
    "context": push_in_context,
    "kernel": lambda engine, x, v: engine.push(increment, writes=[v], args=[x]),
    "bound kernel": lambda engine, x, v: engine.push(increment.bind(x), writes=[v]),
    "async": lambda engine, x, v: engine.push_async(lambda done, x: done(), [], [v], args=[x]),
}
FAILURES = {
    "argument": lambda engine, x, v: engine.push(fail, writes=[v], args=[x]),
    "closure": lambda engine, x, v: engine.push(lambda: fail(x), writes=[v]),
    "kernel": lambda engine, x, v: engine.push(store_at, writes=[v], args=(x, 99)),
    "bound kernel": lambda engine, x, v: engine.push(store_at.bind(x, 99), writes=[v]),
    "async": lambda engine, x, v: engine.push_async(fail, writes=[v], args=[x]),
}


@pytest.fixture(autouse=True)
def no_cycle_collector():
    """A large array must not have to wait for a collection."""
    increment(np.zeros(3))  # Compiling leaves cycles that hold the first arguments.
    store_at(np.zeros(3), 0)
    gc.disable()
    yield
    gc.enable()


def push_array(push, engine, v):
    x = np.zeros(3)
    push(engine, x, v)
    return weakref.ref(x)


@at_every_size
@pytest.mark.parametrize("kind", PUSHES)
def test_arguments_live_until_the_end_and_are_gone_when_a_wait_returns(engine, kind):
    v = Var()
    for number in range(20):
        gate = Gate(engine, writes=[v])
        alive = push_array(PUSHES[kind], engine, v)
        assert alive() is not None
        gate.open()
        engine.wait(v, timeout=TIMEOUT) if number % 2 else engine.waitall(TIMEOUT)
        assert alive() is None


@pytest.mark.parametrize("kind", PUSHES)
def test_a_naive_push_keeps_nothing(naive, kind):
    assert push_array(PUSHES[kind], naive, Var())() is None


@pytest.mark.parametrize("kind", PUSHES)
def test_arguments_are_released_even_if_nobody_waits(engine, kind):
    for _ in range(2):
        x, released = np.zeros(3), threading.Event()
        weakref.finalize(x, released.set)
        PUSHES[kind](engine, x, Var())
        del x
        assert eventually(released.is_set)  # Without the GIL its maker has to run some code.


@pytest.mark.parametrize("kind", PUSHES)
def test_a_skipped_operators_arguments_are_released(engine, kind):
    v = Var()
    engine.push(fail, writes=[v])
    alive = push_array(PUSHES[kind], engine, v)
    error = raised_by(engine.wait, v)
    assert error is not None
    assert alive() is None


def test_an_asynchronous_operator_keeps_its_arguments_until_done(open_engine):
    engine, dones, v, marker = open_engine(workers=1), [], Var(), Var()
    alive = push_array(
        lambda engine, x, v: engine.push_async(lambda d, x: dones.append(d), [], [v], args=[x]),
        engine,
        v,
    )
    engine.push(nothing, writes=[marker])
    engine.wait(marker, timeout=TIMEOUT)
    assert alive() is not None
    dones[0]()
    engine.wait(v, timeout=TIMEOUT)
    assert alive() is None


@pytest.mark.parametrize("kind", FAILURES)
@pytest.mark.parametrize("empty", [False, True])
@pytest.mark.parametrize("verb", ["wait", "waitall"])
def test_a_failed_operators_arguments_go_with_its_error(engine, kind, empty, verb):
    v = Var(empty=empty)
    alive = push_array(FAILURES[kind], engine, v)
    with pytest.raises(OperatorError):
        engine.wait(v, timeout=TIMEOUT) if verb == "wait" else engine.waitall(TIMEOUT)
    collect_leftovers()
    assert alive() is None


def test_a_variable_is_freed_after_its_last_operator(engine):
    v = Var(empty=True)
    alive = weakref.ref(v)
    engine.push(fail, writes=[v], args=[v])
    assert raised_by(engine.wait, v)
    del v
    gc.collect(0)
    assert alive() is None


@pytest.mark.parametrize("mode", ["threaded", "naive"])
def test_a_closed_engine_is_freed(mode):
    with Engine(mode=mode, workers=2) as engine:
        engine.push(nothing)
        engine.push(increment, args=[np.zeros(3)])
    alive = weakref.ref(engine)
    del engine
    gc.collect()
    assert alive() is None


def test_an_idle_engine_frees_the_memory_of_a_backlog(engine):
    v, arena = Var(), engine._scheduler.admission.arena
    gate = Gate(engine, writes=[v])
    for _ in range(5000):
        engine.push(nothing, writes=[v])
    assert arena.slab_count > 1
    gate.open()
    engine.waitall(TIMEOUT)
    assert eventually(lambda: arena.slab_count <= 1)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_million_pushes_leave_memory_where_it_was():
    child = run_script("""
        import contextlib, gc, os, sys
        import numpy as np
        from weftline import engine, jit

        @jit.kernel
        def touch(x):
            x[0] += 1

        def batch():
            x, v = np.zeros(1), engine.Var()
            bound = touch.bind(x)
            for _ in range(4000):
                engine.push(bound)
            for _ in range(2950):
                engine.push(touch, args=(x,))
                engine.push(int, writes=[engine.Var()], priority=1)
            for _ in range(50):
                engine.push_async(lambda done, x: done(), args=[np.zeros(1)])
                engine.push(int, writes=[v, engine.Var(empty=True)], args=["?"], always=True)
            for wait in (lambda: engine.wait(v, x, timeout=50), lambda: engine.waitall(50)):
                with contextlib.suppress(engine.OperatorError):
                    wait()

        def usage():
            for _ in range(4):  # Without the GIL, each frees one more link of a chain of owners.
                gc.collect()
            with open("/proc/self/statm") as file:
                pages = int(file.read().split()[1])
            return np.array([pages * os.sysconf("SC_PAGESIZE"), sys.getallocatedblocks()])

        for _ in range(5):
            batch()
        before = usage()
        for _ in range(100):
            batch()
        print(engine.stats()["pushed"], *(usage() - before))
    """)
    pushed, resident_bytes, objects = map(int, child.stdout.split())
    assert pushed > 1_000_000
    assert resident_bytes < 8_000_000  # The smallest allocation, leaked by each push, is 32 MB.
    assert objects < 2000
