"""Stand-ins for the C library's functions, for a GPU, which has no such library.

Each takes float32 or float64, and gives the same.
"""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import Compilable, function
from weftline.jit.vectormath import powers, trigonometry
from weftline.jit.vocabulary import bitcast, f64, i64

_FRACTION_BITS = 52


@function
def _sin(x: Any) -> Any:
    if sizeof(type(x)) == 4 and trigonometry.is_near(x):
        return trigonometry.near_sin(x)
    return type(x)(trigonometry.sin(f64(x)))


@function
def _cos(x: Any) -> Any:
    if sizeof(type(x)) == 4 and trigonometry.is_near(x):
        return trigonometry.near_cos(x)
    return type(x)(trigonometry.cos(f64(x)))


@function
def _fmod(x: Any, y: Any) -> Any:
    """Long division in binary. Each subtraction is of numbers within a factor of 2, so exact."""
    rest, divisor = abs(f64(x)), abs(f64(y))
    if not (rest < math.inf and divisor > 0):
        return type(x)(math.nan)
    while rest >= divisor:
        gap = (bitcast(i64, rest) - bitcast(i64, divisor)) >> _FRACTION_BITS
        multiple = divisor * bitcast(f64, (1023 + min(gap, 1023)) << _FRACTION_BITS)
        while multiple + multiple <= rest:  # A subnormal divisor's bits overstate its exponent.
            multiple += multiple
        rest -= multiple
    return type(x)(math.copysign(rest, f64(x)))


BY_NAME: dict[str, Compilable] = {"sin": _sin, "cos": _cos, "fmod": _fmod, "pow": powers.power}
