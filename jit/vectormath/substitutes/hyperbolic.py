"""`sinh`, `cosh` and the inverse hyperbolic functions, all computed in float64."""

import math
from typing import Any

from weftline.jit.markers import function
from weftline.jit.vectormath.constants import LN2, LN2_HIGH64, LN2_LOW64
from weftline.jit.vectormath.substitutes import pairs
from weftline.jit.vocabulary import f64, multiply_add

_HUGE = 2.0**28  # From here on, 1 is nothing beside a square.


@function
def sinh(x: Any) -> Any:
    a = abs(f64(x))
    if a < 1:
        u = math.expm1(a)
        magnitude = u - u * u / (2 * u + 2)
    else:
        half = _half_exp(a)
        magnitude = half - 0.25 / half
    return type(x)(math.copysign(magnitude, f64(x)))


@function
def cosh(x: Any) -> Any:
    half = _half_exp(abs(f64(x)))
    return type(x)(half + 0.25 / half)


@function
def asinh(x: Any) -> Any:
    a = abs(f64(x))
    if a > _HUGE:
        magnitude = math.log(a) + LN2
    else:
        magnitude = _log1p(a + a * a / (1 + math.sqrt(multiply_add(a, a, 1.0))))
    return type(x)(math.copysign(magnitude, f64(x)))


@function
def acosh(x: Any) -> Any:
    if not x >= 1:
        return type(x)(math.nan)
    if x > _HUGE:
        return type(x)(math.log(f64(x)) + LN2)
    t = f64(x) - 1
    return type(x)(_log1p(t + math.sqrt(multiply_add(t, t, 2 * t))))


@function
def atanh(x: Any) -> Any:
    a = abs(f64(x))
    if not a < 1:
        return type(x)(x * math.inf if a == 1 else math.nan)
    return type(x)(math.copysign(0.5 * _log1p(2 * a / (1 - a)), f64(x)))


@function
def _half_exp(a: f64) -> f64:
    """exp(a) / 2, which is finite for a little longer than exp(a)."""
    return pairs.exp((a - LN2_HIGH64, -LN2_LOW64))


@function
def _log1p(x: f64) -> f64:
    """`math.log1p` would leave too little of the 4 ULP for the errors in `x`."""
    return pairs.log(pairs.exact_sum(1.0, x))[0]
