"""Helpers that reduce or search one run of elements, on explicit vectors.

LLVM vectorises neither a float sum in a fixed order, nor a maximum that keeps NaN, nor a search.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

from weftline import jit
from weftline.jit.lowlevel import load_vector, splat, stack_array
from weftline.ops.folding import folds
from weftline.ops.folding.folds import Fold
from weftline.ops.layouts import pointer_type

# Several registers hide the latency of an addition. What is left over goes through one.
_WIDE_BYTES, _NARROW_BYTES = 128, 32
BLOCK = 1024  # Elements that are summed by themselves, to keep each lane's chain short.

Helper = Callable[..., Any]


@functools.cache
def reducer(fold: Fold, is_dense: bool) -> Helper:
    """`reduce_run(start, stride, count)`"""
    combine, identity, element = fold.combine, fold.identity, _loader(fold, is_dense, 1)
    wide, narrow = _lanes(fold)
    is_extreme = combine in (folds.greater, folds.lesser)
    reduce_wide = (_extreme_reducer if is_extreme else _block_reducer)(fold, is_dense)
    load_narrow, across = _loader(fold, is_dense, narrow), narrower(combine, narrow, 1)

    @jit.function
    def reduce_run(start: Any, stride: int, count: int) -> Any:
        total, done = identity, 0
        if count >= narrow:
            lanes = splat(identity, narrow)
            if count >= wide:
                lanes, done = reduce_wide(start, stride, count)
            while done + narrow <= count:
                lanes = combine(lanes, load_narrow(start, stride, done))
                done += narrow
            total = across(lanes)[0]
        for position in range(done, count):
            total = combine(total, element(start, stride, position)[0])
        return total

    return reduce_run


def _block_reducer(fold: Fold, is_dense: bool) -> Helper:
    """Its helper gives a narrow vector, and how many elements that stands for."""
    combine, identity, (wide, narrow) = fold.combine, fold.identity, _lanes(fold)
    load, narrowed = _loader(fold, is_dense, wide), narrower(combine, wide, narrow)

    @jit.function
    def in_blocks(start: Any, stride: int, count: int) -> Any:
        lanes, whole = splat(identity, wide), count - count % wide
        for first in range(0, whole, BLOCK):
            block = splat(identity, wide)
            for position in range(first, min(first + BLOCK, whole), wide):
                block = combine(block, load(start, stride, position))
            lanes = combine(lanes, block)
        return narrowed(lanes), whole

    return in_blocks


def _extreme_reducer(fold: Fold, is_dense: bool) -> Helper:
    """The same. To see an element twice does no harm, so the last vector overlaps."""
    pick, (wide, narrow) = fold.careless, _lanes(fold)
    load, narrowed = _loader(fold, is_dense, wide), narrower(pick, wide, narrow)

    @jit.function
    def unless_nan(start: Any, stride: int, count: int) -> Any:
        """A sum notices NaN in one instruction. If it does, the careful narrow loop starts over."""
        lanes = sums = load(start, stride, count - wide)
        for position in range(0, count - wide, 2 * wide):  # In pairs, to halve the two chains.
            first = load(start, stride, position)
            second = load(start, stride, min(position + wide, count - wide))
            lanes = pick(lanes, pick(first, second))
            sums += first + second
        return narrowed(lanes), count if (sums == sums).all() else 0

    return unless_nan


@functools.cache
def searcher(fold: Fold, is_dense: bool) -> Helper:
    """`search_run(start, stride, count, extreme)`: where that first is. NaN is found as NaN."""
    wide, narrow = _lanes(fold)
    search_wide = _vector_searcher(_loader(fold, is_dense, wide), wide, finds_nan=False)
    search_narrow = _vector_searcher(_loader(fold, is_dense, narrow), narrow, finds_nan=True)
    element = _loader(fold, is_dense, 1)

    @jit.function
    def search_run(start: Any, stride: int, count: int, extreme: Any) -> Any:
        if count >= wide and extreme == extreme:
            return search_wide(start, stride, count, extreme)
        if count >= narrow:
            return search_narrow(start, stride, count, extreme)
        done = 0
        while done < count - 1 and not matches(element(start, stride, done), extreme)[0]:
            done += 1
        return done

    return search_run


def _vector_searcher(load: Helper, lanes: int, *, finds_nan: bool) -> Helper:
    """Its helper needs at least one whole vector, and its last one overlaps."""

    @jit.function
    def search_vectors(start: Any, stride: int, count: int, extreme: Any) -> Any:
        done, last = 0, count - lanes
        while True:
            values = load(start, stride, done)
            hits = matches(values, extreme) if finds_nan else values == extreme
            if hits.any() or done == last:
                return done + min(hits.first(), lanes - 1)
            done = min(done + lanes, last)

    return search_vectors


@jit.function
def matches(values: Any, extreme: Any) -> Any:
    """If any of them is NaN, then so is the extreme."""
    return (values == extreme) | (values != values)


def _lanes(fold: Fold) -> tuple[int, int]:
    return _WIDE_BYTES // fold.accumulated.itemsize, _NARROW_BYTES // fold.accumulated.itemsize


@functools.cache
def _loader(fold: Fold, is_dense: bool, lanes: int) -> Helper:
    stored, computed, accumulated = fold.stored.type, fold.computed.type, fold.accumulated.type
    elements: Any = pointer_type(fold.stored)

    @jit.function
    def load(start: Any, stride: int, first: int) -> Any:
        if is_dense:
            source = cast(elements, start) + first
        else:
            source = stack_array(stored, lanes)
            for lane in range(lanes):
                source[lane] = cast(elements, start + (first + lane) * stride)[0]
        return load_vector(source, lanes).astype(computed).astype(accumulated)

    return load


@functools.cache
def narrower(combine: Helper, lanes: int, wanted: int) -> Helper:
    """Its helper combines the halves of a vector until `wanted` lanes are left."""
    half = lanes // 2
    low, high = tuple(range(half)), tuple(range(half, lanes))
    is_last = half == wanted
    rest = combine if is_last else narrower(combine, half, wanted)

    @jit.function
    def narrowed(values: Any) -> Any:
        halved = combine(values.shuffle(values, low), values.shuffle(values, high))
        return halved if is_last else rest(halved)

    return narrowed
