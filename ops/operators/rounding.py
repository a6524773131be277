"""Rounding, element by element."""

import math
import operator
import sys
from typing import Any

import numpy as np

from weftline import jit
from weftline.jit import lowlevel
from weftline.ops import mapping
from weftline.ops.autograd.calls import ZERO
from weftline.ops.declaration import declare
from weftline.ops.elementwise import elementwise
from weftline.ops.layouts import FLOAT64, NUMBERS, Layout
from weftline.ops.steps import Step


@elementwise(np.floor, gradient=ZERO)
def floor(x: Any) -> Any:
    """Rounded down, in the same dtype."""
    return lowlevel.floor(x)


@elementwise(np.ceil, gradient=ZERO)
def ceil(x: Any) -> Any:
    """Rounded up, in the same dtype."""
    return lowlevel.ceil(x)


@elementwise(np.rint, gradient=ZERO)
def rint(x: Any) -> Any:
    """The nearest whole number as a float. A tie goes to the even one."""
    return lowlevel.rint(x)


@declare(1, method=True, syntax="round", gradient=ZERO)
def round(a: Layout, decimals: int = 0) -> Step:
    """`round(a, decimals)`, in the same dtype. A tie goes to the even digit."""
    decimals, is_float = operator.index(decimals), a.dtype.kind == "f"
    if decimals >= 0 and not is_float:
        return mapping.copy_step(a, name="round")
    body, scale = _to_fractions if decimals >= 0 else _to_multiples, _power_of_ten(abs(decimals))
    computed = a.native_dtype if is_float else FLOAT64
    formula = mapping.Formula("round", body, [computed, computed], a.native_dtype)
    result, run = mapping.mapping_step(formula, [a, NUMBERS[float]])
    return Step(result, lambda array: run(array, scale))


def _power_of_ten(exponent: int) -> float:
    """Rounded at each factor, as NumPy's is. From 1e25 on, that may not be the nearest float."""
    return math.prod([10.0] * min(exponent, sys.float_info.max_10_exp + 1), start=1.0)


@jit.function
def _to_fractions(x: Any, scale: Any) -> Any:
    return lowlevel.rint(x * scale) / scale


@jit.function
def _to_multiples(x: Any, scale: Any) -> Any:
    return lowlevel.rint(x / scale) * scale
