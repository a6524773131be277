"""The polynomials behind `math.*` in kernels: accuracy, special values and vector code."""

import functools
import importlib.util
import math
import re

import numpy as np
import pytest

from tests.accuracy import (
    assert_accurate,
    assert_identical,
    bits,
    neighbours,
    power_sample,
    sample,
    special_values,
)
from weftline import jit
from weftline.jit.lowlevel import ceil, floor, rint
from weftline.jit.vectormath import exponentials, logarithms, powers

every_function = pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh"])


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
def without_fusing(original):
    module = importlib.util.module_from_spec(original.__spec__)
    original.__spec__.loader.exec_module(module)
    module.multiply_add = multiply_then_add
    if original is powers:
        module.exp_curvature64 = without_fusing(exponentials).exp_curvature64
    return module


@functools.cache
def loop(name, itemsize, unfused):
    function = getattr(math, name)
    if unfused:
        module = without_fusing(logarithms if name.startswith("log") else exponentials)
        spelling = {"log1p": "log1p", "expm1": f"expm1_{8 * itemsize}"}
        function = getattr(module, spelling.get(name, f"{name}{8 * itemsize}"))

    @jit.kernel
    def elementwise(x, out):
        for i in range(len(x)):
            out[i] = function(x[i])

    return elementwise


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
        "expm1": [(0.0, 0.0), (-0.0, -0.0), (least, least), (inf, inf), (-inf, -1), (most, inf)],
        "log1p": [
            (0.0, 0.0),
            (-0.0, -0.0),
            (least, least),
            (inf, inf),
            (-1, -inf),
            (-2, nan),
            (-inf, nan),
        ],
        "tanh": [(0.0, 0.0), (-0.0, -0.0), (least, least), (inf, 1), (-inf, -1), (most, 1)],
    }[name]
    # Repeated, so that each value passes through the vector body.
    x, wanted = np.tile(np.array([*pairs, (nan, nan), (-nan, nan)], dtype).T, 64)
    assert_identical(apply(name, x.copy()), wanted)


@pytest.mark.parametrize("name", ["exp", "expm1"])
def test_exp_overflows_and_underflows_at_the_right_arguments(apply, name, dtype):
    info = np.finfo(dtype)
    overflow, vanish = math.log(info.max), math.log(info.smallest_subnormal) - math.log(2)
    x = neighbours([overflow, math.log(info.smallest_normal), vanish], dtype, 100)
    assert_accurate(name, x, apply(name, x))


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


@pytest.mark.parametrize("name", ["expm1", "log1p"])  # One of each module.
def test_unfused_variant_has_no_fused_operation(name, dtype):
    x = np.ones(4, dtype)
    assert "@llvm.fm" not in loop(name, x.itemsize, True).inspect(x, x.copy()).llvm


def test_power_is_accurate_without_fusing(dtype):
    power = without_fusing(powers).power

    @jit.kernel
    def elementwise(x, y, out):
        for i in range(len(x)):
            out[i] = power(x[i], y[i])

    x, y = power_sample(dtype, 20_000)
    out = np.empty_like(x)
    elementwise(x, y, out)
    assert_accurate("power", x, out, y)


def test_rounding_primitives_keep_the_type(dtype):
    @jit.kernel
    def rounded(x, down, up, nearest):
        for i in range(len(x)):
            down[i], up[i], nearest[i] = floor(x[i]), ceil(x[i]), rint(x[i])

    floats = np.concatenate([special_values(dtype), np.arange(-4, 4, 0.25, dtype)])
    outputs = np.empty((3, len(floats)), dtype)
    rounded(floats, *outputs)
    assert_identical(outputs, np.array([np.floor(floats), np.ceil(floats), np.rint(floats)]))
    outputs = np.empty((3, 1), np.int64)
    rounded(np.array([2**62 + 1]), *outputs)
    assert (outputs == 2**62 + 1).all()
