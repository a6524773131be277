"""`array[key]` and `array[key] = value`, with NumPy's rules.

Integers, slices, None and `...` make a view. Arrays of indices then become one array of offsets in
bytes, by which a loop gathers from that view or scatters to it.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from weftline.ops import compiled, exchange
from weftline.ops.declaration import as_operand
from weftline.ops.layouts import Layout
from weftline.ops.operators import arithmetic, copying, logic, selecting

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

_VALID = "only integers, slices, ..., None and arrays of integers or booleans are valid indices"


class _Selection(NamedTuple):
    view: NDArray
    indices: list[NDArray]
    axes: tuple[int, ...]  # Of the view, one for each array of indices.
    named_axes: tuple[int, ...]  # The same as the caller numbers them.
    position: int  # Where the indices' own axes go in the result.


def get(array: NDArray, key: Any) -> NDArray:
    parts = parts_of(key)
    view, indices, axes, named_axes, position = _select(array, parts)
    if not indices:  # One element is a copy, as NumPy's scalar is, so that two can be swapped.
        return view if view.ndim or ... in parts else copying.copy(view)
    offsets = selecting.offsets_of(view._layout, indices, axes, named_axes)
    return selecting.gather(view, offsets, axes, position)


def put(array: NDArray, key: Any, value: Any) -> None:
    parts = parts_of(key)
    if isinstance(value, list | tuple):
        value = exchange.array(value, array.dtype, array.device)
    elif isinstance(value, float | np.number) and array.dtype.kind in "iu":
        value = int(value)  # Which refuses NaN, and is checked against the dtype's range.
    value = as_operand(value, array.device, takes_numbers=True)
    if _is_whole_mask(array, parts) and getattr(value, "ndim", 0) == 0:
        # The count of true elements does not matter here, so nothing has to wait for it.
        logic.where(parts[0].to(array.device), _filled(array, value), array, out=array)
        return
    view, indices, axes, named_axes, position = _select(array, parts)
    if indices:
        selecting.scatter(value, view, indices, axes, named_axes, position)
    else:
        copying.assign(value, view)


def add_at(array: NDArray, key: Any, value: NDArray) -> None:
    """As `np.add.at`: an element that is picked several times gets each of its values."""
    view, indices, axes, named_axes, position = _select(array, parts_of(key))
    if indices:
        selecting.scatter(value, view, indices, axes, named_axes, position, adds=True)
    else:
        arithmetic.add(view, value, out=view)


def _filled(like: NDArray, value: Any) -> NDArray:
    if not like._layout.is_writable:
        raise ValueError("the destination is read-only")
    return copying.assign(value, exchange.array(0, like.dtype, like.device))


def _is_whole_mask(array: NDArray, parts: Sequence[Any]) -> bool:
    is_one_array = len(parts) == 1 and exchange.is_array(parts[0])
    return is_one_array and parts[0].dtype.kind == "b" and parts[0].shape == array.shape


def parts_of(key: Any) -> list[Any]:
    return [*map(_part, key if isinstance(key, tuple) else (key,))]


def _part(given: Any) -> Any:
    """An int, a slice, None, `...`, or an array of either kind."""
    if given is None or given is ... or type(given) in (int, slice):
        return given
    if not exchange.is_array(given):
        is_sequence = isinstance(given, list | tuple | range | np.ndarray | bool | np.bool_)
        if not is_sequence and hasattr(given, "__index__"):
            return operator.index(given)
        if not is_sequence:
            raise IndexError(_VALID)
        is_untyped = not isinstance(given, np.ndarray)
        given = np.asarray(given)
        given = given.astype(np.int64) if is_untyped and given.size == 0 else given
    if given.dtype.kind not in "biu":
        raise IndexError(f"an array of indices holds integers or booleans, not {given.dtype}")
    return given


def _axes_used(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return part.ndim if hasattr(part, "dtype") and part.dtype.kind == "b" else 1


def _select(array: NDArray, parts: list[Any]) -> _Selection:
    layout, spare = array._layout, array.ndim - sum(map(_axes_used, parts))
    ellipses = sum(part is ... for part in parts)
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    if spare < 0:
        raise IndexError(f"{array.ndim - spare} indices are too many for shape {array.shape}")
    kept: list[tuple[int, int]] = []  # The view's lengths and strides.
    found: list[tuple[Any, int, int]] = []  # Arrays of indices, with their two axes.
    picks: list[tuple[int, int]] = []  # Each integer or array: its place in the key and the view.
    axis = offset = 0
    for place, part in enumerate(parts if ellipses else [*parts, ...]):
        used = spare if part is ... else _axes_used(part)
        covered = [*zip(layout.shape, layout.strides, strict=True)][axis : axis + used]
        if part is None or part is ...:
            kept += covered if part is ... else [(1, 0)]
        elif isinstance(part, slice):
            stride, chosen = layout.strides[axis], range(layout.shape[axis])[part]
            kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
            offset += stride * chosen.start if chosen else 0
        elif isinstance(part, int):
            picks.append((place, len(kept)))
            offset += _checked(part, layout, axis) * layout.strides[axis]
        else:
            picks.append((place, len(kept)))
            for number, indices in enumerate(_index_arrays(part, layout, axis)):
                found.append((as_operand(indices, array.device), len(kept) + number, axis + number))
            kept += covered or [(1, 0)]
        axis += used
    shape, strides = zip(*kept, strict=True) if kept else ((), ())
    view = compiled.view(layout.viewed(shape, strides), offset if layout.size else 0, array)
    if not found:
        return _Selection(view, [], (), (), 0)
    indices, axes, named_axes = zip(*found, strict=True)
    are_adjacent = picks[-1][0] - picks[0][0] == len(picks) - 1
    moved = [each.to(array.device) for each in indices]
    return _Selection(view, moved, axes, named_axes, picks[0][1] if are_adjacent else 0)


def _checked(index: int, layout: Layout, axis: int) -> int:
    length = layout.shape[axis]
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return index % length


def _index_arrays(part: Any, layout: Layout, axis: int) -> Sequence[Any]:
    """A mask decides the result's shape, so this waits for one. Indices at hand are checked now."""
    if part.dtype.kind == "b":
        if part.shape != layout.shape[axis : axis + part.ndim]:
            raise IndexError(f"a mask of shape {part.shape} does not fit shape {layout.shape}")
        return np.nonzero(np.atleast_1d(np.asarray(part)))
    if isinstance(part, np.ndarray) and part.size:
        for extreme in (part.min(), part.max()):
            _checked(int(extreme), layout, axis)
    return [part]
