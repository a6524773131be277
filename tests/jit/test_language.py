"""Corners of the language that generated programs avoid, or seldom reach."""

import math

import numpy as np
import pytest

from tests.jit.loading import load
from weftline import jit

BITS = 64


def agree(kernel, *arguments):
    """Whether the kernel and the plain function leave the same result, type and arrays."""
    outcomes = []
    for function in (kernel, kernel.__wrapped__):
        copies = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
        outcomes.append(repr((function(*copies), copies)))
    return outcomes[0] == outcomes[1]


@jit.function
def note(log, value):
    log[0] = log[0] * 10 + value
    return value


def test_arithmetic_on_literals_and_globals_is_exact():
    @jit.kernel
    def limits(x, bits):
        best = 2**63 - 1
        for i in range(len(x)):
            best = min(best, x[i])
        masked = bits & ((1 << BITS) - 1)
        return best, masked, 2**63 - 1, -(2**63), 10**30 // 10**20, 2**64 % 7

    assert agree(limits, np.array([2**62 + 1]), np.uint64(2**64 - 3))


def test_a_variable_wraps_whether_or_not_its_value_is_known():
    @jit.kernel
    def double(given):
        known = 2**62
        return known * 2, given * 2, abs(known * 2), abs(given * 2)

    assert repr(double(2**62)) == repr((-(2**63),) * 4)


def test_a_hash_can_overflow_from_its_first_step():
    @jit.kernel
    def fnv(data):
        state = 0xCBF29CE484222325
        for i in range(len(data)):
            state = (state ^ data[i]) * 0x100000001B3
        return state

    assert fnv(np.frombuffer(b"a", np.uint8)) == 0xAF63DC4C8601EC8C


def test_a_first_value_need_not_suit_a_use_that_it_never_reaches():
    @jit.kernel
    def previous(out):
        last, slot = -1, 5
        for i in range(len(out)):
            if last >= 0:
                out[i] = last + (10, 20)[slot]
                out[0] = last
            last, slot = i, i % 2

    assert agree(previous, np.zeros(5, np.uint8))


def test_subscripts_are_evaluated_from_left_to_right_before_any_is_checked():
    @jit.kernel
    def order(log, m):
        return m[note(log, 1) : note(log, 3) : note(log, 2), note(log, 4)].size

    @jit.kernel
    def missing_row(log, m):
        return m[9, note(log, 1)]

    @jit.kernel
    def missing_row_and_zero_step(m, step):
        return m[9][::step].size

    log, m = np.zeros(1, int), np.zeros((5, 5))
    assert agree(order, log, m)
    with pytest.raises(IndexError):
        missing_row(log, m)
    assert log[0] == 1
    with pytest.raises(IndexError):
        missing_row_and_zero_step(m, 0)


def test_an_operand_is_evaluated_even_if_the_answer_is_known():
    @jit.kernel
    def known(log, m):
        return m[note(log, 1)].ndim, len((note(log, 2), 0)), note(log, 3) is None

    assert agree(known, np.zeros(1, int), np.zeros((2, 2)))


def test_shapes_and_types_can_be_compared():
    @jit.kernel
    def alike(x, y):
        same_kind = x.dtype == y.dtype, type(x[0, 0]) is np.float64
        return x.shape == y.shape, x.shape != (2, 3), x.shape == (2,), same_kind[0], same_kind[1]

    assert agree(alike, np.zeros((2, 3)), np.zeros((2, 3)))
    assert agree(alike, np.zeros((2, 4), np.float32), np.zeros((2, 3)))


def test_infinity_can_be_spelled_as_a_string():
    @jit.kernel
    def spelled():
        return float("inf"), np.float32("-inf"), float("nan")

    assert agree(spelled)


def test_a_false_assertion_ends_its_path():
    @jit.kernel
    def sign(x):
        if x != 0:
            return x // abs(x)
        assert not BITS, "zero"

    assert sign(-4) == -1
    with pytest.raises(AssertionError, match="zero"):
        sign(0)


def test_booleans_are_summed_as_numpy_sums_them():
    @jit.kernel
    def summary(x):
        some, every, count = False, True, 0
        for i in jit.prange(len(x)):
            some += x[i]
            every *= x[i]
            count += x[i]
        return some, every, count

    for flags in ([True, True], [True, False], [False] * 3, [True] * 2048):
        assert agree(summary, np.array(flags))


def test_a_helper_named_max_is_not_a_reduction():
    @jit.function
    def max(a, b):
        return a + b

    @jit.kernel
    def total(x):
        best = 0.0
        for i in jit.prange(len(x)):
            best = max(best, x[i])
        return best

    with pytest.raises(jit.CompileError, match="each iteration has its own"):
        total(np.ones(3))


def test_extremes_of_a_prange_pass_over_nan():
    @jit.kernel
    def bounds(x):
        low, high = math.inf, -math.inf
        for i in jit.prange(len(x)):
            low = min(x[i], low)
            high = max(high, x[i])
        return low, high

    x = np.arange(5000, dtype=np.float32)
    x[[0, 1024, -1]] = np.nan
    assert repr(bounds(x)) == repr((np.float32(1), np.float32(4998)))


def test_paths_that_meet_take_one_type():
    @jit.kernel
    def joined(flag, narrow, single, n):
        return (
            narrow if flag else 1,
            narrow if flag else 300,
            narrow if flag else n,
            single if flag else 0.5,
            single if flag else 0.1,
            narrow if flag else single,
            n if flag else 0.5,
        )

    results = joined(False, np.int8(1), np.float32(2), 1000)
    wanted = (np.int8(1), 300, 1000, np.float32(0.5), 0.1, np.float32(2), 0.5)
    assert repr(results) == repr(wanted)


def test_python_scalars_follow_numpy_where_python_would_raise():
    @jit.kernel
    def lenient(n, zero, narrow):
        return n // zero, n % zero, n / zero, math.sqrt(-n), n << -n, narrow + n, np.uint8(n)

    wanted = (0, 0, math.inf, math.nan, 0, np.uint8(45), np.uint8(44))
    assert repr(lenient(300, 0, np.uint8(1))) == repr(wanted)


def test_ranges_reach_the_ends_of_64_bits():
    @jit.kernel
    def walk(start, stop, step):
        count, last = 0, 0
        for i in range(start, stop, step):
            count, last = count + 1, i
        return count, last

    low, high = -(2**63), 2**63 - 1
    for bounds in [(low, high, high), (high, low, low), (high - 2, high, 1), (low + 2, low, -1)]:
        assert agree(walk, *bounds)


@pytest.mark.parametrize("form", ["i + k", "k - i", "3 * i + k", "k - 2 * i", "k"])
def test_a_split_loop_fails_at_the_same_iteration_as_python(tmp_path, form):
    source = f"""
        @jit.kernel
        def gather(x, out, k):
            for i in range(len(out)):
                out[i] = x[{form}]
    """
    gather = load(tmp_path, source).gather
    for length in (0, 1, 2, 37):
        x = np.arange(1, length + 1)
        for k in (*range(-40, 41), 2**62, -(2**62)):
            outcomes = []
            for function in (gather, gather.__wrapped__):
                out = np.zeros(60, int)
                try:
                    function(x, out, k)
                except IndexError as error:
                    outcomes.append(str(error))
                outcomes.append(out.tolist())
            assert outcomes[: len(outcomes) // 2] == outcomes[len(outcomes) // 2 :], (length, k)


def test_a_local_array_is_zero_in_each_iteration():
    @jit.kernel
    def tally(m, out):
        for i in jit.prange(m.shape[0]):
            counts = jit.local(4, np.int32)
            for j in range(m.shape[1]):
                counts[m[i, j]] += 1
            out[i] = counts[1]

    assert agree(tally, np.arange(30).reshape(3, 10) % 4, np.zeros(3))


def test_zero_dimensional_arrays_are_indexed_with_an_empty_tuple():
    @jit.kernel
    def bump(x):
        x[()] += 1
        return x[()], x.size, x.ndim

    assert agree(bump, np.array(2.5))
