"""Kernels that reduce across rows, which they read in the order of memory.

Each column's state stays in the first-level cache, and takes in four rows at a visit. It has room
for whole vectors, whose last lanes may hold anything.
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
    load_first,
    load_vector,
    select,
    sizeof,
    splat,
    stack_array,
    store_first,
    store_vector,
)
from weftline.ops.core.tasks import begin, end
from weftline.ops.folding import folds
from weftline.ops.folding.folds import Extents, Fold
from weftline.ops.layouts import pointer_type

MOST_COLUMNS = 2048


@functools.cache
def reducing_kernel(fold: Fold) -> jit.Kernel:
    """The result is (outer, chunks, inner)."""
    reduce_tile, divides, lanes = _tile_reducer(fold), fold.divides, _lanes(fold)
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
                for j in range(0, columns, lanes):
                    total = load_vector(totals + j, lanes)
                    result = (total / divisor if divides else total).astype(computed)
                    store_first(out + j, columns - j, result)
        end(task)

    return fixed_kernel(reduce_columns, vectorise=False)


@jit.function
def place_of(extents: Extents, piece: int) -> tuple[int, int, int]:
    """Its group, its chunk and its first column."""
    rest, tile = divmod(piece, extents.tiles)
    block, part = divmod(rest, extents.chunks)
    return block, part, tile * extents.width


def _taker(fold: Fold) -> Callable[..., Any]:
    """Its helper combines a total with four more elements."""
    combine, pick, accumulated = fold.combine, fold.careless, fold.accumulated.type

    @jit.function
    def in_pairs(total: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        return combine(total, combine(combine(a, b), combine(c, d)))

    @jit.function
    def with_one_test(total: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        has_nan = ((a != a) | (b != b)) | ((c != c) | (d != d))
        return select(has_nan, accumulated(math.nan), pick(pick(pick(a, b), pick(c, d)), total))

    return in_pairs if pick is combine else with_one_test


def _tile_reducer(fold: Fold) -> Callable[..., None]:
    combine, identity, lanes = fold.combine, fold.identity, _lanes(fold)
    load, take_in = _loader(fold, lanes), _taker(fold)

    @jit.function
    def reduce_tile(extents: Extents, start: Any, count: int, columns: int, totals: Any) -> None:
        abreast = extents.abreast
        span, step = columns * abreast, extents.stride * abreast
        for j in range(0, span, lanes):
            store_vector(totals + j, splat(identity, lanes))
        while count >= 4 * abreast:
            for j in range(0, span, lanes):
                a, b = load(start, j, span), load(start + step, j, span)
                c, d = load(start + 2 * step, j, span), load(start + 3 * step, j, span)
                store_vector(totals + j, take_in(load_vector(totals + j, lanes), a, b, c, d))
            start, count = start + 4 * step, count - 4 * abreast
        while count > 0:
            stop = columns * min(count, abreast)
            for j in range(0, stop, lanes):
                total = combine(load_vector(totals + j, lanes), load(start, j, stop))
                store_first(totals + j, stop - j, total)
            start, count = start + step, count - abreast
        while span > columns:
            span //= 2
            for j in range(0, span, lanes):
                upper = load_first(totals + span + j, span - j, splat(identity, lanes))
                store_first(totals + j, span - j, combine(load_vector(totals + j, lanes), upper))

    return reduce_tile


@functools.cache
def locating_kernel(fold: Fold, is_long: bool, is_abreast: bool) -> jit.Kernel:
    """Where each column's extreme is. Indices are narrow, unless the axis `is_long`."""
    identity, wants_greater = fold.identity, fold.combine is folds.greater
    stored, accumulated = fold.stored.type, fold.accumulated.type
    index_type = np.int64 if is_long or fold.stored.itemsize == 8 else np.int32
    lanes = folds.VECTOR_BYTES // np.dtype(index_type).itemsize
    load = _loader(fold, lanes)

    @jit.function
    def consider(extreme: Any, index: Any, value: Any, row: Any) -> Any:
        is_no_better = value <= extreme if wants_greater else value >= extreme
        stays = is_no_better | (extreme != extreme)
        return select(stays, extreme, value), select(stays, index, index_type(row))

    @jit.function
    def search(start: Any, length: int, step: int, span: int, extremes: Any, indices: Any) -> None:
        for j in range(0, span, lanes):
            store_vector(extremes + j, splat(identity, lanes))
            store_vector(indices + j, splat(index_type(0), lanes))
        for a in range(0, length, 4):
            # Past the end the last row is seen again, which changes nothing.
            b, c, d = min(a + 1, length - 1), min(a + 2, length - 1), min(a + 3, length - 1)
            for j in range(0, span, lanes):
                best, at = load_vector(extremes + j, lanes), load_vector(indices + j, lanes)
                best, at = consider(best, at, load(start + a * step, j, span), a)
                best, at = consider(best, at, load(start + b * step, j, span), b)
                best, at = consider(best, at, load(start + c * step, j, span), c)
                best, at = consider(best, at, load(start + d * step, j, span), d)
                store_vector(extremes + j, best)
                store_vector(indices + j, at)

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
                value = load(start + last * extents.stride, j, j + 1)[0]
                best, at = consider(best, at, value, last)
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
                search(start, length, step, columns * abreast, extremes, indices)
                if is_abreast:
                    finish(extents, start, extremes, indices)
                out = cast(Pointer[i64], task.slots[0].data) + outer * extents.inner + first
                for j in range(0, columns, lanes):
                    store_first(out + j, columns - j, load_vector(indices + j, lanes).astype(i64))
        end(task)

    return fixed_kernel(locate_in_columns, vectorise=False)


def _lanes(fold: Fold) -> int:
    """Of a reduction. Two registers at a step halve the cost of the loop itself."""
    return 2 * folds.VECTOR_BYTES // fold.accumulated.itemsize


def _loader(fold: Fold, lanes: int) -> Callable[..., Any]:
    stored, computed, accumulated = fold.stored.type, fold.computed.type, fold.accumulated.type
    elements: Any = pointer_type(fold.stored)

    @jit.function
    def load(row: Any, column: int, stop: int) -> Any:
        values = load_first(cast(elements, row) + column, stop - column, splat(stored(0), lanes))
        return values.astype(computed).astype(accumulated)

    return load
