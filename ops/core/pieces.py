"""Finding one piece of an elementwise loop. `ops/tiling.py` decides how the loop is cut."""

from __future__ import annotations

from typing import Annotated, cast

from weftline.jit import function
from weftline.jit.lowlevel import Inline, Length, Pointer, Struct, i64
from weftline.ops.core.state import MOST_OPERANDS, Bytes, Task


class Axis(Struct):
    length: i64
    tile: i64  # The most indices in one piece.
    tiles: i64
    leap: i64  # How far the result moves from one tile to the next.
    strides: Annotated[Pointer[i64], Length(MOST_OPERANDS)]  # In the order of the slots.


class Tiling(Struct):
    """A piece is a tile of the first two axes, the columns and the rows, at one index of others."""

    pieces: i64
    piece_size: i64
    rank: i64
    axes: Pointer[Inline[Axis]]


@function
def locate(task: Task, piece: i64, starts: Pointer[Bytes]) -> tuple[i64, i64]:
    """Fill in where each operand's part starts. Gives the numbers of rows and of columns."""
    tiling = cast(Tiling, task.plan.settings)
    rows, columns = tiling.axes[1].tile, tiling.axes[0].tile
    for position in range(task.count):
        starts[position] = task.slots[position].data
    for number in range(tiling.rank):
        axis = tiling.axes[number]
        if axis.tiles > 1:
            piece, index = divmod(piece, axis.tiles)
            first = index * axis.tile
            starts[0] += index * axis.leap
            for position in range(1, task.count):
                starts[position] += first * axis.strides[position]
            if number == 0:
                columns = min(columns, axis.length - first)
            elif number == 1:
                rows = min(rows, axis.length - first)
    return rows, columns
