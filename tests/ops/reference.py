"""`check`: the one comparison of a call of `ops` with the same call of NumPy."""

import contextlib
import warnings

import numpy as np

from tests.ops.operands import Held
from weftline import engine, ops

_ERRORS = (TypeError, ValueError, IndexError, OverflowError)


def numpy_dot(a, b):
    """`np.dot`, without the case that NumPy 2.6 deprecates: a `b` of more than two axes."""
    if np.ndim(a) and np.ndim(b) > 2:
        return np.tensordot(a, b, axes=(-1, -2))
    return np.dot(a, b)


def same_bits(got, expected, exact=None):
    """Any NaN is as good as another."""
    same_numbers(got, expected)
    if got.dtype.kind == "f":
        wrong = (np.signbit(got) != np.signbit(expected)) & ~np.isnan(expected)
        assert not wrong.any(), f"zeros have the wrong sign at {np.argwhere(wrong)[:5].tolist()}"


def same_numbers(got, expected, exact=None):
    """For operators that may give either zero."""
    if not np.array_equal(got, expected, equal_nan=got.dtype.kind == "f"):
        np.testing.assert_array_equal(got, expected)


def within_4_ulp(got, expected, exact):
    if got.dtype.kind != "f":
        return same_bits(got, expected)
    precise = exact()
    rounded = precise.astype(got.dtype)
    is_near = abs(got - precise) <= 4 * abs(np.spacing(np.nextafter(rounded, 0)))
    same_numbers(np.where(is_near, rounded, got), rounded)


def nearly_equal(got, expected, exact):
    """For sums, whose order differs. NumPy's own drift along an outer axis, so are no measure."""
    if got.dtype.kind != "f":
        return same_bits(got, expected)
    tolerance = 64 * np.finfo(got.dtype).eps
    np.testing.assert_allclose(got, exact().astype(got.dtype), tolerance, tolerance)


def check(ours, theirs, *args, compare=same_bits, **kwargs):
    """Both calls give the same shape, dtype and values, or raise the same kind of error.

    `Held` arguments are made afresh for each. None of them but `out` may change. Gives NumPy's
    result, or None.
    """
    try:
        with _quietly():
            return _check(ours, theirs, args, kwargs, compare)
    except Exception as error:
        with contextlib.suppress(engine.OperatorError):
            ops.waitall()
        error.add_note(f"in {getattr(ours, '__name__', ours)}(*{args}, **{kwargs})")
        raise


def expected_of(theirs, *args, **kwargs):
    """NumPy's result, or None if it refuses the call."""
    with _quietly(), contextlib.suppress(*_ERRORS):
        return _by_numpy(theirs, args, kwargs)
    return None


def assert_holds(array, expected):
    expected = np.asarray(expected)
    assert array.shape == expected.shape
    same_numbers(array.asnumpy(), expected)


def _check(ours, theirs, args, kwargs, compare):
    made = []

    def make(held):
        made.append((held, held.make()))
        return made[-1][1]

    our_args, our_kwargs = _replaced(args, make), _replaced(kwargs, make)
    try:
        expected = _by_numpy(theirs, args, kwargs)
    except _ERRORS as refusal:
        _check_refusal(lambda: ours(*our_args, **our_kwargs), refusal)
        return None
    for _ in range(1 if "out" in kwargs else 2):  # A repeated call finds its runner by itself.
        result = ours(*our_args, **our_kwargs)
        assert type(result) is ops.NDArray
        assert result is our_kwargs.get("out", result)
        got = result.asnumpy()
        assert (result.shape, result.dtype.name) == (expected.shape, expected.dtype.name)
        assert (got.shape, got.dtype) == (result.shape, result.dtype)
        compare(got.astype(expected.dtype), expected, lambda: _precisely(theirs, args, kwargs))
    for held, operand in made:
        if held is not kwargs.get("out"):
            same_bits(np.asarray(operand, held.values.dtype), held.values)
    return expected


def _check_refusal(call, refusal):
    kinds = tuple(kind for kind in _ERRORS if isinstance(refusal, kind))
    try:
        call().wait_to_read()
    except engine.OperatorError as failure:
        assert isinstance(failure.__cause__, kinds), f"NumPy raises {refusal!r}"
    except _ERRORS as error:
        assert isinstance(error, kinds), f"NumPy raises {refusal!r}"
    else:
        raise AssertionError(f"nothing was raised, but NumPy raises {refusal!r}")


def _by_numpy(theirs, args, kwargs, dtype_for=lambda dtype: dtype):
    def copy(held):
        return held.values.astype(dtype_for(held.values.dtype), "C")

    result = np.asarray(theirs(*_replaced(args, copy), **_replaced(kwargs, copy)))
    assert result.dtype != np.float16, "the reference must stand float32 in for float16"
    return result


def _precisely(theirs, args, kwargs):
    """With the operands rounded to the result's type, and then as little rounding as can be."""
    kwargs = {name: value for name, value in kwargs.items() if name != "out"}
    dtype = _by_numpy(theirs, args, kwargs).dtype
    kwargs.pop("dtype", None)

    def widen(value):
        values = value.values if isinstance(value, Held) else value
        is_operand = isinstance(values, np.ndarray | np.generic) or hasattr(theirs, "nin")
        return np.asarray(values).astype(dtype).astype(np.longdouble) if is_operand else value

    return np.asarray(theirs(*map(widen, args), **kwargs))


def _replaced(value, replace):
    if isinstance(value, Held):
        return replace(value)
    if isinstance(value, dict):
        return {name: _replaced(each, replace) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_replaced(each, replace) for each in value)
    return value


@contextlib.contextmanager
def _quietly():
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        yield
