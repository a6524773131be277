"""Operators that see the same elements in another shape. They give views where NumPy does."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from weftline.ops import layouts, mapping, tiling
from weftline.ops.declaration import declare
from weftline.ops.layouts import Layout, Shape, as_integers, as_shape
from weftline.ops.steps import Step, chain, view_step


def _reshaped(g: Any, layout: Layout) -> Any:
    return g.reshape(layout.shape)


@declare(
    1, sample={"shape": (-1,)}, reference=lambda a, shape: a.reshape(shape), gradient=[_reshaped]
)
def reshape(a: Layout, shape: Any) -> Step:
    """The elements in C order, in a shape in which one length may be -1. A view, if it can be."""
    return reshape_step(a, _completed(as_integers(shape), a.size))


@declare(1, method=True, gradient=[_reshaped])
def ravel(a: Layout) -> Step:
    """The elements in C order, along one axis. A view, if they lie in that order with no gaps."""
    strides = _strides_of_view(a, (a.size,))
    if strides and strides[0] == a.dtype.itemsize:  # In either byte order.
        return view_step(a.viewed((a.size,), strides))
    copy = mapping.contiguous_step(a)
    return chain(copy, reshape_step(copy.result, (a.size,)))


def reshape_step(a: Layout, shape: Shape) -> Step:
    strides = _strides_of_view(a, shape)
    if strides is not None:
        return view_step(a.viewed(shape, strides))
    copy = mapping.contiguous_step(a)
    return chain(copy, reshape_step(copy.result, shape))


def _completed(shape: Shape, size: int) -> Shape:
    known = math.prod(as_shape([length for length in shape if length != -1]))
    unknowns = shape.count(-1)
    if unknowns > 1:
        raise ValueError(f"only one length can be -1, got {shape}")
    if (not known or size % known) if unknowns else known != size:
        raise ValueError(f"{size} elements do not fit the shape {shape}")
    return tuple(size // known if length == -1 else length for length in shape)


def _strides_of_view(a: Layout, shape: Shape) -> Sequence[int] | None:
    """Each new axis must lie within one run of evenly spaced elements."""
    if a.size == 0 or a.is_contiguous:
        return layouts.strides_for(shape, a.dtype.itemsize)
    runs, strides = iter(tiling.collapse(a.shape, [a.strides])), []
    left, stride = 1, a.dtype.itemsize
    for length in reversed(shape):
        if left == 1 and length != 1:
            run = next(runs)
            left, stride = run.length, run.strides[0]
        if left % length:
            return None
        strides.append(stride)
        left, stride = left // length, stride * length
    return strides[::-1]


def _transposed_back(g: Any, axes: Any) -> Any:
    order = range(g.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, g.ndim)
    return transpose(g, tuple(map(order.index, range(g.ndim))))


@declare(1, gradient=[_transposed_back])
def transpose(a: Layout, axes: Any = None) -> Step:
    """A view with the axes in this order, by default reversed."""
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"axes must name all {a.ndim} axes, got {axes}")
    return view_step(a.transposed(order))


@declare(1, sample={"data": (1024,), "shape": (1024, 1024)}, gradient=[lambda g: g])
def broadcast_to(array: Layout, shape: Any) -> Step:
    """A read-only view that repeats the array to fill a shape."""
    shape = as_shape(shape)
    if mapping.broadcast_shape(array.shape, shape) != shape:
        raise ValueError(f"it cannot be broadcast to {shape}")
    strides = array.broadcast_strides(shape)
    return view_step(layouts.strided(shape, strides, array.dtype, array.device, is_writable=False))


@declare(1, sample={"axis": 0}, gradient=[_reshaped])
def expand_dims(a: Layout, axis: Any) -> Step:
    """A view with new axes of length 1 at these positions of the result."""
    ndim = a.ndim + len(as_integers(axis))
    added, lengths = normalize_axis_tuple(axis, ndim), iter(a.shape)
    return reshape_step(a, tuple(1 if at in added else next(lengths) for at in range(ndim)))


@declare(1, method=True, gradient=[_reshaped])
def squeeze(a: Layout, axis: Any = None) -> Step:
    """A view without these axes of length 1, by default without any."""
    single = [at for at, length in enumerate(a.shape) if length == 1]
    dropped = single if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not set(dropped) <= set(single):
        raise ValueError(f"only an axis of length 1 can be squeezed, got axis={axis}")
    return view_step(a.transposed([at for at in range(a.ndim) if at not in dropped]))
