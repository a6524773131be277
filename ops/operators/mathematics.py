"""Roots, exponentials and waves, element by element, and tests of a float's class."""

import math
from typing import Any

import numpy as np

from weftline import ops
from weftline.jit.lowlevel import select
from weftline.jit.vectormath import trigonometry
from weftline.ops.elementwise import elementwise


@elementwise(np.sqrt, gradient=[lambda g, y: g / (2 * y)])
def sqrt(x: Any) -> Any:
    """The square root, or NaN for a negative number."""
    return math.sqrt(x)


@elementwise(np.exp, gradient=[lambda g, y: g * y])
def exp(x: Any) -> Any:
    """`e ** x`."""
    return math.exp(x)


@elementwise(np.expm1, gradient=[lambda g, x: g * exp(x)])
def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate near zero."""
    return math.expm1(x)


@elementwise(np.log, gradient=[lambda g, x: g / x])
def log(x: Any) -> Any:
    """The natural logarithm."""
    return math.log(x)


@elementwise(np.log1p, gradient=[lambda g, x: g / (1 + x)])
def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near zero."""
    return math.log1p(x)


@elementwise(
    np.sin,
    shortcut=(trigonometry.is_near, trigonometry.near_sin),
    gradient=[lambda g, x: g * ops.cos(x)],
)
def sin(x: Any) -> Any:
    """The sine of an angle in radians."""
    return trigonometry.sin(x)


@elementwise(
    np.cos,
    shortcut=(trigonometry.is_near, trigonometry.near_cos),
    gradient=[lambda g, x: -g * sin(x)],
)
def cos(x: Any) -> Any:
    """The cosine of an angle in radians."""
    return trigonometry.cos(x)


@elementwise(
    np.tan,
    shortcut=(trigonometry.is_near, trigonometry.near_tan),
    gradient=[lambda g, y: g * (1 + y * y)],
)
def tan(x: Any) -> Any:
    """The tangent of an angle in radians."""
    return trigonometry.tan(x)


@elementwise(np.tanh, gradient=[lambda g, y: g * ((1 - y) * (1 + y))])
def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return math.tanh(x)


def _numpy_sigmoid(x: Any) -> Any:
    x = np.asarray(x, np.result_type(x, np.float32))
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@elementwise(np.exp, reference=_numpy_sigmoid, gradient=[lambda g, y: g * (y * (1 - y))])
def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`, accurate in both tails."""
    small = math.exp(-abs(x))
    return select(x < 0, small, 1) / (1 + small)


@elementwise(np.isnan)
def isnan(x: Any) -> Any:
    """Whether it is NaN."""
    return math.isnan(x)


@elementwise(np.isinf)
def isinf(x: Any) -> Any:
    """Whether it is an infinity of either sign."""
    return math.isinf(x)


@elementwise(np.isfinite)
def isfinite(x: Any) -> Any:
    """Whether it is neither an infinity nor NaN."""
    return math.isfinite(x)
