"""`lgamma` and `tgamma`, both from a logarithm that is held in a pair of float64s.

Below -2 that logarithm crosses zero as a difference of larger terms. Near those zeros
`lgamma` has a small absolute error, under 2**-54, rather than a small relative one.
"""

import math
from typing import Any

from weftline.jit.markers import function
from weftline.jit.vectormath.substitutes import pairs
from weftline.jit.vectormath.substitutes.pairs import Pair
from weftline.jit.vocabulary import f64, floor, multiply_add, rint

_FAR = 10.0  # Where Stirling's series takes over.
_SLOPE_AT_TWO = 0.42278433509846713, 4.942915152430645e-18  # 1 less Euler's constant.
_STIRLING_CONSTANT = 0.4189385332046727, 1.6728209650585413e-17  # (log(2 pi) - 1) / 2.


@function
def lgamma(x: Any) -> Any:
    if math.isnan(x):
        return x
    if x == math.inf or (x <= 0 and x == floor(x)):
        return type(x)(math.inf)
    logarithm, _ = _log_gamma(f64(x))
    return type(x)(logarithm if logarithm < math.inf else math.inf)  # It overflows to NaN.


@function
def tgamma(x: Any) -> Any:
    is_whole = x == floor(x)
    if x == 0:
        return 1 / x
    if math.isnan(x) or (is_whole and x < 0):
        return type(x)(math.nan)
    if is_whole and x <= 23:  # These are the factorials that a float64 holds exactly.
        product = 1.0
        for factor in range(2, int(x)):
            product *= factor
        return type(x)(product)
    magnitude = pairs.exp(_log_gamma(min(f64(x), 200.0)))
    return type(x)(-magnitude if x < 0 and int(floor(x)) & 1 else magnitude)


@function
def _log_gamma(x: f64) -> Pair:
    """log|gamma(x)|, for a finite x that is not a pole."""
    n = rint(x)
    t = x - n
    if abs(x) < _FAR:
        return _by_recurrence(int(n), t)
    far = _by_stirling(abs(x))
    if x > 0:
        return far
    # |gamma(x) gamma(-x)| is pi / |x sin(pi t)|. A sine's error would be the largest here, so this
    # uses pi / sin(pi t) = gamma(2 + t) gamma(2 - t) / (t (1 - t**2)).
    cubic = pairs.multiply((t, 0.0), pairs.add((1.0, 0.0), pairs.multiply((-t, 0.0), (t, 0.0))))
    below = pairs.add(far, pairs.log(pairs.multiply(cubic, (x, 0.0))))
    return pairs.subtract(pairs.add(_near_two(t), _near_two(-t)), below)


@function
def _by_recurrence(n: int, t: f64) -> Pair:
    """log|gamma(n + t)|, by steps of gamma(x + 1) = x gamma(x) to or from 2 + t."""
    product = f64(1), f64(0)
    for k in range(min(n, 2), max(n, 2)):
        product = pairs.multiply(product, pairs.exact_sum(f64(k), t))
    near, steps = _near_two(t), pairs.log(product)
    return pairs.add(near, steps) if n > 2 else pairs.subtract(near, steps)


@function
def _near_two(t: f64) -> Pair:
    """log(gamma(2 + t)), as t (slope + t q)."""
    # With q(t), the factor after t is right to 1.2e-18 on [-1/2, 1/2].
    q = multiply_add(t, -1.3106019972574632e-07, 2.866846789707373e-07)
    q = multiply_add(t, q, -4.337622314169778e-07)
    q = multiply_add(t, q, 9.11814205288602e-07)
    q = multiply_add(t, q, -2.0433541476804444e-06)
    q = multiply_add(t, q, 4.388213201432506e-06)
    q = multiply_add(t, q, -9.438843847106977e-06)
    q = multiply_add(t, q, 2.0504800325185612e-05)
    q = multiply_add(t, q, -4.492629647303052e-05)
    q = multiply_add(t, q, 9.945777458273699e-05)
    q = multiply_add(t, q, -0.0002231547552354085)
    q = multiply_add(t, q, 0.0005096695081212753)
    q = multiply_add(t, q, -0.001192753911797472)
    q = multiply_add(t, q, 0.002890510331311589)
    q = multiply_add(t, q, -0.007385551028672664)
    q = multiply_add(t, q, 0.020580808427775682)
    q = multiply_add(t, q, -0.0673523010531981)
    q = multiply_add(t, q, 0.32246703342411326)
    return pairs.multiply((t, 0.0), pairs.add(_SLOPE_AT_TWO, pairs.multiply((t, 0.0), (q, 0.0))))


@function
def _by_stirling(x: f64) -> Pair:
    """log(gamma(x)), as (x - 1/2) (log(x) - 1) + (log(2 pi) - 1) / 2 + q / x."""
    inverse = 1 / x
    z = inverse * inverse
    # With q(z), that is right to 1.5e-19 for x from 10 up.
    q = multiply_add(z, -0.001725008015224235, 0.0008393915248933854)
    q = multiply_add(z, q, -0.0005952240073012195)
    q = multiply_add(z, q, 0.0007936507525219461)
    q = multiply_add(z, q, -0.002777777777726187)
    q = multiply_add(z, q, 0.08333333333333331)
    large = pairs.multiply(pairs.exact_sum(x, -0.5), pairs.add(pairs.log((x, 0.0)), (-1.0, 0.0)))
    return pairs.add(large, pairs.add(_STIRLING_CONSTANT, (q * inverse, 0.0)))
