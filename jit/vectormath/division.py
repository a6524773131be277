"""`//` and `%` by way of float division, for operands that are small enough. They are exact.

Integer division and the C library's `fmod` go one element at a time.
"""

import math
from typing import Any

import numpy as np

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath.constants import IS_FUSED
from weftline.jit.vocabulary import bitcast, f32, f64, floor, i32, i64, multiply_add, select, u64

# A whole number that is added to one of these lands in its low bits. AVX2 cannot convert between
# floats and 64-bit integers, and a cast to an integer pays for saturating.
_CARRIER32, _CARRIER64 = 1.5 * 2**23, 1.5 * 2**52


@function
def is_small(a: Any, b: Any) -> Any:
    if type(a) is np.float32 or type(a) is np.float64:
        # Above this quotient NumPy's own result may be off by one, and has to be matched.
        most = 2.0**21 if type(a) is np.float32 else 2.0**50
        return (abs(a) < abs(b) * most) & (abs(b) < math.inf) & IS_FUSED
    if sizeof(type(a)) == 8:
        return u64(abs(a) | abs(b)) < 2**50
    return True


@function
def small_quotient(a: Any, b: Any) -> Any:
    if type(a) is np.float32 or type(a) is np.float64:
        quotient, _, is_over = _estimate(a, b)
        return select(is_over, quotient - 1, quotient)
    if sizeof(type(a)) <= 2:
        return type(a)(bitcast(i32, _whole_quotient(f32(a), f32(b)) + _CARRIER32))
    carried = _whole_quotient(_as_float(a), _as_float(b)) + _CARRIER64
    return type(a)(bitcast(i64, carried) - bitcast(i64, _CARRIER64))


@function
def small_remainder(a: Any, b: Any) -> Any:
    if type(a) is np.float32 or type(a) is np.float64:
        _, remainder, is_over = _estimate(a, b)
        return math.copysign(select(is_over, remainder + b, remainder), b)
    return select(b == 0, 0, a - small_quotient(a, b) * b)


@function
def _estimate(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """The quotient, its remainder, and whether the division's rounding made it one too large."""
    quotient = floor(a / b)
    remainder = multiply_add(-quotient, b, a)
    return quotient, remainder, remainder * math.copysign(type(b)(1), b) < 0


@function
def _whole_quotient(a: Any, b: Any) -> Any:
    """For whole numbers. The half keeps the product further from an integer than its error."""
    inverse = select(b == 0, 0, 1 / b)  # It leaves the loop if `b` does not change.
    return floor((a + math.copysign(type(b)(0.5), b)) * inverse)


@function
def _as_float(n: Any) -> f64:
    if sizeof(type(n)) == 4:
        return f64(n)
    return bitcast(f64, i64(n) + bitcast(i64, _CARRIER64)) - _CARRIER64
