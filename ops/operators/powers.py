"""Raising to a power. An exponent that is a Python number may choose a cheaper body."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weftline import jit, ops
from weftline.jit.lowlevel import select
from weftline.jit.vectormath import powers
from weftline.ops.declaration import declare
from weftline.ops.elementwise import elementwise_step, like
from weftline.ops.layouts import Layout
from weftline.ops.steps import Step

_TYPES = like(np.power)


@jit.function
def _integer_power(x: Any, exponent: Any) -> Any:
    return x**exponent


@jit.function
def _first_power(x: Any, exponent: Any) -> Any:
    return x


@jit.function
def _square(x: Any, exponent: Any) -> Any:
    return x * x


@jit.function
def _cube(x: Any, exponent: Any) -> Any:
    return x * x * x


@jit.function
def _fourth_power(x: Any, exponent: Any) -> Any:
    return (x * x) * (x * x)


@jit.function
def _reciprocal(x: Any, exponent: Any) -> Any:
    return 1 / x


@jit.function
def _root(x: Any, exponent: Any) -> Any:
    """Like NumPy's, and unlike C's `pow`, it gives -0.0 for -0.0 and NaN for minus infinity."""
    return math.sqrt(x)


@jit.function
def _reciprocal_root(x: Any, exponent: Any) -> Any:
    return abs(1 / math.sqrt(select(x == -math.inf, math.inf, x)))


_CHEAPER: dict[float, Callable[..., Any]] = {
    1: _first_power,
    2: _square,
    3: _cube,
    4: _fourth_power,
    -1: _reciprocal,
    0.5: _root,
    -0.5: _reciprocal_root,
}


def _by_base(g: Any, x1: Any, x2: Any) -> Any:
    """`x ** 0` is flat even at 0."""
    if not isinstance(x2, ops.NDArray):
        return g * x2 * x1 ** (x2 - 1) if x2 else ops.zeros_like(g)
    return ops.where(x2 == 0, 0, g * x2 * x1 ** (x2.astype(g.dtype) - 1))


def _by_exponent(g: Any, x1: Any, x2: Any, y: Any) -> Any:
    base = ops.full_like(g, x1)
    return ops.where((base == 0) & (x2 >= 0), 0, g * y * ops.log(base))


@declare(2, syntax="pow", takes_numbers=True, gradient=[_by_base, _by_exponent])
def power(x1: Layout, x2: Layout, *, out: Layout | None = None) -> Step:
    """`x1 ** x2`. An integer to a negative integer power is a `ValueError`."""

    @functools.cache
    def step_for(body: Callable[..., Any]) -> Step:
        may_fail = body is _integer_power
        return elementwise_step("power", body, _TYPES, [x1, x2], out, may_fail=may_fail)

    is_float = None not in (x1, x2) and _TYPES(x1, x2)[-1].kind == "f"
    general = powers.power if is_float else _integer_power
    step = step_for(general)
    if not x2.weak:
        return step
    refuses_negative = step.result.size > 0 and not is_float and _TYPES(x1, x2)[-1].kind == "i"

    def run(base: Any, exponent: float, *out: Any) -> Any:
        if exponent < 0 and refuses_negative:
            raise ValueError("power: integers to negative integer powers are not allowed")
        body = _CHEAPER.get(exponent, general) if is_float or exponent > 0 else general
        return step_for(body).run(base, exponent, *out)

    return Step(step.result, run)
