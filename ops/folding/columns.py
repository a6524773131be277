"""Kernels that reduce across rows, which they read in the order of memory.

Each column's state stays in the first-level cache, and takes in four rows at a visit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from weftline import jit
from weftline.jit.lowlevel import (
    Pointer,
    costs,
    fixed_kernel,
    i64,
    independent,
    select,
    sizeof,
    stack_array,
)
from weftline.ops.core.tasks import begin, end
from weftline.ops.folding import folds
from weftline.ops.folding.folds import Extents, Fold
from weftline.ops.layouts import pointer_type

MOST_COLUMNS = 2048


@functools.cache
def reducing_kernel(fold: Fold) -> jit.Kernel:
    """The result is (outer, chunks, inner)."""
    reduce_tile, divides = _tile_reducer(fold), fold.divides
    stored, computed, accumulated = fold.stored.type, fold.computed.type, fold.accumulated.type
    results: Any = pointer_type(fold.computed)

    def reduce_columns(task: Any) -> None:
        extents = cast(Extents, begin(task))
        group, chunk, width, divisor = extents.group, extents.chunk, extents.width, extents.divisor
        for piece in jit.prange(extents.pieces):
            costs(group * chunk * width)
            block, part, first = place_of(extents, piece)
            count, columns = (
                min(chunk, extents.length - part * chunk),
                min(width, extents.inner - first),
            )
            corner = task.slots[1].data + part * chunk * extents.stride + first * sizeof(stored)
            totals = stack_array(accumulated, MOST_COLUMNS)
            for outer in range(block * group, min((block + 1) * group, extents.outer)):
                reduce_tile(extents, corner + outer * extents.outer_stride, count, columns, totals)
                row = outer * extents.chunks + part
                out = cast(results, task.slots[0].data) + row * extents.inner + first
                for j in independent(columns, 1):
                    out[j] = computed(totals[j] / divisor if divides else totals[j])
        end(task)

    return fixed_kernel(reduce_columns)


@jit.function
def place_of(extents: Extents, piece: int) -> tuple[int, int, int]:
    """Its group, its chunk and its first column."""
    rest, tile = divmod(piece, extents.tiles)
    block, part = divmod(rest, extents.chunks)
    return block, part, tile * extents.width


def _taker(fold: Fold) -> Callable[..., Any]:
    """Its helper combines a total with four more elements."""
    combine, pick = fold.combine, fold.careless

    @jit.function
    def in_pairs(total: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        return combine(total, combine(combine(a, b), combine(c, d)))

    @jit.function
    def with_one_test(total: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        has_nan = ((a != a) | (b != b)) | ((c != c) | (d != d))
        return select(has_nan, type(total)(math.nan), pick(pick(pick(a, b), pick(c, d)), total))

    return in_pairs if pick is combine else with_one_test


def _tile_reducer(fold: Fold) -> Callable[..., None]:
    combine, identity, load, take_in = fold.combine, fold.identity, _loader(fold), _taker(fold)

    @jit.function
    def reduce_tile(extents: Extents, start: Any, count: int, columns: int, totals: Any) -> None:
        abreast = extents.abreast
        span, step = columns * abreast, extents.stride * abreast
        for j in independent(span, 1):
            totals[j] = identity
        while count >= 4 * abreast:
            for j in independent(span, 1):
                a, b = load(start, j), load(start + step, j)
                c, d = load(start + 2 * step, j), load(start + 3 * step, j)
                totals[j] = take_in(totals[j], a, b, c, d)
            start, count = start + 4 * step, count - 4 * abreast
        while count > 0:
            for j in independent(columns * min(count, abreast), 1):
                totals[j] = combine(totals[j], load(start, j))
            start, count = start + step, count - abreast
        while span > columns:
            span //= 2
            for j in independent(span, 1):
                totals[j] = combine(totals[j], totals[span + j])

    return reduce_tile


@functools.cache
def locating_kernel(fold: Fold, is_long: bool, is_abreast: bool) -> jit.Kernel:
    """Where each column's extreme is. Indices are narrow, unless the axis `is_long`."""
    load, identity, wants_greater = _loader(fold), fold.identity, fold.combine is folds.greater
    stored, accumulated = fold.stored.type, fold.accumulated.type
    index_type = np.int64 if is_long or fold.stored.itemsize == 8 else np.int32

    @jit.function
    def consider(extreme: Any, index: Any, value: Any, row: Any) -> Any:
        is_no_better = value <= extreme if wants_greater else value >= extreme
        stays = is_no_better | (extreme != extreme)
        return select(stays, extreme, value), select(stays, index, index_type(row))

    @jit.function
    def finish(extents: Extents, start: Any, extremes: Any, indices: Any) -> None:
        """Rows that were taken abreast come down to one, with those that were left over."""
        abreast, columns, length = extents.abreast, extents.inner, extents.length
        for j in range(columns):
            best, at = extremes[j], index_type(indices[j] * abreast)
            for place in range(1, abreast):
                value, other = extremes[place * columns + j], indices[place * columns + j]
                row = index_type(other * abreast + place)
                if row < at:  # The earlier wins a tie.
                    best, at, value, row = value, row, best, at
                best, at = consider(best, at, value, row)
            for last in range(length - length % abreast, length):
                best, at = consider(best, at, load(start + last * extents.stride, j), last)
            extremes[j], indices[j] = best, at

    def locate_in_columns(task: Any) -> None:
        extents = cast(Extents, begin(task))
        abreast = extents.abreast if is_abreast else 1
        group, width = extents.group, extents.width
        length, step = extents.length // abreast, extents.stride * abreast
        for piece in jit.prange(extents.pieces):
            costs(group * length * width * abreast)
            block, _, first = place_of(extents, piece)
            columns = min(width, extents.inner - first)
            extremes = stack_array(accumulated, MOST_COLUMNS)
            indices = stack_array(index_type, MOST_COLUMNS)
            for outer in range(block * group, min((block + 1) * group, extents.outer)):
                start = task.slots[1].data + outer * extents.outer_stride + first * sizeof(stored)
                for j in independent(columns * abreast, 1):
                    extremes[j], indices[j] = identity, 0
                for a in range(0, length, 4):
                    # Past the end the last row is seen again, which changes nothing.
                    b, c, d = min(a + 1, length - 1), min(a + 2, length - 1), min(a + 3, length - 1)
                    for j in independent(columns * abreast, 1):
                        best, at = consider(extremes[j], indices[j], load(start + a * step, j), a)
                        best, at = consider(best, at, load(start + b * step, j), b)
                        best, at = consider(best, at, load(start + c * step, j), c)
                        extremes[j], indices[j] = consider(best, at, load(start + d * step, j), d)
                if is_abreast:
                    finish(extents, start, extremes, indices)
                out = cast(Pointer[i64], task.slots[0].data) + outer * extents.inner + first
                for j in independent(columns, 1):
                    out[j] = indices[j]
        end(task)

    return fixed_kernel(locate_in_columns)


def _loader(fold: Fold) -> Callable[..., Any]:
    computed, accumulated = fold.computed.type, fold.accumulated.type
    elements: Any = pointer_type(fold.stored)

    @jit.function
    def load(row: Any, column: int) -> Any:
        return accumulated(computed(cast(elements, row)[column]))

    return load
