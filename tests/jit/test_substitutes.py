"""What a GPU has in place of the C library: its values on the CPU, and that it assembles."""

import ctypes
import ctypes.util
import functools
import inspect
import math
import shutil
import subprocess

import numpy as np
import pytest

from tests import accuracy
from tests.accuracy import assert_identical, neighbours, special_values
from tests.children import run_script
from tests.jit.loading import load
from weftline import jit
from weftline.jit.infer import mathematics
from weftline.jit.vectormath.substitutes import BY_NAME

COUNT = 10_000  # Arguments of each kind.
MAX_ULP = 4

# For each function: its busy ranges, and the points where it changes method or is hard.
WAVE = [(-7, 7), (-(2**21), 2**21), (0, 2**41)], np.arange(1, 300) * math.pi / 2
ARC = [(-1, 1), (0.99, 1)], [0.5, 0.5**0.5, 1]
GROWTH = [(-2, 2), (-90, 90), (-712, 712)], [1, 89.415985, 710.4758600739439]
LOGARITHM = [(0, 16), (0.5, 2)], 2 ** np.arange(-20, 20, 0.5)
BELL = [(-1, 1), (0.4, 2), (-7, 7), (0, 28), (27.2, 27.3)], [0.5, 1, 4, 28]
HALVES = np.arange(-30, 30, 0.5)
UNARY = {
    **dict.fromkeys(["sin", "cos", "tan"], WAVE),
    **dict.fromkeys(["asin", "acos", "atanh"], ARC),
    **dict.fromkeys(["sinh", "cosh"], GROWTH),
    **dict.fromkeys(["asinh", "acosh"], ([(0, 2), (1, 1.01), (1, 50)], [1, 2**28])),
    **dict.fromkeys(["log2", "log10", "cbrt"], LOGARITHM),
    **dict.fromkeys(["erf", "erfc"], BELL),
    "atan": ([(-2, 2), (-50, 50)], [1]),
    "exp2": ([(-2, 2), (-152, 130), (-1080, 1030)], [*HALVES, 128, 150, 1024, 1075]),
    "lgamma": ([(-2, 3), (-12, 12), (-200, 200)], [*HALVES, 4.085003e36]),
    "tgamma": ([(-2, 3), (-12, 12), (-45, 45), (-190, 175)], [*HALVES, 35.0401, 171.6243769563]),
}


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@functools.cache
def loop(name):
    function = BY_NAME[name]
    is_frexp = name == "frexp"

    @jit.kernel
    def elementwise(x, y, out):
        for i in range(len(x)):
            if y is None:
                result = function(x[i])
            elif is_frexp:
                result, y[i] = function(x[i])
            else:
                result = function(x[i], y[i])
            assert type(result) is x.dtype.type
            out[i] = result

    return elementwise


def apply(name, x, y=None):
    out = np.empty_like(x)
    loop(name)(x, y, out)
    return out


class LongDouble(ctypes.c_longdouble):
    """ctypes rounds a result of the base class to a Python float."""


def true_values(name, *operands):
    """The C library's, in long double."""
    function = getattr(ctypes.CDLL(ctypes.util.find_library("m")), name + "l")
    function.restype, function.argtypes = LongDouble, [ctypes.c_longdouble] * len(operands)
    results = map(function, *(each.astype(float).tolist() for each in operands))
    return np.frombuffer(b"".join(map(bytes, results)), np.longdouble)


@pytest.fixture(autouse=True)
def _measure_against_the_c_library(monkeypatch):
    monkeypatch.setattr(accuracy, "true_values", true_values)


def anything(dtype, seed=0):
    """Any bit pattern, subnormals of every length, and numbers of moderate size."""
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    patterns = np.frombuffer(random.bytes(COUNT * info.bits // 8), dtype)
    shifts = random.integers(info.nexp + 1, info.bits, COUNT // 10, f"u{patterns.itemsize}")
    subnormals = (accuracy.bits(patterns[: COUNT // 10]) >> shifts).view(dtype)
    moderate = random.uniform(-1, 1, COUNT) * 2 ** random.uniform(-30, 30, COUNT)
    return np.concatenate([patterns, subnormals, moderate.astype(dtype)])


def arguments(name, dtype):
    random, (spans, steps) = np.random.default_rng(1), UNARY[name]
    uniform = [random.uniform(*span, COUNT).astype(dtype) for span in spans]
    near = neighbours(steps, dtype, 8)
    return np.concatenate([special_values(dtype), anything(dtype), *uniform, near, -near])


def argument_pairs(dtype):
    """Special ones, unrelated ones, ones of a size, and ones whose quotient is whole or a tie."""
    random, x = np.random.default_rng(2), anything(dtype)
    wholes = random.integers(-40, 40, (2, COUNT)).astype(dtype)
    with np.errstate(all="ignore"):
        kinds = [
            [each.ravel() for each in np.meshgrid(special_values(dtype), special_values(dtype))],
            [x, anything(dtype, seed=3)],
            [x, random.permutation(x)],
            [x, x * random.uniform(-3, 3, len(x)).astype(dtype)],
            wholes,
            wholes * np.finfo(dtype).smallest_subnormal,
        ]
    return np.concatenate(kinds, axis=1)


def assert_accurate(name, x, *others):
    errors = accuracy.ulp_errors(name, x, apply(name, x, *others), *others)
    assert errors.max() <= MAX_ULP, [each[errors.argmax()] for each in (x, *others)]


def is_near_negative_zero_of_lgamma(x):
    with np.errstate(all="ignore"):
        return (x < -2) & (abs(true_values("lgamma", x)) < 1 / 8)


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.thorough
def test_error_is_bounded_and_special_values_are_those_of_c(name, dtype):
    x = arguments(name, dtype)
    if name == "lgamma" and dtype is np.float64:
        x = x[~is_near_negative_zero_of_lgamma(x)]
    assert_accurate(name, x)


@pytest.mark.parametrize("name", ["atan2", "hypot"])  # test_vectormath.py has pow.
def test_error_is_bounded_for_two_arguments(name, dtype):
    assert_accurate(name, *argument_pairs(dtype))


def test_lgamma_has_a_small_absolute_error_near_its_negative_zeros():
    x = np.random.default_rng(0).uniform(-5, -2, 5 * COUNT)
    x = np.append(x, neighbours([-2.4570247382208006, -2.7476826467274127], np.float64, 50))
    x = x[is_near_negative_zero_of_lgamma(x)]
    assert abs(apply("lgamma", x) - true_values("lgamma", x)).max() < 2**-54


@pytest.mark.parametrize("name", ["fmod", "remainder"])
def test_remainders_are_exact(name, dtype):
    x, y = argument_pairs(dtype)
    with np.errstate(all="ignore"):
        assert_identical(apply(name, x, y), true_values(name, x, y).astype(dtype))


def test_nextafter_is_exact(dtype):
    x, y = argument_pairs(dtype)
    with np.errstate(all="ignore"):
        assert_identical(apply("nextafter", x, y), np.where(x == y, y, np.nextafter(x, y)))


def test_frexp_is_exact(dtype):
    x = np.concatenate([special_values(dtype), anything(dtype)])
    exponents = np.empty(len(x), np.int64)
    with np.errstate(all="ignore"):
        fractions, wanted = np.frexp(x)
    assert_identical(apply("frexp", x, exponents), fractions)
    np.testing.assert_array_equal(exponents, np.where(np.isfinite(x), wanted, 0))


def test_ldexp_rounds_once(dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    x = np.concatenate([special_values(dtype), anything(dtype)])
    with np.errstate(all="ignore"):
        to_subnormal = info.minexp - np.frexp(x)[1] - random.integers(0, info.nmant + 3, len(x))
        anywhere = random.integers(-3 * info.maxexp, 3 * info.maxexp, len(x))
        for n in (to_subnormal, anywhere, 0, 2**31 - 1, 1 - 2**31):
            n = np.full(len(x), n, np.int32)
            assert_identical(apply("ldexp", x, n), np.ldexp(x, n))


def test_round_results_are_exact(dtype):
    info, wholes = np.finfo(dtype), np.arange(1, 256)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    cases = {
        "exp2": (exponents, np.ldexp(1.0, exponents)),
        "log2": (np.ldexp(1.0, exponents), exponents),
        "log10": ([float(10**n) for n in range(23)], range(23)),
        "cbrt": (-(wholes**3), -wholes),
        "tgamma": (range(1, 24), [float(math.factorial(n)) for n in range(23)]),
        "cosh": ([0], [1]),
        "erf": ([-math.inf, -30, 30, math.inf], [-1, -1, 1, 1]),
        "erfc": ([-math.inf, 0], [2, 1]),
        "asin": ([-1, 1], [-math.pi / 2, math.pi / 2]),
        "acos": ([-1, 0], [math.pi, math.pi / 2]),
        "atan": ([1, math.inf], [math.pi / 4, math.pi / 2]),
    }
    for name, (x, wanted) in cases.items():
        got = apply(name, np.array(x, dtype))
        np.testing.assert_array_equal(got, np.array(wanted, dtype), err_msg=name)


def use_of(function):
    """An expression that calls it, in a loop over `x` of floats and `n` of integers."""
    name = function.__name__
    array = "n" if name in ("comb", "factorial", "gcd", "isqrt", "lcm", "perm") else "x"
    if name in ("gcd", "hypot", "lcm", "log"):  # These have no signature, or a starred one.
        count = 2
    else:
        count = sum(x.default is x.empty for x in inspect.signature(function).parameters.values())
    operands = "x[i, 0], n[i, 0]" if name == "ldexp" else None
    call = f"math.{name}({operands or ', '.join(f'{array}[i, {k}]' for k in range(count))})"
    return f"{call}[0] + {call}[1]" if name in ("frexp", "modf") else call


@pytest.fixture(scope="module", params=[np.float32, np.float64])
def ptx(request, tmp_path_factory):
    """Of one kernel that uses every function of the language, and the operators that call one."""
    uses = [*map(use_of, mathematics.RULES), *(f"x[i, 0] {x} x[i, 1]" for x in ("%", "//", "**"))]
    uses += ["round(x[i, 0])", "math.atan2(i, 0.5)", "math.frexp(i)[1]", "math.ldexp(1.5, i)"]
    source = "@jit.kernel\ndef everything(x, n, out):\n    for i in jit.prange(len(x)):\n"
    source += "".join(f"        out[i, {k}] = {use}\n" for k, use in enumerate(uses))
    kernel = load(tmp_path_factory.mktemp("kernels"), source).everything
    x, out = np.ones((1, 3), request.param), np.ones((1, len(uses)), request.param)
    return kernel.inspect(x, np.ones((1, 3), int), out, target="sm_80").assembly


@pytest.mark.thorough
def test_every_function_compiles_for_a_gpu_with_nothing_left_to_link(ptx):
    assert ".entry loop0" in ptx
    assert ".extern" not in ptx


@pytest.mark.skipif(not shutil.which("ptxas"), reason="the CUDA toolkit's ptxas is not on PATH")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.thorough
def test_every_function_assembles(ptx, architecture, tmp_path):
    (tmp_path / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "--opt-level=1", f"--gpu-name={architecture}", "kernel.ptx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_only_a_gpu_kernel_imports_them(tmp_path):
    (tmp_path / "user.py").write_text(
        "import math\nfrom weftline import jit\n"
        "@jit.kernel\ndef angle(x):\n    x[0] = math.atan(x[0])\n"
    )
    child = run_script(f"""
        import sys
        import numpy as np

        sys.path.append({str(tmp_path)!r})
        from user import angle

        for target in ("cpu", "sm_80"):
            angle.inspect(np.ones(1), target=target)
            print("weftline.jit.vectormath.substitutes" in sys.modules)
    """)
    assert child.stdout.split() == ["False", "True"]
