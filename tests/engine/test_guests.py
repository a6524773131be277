"""A waiting caller may help with a parallel loop, but only with one that is known to be short."""

import ctypes
import platform
import threading

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, at_every_size, in_thread, raised_by
from weftline import jit
from weftline.engine import tuner
from weftline.jit.lowlevel import extern, u64

LAUNCHES = 300


@extern
def pthread_self() -> u64: ...


@jit.kernel
def count(hits):
    for i in jit.prange(len(hits)):
        hits[i] += 1


@jit.kernel
def note_threads(threads):
    for i in jit.prange(len(threads)):
        threads[i] = pthread_self()


@jit.kernel
def gather(values, indices, out):
    for i in jit.prange(len(out)):
        out[i] = values[indices[i]]


@at_every_size
@pytest.mark.parametrize("callers", [1, 3])
def test_each_iteration_runs_once_while_callers_come_and_go(engine, callers):
    def launch_and_wait():
        hits = np.zeros(100_003, np.int32)
        with tuner.force("parallel"):
            for _ in range(LAUNCHES):
                engine.push(count, args=(hits,))
                engine.wait(hits, timeout=TIMEOUT)
        return set(hits)

    threads = [in_thread(launch_and_wait) for _ in range(callers)]
    assert [thread.result(TIMEOUT) for thread in threads] == [{LAUNCHES}] * callers


def test_a_loop_that_calls_c_never_runs_on_the_caller(engine):
    threads = np.zeros(20_000, np.uint64)
    with tuner.force("parallel"):
        for _ in range(LAUNCHES):
            engine.push(note_threads, args=(threads,))
            engine.wait(threads, timeout=TIMEOUT)
            assert threads.all() and threading.get_ident() not in threads


def test_the_first_fault_is_reported_whoever_met_it_and_whichever_way_the_loop_went(engine):
    good, out = np.zeros(100_000, np.int64), np.zeros(100_000)
    bad = good.copy()
    bad[[60_000, 70_000, 99_999]] = 7, 8, 9
    with tuner.force("parallel"):
        for launches in range(20):
            for _ in range(1 + launches % 2):
                engine.push(gather, args=(np.ones(1), good, out))
                engine.wait(out, timeout=TIMEOUT)
            engine.push(gather, args=(np.ones(1), bad, out))
            assert "index 7 is out of bounds" in str(raised_by(engine.wait, out))


@jit.kernel
def third(x, out):
    for i in jit.prange(len(out)):
        out[i] = x[i] / 3.0


def test_the_callers_rounding_mode_neither_reaches_a_kernel_nor_is_lost(engine):
    upward = {"x86_64": 0x800}.get(platform.machine(), 0x400000)
    x, out = np.random.default_rng(0).random(200_000), np.zeros(200_000)
    expected, libm = x / 3, ctypes.pythonapi
    engine.push(third, args=(x, out))  # Starts the workers, which keep this rounding mode.
    libm.fesetround(upward)
    try:
        for _ in range(LAUNCHES):
            engine.push(third, args=(x, out))
            engine.wait(out, timeout=TIMEOUT)
            assert np.array_equal(out, expected) and libm.fegetround() == upward
    finally:
        libm.fesetround(0)
