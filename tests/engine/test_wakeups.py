"""Work that can only finish if no wake-up is lost, and native work that needs no GIL."""

import random
import threading
import time

import numpy as np
import pytest

from tests.engine import machine_code
from tests.engine.harness import TIMEOUT, Gate, at_every_size, counts, in_thread, nothing
from tests.engine.machine_code import increment, meet, meet_holding_the_gil, new_counter
from weftline.engine import Native, Var, cpu, tuner

pytestmark = at_every_size


def dawdle(rng):
    """Spread pushes over the moments at which an idle worker searches, gives up and sleeps."""
    until = time.perf_counter() + rng.uniform(0, 150e-6)
    while time.perf_counter() < until:
        pass


@pytest.mark.parametrize("kind", ["callable", "kernel"])
def test_each_lone_push_wakes_a_worker_and_each_end_wakes_the_waiter(engine, kind):
    x, rng = new_counter(), random.Random(0)
    fn = increment if kind == "kernel" else lambda x: np.add(x, 1, out=x)
    for number in range(1, 201):
        dawdle(rng)
        engine.push(fn, args=[x])
        if number % 2:
            engine.wait(x, timeout=TIMEOUT)
        else:
            engine.waitall(TIMEOUT)
        assert x[0] == number


@pytest.mark.parametrize("released_together", [False, True])
def test_a_burst_of_kernels_wakes_every_worker(engine, workers, released_together):
    v, rng = Var(), random.Random(1)
    for _ in range(30):
        counter = new_counter()
        dawdle(rng)
        if released_together:
            engine.push(increment, writes=[v], args=[new_counter()])
        for _ in range(workers):
            engine.push(meet, reads=[v], args=(counter, workers), infer=False)
        engine.waitall(TIMEOUT)
        assert counter[0] == workers


def test_a_burst_of_callables_wakes_every_worker(engine, workers):
    barrier, rng = threading.Barrier(workers + 1, timeout=TIMEOUT), random.Random(2)
    for _ in range(30):
        dawdle(rng)
        for _ in range(workers):
            engine.push(barrier.wait)
        barrier.wait()  # No engine wait, which could cover for a lost wake-up.
    engine.waitall(TIMEOUT)
    assert counts(engine) == (30 * workers, 0, 0)


def test_a_chain_that_hops_between_queues_needs_no_waiter(engine):
    x, ended = new_counter(), threading.Event()
    gate = Gate(engine, writes=[x])
    for number in range(300):
        engine.push(increment, args=[x], device=cpu(number % 2))
        engine.push(nothing, writes=[x], lane="copy")
    engine.push(ended.set, reads=[x])
    gate.open()
    assert ended.wait(TIMEOUT)
    assert x[0] == 300


def test_many_threads_push_and_wait_at_once(engine):
    def count_up(use_waitall):
        x = new_counter()
        for number in range(1, 101):
            engine.push(increment, args=[x])
            engine.waitall(TIMEOUT) if use_waitall else engine.wait(x, timeout=TIMEOUT)
            assert x[0] == number

    for thread in [in_thread(count_up, number % 2) for number in range(4)]:
        thread.result(TIMEOUT)
    assert counts(engine) == (400, 0, 0)


def test_native_work_goes_on_while_a_python_thread_holds_the_gil(engine):
    counter, x, y, v = new_counter(), np.zeros(4096, np.int64), np.zeros(4096, np.int64), Var()
    engine.push(meet, writes=[v, x], args=(counter, 2), infer=False)
    add_one = Native(machine_code.ADD_ONE, x.ctypes.data)
    with tuner.force("parallel"):
        for number in range(100):
            engine.push(increment, args=[x], device=cpu(number % 2))
            engine.push(add_one, writes=[x], lane="copy")
            engine.push(machine_code.copy.bind(x, y))
    engine.push(meet, reads=[y], args=(counter, 3), infer=False)
    # This releases the first kernel, and returns when the last one has run.
    assert meet_holding_the_gil(counter.ctypes.data, 3)
    assert (y[0], y[-1]) == (200, 100)
