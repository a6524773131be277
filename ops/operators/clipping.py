"""Keeping elements within bounds."""

from typing import Any

import numpy as np

from weftline import jit, ops
from weftline.jit.lowlevel import select
from weftline.ops import exchange, layouts
from weftline.ops.declaration import declare
from weftline.ops.elementwise import elementwise, elementwise_step, like, promote
from weftline.ops.layouts import DType, Layout
from weftline.ops.steps import Runner, Step


def _common_type(*inputs: Layout) -> list[DType]:
    return [promote(*inputs)] * (len(inputs) + 1)


@elementwise(
    _common_type,
    reference=lambda x: np.maximum(x, np.result_type(x).type(0)),
    gradient=[lambda g, y: ops.where(y > 0, g, 0)],
)
def relu(x: Any) -> Any:
    """`maximum(x, 0)`, in the same dtype."""
    return select(x <= 0, type(x)(0), x)


@jit.function
def _unbounded(x: Any) -> Any:
    return x


@jit.function
def _at_least(x: Any, low: Any) -> Any:
    return select(low != low, low, max(x, low))


@jit.function
def _at_most(x: Any, high: Any) -> Any:
    return select(high != high, high, min(x, high))


@jit.function
def _between(x: Any, low: Any, high: Any) -> Any:
    return _at_most(_at_least(x, low), high)


def _where_unclipped(g: Any, a: Any, y: Any) -> Any:
    return ops.where(y == a, g, 0)


def _where_raised(g: Any, a: Any, min: Any, y: Any) -> Any:
    return ops.where((y != a) & (y == min), g, 0)


def _where_lowered(g: Any, a: Any, min: Any, y: Any) -> Any:
    return ops.where((y != a) if min is None else (y != a) & (y != min), g, 0)


@declare(
    3,
    method=True,
    takes_numbers=True,
    sample={"min": 0.25, "max": 0.75},
    gradient=[_where_unclipped, _where_raised, _where_lowered],
)
def clip(
    a: Layout, min: Layout | None = None, max: Layout | None = None, *, out: Layout | None = None
) -> Step:
    """`minimum(maximum(a, min), max)`. Either bound may be None."""
    if a is None or a.weak is not int:
        return _clipping_step(a, min, max, out)
    device = layouts.common_device(filter(None, [min, max, out]))

    def run(number: int, low: Any, high: Any, out: Any = None) -> Any:
        """NumPy makes an array of an integer, which then does not adopt the bounds' type."""
        return clip(exchange.array(number, device=device), low, high, out=out)

    return Step(_clipping_step(layouts.dense((), a.dtype, device), min, max, out).result, run)


def _clipping_step(a: Layout, min: Layout | None, max: Layout | None, out: Layout | None) -> Step:
    body = [[_between, _at_least], [_at_most, _unbounded]][min is None][max is None]
    bounds = [bound for bound in (min, max) if bound is not None]
    types = _common_type if bounds else like(np.positive)
    result, run = elementwise_step("clip", body, types, [a, *bounds], out)  # type: ignore[arg-type]
    if len(bounds) < 2:
        run = _without_none(run)
    if a.dtype.kind in "iu" and any(bound.weak is int for bound in bounds):
        run = _with_bounds_in_range(run, np.iinfo(a.dtype))
    return Step(result, run)


def _without_none(run: Runner) -> Runner:
    return lambda *operands: run(*[each for each in operands if each is not None])


def _with_bounds_in_range(run: Runner, limits: "np.iinfo[Any]") -> Runner:
    """As in NumPy, a Python integer that excludes nothing need not fit the dtype."""
    least, most = limits.min, limits.max

    def run_in_range(a: Any, low: Any, high: Any, *out: Any) -> Any:
        low = least if type(low) is int and low < least else low
        high = most if type(high) is int and high > most else high
        return run(a, low, high, *out)

    return run_in_range
