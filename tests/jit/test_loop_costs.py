"""What the analyses conclude about the cost of a kernel's loops."""

import textwrap

import numpy as np
import pytest

from tests.jit.loading import load
from weftline import jit
from weftline.jit import tree
from weftline.jit import types as t
from weftline.jit.analysis.alignment import element_to_align
from weftline.jit.analysis.bounds import guards_of
from weftline.jit.analysis.parallel import plan_of
from weftline.jit.analysis.traffic import only_streams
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
        ("a[0, i] = b[0, i]", "a"),
        ("k = i + 1; a[0, k] += b[i, 0]", "a"),
        ("a[0, i] += b[0, i] * b[0, i]", "a"),
        ("a[0, i] = b[0, i - 1] + b[1, i + 1]", "a"),
        ("a[1, i] = b[1, i - 1] + b[0, i + 1] + b[2, i + 1]", "b"),
        ("a[i, 0] = 1", None),
        ("a[i, 0] = b[0, i] + b[1, i]", None),
        ("a[i, i] = 1", None),
        ("a[0, 2 * i] = 1", None),
        ("a[0, int(b[0, i])] = 1", None),
        ("if b[0, i]: a[0, i] = 1", None),
    ],
)
def test_a_loop_that_writes_a_row_aligns_that_or_what_it_reads_more(tmp_path, body, expected):
    loop = next(x for x in tree.walk(typed(tmp_path, body).body) if isinstance(x, tree.For))
    element = element_to_align(loop, {guard.subscript: guard.stride for guard in guards_of(loop)})
    assert (element and element.operands[0].operands[0].local.name) == expected


@jit.kernel
def add_neighbours(grid, out):
    for i in range(len(grid)):
        for j in range(grid.shape[1]):
            out[i, j] += grid[i - 1, j - 1] + grid[i, j - 1] + grid[i, j]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_a_stencil_visits_each_element_once_wherever_its_rows_start(dtype):
    grid = np.random.default_rng(0).integers(80, size=(64, 4001)).astype(dtype)
    out, left = np.zeros_like(grid), np.roll(grid, 1, axis=1)
    add_neighbours(grid, out)
    assert np.array_equal(out, np.roll(left, 1, axis=0) + left + grid)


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
