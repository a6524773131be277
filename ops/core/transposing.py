"""Turning a tile of a transposed input around, so that the loop that reads it is a dense one."""

from __future__ import annotations

from typing import Any, cast

from weftline.jit import function
from weftline.jit.lowlevel import Pointer, i64, load_vector, store_vector, u8, u16, u32, u64

_LOW, _HIGH = (0, 4, 1, 5), (2, 6, 3, 7)  # Each is one instruction, on any processor with vectors.


@function
def transpose(
    tile: object, source: object, stride: i64, rows: i64, columns: i64, size: i64
) -> None:
    """The source's columns are dense and `stride` apart. The tile is dense, row after row."""
    if size == 1:
        turn(cast(Pointer[u8], tile), cast(Pointer[u8], source), stride, rows, columns)
    elif size == 2:
        turn(cast(Pointer[u16], tile), cast(Pointer[u16], source), stride // 2, rows, columns)
    elif size == 4:
        turn(cast(Pointer[u32], tile), cast(Pointer[u32], source), stride // 4, rows, columns)
    else:
        turn(cast(Pointer[u64], tile), cast(Pointer[u64], source), stride // 8, rows, columns)


@function
def turn(tile: Any, source: Any, step: i64, rows: i64, columns: i64) -> None:
    whole_rows, whole_columns = rows & -4, columns & -4
    for column in range(0, whole_columns, 4):
        for row in range(0, whole_rows, 4):
            turn_square(tile + row * columns + column, columns, source + column * step + row, step)
    for column in range(columns):
        for row in range(whole_rows if column < whole_columns else 0, rows):
            tile[row * columns + column] = source[column * step + row]


@function
def turn_square(out: Any, out_step: i64, source: Any, step: i64) -> None:
    a, b = load_vector(source, 4), load_vector(source + step, 4)
    c, d = load_vector(source + 2 * step, 4), load_vector(source + 3 * step, 4)
    ac, bd = a.shuffle(c, _LOW), b.shuffle(d, _LOW)
    store_vector(out, ac.shuffle(bd, _LOW))
    store_vector(out + out_step, ac.shuffle(bd, _HIGH))
    ac, bd = a.shuffle(c, _HIGH), b.shuffle(d, _HIGH)
    store_vector(out + 2 * out_step, ac.shuffle(bd, _LOW))
    store_vector(out + 3 * out_step, ac.shuffle(bd, _HIGH))
