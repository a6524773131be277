"""Comparisons, logic, bits, and choosing between elements."""

from typing import Any

import numpy as np

from weftline.jit.lowlevel import select
from weftline.ops.elementwise import elementwise, promote
from weftline.ops.layouts import BOOL, DType, Layout


@elementwise(np.equal, syntax="eq", compares=True)
def equal(x1: Any, x2: Any) -> Any:
    """`x1 == x2`."""
    return x1 == x2


@elementwise(np.not_equal, syntax="ne", compares=True)
def not_equal(x1: Any, x2: Any) -> Any:
    """`x1 != x2`."""
    return x1 != x2


@elementwise(np.less, syntax="lt", compares=True)
def less(x1: Any, x2: Any) -> Any:
    """`x1 < x2`."""
    return x1 < x2


@elementwise(np.less_equal, syntax="le", compares=True)
def less_equal(x1: Any, x2: Any) -> Any:
    """`x1 <= x2`."""
    return x1 <= x2


@elementwise(np.greater, syntax="gt", compares=True)
def greater(x1: Any, x2: Any) -> Any:
    """`x1 > x2`."""
    return x1 > x2


@elementwise(np.greater_equal, syntax="ge", compares=True)
def greater_equal(x1: Any, x2: Any) -> Any:
    """`x1 >= x2`."""
    return x1 >= x2


def _truths(*inputs: Layout) -> list[DType]:
    return [BOOL] * (len(inputs) + 1)


@elementwise(_truths)
def logical_and(x1: Any, x2: Any) -> Any:
    """Whether both are true."""
    return x1 & x2


@elementwise(_truths)
def logical_or(x1: Any, x2: Any) -> Any:
    """Whether either is true."""
    return x1 | x2


@elementwise(_truths)
def logical_xor(x1: Any, x2: Any) -> Any:
    """Whether just one is true."""
    return x1 ^ x2


@elementwise(_truths)
def logical_not(x: Any) -> Any:
    """Whether it is false."""
    return not x


@elementwise(np.bitwise_and, syntax="and")
def bitwise_and(x1: Any, x2: Any) -> Any:
    """`x1 & x2`."""
    return x1 & x2


@elementwise(np.bitwise_or, syntax="or")
def bitwise_or(x1: Any, x2: Any) -> Any:
    """`x1 | x2`."""
    return x1 | x2


@elementwise(np.bitwise_xor, syntax="xor")
def bitwise_xor(x1: Any, x2: Any) -> Any:
    """`x1 ^ x2`."""
    return x1 ^ x2


@elementwise(np.invert, syntax="invert", aliases=("bitwise_not",))
def invert(x: Any) -> Any:
    """`~x`."""
    return ~x


@elementwise(np.left_shift, syntax="lshift")
def left_shift(x1: Any, x2: Any) -> Any:
    """`x1 << x2`."""
    return x1 << x2


@elementwise(np.right_shift, syntax="rshift")
def right_shift(x1: Any, x2: Any) -> Any:
    """`x1 >> x2`."""
    return x1 >> x2


def _choice_types(condition: Layout, x: Layout, y: Layout) -> list[DType]:
    return [BOOL, *[promote(x, y)] * 3]


@elementwise(
    _choice_types,
    gradient=[
        None,
        lambda g, condition: where(condition, g, 0),
        lambda g, condition: where(condition, 0, g),
    ],
)
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition is true, and `y` elsewhere."""
    return select(condition, x, y)
