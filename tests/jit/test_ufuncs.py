"""NumPy's functions on single numbers give NumPy's types and values."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from tests.jit.loading import load
from weftline import jit
from weftline.jit.infer import ufuncs

FLOATS = [np.nan, np.inf, -np.inf, -0.0, 0.5, -2.5, 3.5, 1e30]
INTEGERS = [0, 1, 3, 100, -7, -128]


def samples(dtype):
    return np.array(FLOATS if np.dtype(dtype).kind == "f" else INTEGERS).astype(dtype)


def numpys(ufunc, *operands):
    """With float32 for float16. None where NumPy has no such function."""
    try:
        with np.errstate(all="ignore"):
            result = ufunc(*operands)
            return ufunc(*operands, dtype=np.float32) if result.dtype == np.float16 else result
    except TypeError:
        return None


@pytest.mark.parametrize(
    "dtypes", ["f4 f4", "f8 f8", "i1 u1", "u8 u8", "i8 f4", "? ?"], ids=lambda x: x
)
def test_every_function_has_numpys_type_and_values(tmp_path, dtypes):
    pairs = itertools.product(*map(samples, dtypes.split()))
    a, b = map(np.array, zip(*pairs, strict=True))
    expected = {ufunc: numpys(ufunc, *(a, b)[: ufunc.nin]) for ufunc in ufuncs.RULES}
    expected = {ufunc: result for ufunc, result in expected.items() if result is not None}
    lines = ["@jit.kernel", "def kernel(a, b, values, is_typed):", "  for i in range(len(a)):"]
    for row, (ufunc, result) in enumerate(expected.items()):
        lines += [
            f"    v = np.{ufunc.__name__}({', '.join(['a[i]', 'b[i]'][: ufunc.nin])})",
            f"    values[{row}, i], is_typed[{row}] = v, type(v) == np.{result.dtype}",
        ]
    values, is_typed = np.zeros((len(expected), len(a))), np.zeros(len(expected), bool)
    load(tmp_path, "\n".join(lines)).kernel(a, b, values, is_typed)
    assert [ufunc for ufunc, typed in zip(expected, is_typed, strict=True) if not typed] == []
    for row, (ufunc, result) in zip(values, expected.items(), strict=True):
        tolerance = 4 * np.finfo(result.dtype).eps if result.dtype.kind == "f" else 0
        np.testing.assert_allclose(row, result.astype(float), tolerance, err_msg=ufunc.__name__)


def test_a_python_scalar_is_weak_as_an_argument_but_not_as_a_result():
    @jit.kernel
    def mixed(x, n, f):
        return np.maximum(x, f), np.sqrt(f) * x, np.abs(n), np.exp(n > 0), np.power(x, n)

    found = mixed(np.float32(1.5), -2, 4.0)
    assert [*map(type, found)] == [np.float32, np.float64, np.int64, np.float32, np.float32]
    assert found == pytest.approx((4, 3, 2, 1, 1 / 2.25))


def test_a_loop_of_them_vectorises():
    @jit.kernel
    def softplus(x, y):
        for i in range(len(x)):
            y[i] = np.maximum(x[i], 0) + np.log1p(np.exp(-np.abs(x[i]))) * np.sign(x[i])

    x = np.zeros(4, np.float32)
    assert re.search(r"store <\d+ x float>", softplus.inspect(x, x.copy()).llvm)


def test_the_manual_lists_exactly_these():
    page = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text()
    table = page.partition("| kind | `np` functions |")[2].partition("\n\n")[0]
    names = " ".join(re.findall("`(.*?)`", table)).split()
    assert {getattr(np, name) for name in names} == set(ufuncs.RULES)
