"""Arithmetic, element by element. Each body is compiled for the types that its rule gives."""

from typing import Any

import numpy as np

from weftline.jit.lowlevel import select
from weftline.jit.vectormath.division import is_small, small_quotient, small_remainder
from weftline.ops.elementwise import elementwise


@elementwise(np.add, syntax="add", aliases=("broadcast_add",))
def add(x1: Any, x2: Any) -> Any:
    """The sum, `x1 + x2`."""
    return x1 + x2


@elementwise(np.subtract, syntax="sub", aliases=("broadcast_sub",))
def subtract(x1: Any, x2: Any) -> Any:
    """The difference, `x1 - x2`."""
    return x1 - x2


@elementwise(np.multiply, syntax="mul", aliases=("broadcast_mul",))
def multiply(x1: Any, x2: Any) -> Any:
    """The product, `x1 * x2`."""
    return x1 * x2


@elementwise(np.divide, syntax="truediv", aliases=("broadcast_div",))
def divide(x1: Any, x2: Any) -> Any:
    """The quotient as a float, `x1 / x2`."""
    return x1 / x2


@elementwise(np.floor_divide, syntax="floordiv", shortcut=(is_small, small_quotient))
def floor_divide(x1: Any, x2: Any) -> Any:
    """The quotient rounded down, `x1 // x2`. An integer divided by zero gives 0."""
    return x1 // x2


@elementwise(np.mod, syntax="mod", shortcut=(is_small, small_remainder))
def mod(x1: Any, x2: Any) -> Any:
    """The remainder with the sign of `x2`, `x1 % x2`. An integer divided by zero gives 0."""
    return x1 % x2


@elementwise(np.maximum)
def maximum(x1: Any, x2: Any) -> Any:
    """The greater of the two, or NaN if either is."""
    return select((x1 > x2) | (x1 != x1), x1, x2)


@elementwise(np.minimum)
def minimum(x1: Any, x2: Any) -> Any:
    """The lesser of the two, or NaN if either is."""
    return select((x1 < x2) | (x1 != x1), x1, x2)


@elementwise(np.negative, syntax="neg")
def negative(x: Any) -> Any:
    """`-x`."""
    return -x


@elementwise(np.positive, syntax="pos")
def positive(x: Any) -> Any:
    """`+x`, which is a copy."""
    return x


@elementwise(np.abs, name="abs", syntax="abs")
def absolute(x: Any) -> Any:
    """The magnitude, `abs(x)`."""
    return abs(x)


@elementwise(np.sign)
def sign(x: Any) -> Any:
    """-1, 0 or 1, or NaN for NaN."""
    return select(x != x, x, type(x)(x > 0) - type(x)(x < 0))


@elementwise(np.square)
def square(x: Any) -> Any:
    """`x * x`."""
    return x * x
