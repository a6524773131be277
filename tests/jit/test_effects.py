"""A kernel's body says which of its arrays it reads and which it writes."""

import textwrap

import numpy as np
import pytest

from tests.jit.loading import load
from weftline.jit import types as t
from weftline.jit.pipeline import lower_kernel

HELPERS = """
@jit.function
def copy(source, target):
    target[0, 0] = source[0, 0]
@jit.function
def tail(v):
    return v[1:]
@jit.function
def swap(pair):
    return pair[1], pair[0]
@jit.function
def either(flag, x, y):
    if flag:
        return x
    return y
@jit.kernel
def kernel(a, b, c, n):
"""

CASES = [
    ("pass", "", ""),
    ("return a.shape[0] + b.size + len(c[0])", "", ""),
    ("a[0, 0] = b[0, 0]", "b", "a"),
    ("a[0, 0] += 1", "a", "a"),
    ("a[int(b[0, 0]), 0] = 1", "b", "a"),
    ("row = a[0]; row[1:][::2][0] = b[:, 1][0]", "b", "a"),
    ("a[0, 0], b[0, 0] = c[0, 0], 1", "c", "ab"),
    ("for a[0, 0] in range(int(b[0, 0])): pass", "b", "a"),
    ("while a[0, 0] > 0: assert b[0, 0]", "ab", ""),
    ("copy(a, b)", "a", "b"),
    ("copy(target=a, source=b); copy(b, c)", "b", "ac"),
    ("copy(tail(a), tail(tail(c)))", "a", "c"),
    ("either(n, a, b)[0, 0] = 1", "", "ab"),
    ("(a if n else b)[0, 0] = c[0, 0]", "c", "ab"),
    ("v = a\nif n: v = b\nv[0, 0] = 1", "", "ab"),
    ("if a.ndim == 3: a[0, 0] = 1\nelse: b[0, 0] = 1", "", "b"),
    ("pair = a, b; pair[0][0, 0] = pair[1][0, 0]", "b", "a"),
    ("x, y = swap((a, b)); x[0, 0] = y[0, 0]", "a", "b"),
    ("p = (a, (b, c)) if n else (a, (c, c)); p[1][1][0, 0] = p[0][0, 0]", "a", "c"),
    ("row = a[0]; s = row[0]; row = b[0]; row[0] = s", "a", "b"),
    ("v = a\nif n:\n    v = b\n    return\nv[0, 0] = 1", "", "a"),
    ("x, y, z = a, b, c\nfor i in range(n):\n    x[0, 0] = 1\n    x, y, z = y, z, x", "", "abc"),
    ("v = a\nwhile v[0, 0]: v = b", "ab", ""),
    ("v = a\nfor i in range(n):\n    v = b\n    if i: break\n    v = a\nv[0, 0] = 1", "", "ab"),
    ("v = a\nfor i in range(n):\n  v[0, 0] = 1\n  v = b\n  if i: continue\n  v = a", "", "ab"),
    ("for i in range(n): pass\nelse: a[0, 0] = 1", "", "a"),
    ("s = 0.0\nfor i in jit.prange(n):\n    s += a[i, 0]\n    b[i][0] = 1", "a", "b"),
    ("scratch = jit.local((2, 2)); copy(a, scratch); copy(tail(scratch), b)", "a", "b"),
    ("if a.ndim == 2: raise ValueError\nb[0, 0] = a[0, 0, 0]", "", "b"),
    ("assert a.ndim == 3\nrow = c[0]; end = row[1:]; end[0] += a[0, 0, 0]", "", "c"),
    ("if a.ndim == 2: raise ValueError\nelse: copy(a, target=b[1:])", "", "b"),
]


def kernel_with(folder, body):
    return load(folder, HELPERS + textwrap.indent(body, "    ")).kernel


@pytest.mark.parametrize(("body", "reads", "writes"), CASES)
def test_reads_and_writes_are_traced_to_the_arguments(tmp_path, body, reads, writes):
    types = [*[t.Array(t.FLOAT64, 2, dense=True)] * 3, t.PY_INT]
    effects = lower_kernel("entry", kernel_with(tmp_path, body)._source, types).effects
    assert effects.reads == set(map("abc".index, reads))
    assert effects.writes == set(map("abc".index, writes))


def test_an_input_may_be_read_only_although_its_name_is_reused_for_an_output(tmp_path):
    kernel = kernel_with(tmp_path, "row = a[0]; s = row[0]; row = b[0]; row[0] = s")
    frozen, out = np.broadcast_to(7.0, (2, 2)), np.zeros((2, 2))
    kernel(frozen, out, frozen, 0)
    assert out[0, 0] == 7
    with pytest.raises(ValueError, match="read-only"):
        kernel(out, frozen, out, 0)
