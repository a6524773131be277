"""`exp2`, `log2` and `log10`. Each is exact at the whole powers of its base."""

import math
from typing import Any

from weftline.jit.layout import sizeof
from weftline.jit.markers import function
from weftline.jit.vectormath.constants import LN2
from weftline.jit.vectormath.substitutes import pairs
from weftline.jit.vectormath.substitutes.parts import ldexp
from weftline.jit.vocabulary import f32, f64, i32, rint

_INVERSE_LN2 = 1.4426950408889634, 2.0355273740931033e-17
_INVERSE_LN10 = 0.4342944819032518, 1.098319650216765e-17


@function
def exp2(x: Any) -> Any:
    x = min(max(x, -1100.0), 1100.0)
    n = rint(x)
    return ldexp(type(x)(math.exp((x - n) * LN2)), i32(n))


@function
def log2(x: Any) -> Any:
    return _scaled_log(x, _INVERSE_LN2)


@function
def log10(x: Any) -> Any:
    return _scaled_log(x, _INVERSE_LN10)


@function
def _scaled_log(x: Any, factor: pairs.Pair) -> Any:
    if sizeof(type(x)) == 4:
        return f32(math.log(f64(x)) * factor[0])
    if not 0 < x < math.inf:
        return -math.inf if x == 0 else math.nan if x < 0 else x
    return pairs.multiply(pairs.log((x, 0.0)), factor)[0]
