"""The typing of `math.*`. A float32 argument is computed in float32, anything else in float64."""

import functools
import math
from collections.abc import Callable

from weftline.jit import arithmetic
from weftline.jit import types as t
from weftline.jit.infer import conversions as c
from weftline.jit.infer import operators
from weftline.jit.infer.builtins import Rule, to_integer
from weftline.jit.infer.program import Site
from weftline.jit.infer.promotion import promote
from weftline.jit.markers import Compilable
from weftline.jit.tree import Apply, Expr, integer
from weftline.jit.vectormath import exponentials, logarithms


def _floats(*values: Expr) -> tuple[Expr, ...]:
    common = functools.reduce(promote, map(c.lane, values))
    element = t.FLOAT32 if common == t.FLOAT32 else t.PY_FLOAT
    shape = next((x.type for x in values if isinstance(x.type, t.Vector)), element)
    return tuple(c.convert(value, t.with_element(shape, element)) for value in values)


def float_operation(operation: str, name: str, *values: Expr) -> Expr:
    """An LLVM intrinsic, which vectorises, or a function of the C library, which does not."""
    if operation == "libm":
        for value in values:
            c.scalar(value)
    operands = _floats(*values)
    return Apply(operands[0].type, operation, operands, name)


def _unary(operation: str, name: str) -> Rule:
    return lambda site, x, /: float_operation(operation, name, x)


def _binary(operation: str, name: str) -> Rule:
    return lambda site, x, y, /: float_operation(operation, name, x, y)


def _polynomial(single: Compilable, double: Compilable) -> Callable[[Site, Expr], Expr]:
    def rule(site: Site, x: Expr, /) -> Expr:
        if c.scalar(x) == t.FLOAT32:
            return site.call(single, x)
        return c.convert(site.call(double, c.convert(x, t.FLOAT64)), t.PY_FLOAT)

    return rule


def _exp(site: Site, x: Expr, /) -> Expr:
    if isinstance(x.type, t.Vector):
        (x,) = _floats(x)
        return site.call(exponentials.exp32 if c.lane(x) == t.FLOAT32 else exponentials.exp64, x)
    return _polynomial(exponentials.exp32, exponentials.exp64)(site, x)


def _log(site: Site, x: Expr, base: Expr | None = None, /) -> Expr:
    natural = _polynomial(logarithms.log32, logarithms.log64)
    if base is None:
        return natural(site, x)
    return operators.binary(site, "truediv", *(natural(site, y) for y in _floats(x, base)))


def _classify(comparison: str, site: Site, x: Expr, /) -> Expr:
    magnitude = float_operation("intrinsic", "fabs", x)
    infinity = c.convert(c.constant(math.inf), magnitude.type)
    return Apply(t.with_element(x.type, t.PY_BOOL), comparison, (magnitude, infinity))


def _isnan(site: Site, x: Expr, /) -> Expr:
    result = t.with_element(x.type, t.PY_BOOL)
    return c.once(_floats(x)[0], lambda held: Apply(result, "ne", (held, held)))


def _scale(factor: float) -> Rule:
    return lambda site, x, /: operators.binary(site, "mul", _floats(x)[0], c.constant(factor))


def _hypot(site: Site, first: Expr, /, *rest: Expr) -> Expr:
    first, *others = _floats(first, *rest)
    magnitude = float_operation("intrinsic", "fabs", first)
    return functools.reduce(functools.partial(float_operation, "libm", "hypot"), others, magnitude)


def _ldexp(site: Site, x: Expr, exponent: Expr, /) -> Expr:
    limit = 2**31 - 1
    exponent = Apply(t.PY_INT, "min", (c.as_index(exponent), integer(limit)))
    exponent = Apply(t.PY_INT, "max", (exponent, integer(-limit)))
    c.scalar(x)
    (x,) = _floats(x)
    return Apply(x.type, "libm", (x, c.convert(exponent, t.INT32)), "ldexp")


def _frexp(site: Site, x: Expr, /) -> Expr:
    c.scalar(x)
    (x,) = _floats(x)
    return Apply(t.Tuple((x.type, t.PY_INT)), "frexp", (x,))


def _integer(value: Expr) -> Expr:
    return c.convert(value, t.PY_INT) if value.type == t.PY_BOOL else c.as_index(value)


def _on_integers(helper: Compilable) -> Rule:
    return lambda site, *values: site.call(helper, *map(_integer, values))


def _across_integers(helper: Compilable, identity: int) -> Rule:
    def rule(site: Site, *values: Expr) -> Expr:
        start: Expr = integer(identity)
        return functools.reduce(functools.partial(site.call, helper), map(_integer, values), start)

    return rule


def _perm(site: Site, n: Expr, k: Expr | None = None, /) -> Expr:
    if k is None or k.type == t.NONE:
        return site.call(arithmetic.factorial, _integer(n))
    return site.call(arithmetic.perm, _integer(n), _integer(k))


_LIBM_UNARY = """acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp2 lgamma log10
log2 sin sinh tan""".split()  # noqa: SIM905

_BY_NAME: dict[str, Rule] = {
    **{name: _unary("libm", name) for name in _LIBM_UNARY},
    **{name: _binary("libm", name) for name in ("atan2", "fmod", "nextafter", "remainder")},
    **{name: _unary("intrinsic", name) for name in ("fabs", "sqrt")},
    **{name: _binary("intrinsic", name) for name in ("copysign", "pow")},
    **{name: functools.partial(to_integer, name) for name in ("ceil", "floor", "trunc")},
    **{name: _on_integers(getattr(arithmetic, name)) for name in ("comb", "factorial", "isqrt")},
    "degrees": _scale(180 / math.pi),
    "exp": _exp,
    "expm1": _polynomial(exponentials.expm1_32, exponentials.expm1_64),
    "fma": lambda site, x, y, z, /: float_operation("intrinsic", "fma", x, y, z),
    "frexp": _frexp,
    "gamma": _unary("libm", "tgamma"),
    "gcd": _across_integers(arithmetic.gcd, 0),
    "hypot": _hypot,
    "isclose": lambda site, a, b, **limits: site.call(arithmetic.isclose, a, b, **limits),
    "isfinite": functools.partial(_classify, "lt"),
    "isinf": functools.partial(_classify, "eq"),
    "isnan": _isnan,
    "lcm": _across_integers(arithmetic.lcm, 1),
    "ldexp": _ldexp,
    "log": _log,
    "log1p": _polynomial(logarithms.log1p, logarithms.log1p),
    "modf": lambda site, x, /: site.call(arithmetic.modf, *_floats(x)),
    "perm": _perm,
    "radians": _scale(math.pi / 180),
    "tanh": _polynomial(exponentials.tanh32, exponentials.tanh64),
    "ulp": lambda site, x, /: site.call(arithmetic.ulp, *_floats(x)),
}

RULES: dict[object, Rule] = {
    getattr(math, name): rule for name, rule in _BY_NAME.items() if hasattr(math, name)
}
