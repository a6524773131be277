"""`log` and `log1p`."""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath.constants import LN2, SQRT_HALF_BITS32, SQRT_HALF_BITS64
from weftline.jit.vocabulary import bitcast, f32, f64, i32, multiply_add, select, u64


@function
def log32(x: f32) -> f32:
    """n ln 2 + log(1 + f), where x = 2**n * (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2)."""
    # A subnormal is scaled up and its exponent field lowered to match, below zero if need be.
    bits = select(x < 2.0**-126, bitcast(i32, x * 2.0**23) - (23 << 23), bitcast(i32, x))
    offset = bits - SQRT_HALF_BITS32
    f = bitcast(f32, (offset & (2**23 - 1)) + SQRT_HALF_BITS32) - 1.0
    # q(f) approximates (log(1 + f) - f) / f**2 on [sqrt(1/2) - 1, sqrt(2) - 1], to 2.2e-7.
    # That leaves almost none of the 3 ULP, so it is weighted and tuned for the final error in ULP,
    # rounding included. After any change to this function, measure every float32 again.
    q = multiply_add(f, -0.10052321, 0.1613145)
    q = multiply_add(f, q, -0.17229334)
    q = multiply_add(f, q, 0.19911681)
    q = multiply_add(f, q, -0.24973151)
    q = multiply_add(f, q, 0.3333466)
    q = multiply_add(f, q, -0.50000274)
    # Whatever the bits of x, f and q are finite, so an n that is not finite becomes the result.
    n = select(x < math.inf, f32(offset >> 23), x)
    n = select(x == 0, -math.inf, n)
    n = select(x < 0, math.nan, n)
    return multiply_add(n, LN2, multiply_add(f * f, q, f))


@function
def log64(x: f64) -> f64:
    """As `log32`, with log(1 + f) = 2 atanh(s) and s = f / (2 + f), which saves a dozen terms."""
    subnormal = x < 2.0**-1022
    offset = bitcast(u64, select(subnormal, x * 2.0**52, x)) + ((1023 << 52) - SQRT_HALF_BITS64)
    f = bitcast(f64, (offset & (2**52 - 1)) + SQRT_HALF_BITS64) - 1.0
    s = f / (2.0 + f)
    z = s * s
    # q(z) approximates (2 atanh(s) - 2s) / s**3 for z in [0, (3 - 2 sqrt(2))**2], to 1.9e-16.
    q = multiply_add(z, 0.16819830188263146, 0.1812364185293846)
    q = multiply_add(z, q, 0.22223371706304967)
    q = multiply_add(z, q, 0.2857141712945169)
    q = multiply_add(z, q, 0.4000000005227592)
    q = multiply_add(z, q, 0.666666666665872)
    # The exponent is read as the low bits of 2**52, since AVX2 cannot convert 64-bit integers.
    n = bitcast(f64, (offset >> 52) | bitcast(u64, 2.0**52))
    n -= select(subnormal, 2.0**52 + 1023 + 52, 2.0**52 + 1023)
    n = select(x < math.inf, n, x)
    n = select(x == 0, -math.inf, n)
    n = select(x < 0, math.nan, n)
    # 2s is written as f - s f, so that the rounding of s touches only the smaller term.
    return multiply_add(n, LN2, multiply_add(s, multiply_add(z, q, -f), f))


@function
def log1p(x: Any) -> Any:
    """log(u) + d / u, where u is 1 + x rounded and d is what the rounding lost."""
    u = 1 + x
    logarithm = log32(u) if sizeof(type(x)) == 4 else log64(u)
    corrected = logarithm + (x - (u - 1)) / max(u, 2.0**-60)
    return select((u == 1) | (u == math.inf), x, corrected)
