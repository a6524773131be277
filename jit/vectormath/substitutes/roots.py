"""`cbrt` and `hypot`."""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath.substitutes.parts import frexp, ldexp
from weftline.jit.vocabulary import f32, f64, multiply_add


@function
def cbrt(x: Any) -> Any:
    """A float32 guess g, then two terms of the series for g (1 + d / g)**(1/3).

    The guess has an exact square, so a perfect cube gives its root exactly.
    """
    if x == 0 or not math.isfinite(x):
        return x
    fraction, exponent = frexp(abs(f64(x)))
    reduced = fraction * (1 << exponent % 3)
    guess = f64(math.exp(math.log(f32(reduced)) * (1 / 3)))
    d = reduced / (guess * guess) - guess
    root = multiply_add(d, 1 / 3 - d / (9 * guess), guess)
    return type(x)(math.copysign(ldexp(root, exponent // 3), f64(x)))


@function
def hypot(x: Any, y: Any) -> Any:
    if math.isinf(x) or math.isinf(y):  # Even if the other is NaN.
        return type(x)(math.inf)
    # Scaling by a power of two keeps the larger square from overflowing or losing bits.
    limit, step = (2.0**50, 2.0**90) if sizeof(type(x)) == 4 else (2.0**400, 2.0**600)
    larger, scale, inverse = max(abs(x), abs(y)), type(x)(1), type(x)(1)
    if larger > limit:
        scale, inverse = type(x)(1 / step), type(x)(step)
    elif larger < 1 / limit:
        scale, inverse = type(x)(step), type(x)(1 / step)
    x, y = x * scale, y * scale
    return type(x)(math.sqrt(multiply_add(x, x, y * y)) * inverse)
