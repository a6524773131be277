"""`sin`, `cos`, `tan` and their inverses."""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath import trigonometry
from weftline.jit.vectormath.angles import HALF_PI, HALF_PI_LOW
from weftline.jit.vocabulary import f32, f64, multiply_add

_HALF_PI_LOW32 = -4.371139e-08


@function
def sin(x: Any) -> Any:
    if sizeof(type(x)) == 4 and trigonometry.is_near(x):
        return trigonometry.near_sin(x)
    return type(x)(trigonometry.sin(f64(x)))


@function
def cos(x: Any) -> Any:
    if sizeof(type(x)) == 4 and trigonometry.is_near(x):
        return trigonometry.near_cos(x)
    return type(x)(trigonometry.cos(f64(x)))


@function
def tan(x: Any) -> Any:
    return sin(x) / cos(x)


@function
def asin(x: Any) -> Any:
    return atan2(x, _other_side(x))


@function
def acos(x: Any) -> Any:
    return atan2(_other_side(x), x)


@function
def atan(x: Any) -> Any:
    return atan2(x, type(x)(1))


@function
def atan2(y: Any, x: Any) -> Any:
    """A number of quarter turns, plus or minus atan(t), where 0 <= t <= 1."""
    is_steep, is_left = abs(y) > abs(x), math.copysign(type(x)(1), x) < 0
    small, large = (abs(x), abs(y)) if is_steep else (abs(y), abs(x))
    t = small / large
    if small == large:  # Two zeros count as level, and two infinities as a diagonal.
        t = type(x)(large != 0)
    angle = _atan32(t) if sizeof(type(x)) == 4 else _atan64(t)
    if is_steep != is_left:
        angle = -angle
    quarters = type(x)(1 if is_steep else 2 if is_left else 0)
    low = _HALF_PI_LOW32 if sizeof(type(x)) == 4 else HALF_PI_LOW
    angle = multiply_add(quarters, HALF_PI, multiply_add(quarters, low, angle))
    return type(x)(math.copysign(angle, y))


@function
def _other_side(x: Any) -> Any:
    """sqrt(1 - x**2), with nothing rounded before it cancels."""
    gap = 1 - abs(x)
    return type(x)(math.sqrt(multiply_add(gap, abs(x), gap)))


@function
def _atan32(t: f32) -> f32:
    z = t * t
    # q(z) approximates (atan(t) - t) / t**3 for t up to 1, to 1.7e-8.
    q = multiply_add(z, 0.0029204362, -0.016366739)
    q = multiply_add(z, q, 0.04320965)
    q = multiply_add(z, q, -0.07552003)
    q = multiply_add(z, q, 0.10665894)
    q = multiply_add(z, q, -0.14211024)
    q = multiply_add(z, q, 0.19993769)
    q = multiply_add(z, q, -0.33333153)
    return multiply_add(t * z, q, t)


@function
def _atan64(t: f64) -> f64:
    z = t * t
    # q(z) approximates (atan(t) - t) / t**3 for t up to 1, to 2.9e-17.
    q = multiply_add(z, -2.026393424119835e-05, 0.00022307037615491022)
    q = multiply_add(z, q, -0.0011642674630397034)
    q = multiply_add(z, q, 0.0038564585119001725)
    q = multiply_add(z, q, -0.009185366945565638)
    q = multiply_add(z, q, 0.01697899889192434)
    q = multiply_add(z, q, -0.025827640074220014)
    q = multiply_add(z, q, 0.03406835991733468)
    q = multiply_add(z, q, -0.040926647526531246)
    q = multiply_add(z, q, 0.04673958954360883)
    q = multiply_add(z, q, -0.052392352881885)
    q = multiply_add(z, q, 0.058773081084841486)
    q = multiply_add(z, q, -0.06665860373479195)
    q = multiply_add(z, q, 0.07692212923188782)
    q = multiply_add(z, q, -0.09090901233645643)
    q = multiply_add(z, q, 0.11111110678552788)
    q = multiply_add(z, q, -0.1428571427132287)
    q = multiply_add(z, q, 0.19999999999754658)
    q = multiply_add(z, q, -0.33333333333331855)
    return multiply_add(t * z, q, t)
