"""The gradients of reductions, which spread that of a result over the elements that made it."""

import math
from typing import Any

from weftline import ops
from weftline.ops.layouts import Layout, axes_of


def of_sum(g: Any, layout: Layout, axis: Any) -> Any:
    return ops.broadcast_to(_with_axes(g, layout, axis), layout.shape)


def of_mean(g: Any, layout: Layout, axis: Any) -> Any:
    return of_sum(g / _count(layout, axis), layout, axis)


def of_product(g: Any, a: Any, layout: Layout, axis: Any) -> Any:
    """The product of the other elements, which is zero unless this one is the only zero."""
    is_zero = a == 0
    factors, zeros = ops.where(is_zero, 1, a), ops.sum(is_zero, axis, keepdims=True)
    others = ops.prod(factors, axis, g.dtype, keepdims=True) / factors
    return ops.where(zeros == is_zero, _with_axes(g, layout, axis) * others, 0)


def of_extreme(g: Any, a: Any, y: Any, layout: Layout, axis: Any) -> Any:
    """Elements that tie share it evenly."""
    is_extreme = (a == _with_axes(y, layout, axis)) | ops.isnan(a)
    ties = ops.sum(is_extreme, axis, g.dtype, keepdims=True)
    return ops.where(is_extreme, _with_axes(g, layout, axis) / ties, 0)


def of_variance(g: Any, a: Any, layout: Layout, axis: Any, ddof: float) -> Any:
    scale = _with_axes(g, layout, axis) * 2 / max(_count(layout, axis) - ddof, 0)
    return scale * (a - ops.mean(a, axis, g.dtype, keepdims=True))


def of_deviation(g: Any, a: Any, y: Any, layout: Layout, axis: Any, ddof: float) -> Any:
    """Zero where all are equal, as for `abs` at its corner."""
    return of_variance(ops.where(y == 0, 0, g / (2 * y)), a, layout, axis, ddof)


def _with_axes(reduced: Any, layout: Layout, axis: Any) -> Any:
    axes = axes_of(layout, axis)
    return reduced.reshape(tuple(1 if at in axes else n for at, n in enumerate(layout.shape)))


def _count(layout: Layout, axis: Any) -> int:
    return math.prod(layout.shape[at] for at in axes_of(layout, axis))
