"""`erf` and `erfc`."""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath.constants import LN2_HIGH64, LN2_LOW64
from weftline.jit.vectormath.substitutes import pairs
from weftline.jit.vocabulary import f32, f64, multiply_add

_LOG_OF_SCALE = 64 * LN2_HIGH64, 64 * LN2_LOW64


@function
def erf(x: Any) -> Any:
    if sizeof(type(x)) == 4:  # GELU needs it, and most cards are slow at float64.
        return _near_erf32(x) if abs(x) < 1 else math.copysign(_far_erf32(abs(x)), x)
    if abs(x) < 1:
        return f64(multiply_add(x, _excess(x), x))
    return f64(math.copysign(1 - _far_erfc(abs(x)), x))


@function
def erfc(x: Any) -> Any:
    if abs(x) < 1:  # Where the result is small, 1 - x is exact.
        return type(x)(multiply_add(-f64(x), _excess(f64(x)), 1 - f64(x)))
    far = _far_erfc(abs(f64(x)))
    return type(x)(2 - far if x < 0 else far)


@function
def _near_erf32(x: f32) -> f32:
    z = x * x
    # q(z) approximates erf(x) / x - 1 for x up to 1, to 1.5e-9.
    q = multiply_add(z, 7.806903e-05, -0.0007997853)
    q = multiply_add(z, q, 0.005187162)
    q = multiply_add(z, q, -0.026853347)
    q = multiply_add(z, q, 0.11283579)
    q = multiply_add(z, q, -0.37612626)
    q = multiply_add(z, q, 0.12837917)
    return multiply_add(x, q, x)


@function
def _far_erf32(x: f32) -> f32:
    t = min(x, 4.0) - 1
    # q(t) approximates log(erfc(x)) on [1, 4], which leaves 9.4e-9 in erf(x).
    q = multiply_add(t, 9.7835866e-05, -0.001496787)
    q = multiply_add(t, q, 0.009461312)
    q = multiply_add(t, q, -0.04126299)
    q = multiply_add(t, q, -0.84317255)
    q = multiply_add(t, q, -2.6389627)
    q = multiply_add(t, q, -1.8496056)
    return 1 - math.exp(q)


@function
def _excess(x: f64) -> f64:
    """erf(x) / x - 1 for x up to 1, to 1.4e-17."""
    z = x * x
    q = multiply_add(z, -7.592361850306777e-10, 1.3609332683785031e-08)
    q = multiply_add(z, q, -1.6182501890591145e-07)
    q = multiply_add(z, q, 1.6443984218192481e-06)
    q = multiply_add(z, q, -1.4924454429151848e-05)
    q = multiply_add(z, q, 0.00012055280029523285)
    q = multiply_add(z, q, -0.0008548325473162532)
    q = multiply_add(z, q, 0.00522397759656389)
    q = multiply_add(z, q, -0.02686617064194657)
    q = multiply_add(z, q, 0.11283791670936917)
    q = multiply_add(z, q, -0.37612638903183343)
    q = multiply_add(z, q, 0.12837916709551256)
    return q


@function
def _far_erfc(x: f64) -> f64:
    """exp(-x**2) (1 + q) / (2x). The exponential would magnify any rounding of the square."""
    x = min(x, 28.0)
    t = (x - 3) / (x + 3)
    # q(t) approximates 2x exp(x**2) erfc(x) - 1 for x in [1, 28], to 1.1e-17.
    q = multiply_add(t, 8.567753872768529e-08, -7.663825479945379e-08)
    q = multiply_add(t, q, -6.860402455553407e-07)
    q = multiply_add(t, q, 5.12319775543139e-07)
    q = multiply_add(t, q, 3.817383364274853e-06)
    q = multiply_add(t, q, -1.9591480667431614e-06)
    q = multiply_add(t, q, -2.2244321798820497e-05)
    q = multiply_add(t, q, 1.292419698402432e-05)
    q = multiply_add(t, q, 0.00013796566945171632)
    q = multiply_add(t, q, -0.0001692163167318298)
    q = multiply_add(t, q, -0.0008250883908916831)
    q = multiply_add(t, q, 0.0024857523517939945)
    q = multiply_add(t, q, 0.0018216454439140555)
    q = multiply_add(t, q, -0.02803965125637902)
    q = multiply_add(t, q, 0.0927005266596979)
    q = multiply_add(t, q, -0.19093950061308923)
    q = multiply_add(t, q, 0.2797610952035981)
    q = multiply_add(t, q, -0.2931660960657843)
    q = multiply_add(t, q, 0.1906124539184557)
    q = multiply_add(t, q, 0.07400690708833971)
    # This is 2**64 times too large, so that a subnormal result is rounded only once.
    bell = pairs.exp(pairs.add(pairs.multiply((-x, 0.0), (x, 0.0)), _LOG_OF_SCALE))
    return multiply_add(bell, q, bell) / (2.0**65 * x)
