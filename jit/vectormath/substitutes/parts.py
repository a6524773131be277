"""`frexp`, `ldexp` and `nextafter`, which work on the fields of a float."""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vocabulary import bitcast, f32, f64, i32, i64


@function
def frexp(x: Any) -> tuple[Any, int]:
    if x == 0 or not math.isfinite(x):
        return x, 0
    lift = 52 if abs(f64(x)) < 2.0**-1022 else 0  # A subnormal is first made normal.
    bits = bitcast(i64, f64(x) * _power_of_two(lift))
    exponent = (bits >> 52 & 2047) - 1022
    return type(x)(bitcast(f64, bits - (exponent << 52))), int(exponent - lift)


@function
def ldexp(x: Any, n: Any) -> Any:
    if sizeof(type(x)) == 4:
        return f32(f64(x) * _power_of_two(min(max(n, -300), 300)))
    fraction, exponent = frexp(x)
    total = min(max(exponent + int(n), -1100), 1100)
    # The first product is exact, so a subnormal result is rounded only once.
    return fraction * _power_of_two(total >> 1) * _power_of_two(total - (total >> 1))


@function
def nextafter(x: Any, y: Any) -> Any:
    if math.isnan(x) or math.isnan(y):
        return x + y
    if x == y:
        return y
    if x == 0:
        x = math.copysign(x, y)
    step = 1 if x == 0 or (x < y) == (x > 0) else -1
    if sizeof(type(x)) == 4:
        return bitcast(f32, bitcast(i32, x) + step)
    return bitcast(f64, bitcast(i64, x) + step)


@function
def _power_of_two(n: int) -> f64:
    """It must be a normal number."""
    return bitcast(f64, (i64(n) + 1023) << 52)
