"""`partition`: giving each tile of an array a variable of its own. See docs/tiles.md."""

import math
import operator
import threading
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from weftline.engine import arrays, splitting, tiling
from weftline.engine.tiling import Tiling
from weftline.engine.tiling_geometry import Array, Grid
from weftline.jit.arguments import array_behind

MOST_TILES = 2**20  # They take about 450 MB. More is surely a tile shape given by mistake.


class _Requests(threading.local):
    """A split must not be cut into by another, as from a finalizer or a signal handler.

    Such a call leaves its request to the one that it interrupted. Until then, its views stand for
    more than they need to.
    """

    def __init__(self) -> None:
        self.waiting: list[tuple[Array, Grid, Sequence[int]]] = []
        self.is_serving = False


_requests = _Requests()


def partition(array: Array, tile_shape: SupportsIndex | Iterable[SupportsIndex]) -> None:
    """From now on a view of `array` stands for the tiles that it overlaps.

    So work on separate tiles runs in parallel. `tile_shape` has an extent for each axis, or is one
    integer for them all. Work that is pending keeps its order with all that is pushed later.
    """
    array = _checked_array(array)
    extents = _checked_tile_shape(tile_shape, array.shape)
    if array.nbytes == 0:
        return
    grid = Grid.of(array, extents)
    if not grid.is_nested:
        raise ValueError(
            f"cannot partition an array whose axes overlap in memory, as shape {array.shape} with "
            f"strides {array.strides} does; partition the array that it is a view of"
        )
    _requests.waiting.append((array, grid, extents))
    while _requests.waiting and not _requests.is_serving:
        try:
            _requests.is_serving = True
            _serve(_requests.waiting)
        finally:
            _requests.is_serving = False


def _serve(waiting: list[tuple[Array, Grid, Sequence[int]]]) -> None:
    while waiting:
        request, is_retry = waiting.pop(0), False
        while not _try_to_partition(*request, is_retry):
            is_retry = True


def _try_to_partition(array: Array, grid: Grid, extents: Sequence[int], is_retry: bool) -> bool:
    """No lock may be held during a split, so this fails if another partition got in first.

    A split whose layout is never published, because it lost that race or was interrupted, does no
    harm to the order. But it leaves variables that each stand for all of its parts, and so would
    run one at a time. The next attempt replaces every variable.
    """
    layouts = arrays.layouts_of(array)
    is_intact = len(layouts) == 1 and not (is_retry or layouts[0].is_superseded)
    if is_intact and layouts[0].has(grid):
        return True
    new = Tiling.of(grid, array.shape, extents)
    if is_intact:
        layout, old, parts = layouts[0].beneath(new)
    else:
        layout, _, _ = tiling.renewed(layouts).beneath(new)
        old, parts = [*dict.fromkeys(var for each in layouts for var in each)], [*layout]
    for each in layouts:
        each.is_superseded = True
    splitting.split(old, parts)
    if not arrays.replace_layouts(array, layouts, layout):
        return False
    splitting.note_new_layout()
    return True


def _checked_array(array: object) -> Array:
    if getattr(array, "__engine_var__", None) is not None:
        raise TypeError(
            f"cannot partition this {type(array).__name__}: its __engine_var__ decides its "
            "variables. Tiles are for NumPy arrays"
        )
    if not isinstance(array, np.ndarray) and not hasattr(array, "__engine_array__"):
        raise TypeError(f"expected a NumPy array to partition, got {type(array).__name__}")
    return array if isinstance(array, np.ndarray) else array_behind(array)


def _checked_tile_shape(tile_shape: Any, shape: tuple[int, ...]) -> list[int]:
    try:
        is_single = not np.iterable(tile_shape)
        given = [tile_shape] if is_single else [*tile_shape]
        if any(isinstance(extent, bool) for extent in given):
            raise TypeError
        extents = [operator.index(extent) for extent in given]
    except TypeError:
        raise TypeError(
            f"tile_shape must be an integer or a sequence of integers, got {tile_shape!r}"
        ) from None
    if any(extent < 1 for extent in extents):
        raise ValueError(f"a tile's extents must be 1 or more, got {tile_shape!r}")
    if is_single:
        extents *= len(shape)
    if len(extents) != len(shape):
        raise ValueError(
            f"tile_shape needs one extent for each axis of shape {shape}, got {tile_shape!r}"
        )
    count = math.prod(-(-whole // extent) for whole, extent in zip(shape, extents, strict=True))
    if count > MOST_TILES:
        raise ValueError(
            f"tile_shape {tile_shape!r} would cut shape {shape} into {count:,} tiles, and the "
            f"most is {MOST_TILES:,}; it is the size of one tile, not the number of tiles"
        )
    return extents
