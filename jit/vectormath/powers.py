"""`pow`, as exp(y log|x|), with C's special cases.

The exponential magnifies the logarithm's error by up to 745, so that is computed with a dozen bits
to spare. A power that the type holds exactly, such as `10.0 ** 15`, comes out exactly.
"""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath.constants import (
    LN2,
    LN2_HIGH64,
    LN2_LOW64,
    ROUNDER64,
    SQRT_HALF_BITS64,
)
from weftline.jit.vectormath.exponentials import exp_curvature64
from weftline.jit.vocabulary import bitcast, f32, f64, floor, multiply_add, select, u64


@function
def power(x: Any, y: Any) -> Any:
    return _signed(_pow32(x, y) if sizeof(type(x)) == 4 else _pow64(x, y), x, y)


@function
def _pow32(x: f32, y: f32) -> f32:
    """In float64, and in base 2."""
    n, f = _split(f64(abs(x)))
    s = f / (2.0 + f)
    z = s * s
    # q(z) approximates 2 atanh(s) / (s ln 2) for z in [0, (3 - 2 sqrt(2))**2], to 4.2e-12.
    q = multiply_add(z, 0.34073835817330955, 0.41167221747461175)
    q = multiply_add(z, q, 0.577083594483855)
    q = multiply_add(z, q, 0.9617966732840126)
    q = multiply_add(z, q, 2.885390081790141)
    # This is zero for an ordinary x, and otherwise the logarithm.
    extreme = select(x == 0, -math.inf, select(abs(x) < math.inf, 0.0, abs(x)))
    t = min(max(f64(y) * multiply_add(s, q, n + extreme), -200.0), 200.0)
    rounded = t + ROUNDER64
    r = t - (rounded - ROUNDER64)
    # q(r) approximates (2**r - 1) / r on [-1/2, 1/2], to 2.0e-9.
    q = multiply_add(r, 0.00015353362496845242, 0.0013398874463076027)
    q = multiply_add(r, q, 0.009618437355582286)
    q = multiply_add(r, q, 0.05550332470957372)
    q = multiply_add(r, q, 0.24022647913645537)
    q = multiply_add(r, q, 0.6931472028551937)
    return f32(multiply_add(r, q, 1.0) * _power_of_two(rounded))


@function
def _pow64(x: f64, y: f64) -> f64:
    head, tail = long_log(abs(x))
    # With any larger y, even the neighbours of 1 overflow or vanish.
    limited = min(max(y, -(2.0**64)), 2.0**64)
    y_head = leading_bits(limited, 26)
    t_tail = multiply_add(limited - y_head, head, limited * tail)
    is_ordinary = (x != 0) & (abs(x) < math.inf)
    t_head = select(is_ordinary, y_head * head, y * select(x == 0, -math.inf, abs(x)))
    return long_exp(t_head, t_tail)


@function
def _signed(magnitude: Any, x: Any, y: Any) -> Any:
    """x**y, given exp(y log|x|)."""
    is_whole, is_even = floor(y) == y, 2 * floor(0.5 * y) == y
    result = select((y == 0) | (abs(x) == 1) & ((x == 1) | is_whole), 1, magnitude)
    result = select(is_whole & ~is_even, math.copysign(result, x), result)
    return select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)


@function
def _split(x: f64) -> tuple[f64, f64]:
    """n and f, where x = 2**n * (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2). Both are finite."""
    offset = bitcast(u64, x) + ((1023 << 52) - SQRT_HALF_BITS64)
    n = bitcast(f64, (offset >> 52) | bitcast(u64, 2.0**52)) - (2.0**52 + 1023)
    return n, bitcast(f64, (offset & (2**52 - 1)) + SQRT_HALF_BITS64) - 1.0


@function
def leading_bits(x: f64, count: int) -> f64:
    """Products of such short numbers are exact, with or without a fused `multiply_add`."""
    return bitcast(f64, bitcast(u64, x) & u64(-1 << (53 - count)))


@function
def long_log(x: f64) -> tuple[f64, f64]:
    """log(x) to about 63 bits, as a head of 26 and a tail.

    It is n ln 2 + 2s + 2/3 s**3 + s**5 q, where s = f / (2 + f). The head of s is so short that the
    three large terms are exact in it, and all else goes into `rest`.
    """
    is_subnormal = x < 2.0**-1022
    n, f = _split(x * select(is_subnormal, 2.0**52, 1.0))
    n -= select(is_subnormal, 52.0, 0.0)
    inverse = 1.0 / (2.0 + f)
    s_head, f_head = leading_bits(f * inverse, 17), leading_bits(f, 26)
    left = multiply_add(-s_head, f_head, multiply_add(s_head, -2.0, f))
    s_tail = multiply_add(-s_head, f - f_head, left) * inverse
    s = s_head + s_tail
    z, cube = s * s, s_head * s_head * s_head
    # q(z) approximates (2 atanh(s) - 2s - 2/3 s**3) / s**5 for z as in `_pow32`, to 1.1e-20.
    q = multiply_add(z, 0.13196247589049617, 0.1325682557692569)
    q = multiply_add(z, q, 0.15386757039259824)
    q = multiply_add(z, q, 0.18181784372354765)
    q = multiply_add(z, q, 0.22222222519877913)
    q = multiply_add(z, q, 0.2857142857009973)
    q = multiply_add(z, q, 0.40000000000002256)
    slope = multiply_add(s_tail * s_tail, 2 / 3, multiply_add(s + s, s_head, 2.0))
    rest = multiply_add(z * z * s, q, multiply_add(s_tail, slope, n * LN2_LOW64))
    large = multiply_add(n, LN2_HIGH64, s_head + s_head)
    head = leading_bits(multiply_add(cube, 2 / 3, large) + rest, 26)
    gap = multiply_add(n, LN2_HIGH64, -head) + (s_head + s_head)
    return head, multiply_add(multiply_add(gap, 1.5, cube), 2 / 3, rest)


@function
def long_exp(head: f64, tail: f64) -> f64:
    """exp(head + tail), as exp(r) * 2**n. The tail is small unless the head is out of range."""
    head, tail = min(max(head, -800.0), 800.0), min(max(tail, -0.01), 0.01)
    n = multiply_add(head + tail, 1 / LN2, ROUNDER64) - ROUNDER64
    r_head, r_tail = multiply_add(n, -LN2_HIGH64, head), multiply_add(n, -LN2_LOW64, tail)
    r = r_head + r_tail
    reduced = 1.0 + (r_head + multiply_add(r * r, exp_curvature64(r), r_tail))
    # 2**n goes in as two normal factors, so that the last product alone overflows or underflows.
    first = multiply_add(n, 0.5, ROUNDER64)
    second = n - (first - ROUNDER64) + ROUNDER64
    return reduced * _power_of_two(first) * _power_of_two(second)


@function
def _power_of_two(rounded: f64) -> f64:
    return bitcast(f64, bitcast(u64, rounded) << 52)
