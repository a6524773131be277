"""How an elementwise loop is ordered, and cut into pieces for threads and caches."""

import ctypes
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from weftline.jit import memory
from weftline.ops.core import pieces
from weftline.ops.layouts import Shape
from weftline.ops.steps import settings_of

# Elements in a piece. Starting one costs as much as adding a few hundred, and a loop needs several
# pieces to be shared among threads.
_SMALLEST_PIECE, _LARGEST_PIECE, _PIECES_WANTED = 2048, 32768, 16
TRANSPOSED_AREA, _TRANSPOSED_COLUMNS = 8192, 128
LONGEST_FOLDED_ROW = 2048
_FEW_COLUMNS = 8  # Too few for a vector, so the inner loop is better spent on another axis.
_FEW_ELEMENTS = 256


@dataclasses.dataclass
class Axis:
    length: int
    strides: Shape  # One for each operand, the result's first.
    tile: int = 1
    leap: int | None = None  # Of the result from tile to tile, if its stride does not say that.


def result_order(shape: Shape, strides: Sequence[Shape]) -> list[int]:
    """The axes of a result, outermost first: in its inputs' order, where they agree on one."""

    def is_outside(axis: int, other: int) -> bool | None:
        votes = {abs(x[axis]) > abs(x[other]) for x in strides if x[axis] and x[other]}
        return all(votes) if votes else None

    order: list[int] = []
    for axis in range(len(shape)):
        place = len(order)
        for position in reversed(range(len(order))):
            verdict = is_outside(axis, order[position])
            if verdict is False:
                break
            place = position if verdict else place
        order.insert(place, axis)
    return order


def collapse(shape: Shape, strides: Sequence[Shape]) -> list[Axis]:
    """The axes in their given order, innermost first, merged wherever every operand allows."""
    axes: list[Axis] = []
    for length, steps in reversed([*zip(shape, zip(*strides, strict=True), strict=True)]):
        if axes and steps == tuple(step * axes[-1].length for step in axes[-1].strides):
            axes[-1].length *= length
        elif length != 1:
            axes.append(Axis(length, steps))
    return axes


def collapse_in(order: Sequence[int], shape: Shape, strides: Sequence[Shape]) -> list[Axis]:
    """As `collapse`, with the axes in this order, outermost first."""
    return collapse(_pick(shape, order), [_pick(each, order) for each in strides])


def cut(shape: Shape, strides: Sequence[Shape], itemsizes: Sequence[int]) -> list[Axis]:
    """The columns, the rows and then any other axes, in whatever order is fastest."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    columns, *others = _at_least_two(collapse_in(order, shape, strides), itemsizes)
    area = _area(math.prod(shape))
    rows = _transposed_axis(columns, others)
    if rows is not None and columns.length >= _FEW_COLUMNS:
        columns.tile, area = _TRANSPOSED_COLUMNS, TRANSPOSED_AREA
    else:
        rows = others[0]
        if rows.length * columns.length < _FEW_ELEMENTS:
            rows = max(others, key=lambda axis: axis.length)
        columns.tile = area
    others = [axis for axis in others if axis is not rows]
    if columns.length < _FEW_COLUMNS <= rows.length:
        columns, rows = rows, columns
        columns.tile, area = _SMALLEST_PIECE // _FEW_COLUMNS, _SMALLEST_PIECE
    return _tiled([columns, rows, *others], area)


def in_order(shape: Shape, strides: Sequence[Shape], itemsizes: Sequence[int]) -> list[Axis]:
    """As `cut`, for a loop that must go in C order."""
    axes = _at_least_two(collapse(shape, strides), itemsizes)
    axes[0].tile = _LARGEST_PIECE
    return _tiled(axes, _LARGEST_PIECE)


def settings_for(axes: Sequence[Axis]) -> Any:
    """A `pieces.Tiling`."""
    laid_out = memory.allocate_array(pieces.Axis, len(axes))
    for target, axis in zip(laid_out, axes, strict=True):
        target.length, target.tile = axis.length, axis.tile
        target.tiles = -(-axis.length // axis.tile)
        target.leap = axis.tile * axis.strides[0] if axis.leap is None else axis.leap
        target.strides[: len(axis.strides)] = axis.strides
    tiling = settings_of(
        pieces.Tiling,
        pieces=math.prod(axis.tiles for axis in laid_out),
        piece_size=axes[0].tile * axes[1].tile,
        rank=len(axes),
        axes=ctypes.addressof(laid_out),
    )
    tiling.keeps_alive = laid_out
    return tiling


def _pick(values: Shape, order: Sequence[int]) -> Shape:
    return tuple(values[axis] for axis in order)


def _at_least_two(axes: list[Axis], itemsizes: Sequence[int]) -> list[Axis]:
    return axes + [Axis(1, tuple(itemsizes)) for _ in range(2 - len(axes))]


def _area(size: int) -> int:
    return min(max(1 << (size // _PIECES_WANTED).bit_length(), _SMALLEST_PIECE), _LARGEST_PIECE)


def _transposed_axis(columns: Axis, others: Sequence[Axis]) -> Axis | None:
    """One along which some input is laid out more closely than along the columns."""
    for operand, stride in enumerate(columns.strides):
        for axis in others:
            if axis.length > 1 and 0 < abs(axis.strides[operand]) < abs(stride):
                return axis
    return None


def _tiled(axes: list[Axis], area: int) -> list[Axis]:
    columns, rows = axes[:2]
    columns.tile = max(min(columns.tile, columns.length), 1)
    rows.tile = max(min(area // columns.tile, rows.length), 1)
    return axes
