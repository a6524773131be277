"""Recording `array[key]` and `array[key] = value`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from weftline import ops
from weftline.ops import contexts, exchange, indexing
from weftline.ops.autograd import calls, tape
from weftline.ops.autograd.tape import Gradients, Recorded
from weftline.ops.layouts import Layout

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

Key = tuple[Any, ...]


def get(array: NDArray, key: Any) -> NDArray:
    link = tape.link_of(array)
    if link is None:
        return calls.stays_detached(contexts.unrecorded(indexing.get, array, key), array)
    key = _frozen(key)
    with calls.as_one_node():
        result = contexts.unrecorded(indexing.get, array, key)
        pull = functools.partial(_pull_picked, array._layout, key)
        node = Recorded("indexing", [link], pull, [array, *_arrays_in(key)])
        tape.derive_from(array, result, node)
    return result


def put(array: NDArray, key: Any, value: Any) -> None:
    key, value = _frozen(key), calls.stacked(value)
    given = tape.link_of(value)
    before = None if all(map(_takes_all, key)) else tape.link_of(array)
    if before is None and given is None:
        contexts.unrecorded(indexing.put, array, key, value)
        if all(map(_takes_all, key)):
            tape.forget(array)
        return
    tape.check_recordable(array)
    with calls.as_one_node():
        contexts.unrecorded(indexing.put, array, key, value)
        guarded = [*_arrays_in(key), *[value] * (given is not None)]
        layout = None if given is None else value._layout
        pull = functools.partial(_pull_assigned, array._layout, layout, key)
        tape.overwrite(array, Recorded("an assignment", [before, given], pull, guarded))


def picked_from(source: Layout, key: Any, gradient: NDArray) -> NDArray:
    """The gradient of an array, from that of `array[key]`."""
    total = ops.zeros(source.shape, gradient.dtype, device=source.device)
    indexing.add_at(total, key, gradient)
    return total


def _pull_picked(source: Layout, key: Key, gradients: Any, wanted: Sequence[bool]) -> Gradients:
    return [picked_from(source, key, gradients[0]) if source.dtype.kind == "f" else None]


def _pull_assigned(
    target: Layout, value: Any, key: Key, gradients: Any, wanted: Sequence[bool]
) -> Gradients:
    (g,), kept, given = gradients, None, None
    if target.dtype.kind == "f" and wanted[0]:
        kept = g.copy()
        kept[key] = 0
    if target.dtype.kind == "f" and wanted[1] and value.dtype.kind == "f":
        given = calls.fitted(_of_value(g, key, value), value)
    return kept, given


def _of_value(g: NDArray, key: Key, value: Layout) -> NDArray:
    """Where an element is assigned several times, only the last value has any effect."""
    if not any(hasattr(part, "dtype") for part in key):
        return g[key]
    if value.ndim == 0:  # This way nothing waits for a mask.
        is_written = ops.zeros_like(g, bool)
        is_written[key] = True
        return ops.where(is_written, g, 0)
    picked = g[key]
    order = ops.arange(picked.size, device=g.device).reshape(picked.shape)
    last = ops.zeros_like(g, order.dtype)
    last[key] = order
    return ops.where(last[key] == order, picked, 0)


def _frozen(key: Any) -> Key:
    parts = indexing.parts_of(key)
    return tuple(_frozen_slice(x) if isinstance(x, slice) else tape.saved(x) for x in parts)


def _frozen_slice(part: slice) -> slice:
    """A bound may be a 0-d array."""
    bounds = part.start, part.stop, part.step
    return slice(*(None if each is None else operator.index(each) for each in bounds))


def _arrays_in(key: Key) -> list[NDArray]:
    return [*filter(exchange.is_array, key)]


def _takes_all(part: Any) -> bool:
    return part is ... or (isinstance(part, slice) and part == slice(None))
