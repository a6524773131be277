"""Kernels that are pushed with arrays on a card run there, in order."""

import math

import numpy as np
import pytest

from tests.gpu.arrays import Driver
from weftline import jit
from weftline.engine import EngineError, OperatorError


@jit.kernel
def saxpy(a, x, y):
    for i in jit.prange(x.shape[0]):
        y[i] += a * x[i]


@jit.kernel
def total(x):
    result = 0.0
    for i in jit.prange(x.shape[0]):
        result += x[i]
    return result


@jit.kernel
def gather(x, indices, y):
    for i in jit.prange(y.shape[0]):
        y[i] = x[indices[i]]


@jit.kernel
def running_total(x):
    for i in range(1, x.shape[0]):
        x[i] += x[i - 1]
    return x[-1]


@jit.kernel
def mixture(x, y):
    for i in jit.prange(x.shape[0]):
        y[i] = math.exp(x[i]) + math.log(x[i]) + math.tanh(x[i]) + math.sqrt(x[i]) + x[i] ** 1.5


@pytest.fixture
def array(card):
    return Driver(card).array


@pytest.mark.parametrize("size", [1, 255, 256, 257, 100_000])
def test_a_loop_covers_its_range(engine, array, size):
    values = np.arange(size, dtype=np.float32)
    x, y = array(values), array(np.ones_like(values))
    engine.push(saxpy, args=(2.0, x, y))
    engine.wait(y)
    np.testing.assert_array_equal(y.read(), 2 * values + 1)


def test_the_naive_engine_launches_too(naive, array):
    x, y = array(np.ones(9)), array(np.ones(9))
    naive.push(saxpy, args=(2.0, x, y))
    assert list(y.read()) == [3] * 9


@pytest.mark.parametrize("size", [1, 1000, 100_000])
def test_a_reduction_gives_its_result(engine, array, size):
    assert engine.submit(total, args=[array(np.arange(float(size)))]).result() == sum(range(size))


def test_a_kernel_without_a_prange_runs_on_one_thread(engine, array):
    assert engine.submit(running_total, args=[array(np.arange(10))]).result() == 45


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mathematical_functions_need_no_library(engine, array, dtype):
    values = np.linspace(0.1, 9, 500, dtype=dtype)
    x, y = array(values), array(values)
    engine.push(mixture, args=(x, y))
    engine.wait(y)
    wanted = np.exp(values) + np.log(values) + np.tanh(values) + np.sqrt(values) + values**1.5
    np.testing.assert_allclose(y.read(), wanted, atol=1e-6, rtol=8 * np.finfo(dtype).eps)


def test_the_earliest_subscript_out_of_range_is_reported(engine, array):
    x, indices = array(np.arange(600.0)), np.arange(600)
    wild = np.where(indices < 300, indices, 70_000 + indices)
    with pytest.raises(IndexError, match="70300"):
        engine.submit(gather, args=[x, array(wild), array(np.zeros(600))]).result()
    for _ in range(4):  # Whichever stream reported it must have forgotten it.
        engine.submit(gather, args=[x, array(indices), array(np.zeros(600))]).result()


def test_a_chain_is_launched_without_waiting_for_the_card(engine, array, double):
    x, y = array(np.ones(64)), array(np.zeros(64))
    double.reset_counts()
    with double.hold("kernel"):
        for _ in range(20):
            engine.push(saxpy, args=(1.0, x, y))
        double.await_calls("cuLaunchKernel", 20)
        assert double.executed["kernel"] == 0
    engine.wait(y)
    assert double.calls["cuStreamSynchronize"] == 0
    assert list(y.read()) == [20] * 64


def test_a_dead_context_fails_the_operator(engine, array, double):
    x, y = array(np.ones(64)), array(np.zeros(64))
    double.kill_at_launch()
    engine.push(saxpy, args=(1.0, x, y))
    with pytest.raises(OperatorError) as caught:
        engine.wait(y)
    assert isinstance(caught.value.__cause__, EngineError)
    assert "CUDA_ERROR_LAUNCH_FAILED" in str(caught.value.__cause__)
