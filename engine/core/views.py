"""Finding a NumPy array's variables without running Python code.

Python decides them, in `engine/arrays.py` and `engine/tiling.py`, and answers whenever this cannot.
A function here that gives an object gives a new reference, or None with no exception. Entries of
the dicts can be replaced at any time, so nothing is borrowed from them.
"""

from __future__ import annotations

from typing import cast

from weftline.engine.core.state import Runtime
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.cpython import Maybe, PyObject
from weftline.jit.lowlevel import Inline, Pointer, Struct, i64, sizeof, stack, stack_array

_MOST_AXES = 64  # NumPy's limit.
_STRIDES = 0x18  # PyBUF_STRIDES. With no format asked for, every dtype is exported.
_RECORDS, _TILES, _CACHE = range(3)  # The fields of a `tiling.Atlas`.


class Step(Struct):
    count: i64
    stride: i64


class Region(Struct):
    """The bytes of a view. Its steps follow it, and with them it is the key to an atlas's cache."""

    start: i64
    width: i64


class Grid(Struct):
    """The start of a `Tiling.record`. Its axes follow it."""

    start: i64
    end: i64
    width: i64
    origin: i64
    rank: i64


class Axis(Struct):
    """See `tiling_geometry.Axis`."""

    extent: i64
    stride: i64
    tile: i64
    padding: i64
    weight: i64


class Run(Struct):
    """Indices along an axis, one in each tile that a view overlaps. They include the padding."""

    first: i64
    step: i64
    count: i64


_REGION_WORDS = (sizeof(Region) + _MOST_AXES * sizeof(Step)) // sizeof(i64)


@function
def known_variables(runtime: Runtime, array: PyObject) -> Maybe:
    """A tuple of Vars."""
    root, known = array, runtime.known
    while True:
        base = py.PyObject_GetAttr(root, runtime.base_name)
        py.Py_DecRef(base)  # The array keeps it.
        if base is None or base is known.none or py.type_of(base) is not known.array_type:
            break
        root = base
    entry = take(runtime.array_variables, py.PyLong_FromLongLong(cast(i64, root)) if base else None)
    if entry is None or py.type_of(entry) is runtime.tuple_type:
        return entry
    variables = consult(runtime, entry, array)
    py.Py_DecRef(entry)
    return variables


@function
def take(mapping: PyObject, key: Maybe) -> Maybe:
    """Drops the key, which is None if making it failed."""
    value = None if key is None else py.PyObject_GetItem(mapping, key)
    if value is None:
        py.PyErr_Clear()
    py.Py_DecRef(key)
    return value


@function
def consult(runtime: Runtime, atlas: PyObject, view: PyObject) -> Maybe:
    buffer, region = stack(py.Buffer), cast(Region, stack_array(i64, _REGION_WORDS))
    if py.PyObject_GetBuffer(view, buffer, _STRIDES) != 0:
        py.PyErr_Clear()
        return None
    is_empty, rank = buffer.bytes == 0, describe(buffer, region)
    py.PyBuffer_Release(buffer)
    if is_empty:
        return py.retain(runtime.empty_tuple)

    grid = cast(Grid, py.PyBytes_AsString(py.PyTuple_GetItem(atlas, _RECORDS)))
    tiles, runs = py.PyTuple_GetItem(atlas, _TILES), stack_array(Inline[Run], _MOST_AXES)
    for position in range(py.PyTuple_Size(tiles)):
        if grid.start <= region.start < grid.end and find_runs(grid, region, rank, runs):
            return gather(grid, runs, py.PyTuple_GetItem(tiles, position))
        grid = cast(Grid, axes_of(grid) + grid.rank)
    key = py.PyBytes_FromStringAndSize(region, sizeof(Region) + rank * sizeof(Step))
    return take(py.PyTuple_GetItem(atlas, _CACHE), key)


@function
def steps_of(region: Region) -> Pointer[Inline[Step]]:
    return cast(Pointer[Inline[Step]], cast(Pointer[Inline[Region]], region) + 1)


@function
def axes_of(grid: Grid) -> Pointer[Inline[Axis]]:
    return cast(Pointer[Inline[Axis]], cast(Pointer[Inline[Grid]], grid) + 1)


@function
def describe(buffer: py.Buffer, region: Region) -> i64:
    """As `tiling_geometry.Region.of` does. Gives the number of steps."""
    region.start, region.width, rank = cast(i64, buffer.data), buffer.itemsize, 0
    for axis in range(buffer.ndim):
        count, stride = buffer.shape[axis], buffer.strides[axis]
        if count > 1 and stride != 0:
            region.start += min(0, (count - 1) * stride)
            step = steps_of(region)[rank]
            step.count, step.stride = count, abs(stride)
            rank += 1
    return rank


@function
def find_runs(grid: Grid, region: Region, rank: i64, runs: Pointer[Inline[Run]]) -> bool:
    """Whether the region is a slice of the grid: each step is along an axis of its own."""
    offset, ceiling, placed = region.start - grid.start, grid.end - grid.start, 0
    for level in range(grid.rank):
        axis, run = axes_of(grid)[level], runs[level]
        index, offset = divmod(offset, axis.stride)
        run.first, run.step, run.count = index + axis.padding, 1, 1
        for position in range(rank):
            step = steps_of(region)[position]
            if axis.stride <= step.stride < ceiling and step.stride % axis.stride == 0:
                run.step, run.count = step.stride // axis.stride, step.count
                placed += 1
                break
        if index >= axis.extent or run.count - 1 > (axis.extent - 1 - index) // run.step:
            return False
        if run.step < axis.tile:  # It skips no tile.
            last = run.first + (run.count - 1) * run.step
            run.step, run.count = axis.tile, last // axis.tile - run.first // axis.tile + 1
        ceiling = axis.stride
    return placed == rank and offset + region.width <= grid.width


@function
def gather(grid: Grid, runs: Pointer[Inline[Run]], tiles: PyObject) -> Maybe:
    total = 1
    for level in range(grid.rank):
        total *= runs[level].count
    if total == py.PyTuple_Size(tiles):
        return py.retain(tiles)
    variables = py.PyTuple_New(total)
    if variables is None:
        py.PyErr_Clear()
        return None
    for position in range(total):
        number, digits = grid.origin, position
        for level in range(grid.rank):
            axis, run = axes_of(grid)[level], runs[level]
            digits, digit = divmod(digits, run.count)
            number += (run.first + digit * run.step) // axis.tile * axis.weight
        py.PyTuple_SetItem(variables, position, py.retain(py.PyTuple_GetItem(tiles, number)))
    return variables
