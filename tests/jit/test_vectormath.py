"""`math.exp`, `math.log` and `math.tanh` in kernels: accuracy, special values and vector code."""

import functools
import importlib.util
import math
import re

import numpy as np
import pytest

from weftline import jit
from weftline.jit import vectormath

MAX_ULP = 3
SAMPLES = 100_000  # Of each kind.

every_function = pytest.mark.parametrize("name", ["exp", "log", "tanh"])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["native", "unfused"])
def apply(request):
    """Runs a function over an array, as this processor does or as one without FMA would."""

    def run(name, x):
        out = np.empty_like(x)
        loop(name, x.itemsize, request.param)(x, out)
        return out

    return run


@jit.function
def multiply_then_add(a, b, c):
    return a * b + c


@functools.cache
def loop(name, itemsize, unfused):
    function = getattr(math, name)
    if unfused:
        module = importlib.util.module_from_spec(vectormath.__spec__)
        vectormath.__spec__.loader.exec_module(module)
        module.multiply_add = multiply_then_add
        function = getattr(module, f"{name}{8 * itemsize}")

    @jit.kernel
    def elementwise(x, out):
        for i in range(len(x)):
            out[i] = function(x[i])

    return elementwise


def bits(x):
    return x.view(f"u{x.itemsize}")


def neighbours(centres, dtype, reach):
    """The values within `reach` steps of each centre."""
    signed = f"i{np.dtype(dtype).itemsize}"
    steps = np.arange(-reach, reach + 1, dtype=signed)
    return (np.array(centres, dtype).view(signed)[:, None] + steps).ravel().view(dtype)


def sample(name, dtype, count=SAMPLES):
    """Any bit pattern, subnormals, the busy ranges, and the points where the reduction steps."""
    random, info, ln2 = np.random.default_rng(0), np.finfo(dtype), math.log(2)
    limit = 1 - math.log(info.smallest_subnormal)
    spans, steps = {
        "exp": ([(-limit, limit), (-3, 3)], np.arange(-limit // ln2, limit // ln2) * ln2),
        "log": ([(0, 16), (0.5, 2)], 2 ** np.arange(-20, 20, 0.5)),
        "tanh": ([(-25, 25), (-1, 1)], np.arange(1, 130) * ln2 / 4),
    }[name]
    patterns = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    subnormals = (bits(patterns[: count // 10]) >> (info.nexp + 1)).view(dtype)
    subnormals = (bits(subnormals) >> bits(subnormals) % info.nmant).view(dtype)
    uniform = [random.uniform(*span, count).astype(dtype) for span in spans]
    return np.concatenate([patterns, subnormals, *uniform, neighbours(steps, dtype, 8)])


def ulp_errors(name, x, got):
    """Errors in units of the true value's last place. Zero, infinity and NaN must agree."""
    wide = np.float64 if x.dtype == np.float32 else np.longdouble
    info = np.finfo(x.dtype)
    if np.finfo(wide).nmant < info.nmant + 8:
        pytest.skip("long double is too short here to be a reference")
    with np.errstate(all="ignore"):
        true = getattr(np, name)(x.astype(wide))
        rounded = true.astype(x.dtype)
        _, exponent = np.frexp(np.maximum(abs(true), info.smallest_normal))
        errors = np.ldexp(abs(got - true), info.nmant + 1 - exponent)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(got == 0, rounded == 0)
    return np.where(finite, errors, 0)


def assert_accurate(name, x, got):
    errors = ulp_errors(name, x, got)
    assert errors.max() <= MAX_ULP, f"at {x[errors.argmax()]!r}"


def assert_identical(got, wanted):
    """The same bits, except that any NaN matches any other."""
    missing = np.isnan(wanted)
    np.testing.assert_array_equal(np.isnan(got), missing)
    np.testing.assert_array_equal(bits(got[~missing]), bits(wanted[~missing]))


@every_function
def test_error_is_bounded_over_the_whole_range(apply, name, dtype):
    x = sample(name, dtype)
    assert_accurate(name, x, apply(name, x))


@every_function
def test_special_values_are_exact(apply, name, dtype):
    inf, nan, info = math.inf, math.nan, np.finfo(dtype)
    least, most = info.smallest_subnormal, info.max
    pairs = {
        "exp": [(0.0, 1), (-0.0, 1), (least, 1), (inf, inf), (-inf, 0), (most, inf), (-most, 0)],
        "log": [
            (0.0, -inf),
            (-0.0, -inf),
            (1, 0),
            (inf, inf),
            (-inf, nan),
            (-1, nan),
            (-least, nan),
        ],
        "tanh": [(0.0, 0.0), (-0.0, -0.0), (least, least), (inf, 1), (-inf, -1), (most, 1)],
    }[name]
    # Repeated, so that each value passes through the vector body.
    x, wanted = np.tile(np.array([*pairs, (nan, nan), (-nan, nan)], dtype).T, 64)
    assert_identical(apply(name, x.copy()), wanted)


def test_exp_overflows_and_underflows_at_the_right_arguments(apply, dtype):
    info = np.finfo(dtype)
    overflow, vanish = math.log(info.max), math.log(info.smallest_subnormal) - math.log(2)
    x = neighbours([overflow, math.log(info.smallest_normal), vanish], dtype, 100)
    assert_accurate("exp", x, apply("exp", x))


def test_log_is_accurate_at_the_ends_of_the_range(apply, dtype):
    info = np.finfo(dtype)
    x = neighbours([info.smallest_subnormal, info.smallest_normal, info.max], dtype, 100)
    assert_accurate("log", x, apply("log", x))


def test_log32_is_accurate_at_every_value_where_its_error_peaks(apply):
    first, last = bits(np.array([0.7, 1.42], np.float32))
    for x in np.array_split(np.arange(first, last, dtype=np.uint32).view(np.float32), 256):
        assert_accurate("log", x, apply("log", x))


def test_tanh_is_odd_and_never_above_one(apply, dtype):
    x = sample("tanh", dtype)
    got = apply("tanh", x)
    assert_identical(apply("tanh", -x), -got)
    assert not (abs(got) > 1).any()


@every_function
def test_vector_body_and_scalar_remainder_agree(apply, name, dtype):
    x = sample(name, dtype, 500)
    one_by_one = np.concatenate([apply(name, x[i : i + 1]) for i in range(len(x))])
    assert_identical(apply(name, x), one_by_one)


@every_function
def test_loop_vectorises_and_calls_no_library(name, dtype):
    x = np.ones(4, dtype)
    llvm = loop(name, x.itemsize, False).inspect(x, x.copy()).llvm
    assert re.search(rf"call <[^>]+> @llvm\.fmuladd\.\w*v\d+f{8 * x.itemsize}", llvm)
    assert not re.search(r"@(llvm\.)?(exp|log|tanh|pow|ldexp)", llvm)
    assert all(callee.startswith("llvm.") for callee in re.findall(r"declare .*?@([\w.]+)", llvm))
    assert "gather" not in llvm


@every_function
def test_unfused_variant_has_no_fused_operation(name, dtype):
    x = np.ones(4, dtype)
    assert "@llvm.fm" not in loop(name, x.itemsize, True).inspect(x, x.copy()).llvm
