"""`exp`, `expm1` and `tanh`."""

import math
from typing import Any

from weftline.jit.markers import function
from weftline.jit.vectormath.constants import (
    LN2,
    LN2_HIGH32,
    LN2_HIGH64,
    LN2_LOW32,
    LN2_LOW64,
    ROUNDER32,
    ROUNDER64,
)
from weftline.jit.vocabulary import bitcast, f32, f64, multiply_add, select, u32, u64


@function
def exp32(x: Any) -> Any:
    """exp(r) * 2**n * 2**n, where x = r + 2n ln 2.

    Halving the exponent keeps 2**n normal, so the last product alone overflows or underflows, and
    a subnormal result needs no case of its own.
    """
    x = min(max(x, -120.0), 120.0)
    rounded = multiply_add(x, 0.5 / LN2, ROUNDER32)
    n = rounded - ROUNDER32
    r = multiply_add(n, -2 * LN2_HIGH32, x)
    r = multiply_add(n, -2 * LN2_LOW32, r)
    # q(r) approximates (exp(r) - 1) / r on [-ln 2, ln 2], to 1.5e-8.
    q = multiply_add(r, 0.00019629205, 0.0014104676)
    q = multiply_add(r, q, 0.008335937)
    q = multiply_add(r, q, 0.041661233)
    q = multiply_add(r, q, 0.16666618)
    q = multiply_add(r, q, 0.50000036)
    q = multiply_add(r, q, 1.0)
    scale = bitcast(f32, bitcast(u32, rounded) << 23)
    return multiply_add(r, q, 1.0) * scale * scale


@function
def exp64(x: Any) -> Any:
    x = min(max(x, -800.0), 800.0)
    rounded = multiply_add(x, 0.5 / LN2, ROUNDER64)
    n = rounded - ROUNDER64
    r = multiply_add(n, -2 * LN2_HIGH64, x)
    r = multiply_add(n, -2 * LN2_LOW64, r)
    # q(r) approximates (exp(r) - 1) / r on [-ln 2, ln 2], to 9.6e-18.
    q = multiply_add(r, 1.5905014594028563e-10, 2.1063183109640674e-09)
    q = multiply_add(r, q, 2.5055630761502585e-08)
    q = multiply_add(r, q, 2.75561459078254e-07)
    q = multiply_add(r, q, 2.755729604047851e-06)
    q = multiply_add(r, q, 2.4801590894273285e-05)
    q = multiply_add(r, q, 0.00019841269910540464)
    q = multiply_add(r, q, 0.0013888888883422169)
    q = multiply_add(r, q, 0.008333333333234575)
    q = multiply_add(r, q, 0.04166666666670372)
    q = multiply_add(r, q, 0.1666666666666727)
    q = multiply_add(r, q, 0.4999999999999992)
    q = multiply_add(r, q, 0.9999999999999999)
    scale = bitcast(f64, bitcast(u64, rounded) << 52)
    return multiply_add(r, q, 1.0) * scale * scale


@function
def expm1_32(x: f32) -> f32:
    """2 (h expm1(r) + h - 1/2), where x = r + n ln 2. Unlike 2**n, h = 2**(n - 1) stays finite."""
    limited = min(max(x, -20.0), 89.0)
    rounded = multiply_add(limited, 1 / LN2, ROUNDER32 - 1)
    n = rounded - (ROUNDER32 - 1)
    r = multiply_add(n, -LN2_LOW32, multiply_add(n, -LN2_HIGH32, limited))
    # q(r) approximates (expm1(r) - r) / r**2 on [-ln(2) / 2, ln(2) / 2], to 1.4e-8.
    q = multiply_add(r, 0.0013870696, 0.008366272)
    q = multiply_add(r, q, 0.041667435)
    q = multiply_add(r, q, 0.16666546)
    q = multiply_add(r, q, 0.49999997)
    h = bitcast(f32, bitcast(u32, rounded) << 23)
    half = multiply_add(h, multiply_add(r * r, q, r), h - 0.5)
    # Halving would cost a subnormal its last bit, and the sum would cost -0.0 its sign.
    return select(abs(x) < 2.0**-25, x, half + half)


@function
def expm1_64(x: f64) -> f64:
    limited = min(max(x, -40.0), 710.0)
    rounded = multiply_add(limited, 1 / LN2, ROUNDER64 - 1)
    n = rounded - (ROUNDER64 - 1)
    r = multiply_add(n, -LN2_LOW64, multiply_add(n, -LN2_HIGH64, limited))
    h = bitcast(f64, bitcast(u64, rounded) << 52)
    half = multiply_add(h, multiply_add(r * r, exp_curvature64(r), r), h - 0.5)
    return select(abs(x) < 2.0**-54, x, half + half)


@function
def exp_curvature64(r: f64) -> f64:
    """(expm1(r) - r) / r**2 on [-ln(2) / 2, ln(2) / 2], to 1.9e-17."""
    q = multiply_add(r, 2.5062352763299233e-08, 2.7626024793752863e-07)
    q = multiply_add(r, q, 2.755737575641832e-06)
    q = multiply_add(r, q, 2.4801505287851103e-05)
    q = multiply_add(r, q, 0.00019841269761980632)
    q = multiply_add(r, q, 0.0013888888931630336)
    q = multiply_add(r, q, 0.008333333333364655)
    q = multiply_add(r, q, 0.041666666666575716)
    q = multiply_add(r, q, 0.1666666666666664)
    return multiply_add(r, q, 0.5000000000000006)


@function
def tanh32(x: f32) -> f32:
    """u / (u + 1), which cannot pass 1, where u = (exp(2|x|) - 1) / 2 and |x| = r + n ln(2) / 2."""
    magnitude = min(abs(x), 10.0)
    rounded = multiply_add(magnitude, 2 / LN2, ROUNDER32)
    # ln 2 needs no low part: tanh flattens faster than the error in this product grows.
    r = multiply_add(rounded - ROUNDER32, -LN2 / 2, magnitude)
    # q(r) approximates ((exp(2r) - 1) / 2 - r) / r**2 on [-ln(2) / 4, ln(2) / 4], to 1.4e-8.
    q = multiply_add(r, 0.044384878, 0.13386007)
    q = multiply_add(r, q, 0.3333395)
    q = multiply_add(r, q, 0.66666186)
    q = multiply_add(r, q, 0.99999994)
    scale = bitcast(f32, bitcast(u32, rounded) << 23)
    u = multiply_add(scale, multiply_add(r * r, q, r), multiply_add(scale, 0.5, -0.5))
    return math.copysign(u / (u + 1.0), x)


@function
def tanh64(x: f64) -> f64:
    magnitude = min(abs(x), 20.0)
    rounded = multiply_add(magnitude, 2 / LN2, ROUNDER64)
    r = multiply_add(rounded - ROUNDER64, -LN2 / 2, magnitude)
    # q(r) approximates ((exp(2r) - 1) / 2 - r) / r**2 on [-ln(2) / 4, ln(2) / 4], to 1.9e-17.
    q = multiply_add(r, 2.5665231301361042e-05, 0.00014144450673564458)
    q = multiply_add(r, q, 0.0007054686837918268)
    q = multiply_add(r, q, 0.0031745927205969826)
    q = multiply_add(r, q, 0.012698412652342714)
    q = multiply_add(r, q, 0.04444444458040161)
    q = multiply_add(r, q, 0.13333333333376754)
    q = multiply_add(r, q, 0.33333333333261045)
    q = multiply_add(r, q, 0.666666666666666)
    q = multiply_add(r, q, 1.000000000000001)
    scale = bitcast(f64, bitcast(u64, rounded) << 52)
    u = multiply_add(scale, multiply_add(r * r, q, r), multiply_add(scale, 0.5, -0.5))
    return math.copysign(u / (u + 1.0), x)
