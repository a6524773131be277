"""Kernels that reduce along the axis whose elements lie closest together."""

import functools
from typing import Any, cast

from weftline import jit
from weftline.jit.lowlevel import Pointer, costs, fixed_kernel, i64, sizeof
from weftline.ops.core.tasks import begin, end
from weftline.ops.folding import runs
from weftline.ops.folding.folds import Extents, Fold
from weftline.ops.layouts import pointer_type


@functools.cache
def reducing_kernel(fold: Fold, is_dense: bool) -> jit.Kernel:
    """The result is (outer, chunks)."""
    reduce_run, divides, computed = runs.reducer(fold, is_dense), fold.divides, fold.computed.type
    results: Any = pointer_type(fold.computed)

    def reduce_rows(task: Any) -> None:
        extents = cast(Extents, begin(task))
        out, source = cast(results, task.slots[0].data), task.slots[1].data
        group, chunk, chunks, stride = extents.group, extents.chunk, extents.chunks, extents.stride
        for piece in jit.prange(extents.pieces):
            costs(group * chunk)
            block, part = divmod(piece, chunks)
            count = min(chunk, extents.length - part * chunk)
            for row in range(block * group, min((block + 1) * group, extents.outer)):
                start = source + row * extents.outer_stride + part * chunk * stride
                total = reduce_run(start, stride, count)
                out[row * chunks + part] = computed(total / extents.divisor if divides else total)
        end(task)

    return fixed_kernel(reduce_rows, vectorise=False)


@functools.cache
def locating_kernel(fold: Fold, is_dense: bool, has_partials: bool) -> jit.Kernel:
    """Where each row's extreme is. With the chunks' extremes as a second input, one is searched."""
    reduce_run, search_run = (
        runs.reducer(fold, is_dense or has_partials),
        runs.searcher(fold, is_dense),
    )
    search_partials, stored = runs.searcher(fold, True), fold.stored.type

    def locate_in_rows(task: Any) -> None:
        extents = cast(Extents, begin(task))
        out, source = cast(Pointer[i64], task.slots[0].data), task.slots[1].data
        group, chunk, chunks, stride = extents.group, extents.chunk, extents.chunks, extents.stride
        for piece in jit.prange((extents.outer + group - 1) // group):
            costs(group * chunk)
            for row in range(piece * group, min((piece + 1) * group, extents.outer)):
                start = source + row * extents.outer_stride
                if has_partials:
                    partials = task.slots[2].data + row * chunks * sizeof(stored)
                    extreme = reduce_run(partials, sizeof(stored), chunks)
                    first = chunk * search_partials(partials, sizeof(stored), chunks, extreme)
                else:
                    extreme, first = reduce_run(start, stride, chunk), 0
                count = min(chunk, extents.length - first)
                out[row] = first + search_run(start + first * stride, stride, count, extreme)
        end(task)

    return fixed_kernel(locate_in_rows, vectorise=False)
