"""Arguments from the whole range of a float, and errors in units of the last place."""

import math

import numpy as np
import pytest

MAX_ULP = {
    **dict.fromkeys(["exp", "expm1", "log", "tanh"], 3),
    **dict.fromkeys(["log1p", "sigmoid"], 4),
    **dict.fromkeys(
        [
            "sin",
            "cos",
        ],
        2,
    ),
    "power": 3,
    "sqrt": 0.5,
}
SAMPLES = 100_000  # Of each kind.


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
    exponential = [(-limit, limit), (-3, 3)], np.arange(-limit // ln2, limit // ln2, 0.5) * ln2
    quarter_turns = np.concatenate([np.arange(300), np.rint(2 ** random.uniform(8, 45, 1000))])
    wave = [(-7, 7), (-(2**21), 2**21), (0, 2**41)], quarter_turns * math.pi / 2
    spans, steps = {
        "exp": exponential,
        "expm1": exponential,
        "sigmoid": exponential,
        "log": ([(0, 16), (0.5, 2)], 2 ** np.arange(-20, 20, 0.5)),
        "log1p": ([(-1, 16), (-0.5, 1)], 2 ** np.arange(-20, 60, 0.5) - 1),
        "sqrt": ([(0, 16)], [1, 2, 4]),
        "sin": wave,
        "cos": wave,
        "tanh": ([(-25, 25), (-1, 1)], np.arange(1, 130) * ln2 / 4),
    }[name]
    patterns = np.frombuffer(random.bytes(count * info.bits // 8), dtype)
    subnormals = (bits(patterns[: count // 10]) >> (info.nexp + 1)).view(dtype)
    subnormals = (bits(subnormals) >> bits(subnormals) % info.nmant).view(dtype)
    uniform = [random.uniform(*span, count).astype(dtype) for span in spans]
    return np.concatenate([patterns, subnormals, *uniform, neighbours(steps, dtype, 8)])


def power_sample(dtype, count=SAMPLES):
    """Bases of every size and near 1, with exponents that spread the results over the range."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    near_one = 1 + random.uniform(-1, 1, count) * 2 ** random.uniform(-info.nmant, 0, count)
    x = np.concatenate([sample("log", dtype, count), near_one.astype(dtype)])
    limit = 1 - math.log(info.smallest_subnormal)
    with np.errstate(all="ignore"):
        y = (random.uniform(-limit, limit, len(x)) / np.log(abs(x))).astype(dtype)
        y[::4] = np.rint(y[::4])
        y[1::8] = random.uniform(-4, 4, len(y[1::8]))
    return x, y


def special_values(dtype):
    info = np.finfo(dtype)
    odd = 2.0 ** (info.nmant + 1) - 1
    ends = [info.smallest_subnormal, info.smallest_normal, info.max, math.inf, math.nan]
    values = np.array(
        [0, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 2.5, 3, odd, odd + 1, *ends], dtype
    )
    return np.concatenate([values, -values])


def true_values(name, *operands):
    if name == "sigmoid":
        return 1 / (1 + np.exp(-operands[0]))
    return getattr(np, name)(*operands)


def ulp_errors(name, x, got, *others):
    """Errors in units of the true value's last place. Zero, infinity and NaN must agree."""
    wide = np.float64 if x.dtype == np.float32 else np.longdouble
    info = np.finfo(x.dtype)
    if np.finfo(wide).nmant < info.nmant + 8:
        pytest.skip("long double is too short here to be a reference")
    with np.errstate(all="ignore"):
        true = true_values(name, *(each.astype(wide) for each in (x, *others)))
        rounded = true.astype(x.dtype)
        _, exponent = np.frexp(np.maximum(abs(true), info.smallest_normal))
        errors = np.ldexp(abs(got - true), info.nmant + 1 - exponent)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(got == 0, rounded == 0)
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    return np.where(finite, errors, 0)


def assert_accurate(name, x, got, *others):
    errors = ulp_errors(name, x, got, *others)
    assert errors.max() <= MAX_ULP[name], [each[errors.argmax()] for each in (x, *others)]


def assert_identical(got, wanted):
    """The same bits, except that any NaN matches any other."""
    missing = np.isnan(wanted)
    np.testing.assert_array_equal(np.isnan(got), missing)
    np.testing.assert_array_equal(bits(got[~missing]), bits(wanted[~missing]))
