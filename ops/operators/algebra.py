"""Matrix products. Each comes down to `products.product_step`."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from weftline import jit, ops
from weftline.ops import mapping
from weftline.ops.declaration import declare
from weftline.ops.layouts import Layout, as_integers
from weftline.ops.operators import shapes
from weftline.ops.products import product_step
from weftline.ops.steps import Step, chain, interim, view_step


def _matmul_by_first(g: Any, x2: Any, layouts: Sequence[Layout]) -> Any:
    return _as_matrices(g, *layouts) @ (x2[None] if x2.ndim == 1 else _swapped(x2))


def _matmul_by_second(g: Any, x1: Any, layouts: Sequence[Layout]) -> Any:
    if layouts[1].ndim <= 2:  # One product, in place of a stack of them and its sum.
        return _dot_by_second(g, x1, layouts)
    return (x1[:, None] if x1.ndim == 1 else _swapped(x1)) @ _as_matrices(g, *layouts)


def _as_matrices(g: Any, x1: Layout, x2: Layout) -> Any:
    """With the axes that a product drops for a vector."""
    g = g[..., None] if x2.ndim == 1 else g
    return g[..., None, :] if x1.ndim == 1 else g


def _swapped(x: Any) -> Any:
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _dot_by_first(g: Any, b: Any, layouts: Sequence[Layout]) -> Any:
    if not (layouts[0].ndim and b.ndim):
        return g * b
    return _tensordot_by_first(g, b, layouts, (-1, max(b.ndim - 2, 0)))


def _dot_by_second(g: Any, a: Any, layouts: Sequence[Layout]) -> Any:
    if not (a.ndim and layouts[1].ndim):
        return g * a
    return _tensordot_by_second(g, a, layouts, (-1, max(layouts[1].ndim - 2, 0)))


def _tensordot_by_first(g: Any, b: Any, layouts: Sequence[Layout], axes: Any) -> Any:
    a_axes, b_axes = _paired_axes(layouts[0], layouts[1], axes)
    a_rest, b_rest = _others(layouts[0], a_axes), _others(b, b_axes)
    product = tensordot(g, b, (tuple(range(len(a_rest), g.ndim)), b_rest))
    order = [*a_rest, *(a_axes[b_axes.index(axis)] for axis in sorted(b_axes))]
    return ops.transpose(product, tuple(map(order.index, range(len(order)))))


def _tensordot_by_second(g: Any, a: Any, layouts: Sequence[Layout], axes: Any) -> Any:
    a_axes, b_axes = _paired_axes(layouts[0], layouts[1], axes)
    a_rest, b_rest = _others(a, a_axes), _others(layouts[1], b_axes)
    product = tensordot(a, g, (a_rest, tuple(range(len(a_rest)))))
    order = [*(b_axes[a_axes.index(axis)] for axis in sorted(a_axes)), *b_rest]
    return ops.transpose(product, tuple(map(order.index, range(len(order)))))


@declare(2, syntax="matmul", gradient=[_matmul_by_first, _matmul_by_second])
def matmul(x1: Layout, x2: Layout, *, out: Layout | None = None) -> Step:
    """`x1 @ x2`: the last two axes are matrices, and any before them broadcast."""
    if not (x1.ndim and x2.ndim):
        raise ValueError("each operand needs at least one axis; multiply by a number with *")
    _check_lengths(x1, x2, [x1.ndim - 1], [max(x2.ndim - 2, 0)])
    batch = mapping.broadcast_shape(x1.shape[:-2], x2.shape[:-2])
    shape = (*batch, *x1.shape[-2:-1], *x2.shape[1:][-1:])
    return product_step("matmul", x1, x2, shape, out)


@declare(2, method=True, gradient=[_dot_by_first, _dot_by_second])
def dot(a: Layout, b: Layout, out: Layout | None = None) -> Step:
    """The sum of products along the last axis of `a` and the last but one, or only, of `b`."""
    if not (a.ndim and b.ndim):
        return _scaling_step(a, b, out)
    a_axes, b_axes = [a.ndim - 1], [max(b.ndim - 2, 0)]
    if b.ndim > 2:
        return _contraction_step("dot", a, b, a_axes, b_axes, out)
    _check_lengths(a, b, a_axes, b_axes)
    return product_step("dot", a, b, (*a.shape[:-1], *b.shape[1:]), out)


@declare(2, sample={"axes": 1}, gradient=[_tensordot_by_first, _tensordot_by_second])
def tensordot(a: Layout, b: Layout, axes: Any = 2, *, out: Layout | None = None) -> Step:
    """The sum of products along pairs of axes: two lists, or the last n of `a` and first of `b`."""
    return _contraction_step("tensordot", a, b, *_paired_axes(a, b, axes), out)


def _paired_axes(a: Layout, b: Layout, axes: Any) -> tuple[Sequence[int], Sequence[int]]:
    if not isinstance(axes, Iterable):
        count = operator.index(axes)
        axes = range(-count, 0), range(count)
    a_given, b_given = map(as_integers, axes)
    if len(a_given) != len(b_given):
        raise ValueError(f"the axes {a_given} and {b_given} do not make pairs")
    return _axes_of(a, a_given), _axes_of(b, b_given)


def _axes_of(x: Layout, given: Sequence[int]) -> Sequence[int]:
    return np.lib.array_utils.normalize_axis_tuple(given, x.ndim)


def _others(x: Layout, axes: Sequence[int]) -> Sequence[int]:
    return tuple(axis for axis in range(x.ndim) if axis not in axes)


def _check_lengths(a: Layout, b: Layout, a_axes: Sequence[int], b_axes: Sequence[int]) -> None:
    for i, j in zip(a_axes, b_axes, strict=True):
        if a.shape[i] != b.shape[j]:
            raise ValueError(
                f"axis {i} of the first has length {a.shape[i]}, "
                f"but axis {j} of the second has length {b.shape[j]}"
            )


def _contraction_step(
    name: str,
    a: Layout,
    b: Layout,
    a_axes: Sequence[int],
    b_axes: Sequence[int],
    out: Layout | None,
) -> Step:
    _check_lengths(a, b, a_axes, b_axes)
    a_rest, b_rest = _others(a, a_axes), _others(b, b_axes)
    left, right = _matrix_step(a, a_rest, a_axes), _matrix_step(b, b_axes, b_rest)
    shape = (*(a.shape[axis] for axis in a_rest), *(b.shape[axis] for axis in b_rest))
    step = product_step(name, left.result, right.result, shape, out)
    return Step(step.result, lambda a, b, *out: step.run(left.run(a), right.run(b), *out))


def _matrix_step(x: Layout, down: Sequence[int], along: Sequence[int]) -> Step:
    """The array with each group of axes merged into one."""
    moved = x.transposed([*down, *along])
    shape = math.prod(moved.shape[: len(down)]), math.prod(moved.shape[len(down) :])
    with interim():
        return chain(view_step(moved), shapes.reshape_step(moved, shape))


@jit.function
def _times(x: Any, y: Any) -> Any:
    return x * y


def _scaling_step(a: Layout, b: Layout, out: Layout | None) -> Step:
    dtype = np.result_type(a.native_dtype, b.native_dtype)
    if out is not None:
        mapping.check_out(out, a.shape or b.shape, dtype)
    formula = mapping.Formula("dot", _times, [dtype, dtype], dtype)
    return mapping.mapping_step(formula, [a, b], out, has_out=out is not None)
