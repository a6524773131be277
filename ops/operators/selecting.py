"""Picking elements by arrays of indices. Those are checked on a worker, and fail at the wait."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from weftline import jit, ops
from weftline.jit.lowlevel import checked_index
from weftline.ops import compiled, exchange, layouts, loops, mapping, tiling
from weftline.ops.declaration import declare
from weftline.ops.gpu import loops as gpu_loops
from weftline.ops.layouts import INT64, Layout, Shape
from weftline.ops.loops import Access
from weftline.ops.operators import arithmetic, copying, shapes
from weftline.ops.steps import Step, interim, kernel_step, view_step

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray


def _put_back(g: Any, layout: Layout, indices: Any, axis: int | None) -> Any:
    """Each element gets the sum of the gradients of its copies."""
    shape = (layout.size,) if axis is None or layout.ndim == 0 else layout.shape
    total, at = ops.zeros(shape, g.dtype, device=g.device), (axis or 0) % len(shape)
    indices = indices if indices.dtype.kind in "iu" else indices.astype(INT64)
    scatter(g, total, [indices], (at,), (at,), at, adds=True)
    return total.reshape(layout.shape)


@declare(
    2,
    method=True,
    sample={"data": (1024, 1024), "indices": [*range(0, 1024, 2)], "axis": 0},
    gradient=[_put_back, None],
)
def take(a: Layout, indices: Layout, axis: int | None = None) -> Step:
    """The elements at these indices along an axis, or of the flattened array."""
    if indices.dtype.kind == "f" and indices.size:
        raise TypeError("indices must be integers")
    is_flat = axis is None or a.ndim == 0
    with interim():
        source, flatten = shapes.reshape_step(a, (a.size,)) if is_flat else view_step(a)
    axis = normalize_axis_index(axis or 0, source.ndim)
    length, stride = source.shape[axis], source.strides[axis]
    offsets, locate = _offsets_step("take", indices, axis)
    result, pick = _gather_step("take", source, offsets, (axis,), axis)
    return Step(result, lambda a, indices: pick(flatten(a), locate(indices, length, stride)))


def offsets_of(view: Layout, indices: Sequence[NDArray], axes: Shape, named_axes: Shape) -> NDArray:
    """In bytes, of the elements that the arrays of indices pick together."""
    _joint_shape(indices)
    terms = (
        _offsets(each, view.shape[axis], view.strides[axis], named)
        for each, axis, named in zip(indices, axes, named_axes, strict=True)
    )
    return functools.reduce(arithmetic.add, terms)


@declare(3, name="_index", takes_numbers=True, takes_out=False)
def _offsets(indices: Layout, length: Layout, stride: Layout, axis: int) -> Step:
    return _offsets_step("index", indices, axis)


@declare(2, name="_gather", takes_out=False)
def gather(view: Layout, offsets: Layout, axes: Shape, position: int) -> Step:
    return _gather_step("index", view, offsets, axes, position)


def scatter(
    value: Any,
    view: NDArray,
    indices: Sequence[NDArray],
    axes: Shape,
    named_axes: Shape,
    position: int,
    *,
    adds: bool = False,
) -> None:
    """If an index is out of range, nothing is written."""
    if value is None:
        raise TypeError("None cannot be stored in an array")
    spread = _spread(view._layout, _joint_shape(indices), axes, position)
    given = exchange.layout_of(value)
    fitted = copying.fit_for_assignment(given, spread)
    if given.weak:
        source = exchange.array(value, view.dtype, view.device)
    else:  # A copy, since it may overlap the target.
        source = copying.transfer(compiled.view(fitted, 0, value), view.dtype, view.device)
    offsets = offsets_of(view._layout, indices, axes, named_axes)
    _scatter(source, offsets, view, axes, position, adds)


@declare(3, name="_scatter", takes_out=False)
def _scatter(
    source: Layout, offsets: Layout, view: Layout, axes: Shape, position: int, adds: bool
) -> Step:
    layouts.common_device([view, offsets])
    target = _spread(view, offsets.shape, axes, position)
    operands = [target, source, _placed(offsets, target, position)]
    kernel_for = loops.accumulating_kernel if adds else loops.scattering_kernel
    if view.is_on_gpu:
        kernel, settings = gpu_loops.scattering(operands, adds)
    else:
        kernel, settings = _loop(kernel_for, tiling.in_order, operands)
    return kernel_step(
        "assign", kernel, settings, view, [source, offsets], has_out=True, is_partial=True
    )


def _joint_shape(indices: Sequence[NDArray]) -> Shape:
    try:
        return mapping.broadcast_shape(*(each.shape for each in indices))
    except ValueError:
        listed = " and ".join(str(each.shape) for each in indices)
        raise IndexError(f"indices of shapes {listed} cannot be broadcast together") from None


@functools.cache
def _offset_body(axis: int) -> Callable[..., Any]:
    @jit.function
    def offset(index: int, length: int, stride: int) -> int:
        return checked_index(index, length, axis) * stride

    return offset


def _offsets_step(name: str, indices: Layout, axis: int) -> Step:
    types = [np.dtype(np.uint64) if indices.native_dtype == np.uint64 else INT64, INT64, INT64]
    formula = mapping.Formula(name, _offset_body(axis), types, INT64, may_fail=True)
    with interim():
        return mapping.mapping_step(formula, [indices, layouts.NUMBERS[int], layouts.NUMBERS[int]])


def _gather_step(name: str, view: Layout, offsets: Layout, axes: Shape, position: int) -> Step:
    source = _spread(view, offsets.shape, axes, position)
    result = layouts.dense(source.shape, view.dtype, layouts.common_device([view, offsets]))
    operands = [result, source, _placed(offsets, result, position)]
    if result.is_on_gpu:
        kernel, settings = gpu_loops.gathering(operands)
    else:
        kernel, settings = _loop(loops.gathering_kernel, tiling.cut, operands)
    return kernel_step(name, kernel, settings, result, [view, offsets])


def _spread(view: Layout, picked: Shape, axes: Shape, position: int) -> Layout:
    """The view with the indices' axes, which it does not step along, in place of those indexed."""
    rest = view.transposed([at for at in range(view.ndim) if at not in axes])
    shape = (*rest.shape[:position], *picked, *rest.shape[position:])
    strides = (*rest.strides[:position], *[0] * len(picked), *rest.strides[position:])
    return view.viewed(shape, strides)


def _placed(offsets: Layout, whole: Layout, position: int) -> Layout:
    after = whole.ndim - position - offsets.ndim
    return offsets.viewed((*offsets.shape, *[1] * after), (*offsets.strides, *[0] * after))


def _loop(
    kernel_for: Callable[..., jit.Kernel],
    cut: Callable[..., list[tiling.Axis]],
    operands: Sequence[Layout],
) -> tuple[jit.Kernel, Any]:
    shape, stored = operands[0].shape, [each.dtype for each in operands]
    strides = [each.broadcast_strides(shape) for each in operands]
    axes = cut(shape, strides, [dtype.itemsize for dtype in stored])
    computed = [each.native_dtype for each in operands]
    return kernel_for(*map(Access.of, stored, computed, axes[0].strides)), tiling.settings_for(axes)
