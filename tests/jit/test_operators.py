"""Every operator and cast, on every pair of dtypes and their edge values, against NumPy.

One kernel does a whole row of the table: a left type against each right type.
"""

import itertools
import math

import numpy as np
import pytest

from tests.jit.loading import load
from tests.jit.programs import DTYPES, FLOATS, INTEGERS, edge_values, result_type, spell

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SYMBOLS = ["+", "-", "*", "/", "//", "%", "<<", ">>", "&", "|", "^", "**"]
SYMBOLS += ["==", "!=", "<", "<=", ">", ">="]
STORED_AS = {bool: np.bool_, int: np.int64, float: np.float64}
TYPES = [*DTYPES, *STORED_AS]


def values_of(type_):
    return [type_(value) for value in edge_values(STORED_AS.get(type_, type_))]


def wrapped(number, type_):
    return np.int64(number).astype(type_)


def expect(code, symbol, x, y, type_):
    """Python's answer, except where docs/kernels.md says that a kernel gives NumPy's."""
    weak = type(x) in STORED_AS and type(y) in STORED_AS
    if weak and type_ is bool:
        x, y = (float(x), float(y)) if float in (type(x), type(y)) else (x, y)
    elif weak:
        common = np.float64 if float in (type(x), type(y)) else np.int64
        x, y = common(x), common(y)
    elif type_ in INTEGERS:
        x, y = (wrapped(z, type_) if type(z) is int else z for z in (x, y))
    elif symbol == "/" and type_ is np.float64:
        x, y = np.float64(x), np.float64(y)
    if symbol == "**" and type_ not in FLOATS and y < 0:
        return 0
    return eval(code, {"x": x, "y": y})


def cell(symbol, type_):
    if symbol == "**" and type_ not in FLOATS:
        return f"x ** y if {spell(type_)}(y) >= 0 else {spell(type_)}(0)"
    return f"x {symbol} y"


def table_source(left, rights):
    """Each result goes to the widest array of its kind, after a check of its type."""
    lines = []
    for right in rights:
        lines += [
            "@jit.function",
            f"def with_{right.__name__}_{right in DTYPES}(x, y, whole, real):",
        ]
        for row, symbol in enumerate(SYMBOLS):
            if type_ := result_type(f"x {symbol} y", left, right):
                lines.append(f"    z = {cell(symbol, type_)}")
                lines.append(f"    assert type(z) is {spell(type_)}, '{symbol} {spell(right)}'")
                lines.append(f"    {'real' if type_ in FLOATS else 'whole'}[{row}] = z")
    names = [f"y{number}" for number in range(len(rights))]
    lines += ["@jit.kernel", f"def table(x, {', '.join(names)}, which, whole, real):"]
    for number, right in enumerate(rights):
        lines.append(f"    if which == {number}:")
        lines.append(f"        with_{right.__name__}_{right in DTYPES}(x, y{number}, whole, real)")
    return "\n".join(lines)


def same_float(found, wanted, ulps=0, type_=np.float64):
    if found == wanted:
        return math.copysign(1, found) == math.copysign(1, wanted)
    if not (math.isfinite(found) and math.isfinite(wanted)):
        return math.isnan(found) and math.isnan(wanted)
    limits = np.finfo(type_)
    return abs(found - wanted) <= ulps * max(limits.eps * abs(wanted), limits.smallest_subnormal)


@pytest.mark.parametrize("left", TYPES, ids=spell)
@pytest.mark.thorough
def test_binary_operators(tmp_path, left):
    table = load(tmp_path, table_source(left, TYPES)).table
    whole, real, wrong = np.zeros(len(SYMBOLS), np.int64), np.zeros(len(SYMBOLS)), []
    for which, right in enumerate(TYPES):
        ys = [type_(0) for type_ in TYPES]
        rows = [
            (row, symbol, compile(f"x {symbol} y", "", "eval"), type_)
            for row, symbol in enumerate(SYMBOLS)
            if (type_ := result_type(f"x {symbol} y", left, right))
        ]
        for x, ys[which] in itertools.product(values_of(left), values_of(right)):
            table(x, *ys, which, whole, real)
            for row, symbol, code, type_ in rows:
                wanted = expect(code, symbol, x, ys[which], type_)
                if type_ in FLOATS:
                    found = float(real[row])
                    agree = same_float(found, float(wanted), 2 * (symbol == "**"), type_)
                else:
                    found = int(whole[row])
                    agree = (found - int(wanted)) % 2**64 == 0
                if not agree:
                    wrong.append(f"{x!r} {symbol} {ys[which]!r} = {found!r}, not {wanted!r}")
    assert not wrong, wrong[:10]


@pytest.mark.parametrize("source", TYPES, ids=spell)
@pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning")
def test_casts_and_unary_operators(tmp_path, source):
    forms = [x for x in ("-x", "+x", "~x", "abs(x)", "not x") if result_type(x, source)]
    module = load(
        tmp_path,
        f"""
        @jit.kernel
        def run(x):
            return {", ".join(f"{spell(type_)}(x)" for type_ in TYPES)}
        @jit.kernel
        def unary(x):
            return {", ".join(forms)}
        """,
    )
    for x in values_of(source):
        for found, target in zip(module.run(x), TYPES, strict=True):
            dtype = STORED_AS.get(target, target)
            assert type(found) is target
            if source in FLOATS and dtype in INTEGERS:
                limits = np.iinfo(dtype)
                if not limits.min <= float(x) <= limits.max:
                    continue  # NumPy's answer depends on the processor.
            assert repr(found) == repr(target(np.asarray(x).astype(dtype)[()]))
        for found, form in zip(module.unary(x), forms, strict=True):
            wanted = eval(form, {"x": int(x) if source is bool else x})
            overflows = source is int and wanted == 2**63
            assert repr(found) == repr(-(2**63) if overflows else wanted)


def test_floats_that_no_integer_holds_saturate(tmp_path):
    source = "@jit.kernel\ndef cast(x):\n    return int(x), np.int32(x), np.uint64(x)"
    cast = load(tmp_path, source).cast
    assert cast(math.inf) == (2**63 - 1, 2**31 - 1, 2**64 - 1)
    assert cast(-1e30) == (-(2**63), -(2**31), 0)
    assert cast(math.nan) == (0, 0, 0)


ONE_FLOAT = """acos acosh asin asinh atan atanh cbrt cos cosh degrees erf erfc exp exp2 expm1 fabs
gamma lgamma log log10 log1p log2 radians sin sinh sqrt tan tanh ulp isnan isinf isfinite"""
TWO_FLOATS = "atan2 copysign fmod hypot log nextafter pow remainder isclose"
FLOAT_CALLS = [f"math.{name}(x)" for name in ONE_FLOAT.split()]
FLOAT_CALLS += [f"math.{name}(x, y)" for name in TWO_FLOATS.split()]
FLOAT_CALLS += [f"math.{name}(x)[{at}]" for name in ("frexp", "modf") for at in (0, 1)]
FLOAT_CALLS += ["math.ldexp(x, 3)", "math.ldexp(x, -(2**40))", "math.hypot(x, y, 2)"]


@pytest.mark.parametrize("type_", FLOATS, ids=spell)
def test_math_on_floats(tmp_path, type_):
    body = "".join(f"    out[{row}] = {call}\n" for row, call in enumerate(FLOAT_CALLS))
    run = load(tmp_path, f"@jit.kernel\ndef run(x, y, out):\n{body}").run
    out, wrong, compared = np.zeros(len(FLOAT_CALLS)), [], 0
    codes = [compile(call, "", "eval") for call in FLOAT_CALLS]
    values = [*values_of(type_), type_(0.75), type_(-3.25), type_(30)]
    for x, y in itertools.product(values, values):
        run(x, y, out)
        for call, code, found in zip(FLOAT_CALLS, codes, out.tolist(), strict=True):
            try:
                wanted = float(type_(eval(code, {"math": math, "x": x, "y": y})))
            except (ValueError, OverflowError, ZeroDivisionError):
                assert not math.isfinite(found) or call == "math.log(x, y)", (call, x, y)
                continue
            if type_ is np.float32 and call == "math.nextafter(x, y)":
                wanted = float(np.nextafter(x, y))
            elif type_ is np.float32 and call == "math.ulp(x)" and math.isfinite(x):
                wanted = max(math.ulp(x) * 2**29, 2.0**-149)
            compared += 1
            ulps = 64 if "gamma" in call else 16  # CPython has its own, less accurate, gamma.
            if not same_float(found, wanted, ulps, type_):
                wrong.append(f"{call} of {x!r}, {y!r} = {found!r}, not {wanted!r}")
    assert not wrong, wrong[:10]
    assert compared > 0.7 * len(values) ** 2 * len(FLOAT_CALLS)


def test_math_on_integers(tmp_path):
    run = load(
        tmp_path,
        """
        @jit.kernel
        def run(n, k):
            return (
                math.gcd(n, -k), math.lcm(-n, k), math.gcd(n, k, 12), math.lcm(n, k, 4),
                math.gcd(), math.gcd(-n), math.gcd(True, k), math.comb(3 * n, k), math.perm(n, k),
                math.perm(n), math.factorial(n), math.isqrt(n**14 + k), math.isqrt(2**63 - 1 - k),
                math.floor(n), round(n / 2), math.ceil(-k / 3),
            )
        """,
    ).run
    for n, k in itertools.product(range(21), range(33)):
        assert repr(run(n, k)) == repr(run.__wrapped__(n, k))
    with pytest.raises(ValueError, match="negative"):
        run(-1, 1)
