"""Reductions. `axis` is None for every axis, or one, or a tuple of them."""

import builtins
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from weftline import jit
from weftline.ops import mapping
from weftline.ops.declaration import declare
from weftline.ops.folding import folds, planning, spreading
from weftline.ops.folding.folds import Fold
from weftline.ops.layouts import BOOL, FLOAT64, INT64, DType, Layout, Shape, as_dtype, axes_of
from weftline.ops.operators import shapes
from weftline.ops.steps import Step, chain, interim, view_step

_ROWS = {"axis": 1}


def total_type(a: Layout, dtype: Any) -> DType:
    """Of a sum or a product: NumPy widens small integers."""
    widened = {"b": INT64, "i": INT64, "u": np.dtype(np.uint64)}.get(a.dtype.kind, a.dtype)
    return as_dtype(dtype, widened).newbyteorder("=")


def _mean_type(a: Layout, dtype: Any) -> DType:
    return as_dtype(dtype, a.dtype if a.dtype.kind == "f" else FLOAT64).newbyteorder("=")


def _reduce(name: str, combine: Any, a: Layout, axis: Any, keepdims: bool, dtype: DType) -> Step:
    fold = Fold.of(combine, a.dtype, dtype)
    return planning.reducing_step(name, fold, a, axes_of(a, axis), keepdims)


@declare(1, method=True, sample=_ROWS, gradient=[spreading.of_sum])
def sum(a: Layout, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Step:
    """The sum. Floats are added pairwise."""
    return _reduce("sum", folds.add, a, axis, keepdims, total_type(a, dtype))


@declare(1, method=True, sample=_ROWS, gradient=[spreading.of_product])
def prod(a: Layout, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Step:
    """The product."""
    return _reduce("prod", folds.multiply, a, axis, keepdims, total_type(a, dtype))


@declare(1, method=True, sample=_ROWS)
def any(a: Layout, axis: Any = None, *, keepdims: bool = False) -> Step:
    """Whether any element is true."""
    return _reduce("any", folds.greater, a, axis, keepdims, BOOL)


@declare(1, method=True, sample=_ROWS)
def all(a: Layout, axis: Any = None, *, keepdims: bool = False) -> Step:
    """Whether every element is true."""
    return _reduce("all", folds.lesser, a, axis, keepdims, BOOL)


@declare(1, method=True, sample=_ROWS, gradient=[spreading.of_extreme])
def max(a: Layout, axis: Any = None, *, keepdims: bool = False) -> Step:
    """The greatest element, or NaN if there is one."""
    _refuse_empty(a, axes_of(a, axis))
    return _reduce("max", folds.greater, a, axis, keepdims, a.native_dtype)


@declare(1, method=True, sample=_ROWS, gradient=[spreading.of_extreme])
def min(a: Layout, axis: Any = None, *, keepdims: bool = False) -> Step:
    """The least element, or NaN if there is one."""
    _refuse_empty(a, axes_of(a, axis))
    return _reduce("min", folds.lesser, a, axis, keepdims, a.native_dtype)


@declare(1, method=True, sample=_ROWS)
def argmax(a: Layout, axis: int | None = None, *, keepdims: bool = False) -> Step:
    """The index of the first greatest element or first NaN; with no axis, in the flat array."""
    return _locate("argmax", folds.greater, a, axis, keepdims)


@declare(1, method=True, sample=_ROWS)
def argmin(a: Layout, axis: int | None = None, *, keepdims: bool = False) -> Step:
    """The index of the first least element or first NaN; with no axis, in the flat array."""
    return _locate("argmin", folds.lesser, a, axis, keepdims)


def _locate(name: str, combine: Any, a: Layout, axis: int | None, keepdims: bool) -> Step:
    fold = Fold.of(combine, a.dtype, a.native_dtype)
    if axis is not None and a.ndim:
        axis = normalize_axis_index(operator.index(axis), a.ndim)
        _refuse_empty(a, (axis,))
        return planning.locating_step(name, fold, a, axis, keepdims)
    normalize_axis_index(axis or 0, 1)
    _refuse_empty(a, axes_of(a, None))
    with interim():
        flatten = shapes.reshape_step(a, (a.size,))
    step = planning.locating_step(name, fold, flatten.result, 0, False)
    if not a.is_contiguous:  # Otherwise the array has the address of its view, and can stand in.
        step = chain(flatten, step)
    ones = step.result.viewed([1] * a.ndim, [INT64.itemsize] * a.ndim)
    return chain(step, view_step(ones)) if keepdims else step


def _refuse_empty(a: Layout, axes: Shape) -> None:
    if builtins.any(a.shape[axis] == 0 for axis in axes):
        raise ValueError("an empty axis has no extreme")


@declare(1, method=True, sample=_ROWS, gradient=[spreading.of_mean])
def mean(a: Layout, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Step:
    """The arithmetic mean. That of integers is a float64."""
    return _average("mean", a, axes_of(a, axis), keepdims, _mean_type(a, dtype))


@declare(1, method=True, sample=_ROWS, gradient=[spreading.of_variance])
def var(
    a: Layout, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Step:
    """The variance: the sum of squared distances from the mean, over the count less `ddof`."""
    return _variance("var", a, axis, dtype, ddof, keepdims)


@declare(1, method=True, sample=_ROWS, gradient=[spreading.of_deviation])
def std(
    a: Layout, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Step:
    """The standard deviation, which is the square root of `var`."""
    with interim():
        variance = _variance("std", a, axis, dtype, ddof, keepdims)
    element = variance.result.dtype
    root = mapping.mapping_step(
        mapping.Formula("std", _root, [element], element), [variance.result]
    )
    return chain(variance, root)


def _average(
    name: str, a: Layout, axes: Shape, keepdims: bool, dtype: DType, ddof: float = 0
) -> Step:
    fold, count = Fold.of(folds.add, a.dtype, dtype, True), math.prod(a.shape[at] for at in axes)
    return planning.reducing_step(name, fold, a, axes, keepdims, builtins.max(count - ddof, 0))


def _variance(name: str, a: Layout, axis: Any, dtype: Any, ddof: float, keepdims: bool) -> Step:
    axes, element = axes_of(a, axis), _mean_type(a, dtype)
    if element.kind != "f":
        raise TypeError(f"dtype must be a float, got {element}")
    formula = mapping.Formula(name, _squared_distance, [element, element], element)
    with interim():
        centre, find_centre = _average(name, a, axes, True, element)
        squares, square = mapping.mapping_step(formula, [a, centre])
    result, average = _average(name, squares, axes, keepdims, element, ddof)
    return Step(result, lambda array: average(square(array, find_centre(array))))


@jit.function
def _squared_distance(x: float, centre: float) -> float:
    return (x - centre) * (x - centre)


@jit.function
def _root(x: float) -> float:
    return math.sqrt(x)
