"""What the analyses conclude about the cost of a kernel's loops."""

import textwrap

import numpy as np
import pytest

from tests.jit.loading import load
from weftline import jit
from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.analysis.bounds import guards_of
from weftline.jit.analysis.parallel import plan_of
from weftline.jit.analysis.traffic import dense_output, only_streams
from weftline.jit.infer.program import Program
from weftline.jit.infer.statements import type_function

SOURCE = """
@jit.function
def twice(x):
    return 2 * x
@jit.function
def halvings(x):
    while x > 1:
        x /= 2
    return x
@jit.kernel
def kernel(a, b):
    for i in jit.prange(len(a)):
"""


def typed(folder, body):
    kernel = load(folder, SOURCE + textwrap.indent(body, " " * 8)).kernel
    return Program(type_function).specialise(kernel._source, [t.Array(t.FLOAT64, 2, True)] * 2)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[i, 0] = twice(math.exp(b[i, 0]))", True),
        ("m = a.shape[1]\nfor j in range(i, m): a[i, j] = 1", True),
        ("for j in range(int(b[i, 0])): a[i, 0] += 1", False),
        ("if i:\n    while b[i, 0]: pass", False),
        ("if b[i, 0]:\n    for j in range(len(a)): a[i, j] = 1", False),
        ("for j in range(len(a)):\n    if b[i, j]: break", False),
        ("a[i, 0] = halvings(b[i, 0])", False),
    ],
)
def test_a_loop_is_predictable_unless_data_decides_how_long_it_runs(tmp_path, body, expected):
    loop = next(x for x in tree.walk(typed(tmp_path, body).body) if isinstance(x, tree.For))
    assert plan_of(loop).is_predictable == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[i, 0] += 2.0 * b[i, 0]", True),
        ("for j in range(1, len(a)): a[i, j] = (b[i, j - 1] + b[i - 1, j]) / 2", True),
        ("x = b[i, 0]; a[i, 0] = ((x + 1) * x + 2) * x", False),
        ("a[i, 0] = math.exp(b[i, 0])", False),
    ],
)
def test_a_kernel_only_streams_if_it_does_little_with_each_element(tmp_path, body, expected):
    assert only_streams(typed(tmp_path, body)) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a[0, i] = b[0, i]", True),
        ("k = i + 1; a[0, k] += b[i, 0]", True),
        ("a[i, 0] = 1", False),
        ("a[i, i] = 1", False),
        ("a[0, 2 * i] = 1", False),
        ("a[0, int(b[0, i])] = 1", False),
        ("if b[0, i]: a[0, i] = 1", False),
    ],
)
def test_only_an_output_that_is_written_element_by_element_is_aligned(tmp_path, body, expected):
    loop = next(x for x in tree.walk(typed(tmp_path, body).body) if isinstance(x, tree.For))
    strides = {guard.subscript: guard.stride for guard in guards_of(loop)}
    assert (dense_output(loop, strides) is not None) == expected


@jit.kernel
def add_shifted(x, y, shift):
    for i in range(len(x)):
        y[i + shift] += x[i]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("start", [0, 1, 4, 16, 61])
def test_a_long_loop_visits_each_element_once_wherever_its_output_starts(dtype, start):
    x, memory = (np.arange(9000) % 100).astype(dtype), np.zeros(100_000, np.uint8)
    y = memory[start : start + x.nbytes].view(dtype)
    add_shifted(x, y, 0)
    add_shifted(x, y, -4500)
    assert np.array_equal(y, x + np.roll(x, -4500))
    y[:] = 0
    with pytest.raises(IndexError):
        add_shifted(x, y, 3)
    assert np.array_equal(y, np.append([0, 0, 0], x[:-3]))
