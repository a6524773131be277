"""Arithmetic, element by element. Each body is compiled for the types that its rule gives."""

from typing import Any

import numpy as np

from weftline import ops
from weftline.jit.lowlevel import select
from weftline.jit.vectormath.division import is_small, small_quotient, small_remainder
from weftline.ops.autograd.calls import ZERO
from weftline.ops.elementwise import elementwise


@elementwise(np.add, syntax="add", aliases=("broadcast_add",), gradient=[lambda g: g, lambda g: g])
def add(x1: Any, x2: Any) -> Any:
    """The sum, `x1 + x2`."""
    return x1 + x2


@elementwise(
    np.subtract, syntax="sub", aliases=("broadcast_sub",), gradient=[lambda g: g, lambda g: -g]
)
def subtract(x1: Any, x2: Any) -> Any:
    """The difference, `x1 - x2`."""
    return x1 - x2


@elementwise(
    np.multiply,
    syntax="mul",
    aliases=("broadcast_mul",),
    gradient=[lambda g, x2: g * x2, lambda g, x1: g * x1],
)
def multiply(x1: Any, x2: Any) -> Any:
    """The product, `x1 * x2`."""
    return x1 * x2


@elementwise(
    np.divide,
    syntax="truediv",
    aliases=("broadcast_div",),
    gradient=[lambda g, x2: g / x2, lambda g, x1, x2: -g / x2 * (x1 / x2)],
)
def divide(x1: Any, x2: Any) -> Any:
    """The quotient as a float, `x1 / x2`."""
    return x1 / x2


@elementwise(np.floor_divide, syntax="floordiv", shortcut=(is_small, small_quotient), gradient=ZERO)
def floor_divide(x1: Any, x2: Any) -> Any:
    """The quotient rounded down, `x1 // x2`. An integer divided by zero gives 0."""
    return x1 // x2


@elementwise(
    np.mod,
    syntax="mod",
    shortcut=(is_small, small_remainder),
    gradient=[lambda g: g, lambda g, x1, x2: -g * (x1 // x2)],
)
def mod(x1: Any, x2: Any) -> Any:
    """The remainder with the sign of `x2`, `x1 % x2`. An integer divided by zero gives 0."""
    return x1 % x2


def divmod(x1: Any, x2: Any) -> tuple[Any, Any]:
    """`floor_divide(x1, x2)` and `mod(x1, x2)`."""
    return floor_divide(x1, x2), mod(x1, x2)


def _where_first_wins(g: Any, x1: Any, x2: Any) -> Any:
    """The gradient where `x1` is the greater, and half of it at a tie."""
    return ops.where(x1 > x2, g, ops.where(x1 == x2, g / 2, 0))


def _where_second_wins(g: Any, x1: Any, x2: Any) -> Any:
    return _where_first_wins(g, x2, x1)


@elementwise(np.maximum, gradient=[_where_first_wins, _where_second_wins])
def maximum(x1: Any, x2: Any) -> Any:
    """The greater of the two, or NaN if either is."""
    return select((x1 > x2) | (x1 != x1), x1, x2)


@elementwise(np.minimum, gradient=[_where_second_wins, _where_first_wins])
def minimum(x1: Any, x2: Any) -> Any:
    """The lesser of the two, or NaN if either is."""
    return select((x1 < x2) | (x1 != x1), x1, x2)


@elementwise(np.negative, syntax="neg", gradient=[lambda g: -g])
def negative(x: Any) -> Any:
    """`-x`."""
    return -x


@elementwise(np.positive, syntax="pos", gradient=[lambda g: g])
def positive(x: Any) -> Any:
    """`+x`, which is a copy."""
    return x


@elementwise(np.abs, name="abs", syntax="abs", gradient=[lambda g, x: g * sign(x)])
def absolute(x: Any) -> Any:
    """The magnitude, `abs(x)`."""
    return abs(x)


@elementwise(np.sign, gradient=ZERO)
def sign(x: Any) -> Any:
    """-1, 0 or 1, or NaN for NaN."""
    return select(x != x, x, type(x)(x > 0) - type(x)(x < 0))


@elementwise(np.square, gradient=[lambda g, x: g * x * 2])
def square(x: Any) -> Any:
    """`x * x`."""
    return x * x
