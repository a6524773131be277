"""The mathematical operators over the whole range of each type, special values included."""

import numpy as np
import pytest

from tests.accuracy import (
    assert_accurate,
    assert_identical,
    neighbours,
    power_sample,
    sample,
    special_values,
    ulp_errors,
)
from weftline import ops

SAMPLES = 20_000  # Of each kind.
INTEGERS = ["int8", "uint16", "int32", "uint32", "int64", "uint64"]

every_wave = pytest.mark.parametrize("name", ["sin", "cos"])
every_division = pytest.mark.parametrize("name", ["floor_divide", "mod"])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def apply(name, *operands):
    return getattr(ops, name)(*operands).asnumpy()


def pairs(values):
    return [each.ravel() for each in np.meshgrid(values, values)]


def alone_in_spans(*operands):
    """Each element fills a span of its own, so that no neighbour keeps it from the quick body."""
    return [np.repeat(each, 512) for each in operands]


@pytest.mark.parametrize(
    "name", ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid"]
)
def test_error_is_bounded_over_the_whole_range(name, dtype):
    x = np.concatenate([sample(name, dtype, SAMPLES), special_values(dtype)])
    assert_accurate(name, x, apply(name, x))


def test_the_error_of_tan_is_bounded_over_the_whole_range(dtype):
    x = np.concatenate([sample("sin", dtype, SAMPLES), special_values(dtype)])
    assert ulp_errors("tan", x, apply("tan", x)).max() <= 4


@pytest.mark.parametrize("decimals", [2, 22, 25, 100, -2, -30])
def test_round_gives_numpys_bits_at_any_number_of_decimals(dtype, decimals):
    x = sample("sqrt", dtype, 1000)
    with np.errstate(all="ignore"):
        assert_identical(ops.round(x, decimals).asnumpy(), np.round(x, decimals))


@every_wave
def test_waves_are_accurate_beside_every_zero_of_float32(name):
    x = neighbours(np.arange(1, 700_000) * np.pi / 2, np.float32, 0)
    assert_accurate(name, x, apply(name, x))


@every_wave
def test_waves_are_accurate_at_the_hardest_float64_angles(name):
    """Numerators of pi/2's convergents, at each scale, come closest to its multiples."""
    half_pi = 0x1921FB54442D18469898CC51701B839A252049C1  # Times 2**156.
    angles = [6381956970095103 * 2.0**797]
    for scale in range(52):
        a, b, previous, numerator = half_pi << scale, 1 << 156, 0, 1
        while numerator < 2**53:
            angles.append(numerator / 2**scale)
            previous, numerator, a, b = numerator, a // b * numerator + previous, b, a % b
    x = np.array(angles)
    assert_accurate(name, x, apply(name, x))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_a_huge_angle_does_not_change_its_neighbours(name, dtype):
    x = np.random.default_rng(0).uniform(-100, 100, 5000).astype(dtype)
    wanted = apply(name, x)
    x[::700], wanted[::700] = 1e30, apply(name, np.array([1e30], dtype))
    in_place = ops.array(x)
    assert_identical(getattr(ops, name)(in_place, out=in_place).asnumpy(), wanted)


def test_power_is_accurate_over_the_whole_range(dtype):
    x, y = power_sample(dtype, SAMPLES)
    assert_accurate("power", x, apply("power", x, y), y)


def test_power_has_the_special_cases_of_c(dtype):
    x, y = pairs(special_values(dtype))
    assert_accurate("power", x, apply("power", x, y), y)


def test_a_power_that_the_type_holds_is_exact(dtype):
    most = 2 ** (np.finfo(dtype).nmant + 1)
    exact = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= most]
    roots = [(x**2, y / 2, x**y) for x in range(1, 200) for y in (1, 3)]
    twos = [(2, y, 2.0**y) for y in range(-149, 128)]
    x, y, wanted = np.array([*exact, *roots, *twos], dtype).T.copy()
    assert_identical(apply("power", x, y), wanted)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, -1, 0.5, -0.5, 0, 2.5])
def test_power_by_a_python_number(dtype, exponent):
    x = np.concatenate([sample("log", dtype, SAMPLES), special_values(dtype)])
    got = apply("power", x, exponent)
    if exponent == 0.5:
        assert_identical(got, np.sqrt(x))
    else:
        assert_accurate("power", x, got, np.full_like(x, exponent))


def test_an_integer_to_a_negative_power_is_refused_at_the_call():
    x = ops.array([1, 2])
    assert (x**2).asnumpy().tolist() == [1, 4]
    with pytest.raises(ValueError, match="negative integer powers"):
        x**-1


@every_division
def test_float_division_has_the_bits_of_numpy(name, dtype):
    random, count = np.random.default_rng(0), SAMPLES
    b = sample("tanh", dtype, count)[:count]
    quotients = np.sort(2 ** random.uniform(-4, np.finfo(dtype).nmant + 2, count))
    quotients *= random.choice([-1, 1], count)
    for a in (b * quotients.astype(dtype), b * np.rint(quotients).astype(dtype)):
        # Those left out would send their neighbours to the general body.
        kept = np.isfinite(a) & np.isfinite(b) & (b != 0)
        assert_identical(apply(name, a[kept], b[kept]), getattr(np, name)(a[kept], b[kept]))
    a, b = alone_in_spans(*pairs(special_values(dtype)))
    assert_identical(apply(name, a, b), getattr(np, name)(a, b))


@every_division
@pytest.mark.parametrize("integer", INTEGERS)
def test_integer_division_is_exact(name, integer):
    random, info = np.random.default_rng(0), np.iinfo(integer)
    edges = [0, 1, 3, 7, 2**50 - 1, 2**50, 2**53 + 1, info.max - 1, info.max, -info.min]
    held = [x for edge in edges for x in (edge, -edge) if info.min <= x <= info.max]
    a, b = alone_in_spans(*pairs(np.array(held, integer)))
    np.testing.assert_array_equal(apply(name, a, b), getattr(np, name)(a, b))
    a, b = random.integers(max(info.min, 1 - 2**50), min(info.max, 2**50), (2, SAMPLES), integer)
    b >>= random.integers(0, min(info.bits, 50), SAMPLES, integer)
    for dividend in (a, a // b * b, a // b * b - 1):
        np.testing.assert_array_equal(apply(name, dividend, b), getattr(np, name)(dividend, b))
