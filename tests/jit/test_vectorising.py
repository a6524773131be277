"""Checked and negative subscripts do not keep ordinary loops from vectorising.

Every x86-64 and AArch64 processor has vectors of four float32 or int32, so these use those.
"""

import re

import numpy as np
import pytest

from tests.jit.loading import load

MAPS = [
    "for i in range(len(x)): y[i] = x[i] * 2",
    "for i in range(len(x)): y[i] += x[i + k] * 2",
    "for i in range(len(x)): y[i] = x[i] * x[i - 1]",
    "for i in range(len(x)): y[i] = x[-i - 1] * 2",
    "for i in range(len(x)): j = i + k; y[j] = x[j - 1] * 2",
    "for i in range(len(x) - 1, -1, -1): y[i] = x[i] * 2",
    "for i in range(len(x)): y[i] = max(x[i], 0) * 2",
    "for i in range(len(x)): y[i] = twice(x[i])",
    "for i in range(len(x)): y[k * len(x) + i] = x[i] * 2",
    "for i in jit.prange(len(x)): y[i] = x[i] * 2",
    "for i in jit.prange(k, len(x)): y[i] = x[i - 1] * 2",
    "v = x[1:]\n for i in range(len(v)): y[i] = v[i] * 2",
    "for i in range(len(a)):\n  for j in range(a.shape[1]): b[i][j] = a[i][j] * 2",
    "for i in jit.prange(len(a)):\n  r = a[i]\n  for j in range(len(r)): b[i, j] = r[j] * 2",
    "for i in jit.prange(1, len(a) - 1):\n  for j in range(1, a.shape[1] - 1):\n"
    "   b[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])",
]
REDUCTIONS = [
    ("s += x[i]", "fadd"),
    ("s += x[i] * y[i - 1]", "fadd"),
    ("s = min(s, x[i])", "min"),
    ("s = max(s, abs(x[i]))", "max"),
    ("s += whole[i]", "add"),
    ("s = max(s, whole[i])", "max"),
]


def optimised(folder, body):
    source = "@jit.function\ndef twice(v): return v * 2\n"
    source += f"@jit.kernel\ndef kernel(x, y, a, b, whole, k):\n {body}"
    x, a = np.zeros(8, np.float32), np.zeros((8, 8), np.float32)
    return load(folder, source).kernel.inspect(x, x, a, a, x.astype(np.int32), 1).llvm


def has_vector(operation, text):
    return re.search(rf"= [^\n]*{operation}[^\n]*<(vscale x )?\d+ x (float|i32)>", text) is not None


@pytest.mark.parametrize("body", MAPS)
def test_a_loop_over_elements_vectorises(tmp_path, body):
    assert has_vector("f(mul|add)", optimised(tmp_path, body))


@pytest.mark.parametrize(("update", "operation"), REDUCTIONS)
def test_a_reduction_vectorises(tmp_path, update, operation):
    body = f"s = 0\n for i in jit.prange(len(x)): {update}\n return s"
    assert has_vector(operation, optimised(tmp_path, body))


def test_a_serial_float_sum_keeps_its_order(tmp_path):
    body = "s = 0\n for i in range(len(x)): s += x[i]\n return s"
    assert "reassoc" not in optimised(tmp_path, body)
