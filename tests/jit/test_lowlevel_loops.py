"""What a library of kernels needs: loop hints, checked indices and fixed kernels."""

from __future__ import annotations

import re

import numpy as np
import pytest

from tests.jit.loading import load
from tests.jit.test_vectorising import has_vector
from weftline import jit
from weftline.engine import Engine, tuner
from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.analysis.parallel import plan_of
from weftline.jit.infer.program import Program
from weftline.jit.infer.statements import type_function
from weftline.jit.lowlevel import checked_index, costs, fixed_kernel, independent
from weftline.jit.vocabulary import uncached

IMPORTS = (
    "from weftline.jit.lowlevel import Pointer, cast, checked_index, costs, f32, independent\n"
)
COMPARES_ADDRESSES = re.compile(r"vector\.memcheck|diff\.check|found\.conflict")


def kernel_of(folder, body):
    return load(folder, f"{IMPORTS}@jit.kernel\ndef kernel(x, y):\n {body}").kernel


@jit.kernel
def double(x, y):
    for i in independent(len(x)):
        y[i] = x[i] * 2


@pytest.mark.parametrize("length", [0, 1, 7, 64, 1001])
def test_an_independent_loop_gives_what_a_range_gives_even_in_place(length):
    x, y = np.arange(length, dtype="float32"), np.zeros(length + 1, "float32")
    double(x, y)
    double(x, x)
    assert [*y] == [*x, 0] == [*range(0, 2 * length, 2), 0]


def test_an_independent_loop_still_checks_its_subscripts():
    with pytest.raises(IndexError, match="index 99 is out of bounds"):
        double(np.zeros(100, "float32"), np.zeros(99, "float32"))


def test_an_independent_loop_vectorises_without_comparing_addresses(tmp_path):
    body = "p, q = cast(Pointer[f32], x), cast(Pointer[f32], y)\n for i in {}: q[i] = p[i] * 2"
    hinted, plain = (
        kernel_of(tmp_path, body.format(loop)).inspect(0, 0).llvm
        for loop in ("independent(x % 999)", "range(x % 999)")
    )
    assert has_vector("f(mul|add)", hinted)
    assert not COMPARES_ADDRESSES.search(hinted) and COMPARES_ADDRESSES.search(plain)


@pytest.mark.parametrize("vectors", [1, 2, 16])
def test_the_number_of_vectors_at_a_step_changes_no_result(tmp_path, vectors):
    x, y = np.arange(1001, dtype="float32"), np.zeros(1001, "float32")
    kernel_of(tmp_path, f"for i in independent(len(x), {vectors}): y[i] = x[i] * 2")(x, y)
    assert (y == 2 * x).all()


def test_the_promise_covers_neither_an_enclosing_loop_nor_an_inner_one():
    @jit.kernel
    def accumulate(a, b):
        for i in range(1, len(a)):
            for j in independent(a.shape[1]):
                a[i, j] += a[i - 1, j]
        for i in independent(len(b)):
            for j in range(1, b.shape[1]):
                b[i, j] += b[i, j - 1]

    a, b = np.ones((50, 70), "int32"), np.ones((50, 70), "int32")
    accumulate(a, b)
    assert (a == np.ones_like(a).cumsum(0)).all() and (b == np.ones_like(b).cumsum(1)).all()


def test_an_independent_loop_may_carry_scalars_and_end_early():
    @jit.kernel
    def total_before_negative(x):
        total = 0
        for i in independent(len(x)):
            if x[i] < 0:
                break
            total += x[i]
        else:
            total = -total
        return total

    assert total_before_negative(np.array([*[1] * 40, -1, 1])) == 40
    assert total_before_negative(np.ones(40, int)) == -40


def test_a_stated_cost_makes_a_loop_predictable(tmp_path):
    def plan(statement):
        body = f"n = len(y)\n for i in jit.prange(len(x)):\n  {statement}\n  while x[i]: x[i] -= 1"
        source, array = kernel_of(tmp_path, body)._source, t.Array(t.FLOAT64, 1, True)
        typed = Program(type_function).specialise(source, [array] * 2)
        return plan_of(next(x for x in tree.walk(typed.body) if isinstance(x, tree.For)))

    assert not plan("pass").is_predictable
    assert plan("costs(3 * n + 1)").is_predictable


def test_the_tuner_counts_work_in_the_stated_cost():
    @jit.kernel
    def with_stated_cost(x, weight):
        for i in jit.prange(len(x)):
            costs(weight)
            x[i] += 1

    x = np.zeros(100)
    with Engine(workers=2) as engine:
        for weight in (10, 10_000):
            engine.push(with_stated_cost, args=(x, weight))
    rows = [row for row in tuner.report()["loops"] if row["kernel"].endswith("with_stated_cost")]
    assert [row["work"] for row in rows] == pytest.approx([1000, 1_000_000], rel=0.25)
    assert (x == 2).all()


@pytest.mark.parametrize("weight", [0, -5, 2**62])
def test_no_stated_cost_changes_the_result(weight):
    @jit.kernel
    def count(x, weight):
        for i in jit.prange(len(x)):
            costs(weight)
            x[i] += 1

    x = np.zeros(1000)
    with Engine(workers=2) as engine:
        for _ in range(20):
            engine.push(count, args=(x, weight))
    assert (x == 20).all()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("for i in jit.prange(len(x)): costs(x[i])", "set before the loop"),
        ("for i in jit.prange(len(x)): costs(x)", "expected a number"),
        ("for i in independent(3, len(x)): pass", "the number of vectors"),
        ("for i in independent(3, 17): pass", "up to 16 vectors"),
        ("for i in independent(0, 3, 1): pass", "takes a count"),
        ("r = independent(3)", "can only be looped over"),
        ("return checked_index(0, 3, len(x))", "the axis"),
        ("return checked_index(x[0], 3, 0)", "integer"),
    ],
)
def test_misuse_does_not_compile(tmp_path, body, reason):
    with pytest.raises(jit.CompileError, match=reason):
        kernel_of(tmp_path, body)(np.zeros(3), np.zeros(3))


@jit.kernel
def wrapped(index, extent):
    return checked_index(index, extent, 2)


def test_a_checked_index_wraps_when_negative():
    assert [wrapped(index, 3) for index in range(-3, 3)] == [0, 1, 2, 0, 1, 2]
    assert (wrapped(np.int8(-1), 1000), wrapped(np.uint8(255), 1000)) == (999, 255)


@pytest.mark.parametrize(
    ("index", "extent"), [(3, 3), (-4, 3), (0, 0), (-(2**63), 3), (np.uint64(2**64 - 1), 3)]
)
def test_a_checked_index_out_of_range_raises_as_an_array_does(index, extent):
    with pytest.raises(IndexError, match=f"is out of bounds for axis 2 with size {extent}"):
        wrapped(index, extent)


def test_a_fixed_kernel_reads_its_closure_and_helpers_once():
    @jit.function
    def helper():
        return 10

    def total():
        return number + helper()

    number, fixed, checked = 1, fixed_kernel(total), jit.kernel(total)
    assert (fixed(), checked()) == (11, 11)
    number, helper = 2, jit.function(helper_of_20)  # noqa: F811
    assert (fixed(), checked()) == (11, 22)
    assert fixed_kernel(total)() == 22


def helper_of_20():
    return 20


@jit.function
def halve(x):
    return x * 0.5


@jit.function
def polynomial(x):
    return ((x * 3 + 2) * x + 1) * x


@pytest.mark.parametrize(
    ("loop", "body", "bits"),
    [(uncached, halve, "256"), (uncached, polynomial, "512"), (independent, halve, "512")],
)
def test_only_an_uncached_loop_that_does_little_prefers_narrow_vectors(loop, body, bits):
    @jit.kernel
    def kernel(x, y):
        for i in loop(len(x)):
            y[i] = body(x[i])

    x, y = np.arange(99.0), np.zeros(99)
    kernel(x, y)
    assert [*y] == [body.__wrapped__(each) for each in x]
    assert {*re.findall(r'"prefer-vector-width"="(\d+)"', kernel.inspect(x, y).llvm)} == {bits}
