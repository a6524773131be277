"""`fmod` and `remainder`."""

import math
from typing import Any

from weftline.jit.markers import function
from weftline.jit.vectormath.substitutes.parts import frexp, ldexp
from weftline.jit.vocabulary import f64, i64, rint

_DIGIT_BITS = 48  # So few that a digit's estimate is off by well under 1 before it is rounded.


@function
def fmod(x: Any, y: Any) -> Any:
    return type(x)(math.copysign(_modulo(abs(f64(x)), abs(f64(y))), f64(x)))


@function
def remainder(x: Any, y: Any) -> Any:
    """Each subtraction is exact, and a doubling that overflows still compares as it should."""
    divisor = abs(f64(y))
    rest = _modulo(abs(f64(x)), 2 * divisor)
    is_odd = rest >= divisor  # Of the quotient, rounded down.
    if is_odd:
        rest -= divisor
    if 2 * rest > divisor or (2 * rest == divisor and is_odd):
        rest -= divisor
    return type(x)(math.copysign(1.0, f64(x)) * rest)


@function
def _modulo(x: f64, y: f64) -> f64:
    """Long division of the significands, in at most 44 steps. Neither may be negative."""
    if not (x < math.inf and y > 0):
        return math.nan
    if x < y:
        return x
    (x_fraction, place), (y_fraction, last_place) = frexp(x), frexp(y)
    rest, divisor = i64(x_fraction * 2.0**53), i64(y_fraction * 2.0**53)
    inverse = 1 / f64(divisor)
    while True:
        step = min(place - last_place, _DIGIT_BITS)
        digit = i64(rint(f64(rest) * inverse * f64(1 << step)))
        # Both terms wrap, but their difference is smaller than the divisor, and so is right.
        rest = (rest << step) - digit * divisor
        place -= step
        if place == last_place:
            return f64(ldexp(f64(rest + divisor if rest < 0 else rest), place - 53))
