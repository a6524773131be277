"""`concatenate` and `stack`. One push writes the whole result, so it is never half there."""

import ctypes
import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from weftline import jit
from weftline.engine import Device
from weftline.jit.lowlevel import Pointer, Struct, costs, fixed_kernel, i64, independent
from weftline.ops import layouts, mapping
from weftline.ops.core.tasks import begin, end
from weftline.ops.declaration import SEQUENCE, declare
from weftline.ops.elementwise import promote
from weftline.ops.gpu import kernels
from weftline.ops.layouts import Layout, Shape, pointer_type
from weftline.ops.steps import Step, interim, kernel_step, settings_of

_PIECE = 8192  # Elements.
_SAMPLE = {"arrays": [(1024, 512), (1024, 512)]}


class Joint(Struct):
    """The result is rows, and each input has some columns of every row."""

    rows: i64
    columns: i64
    group: i64  # Rows in a piece.
    tiles: i64  # Pieces in a row.
    borders: Pointer[i64]  # Input `i` has the columns from `borders[i]` to `borders[i + 1]`.


def _cut_apart(g: Any, layouts: Sequence[Layout], axis: int | None) -> list[Any]:
    lengths = (each.size if axis is None else each.shape[axis] for each in layouts)
    before = (slice(None),) * ((axis or 0) % g.ndim)
    spans = itertools.pairwise([0, *itertools.accumulate(lengths)])
    parts = (g[(*before, slice(*span))] for span in spans)
    return [part.reshape(each.shape) for part, each in zip(parts, layouts, strict=True)]


def _unstacked(g: Any, axis: int) -> list[Any]:
    before = (slice(None),) * (axis % g.ndim)
    return [g[(*before, at, ...)] for at in range(g.shape[axis])]


@declare(SEQUENCE, sample=_SAMPLE, gradient=[_cut_apart])
def concatenate(arrays: Sequence[Layout], axis: int | None = 0) -> Step:
    """The arrays joined along an axis that they have, or flattened and joined."""
    if axis is None:
        return _join("concatenate", arrays, [(each.size,) for each in arrays], 0)
    if any(each.ndim == 0 for each in arrays):
        raise ValueError("a 0-d array has no axis to join along; use stack")
    return _join("concatenate", arrays, [each.shape for each in arrays], operator.index(axis))


@declare(SEQUENCE, sample=_SAMPLE, gradient=[_unstacked])
def stack(arrays: Sequence[Layout], axis: int = 0) -> Step:
    """Arrays of one shape, joined along a new axis."""
    if len({each.shape for each in arrays}) > 1:
        raise ValueError("the arrays must all have one shape")
    at = normalize_axis_index(operator.index(axis), arrays[0].ndim + 1) if arrays else 0
    return _join("stack", arrays, [(*x.shape[:at], 1, *x.shape[at:]) for x in arrays], at)


def _join(name: str, arrays: Sequence[Layout], shapes: Sequence[Shape], axis: int) -> Step:
    if not arrays:
        raise ValueError("there must be at least one array")
    axis = normalize_axis_index(axis, len(shapes[0]))
    before, after = shapes[0][:axis], shapes[0][axis + 1 :]
    if any((len(x), x[:axis], x[axis + 1 :]) != (len(shapes[0]), before, after) for x in shapes):
        raise ValueError(f"the shapes must be equal, except along axis {axis}")
    dtype, length = promote(*dict.fromkeys(arrays)), sum(shape[axis] for shape in shapes)
    result = layouts.dense((*before, length, *after), dtype, layouts.common_device(arrays))
    with interim():
        packings = {each: mapping.contiguous_step(each, dtype) for each in dict.fromkeys(arrays)}
    inputs, packs = zip(*map(packings.__getitem__, arrays), strict=True)
    settings = _joint(math.prod(before), [math.prod(shape[axis:]) for shape in shapes])
    kernel = _grid(dtype.itemsize, result.device) if result.is_on_gpu else _kernel(dtype.itemsize)
    join = kernel_step(name, kernel, settings, result, inputs).run
    return Step(result, lambda *operands: join(*map(operator.call, packs, operands)))


def _joint(rows: int, widths: Sequence[int]) -> Any:
    borders = (ctypes.c_int64 * (len(widths) + 1))(0, *itertools.accumulate(widths))
    columns = borders[-1]
    joint = settings_of(
        Joint,
        rows=rows,
        columns=columns,
        group=max(min(_PIECE // max(columns, 1), rows), 1),
        tiles=-(-columns // _PIECE),
        borders=ctypes.addressof(borders),
    )
    joint.keeps_alive = borders
    return joint


@jit.function
def _input_at(borders: Pointer[i64], count: int, column: int) -> int:
    """The last one that starts at or before this column."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if borders[middle] <= column else (low, middle)
    return low


@functools.cache
def _kernel(itemsize: int) -> jit.Kernel:
    elements: Any = pointer_type(np.dtype(f"u{itemsize}"))

    def join(task: Any) -> None:
        joint = cast(Joint, begin(task))
        group, columns, borders = joint.group, joint.columns, joint.borders
        for piece in jit.prange((joint.rows + group - 1) // group * joint.tiles):
            costs(group * min(columns, _PIECE))
            block, tile = divmod(piece, joint.tiles)
            column, stop = tile * _PIECE, min((tile + 1) * _PIECE, columns)
            number = _input_at(borders, task.count - 1, column)
            while column < stop:
                start, border = borders[number], borders[number + 1]
                count, source = min(border, stop) - column, task.slots[1 + number].data
                for row in range(block * group, min((block + 1) * group, joint.rows)):
                    given = cast(elements, source) + row * (border - start) + (column - start)
                    made = cast(elements, task.slots[0].data) + row * columns + column
                    for j in independent(count, 2):
                        made[j] = given[j]
                column, number = column + count, number + 1
        end(task)

    return fixed_kernel(join)


@functools.cache
def _grid(itemsize: int, device: Device | None) -> jit.Kernel:
    elements: Any = pointer_type(np.dtype(f"u{itemsize}"))

    def join(task: Any) -> None:
        joint = cast(Joint, begin(task))
        for number in range(task.count - 1):
            start, columns = joint.borders[number], joint.columns
            width, given = (
                joint.borders[number + 1] - start,
                cast(elements, task.slots[1 + number].data),
            )
            made = cast(elements, task.slots[0].data) + start
            for at in jit.prange(joint.rows * width):
                row, column = divmod(at, width)
                made[row * columns + column] = given[at]
        kernels.end(task)

    return kernels.kernel_on(device, join)
