"""`sin`, `cos` and `tan`. Their `near_` forms vectorise, and give the same bits where `is_near`.

Three fused steps subtract a multiple of pi/2 with three times the type's precision, which is enough
even for the angles that come closest to such a multiple. Unfused, they are exact only for zero.
"""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath.angles import HALF_PI, HALF_PI_LOW, reduce_angle
from weftline.jit.vectormath.constants import IS_FUSED
from weftline.jit.vocabulary import bitcast, f32, f64, multiply_add, select, u32, u64

_FARTHEST32, _FARTHEST64 = (2.0**20, 2.0**40) if IS_FUSED else (0.75, 0.75)


@function
def sin(x: Any) -> Any:
    if sizeof(type(x)) == 4:
        return near_sin(x) if is_near(x) else math.sin(x)
    return math.copysign(1.0, x) * _any_sine64(abs(x), 0)


@function
def cos(x: Any) -> Any:
    if sizeof(type(x)) == 4:
        return near_cos(x) if is_near(x) else math.cos(x)
    return _any_sine64(x, 1)


@function
def tan(x: Any) -> Any:
    if sizeof(type(x)) == 4:
        return sin(x) / cos(x)
    r, quarters = (abs(x), 0) if is_near(x) else reduce_angle(x)
    if IS_FUSED or is_near(x):
        return math.copysign(1.0, x) * _sine64(r, quarters) / _sine64(r, quarters + 1)
    # Unfused, the errors of the reduction, a sine and a cosine would add up to more than 4 ULP.
    tangent = math.tan(r)
    return math.copysign(1.0, x) * (-1 / tangent if quarters & 1 else tangent)


@function
def is_near(x: Any) -> bool:
    """NaN counts as near."""
    return not abs(x) > (_FARTHEST32 if sizeof(type(x)) == 4 else _FARTHEST64)


@function
def near_sin(x: Any) -> Any:
    # Working on the magnitude keeps the sign of a zero.
    return math.copysign(type(x)(1), x) * _sine(abs(x), 0)


@function
def near_cos(x: Any) -> Any:
    return _sine(x, 1)


@function
def near_tan(x: Any) -> Any:
    return near_sin(x) / near_cos(x)


@function
def _any_sine64(x: f64, quarters: int) -> f64:
    """For a negative `x`, `quarters` must be odd, since the sign may be dropped."""
    if not is_near(x):
        x, more = reduce_angle(x)
        quarters += more
    return _sine64(x, quarters)


@function
def _sine(x: Any, quarters: int) -> Any:
    return _sine32(x, quarters) if sizeof(type(x)) == 4 else _sine64(x, quarters)


@function
def _sine32(x: f32, quarters: int) -> f32:
    """sin(x + quarters * pi/2), as plus or minus sin(r) or cos(r), where x = r + n pi/2."""
    rounder = f32(1.5 * 2**23 + quarters)  # Adding it leaves the quadrant in the low bits.
    rounded = multiply_add(x, 2 / math.pi, rounder)
    n, quadrant = rounded - rounder, bitcast(u32, rounded)
    r = multiply_add(n, -1.5707964, x)
    r = multiply_add(n, 4.371139e-08, r)
    r = multiply_add(n, 1.7151245e-15, r)
    z = r * r
    # q(z) approximates (sin(r) - r) / r**3 for r up to 0.83, to 6.2e-9. That is more than pi/4,
    # because 2/pi is rounded and so a large n may be the second nearest.
    q = multiply_add(z, -0.00019473334, 0.008331838)
    q = multiply_add(z, q, -0.1666665)
    sine = multiply_add(r * z, q, r)
    # q(z) approximates (cos(r) - 1) / r**2 there, to 2.2e-10.
    q = multiply_add(z, 2.4392228e-05, -0.0013886951)
    q = multiply_add(z, q, 0.041666638)
    q = multiply_add(z, q, -0.5)
    chosen = select((quadrant & 1) != 0, multiply_add(z, q, 1.0), sine)
    return bitcast(f32, bitcast(u32, chosen) ^ (quadrant >> 1 << 31))


@function
def _sine64(x: f64, quarters: int) -> f64:
    rounder = f64(1.5 * 2**52 + quarters)
    rounded = multiply_add(x, 2 / math.pi, rounder)
    n, quadrant = rounded - rounder, bitcast(u64, rounded)
    r = multiply_add(n, -HALF_PI, x)
    r = multiply_add(n, -HALF_PI_LOW, r)
    r = multiply_add(n, 1.4973849048591698e-33, r)
    z = r * r
    # q(z) approximates (sin(r) - r) / r**3 for r up to 0.786, to 3.7e-18.
    q = multiply_add(z, 1.589543344741104e-10, -2.5050734391294214e-08)
    q = multiply_add(z, q, 2.7557313538522603e-06)
    q = multiply_add(z, q, -0.0001984126982935854)
    q = multiply_add(z, q, 0.00833333333332184)
    q = multiply_add(z, q, -0.1666666666666663)
    sine = multiply_add(r * z, q, r)
    # q(z) approximates (cos(r) - 1) / r**2 there, to 5.8e-20.
    q = multiply_add(z, -1.1358649464883032e-11, 2.087570369553701e-09)
    q = multiply_add(z, q, -2.7557314206533466e-07)
    q = multiply_add(z, q, 2.480158728897439e-05)
    q = multiply_add(z, q, -0.0013888888888873316)
    q = multiply_add(z, q, 0.041666666666666595)
    q = multiply_add(z, q, -0.5)
    chosen = select((quadrant & 1) != 0, multiply_add(z, q, 1.0), sine)
    return bitcast(f64, bitcast(u64, chosen) ^ (quadrant >> 1 << 63))
