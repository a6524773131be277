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
    reduce_wide, load_narrow = _wide_reducer(fold, is_dense), _loader(fold, is_dense, narrow)
    across = narrower(combine, narrow, 1)

    @jit.function
    def reduce_run(start: Any, stride: int, count: int) -> Any:
        total, done = identity, 0
        if count >= narrow:
            lanes = splat(identity, narrow)
            if count >= wide:
                lanes, done = reduce_wide(start, stride, count - count % wide)
            while done + narrow <= count:
                lanes = combine(lanes, load_narrow(start, stride, done))
                done += narrow
            total = across(lanes)[0]
        for position in range(count & narrow - 1):
            total = combine(total, element(start, stride, done + position)[0])
        return total

    return reduce_run


def _wide_reducer(fold: Fold, is_dense: bool) -> Helper:
    """Its helper gives a narrow vector, and how many elements that stands for."""
    combine, identity, (wide, narrow) = fold.combine, fold.identity, _lanes(fold)
    load, narrowed = _loader(fold, is_dense, wide), narrower(combine, wide, narrow)
    pick = fold.careless

    @jit.function
    def in_blocks(start: Any, stride: int, count: int) -> Any:
        lanes = splat(identity, wide)
        for first in range(0, count, BLOCK):
            block = splat(identity, wide)
            for position in range(first, min(first + BLOCK, count), wide):
                block = combine(block, load(start, stride, position))
            lanes = combine(lanes, block)
        return narrowed(lanes), count

    @jit.function
    def unless_nan(start: Any, stride: int, count: int) -> Any:
        """A sum notices NaN in one instruction. If it does, the careful narrow loop takes over."""
        lanes, sums = splat(identity, wide), splat(type(identity)(0), wide)
        for position in range(0, count, wide):
            values = load(start, stride, position)
            lanes = pick(lanes, values)
            sums += values
        if (sums != sums).any():
            return splat(identity, narrow), 0
        return narrowed(lanes), count

    return in_blocks if pick is combine else unless_nan


@functools.cache
def searcher(fold: Fold, is_dense: bool) -> Helper:
    """`search_run(start, stride, count, extreme)`: where that first is. NaN is found as NaN."""
    wide, narrow = _lanes(fold)
    load_wide, load_narrow, element = (_loader(fold, is_dense, n) for n in (wide, narrow, 1))
    wants_greater = fold.combine is folds.greater

    @jit.function
    def search_run(start: Any, stride: int, count: int, extreme: Any) -> int:
        done = 0
        while done + wide <= count:
            values = load_wide(start, stride, done)
            if not (values < extreme if wants_greater else values > extreme).all():
                break  # At once for NaN, which is then left to the narrow loop.
            done += wide
        while count >= narrow:
            done = min(done, count - narrow)
            found: int = matches(load_narrow(start, stride, done), extreme).first()
            if found < narrow or done == count - narrow:
                return done + min(found, narrow - 1)
            done += narrow
        while done < count - 1 and not matches(element(start, stride, done), extreme)[0]:
            done += 1
        return done

    return search_run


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
