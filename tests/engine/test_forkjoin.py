"""L10: a parallel loop gives the serial result, and the serial fault, on any number of threads."""

import contextlib
import math

import numpy as np
import pytest

from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    Gate,
    as_native,
    at_every_size,
    in_thread,
    raised_by,
)
from tests.engine.machine_code import meet_in_one_loop, new_counter
from weftline import jit
from weftline.engine import Var, cpu, tuner

SIZES = [0, 1, 2, 7, 63, 64, 65, 1023, 1025, 8193, 100_003]


def tuning(choice):
    return contextlib.nullcontext() if choice == "auto" else tuner.force(choice)


@jit.kernel
def transform(x, y):
    for i in jit.prange(x.shape[0]):
        y[i] += math.exp(x[i] * 1e-6) * x[i] + math.tanh(x[i])


@jit.kernel
def summarise(x, out):
    total, low, high = out[0], out[1], out[2]
    for i in jit.prange(x.shape[0]):
        total += x[i]
        low = min(low, x[i])
        high = max(high, x[i])
    out[0], out[1], out[2] = total, low, high


@jit.kernel
def nested(x, out):
    for row in jit.prange(out.shape[0]):
        total = 0.0
        for i in jit.prange(x.shape[0]):
            total += x[i] * (row + 1)
        out[row] = total


@jit.kernel
def visit(hits, start, stop, step):
    for i in jit.prange(start, stop, step):
        hits[i] += 1


@jit.kernel
def gather(x, indices, out):
    for i in jit.prange(indices.shape[0]):
        out[i] = x[indices[i]]


def awkward(size, dtype):
    """Values of many magnitudes, whose sum shows any change in the order of additions."""
    rng = np.random.default_rng(size)
    return (rng.normal(size=size) * 10 ** rng.uniform(-3, 5, size)).astype(dtype)


@pytest.mark.parametrize("workers", [1, 2, 3, 4, 8], indirect=True)
@pytest.mark.parametrize("choice", ["serial", "parallel", "auto"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_are_bit_identical_to_a_direct_call(engine, choice, dtype):
    for size in SIZES:
        x = awkward(size, dtype)
        for kernel, length in [(transform, size), (summarise, 3), (nested, 5)]:
            expected, results = np.zeros(length, dtype), [np.zeros(length, dtype) for _ in range(3)]
            kernel(x, expected)
            with tuning(choice):
                for out in results:
                    engine.push(kernel, args=(x, out))
            engine.wait(*results, x, write=True, timeout=TIMEOUT)
            assert {out.tobytes() for out in results} == {expected.tobytes()}, (kernel, size)


def test_a_parallel_reduction_is_right(engine):
    x, out = awkward(100_003, np.float64), np.zeros(3)
    with tuner.force("parallel"):
        engine.push(summarise, args=(x, out))
    engine.wait(out, timeout=TIMEOUT)
    assert out.tolist() == [pytest.approx(math.fsum(x)), x.min(), x.max()]


@at_every_size
@pytest.mark.parametrize("bounds", [(0, 50_000, 1), (5, 40_001, 7), (49_999, 2, -3), (9, 3, 1)])
def test_each_iteration_runs_exactly_once(engine, bounds):
    hits, expected = np.zeros(50_000, np.int64), np.zeros(50_000, np.int64)
    expected[slice(*bounds)] = 10
    with tuner.force("parallel"):
        for _ in range(10):
            engine.push(visit, args=(hits, *bounds))
    engine.wait(hits, timeout=TIMEOUT)
    assert np.array_equal(hits, expected)


@at_every_size
def test_a_forced_launch_gets_every_worker(engine, workers):
    for _ in range(20):
        counter = new_counter()
        with tuner.force("parallel"):
            engine.push(meet_in_one_loop, args=(counter, workers))
        engine.waitall(TIMEOUT)
        assert counter[0] == workers


@at_every_size
def test_a_launch_ends_even_if_every_other_worker_is_busy(engine, workers):
    for _ in range(workers - 1):
        Blocker(engine, as_native)
    hits = np.zeros(50_000, np.int64)
    with tuner.force("parallel"):
        engine.push(visit, args=(hits, 0, len(hits), 1))
    engine.wait(hits, timeout=TIMEOUT)
    assert (hits == 1).all()


@at_every_size
@pytest.mark.parametrize("choice", ["parallel", "auto"])
def test_the_fault_reported_is_the_one_a_serial_run_meets(engine, choice):
    size = 200_000
    x = np.ones(10)
    for first in (0, 1, size // 8 - 1, size // 2 - 1, size // 2, size - 1):
        # Every later iteration is bad too, so helpers meet their faults sooner.
        indices, out = np.arange(size) + 10, np.zeros(size)
        indices[:first] = 0
        with pytest.raises(IndexError, match=str(first + 10)) as serial:
            gather(x, indices, np.zeros(size))
        with tuning(choice):
            engine.push(gather, args=(x, indices, out))
        error = raised_by(engine.waitall)
        assert (repr(error.__cause__), error.others) == (repr(serial.value), [])
        assert out[:first].all()


@at_every_size
def test_many_launches_at_once_do_not_mix(engine):
    v, inputs = Var(), [awkward(20_000 + number, np.float64) for number in range(48)]
    results = [np.zeros(3) for _ in inputs]

    def launch(numbers):
        with tuner.force("parallel"):
            for at in numbers:
                engine.push(summarise, [v], args=(inputs[at], results[at]), device=cpu(at % 2))

    gate = Gate(engine, writes=[v])
    engine.push(launch, args=[range(0, 48, 3)])
    for thread in [in_thread(launch, range(start, 48, 3)) for start in (1, 2)]:
        thread.result(TIMEOUT)
    gate.open()
    engine.waitall(TIMEOUT)
    for x, result in zip(inputs, results, strict=True):
        expected = np.zeros(3)
        summarise(x, expected)
        assert result.tobytes() == expected.tobytes()


@at_every_size
def test_a_row_of_long_launches_of_one_kernel_runs_each_iteration_once(engine):
    x, start = np.linspace(0, 1, 400_000), Var()
    expected, *outputs = (np.zeros_like(x) for _ in range(13))
    transform(x, expected)
    gate = Gate(engine, writes=[start])
    for y in outputs:
        engine.push(transform, reads=[start], args=(x, y))
    gate.open()
    engine.waitall(TIMEOUT)
    assert all(np.array_equal(y, expected) for y in outputs)
