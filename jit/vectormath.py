"""`exp`, `log` and `tanh` without branches, calls or tables, so that loops over them vectorise.

Each is within 3 ULP of the true value, whether or not `multiply_add` fuses. As in NumPy, a bad
argument gives an infinity or NaN and raises nothing.

Each `q` is a weighted minimax polynomial, and the error quoted is the relative error that it leaves
in the reduced function. Its coefficients were rounded from the lowest power up, refitting the rest
each time. The float64 functions work as their float32 twins do.

`min` and `max` keep their first argument if it is NaN, and the polynomials then pass it on.
"""

import math

from weftline.jit.markers import function
from weftline.jit.vocabulary import bitcast, f32, f64, i32, multiply_add, select, u32, u64

_LN2 = 0.6931471805599453

# ln 2 in two parts. The high one is so short that its product with an exponent is exact.
_LN2_HIGH32, _LN2_LOW32 = 0.693145751953125, 1.4286068203094173e-06
_LN2_HIGH64, _LN2_LOW64 = 0.6931471805601177, -1.7239444525614835e-13

# Adding one of these rounds a number to an integer n, and leaves the biased exponent of 2**n in the
# sum's low bits. Shifting those into the exponent field then gives 2**n.
_ROUNDER32 = 1.5 * 2**23 + 127
_ROUNDER64 = 1.5 * 2**52 + 1023

_SQRT_HALF_BITS32 = 0x3F3504F3
_SQRT_HALF_BITS64 = 0x3FE6A09E667F3BCD


@function
def exp32(x: f32) -> f32:
    """exp(r) * 2**n * 2**n, where x = r + 2n ln 2.

    Halving the exponent keeps 2**n normal, so the last product alone overflows or underflows, and
    a subnormal result needs no case of its own.
    """
    x = min(max(x, -120.0), 120.0)
    rounded = multiply_add(x, 0.5 / _LN2, _ROUNDER32)
    n = rounded - _ROUNDER32
    r = multiply_add(n, -2 * _LN2_HIGH32, x)
    r = multiply_add(n, -2 * _LN2_LOW32, r)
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
def exp64(x: f64) -> f64:
    x = min(max(x, -800.0), 800.0)
    rounded = multiply_add(x, 0.5 / _LN2, _ROUNDER64)
    n = rounded - _ROUNDER64
    r = multiply_add(n, -2 * _LN2_HIGH64, x)
    r = multiply_add(n, -2 * _LN2_LOW64, r)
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
def log32(x: f32) -> f32:
    """n ln 2 + log(1 + f), where x = 2**n * (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2)."""
    # A subnormal is scaled up and its exponent field lowered to match, below zero if need be.
    bits = select(x < 2.0**-126, bitcast(i32, x * 2.0**23) - (23 << 23), bitcast(i32, x))
    offset = bits - _SQRT_HALF_BITS32
    f = bitcast(f32, (offset & (2**23 - 1)) + _SQRT_HALF_BITS32) - 1.0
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
    return multiply_add(n, _LN2, multiply_add(f * f, q, f))


@function
def log64(x: f64) -> f64:
    """As `log32`, with log(1 + f) = 2 atanh(s) and s = f / (2 + f), which saves a dozen terms."""
    subnormal = x < 2.0**-1022
    offset = bitcast(u64, select(subnormal, x * 2.0**52, x)) + ((1023 << 52) - _SQRT_HALF_BITS64)
    f = bitcast(f64, (offset & (2**52 - 1)) + _SQRT_HALF_BITS64) - 1.0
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
    return multiply_add(n, _LN2, multiply_add(s, multiply_add(z, q, -f), f))


@function
def tanh32(x: f32) -> f32:
    """u / (u + 1), which cannot pass 1, where u = (exp(2|x|) - 1) / 2 and |x| = r + n ln(2) / 2."""
    magnitude = min(abs(x), 10.0)
    rounded = multiply_add(magnitude, 2 / _LN2, _ROUNDER32)
    # ln 2 needs no low part: tanh flattens faster than the error in this product grows.
    r = multiply_add(rounded - _ROUNDER32, -_LN2 / 2, magnitude)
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
    rounded = multiply_add(magnitude, 2 / _LN2, _ROUNDER64)
    r = multiply_add(rounded - _ROUNDER64, -_LN2 / 2, magnitude)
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
