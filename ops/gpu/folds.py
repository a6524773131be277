"""Reductions and running sums, over an array that is seen as (outer, length, inner).

A long reduction goes in levels. At each, a thread folds every so-manieth element, so that
neighbouring threads read neighbouring memory. The levels depend on the shape alone.
"""

import functools
from typing import Any, cast

from weftline import jit
from weftline.engine import Device
from weftline.jit.lowlevel import Pointer, i64, sizeof
from weftline.ops import layouts
from weftline.ops.core.tasks import begin
from weftline.ops.folding import folds
from weftline.ops.folding.folds import Extents, Fold
from weftline.ops.folding.frames import Frame
from weftline.ops.gpu.kernels import end, kernel_on
from weftline.ops.layouts import INT64, DType, Layout, pointer_type
from weftline.ops.steps import Step, chain, interim, kernel_step, settings_of

_FOLDED = 32  # By one thread, at one level.


def reducing_step(
    name: str, fold: Fold, frame: Frame, a: Layout, result: Layout, divisor: float
) -> Step:
    parts = _parts_of(frame.length)
    extents = settings_of(Extents, **frame._asdict(), chunks=parts, divisor=divisor)
    if parts == 1:
        return kernel_step(name, _reducing_kernel(fold, a.device), extents, result, [a])
    shape = frame.outer, parts, frame.inner
    partials = layouts.dense(shape, fold.computed, a.device)
    with interim():
        first = kernel_step(name, _reducing_kernel(fold.opening, a.device), extents, partials, [a])
    rest = Frame.dense(*shape, fold.computed.itemsize)
    return chain(first, reducing_step(name, fold.closing, rest, partials, result, divisor))


def locating_step(
    name: str, fold: Fold, frame: Frame, a: Layout, result: Layout, candidates: Layout | None = None
) -> Step:
    """Each level leaves indices into `a`, which are the `candidates` of the next."""
    count = frame.length if candidates is None else candidates.shape[1]
    parts, inputs = _parts_of(count), [a] if candidates is None else [a, candidates]
    extents = settings_of(Extents, **frame._asdict(), chunks=parts, chunk=count)
    kernel = _locating_kernel(fold, candidates is not None, a.device)
    if parts == 1:
        return kernel_step(name, kernel, extents, result, inputs)
    winners = layouts.dense((frame.outer, parts, frame.inner), INT64, a.device)
    with interim():
        first = kernel_step(name, kernel, extents, winners, inputs).run
    rest = locating_step(name, fold, frame, a, result, winners).run
    return Step(result, lambda array, *earlier: rest(array, first(array, *earlier)))


def _parts_of(length: int) -> int:
    return max(-(-length // _FOLDED), 1)


@functools.cache
def _reducing_kernel(fold: Fold, device: Device | None) -> jit.Kernel:
    sources: Any = pointer_type(fold.stored)
    results: Any = pointer_type(fold.computed)
    stored, computed, accumulated = fold.stored.type, fold.computed.type, fold.accumulated.type
    combine, identity, divides = fold.combine, fold.identity, fold.divides

    def reduce(task: Any) -> None:
        extents = cast(Extents, begin(task))
        length, inner, parts, divisor = (
            extents.length,
            extents.inner,
            extents.chunks,
            extents.divisor,
        )
        outer_stride, stride = extents.outer_stride, extents.stride
        out, source = cast(results, task.slots[0].data), task.slots[1].data
        for thread in jit.prange(extents.outer * parts * inner):
            rest, column = divmod(thread, inner)
            outer, at = divmod(rest, parts)
            start, total = source + outer * outer_stride + column * sizeof(stored), identity
            while at < length:
                value = computed(cast(sources, start + at * stride)[0])
                total, at = combine(total, accumulated(value)), at + parts
            out[thread] = computed(total / divisor if divides else total)
        end(task)

    return kernel_on(device, reduce)


@functools.cache
def _locating_kernel(fold: Fold, has_candidates: bool, device: Device | None) -> jit.Kernel:
    sources: Any = pointer_type(fold.stored)
    stored, accumulated = fold.stored.type, fold.accumulated.type
    seeks_greatest = fold.combine is folds.greater

    @jit.function
    def beats(value: Any, index: int, best: Any, best_index: int) -> Any:
        if value == best or (value != value and best != best):
            return index < best_index
        return value != value or (value > best if seeks_greatest else value < best)

    def locate(task: Any) -> None:
        extents = cast(Extents, begin(task))
        count, inner, parts = extents.chunk, extents.inner, extents.chunks
        outer_stride, stride = extents.outer_stride, extents.stride
        out, source = cast(Pointer[i64], task.slots[0].data), task.slots[1].data
        candidates = cast(Pointer[i64], task.slots[task.count - 1].data)
        for thread in jit.prange(extents.outer * parts * inner):
            rest, column = divmod(thread, inner)
            outer, at = divmod(rest, parts)
            start = source + outer * outer_stride + column * sizeof(stored)
            best, best_index = accumulated(0), -1
            while at < count:
                index = candidates[(outer * count + at) * inner + column] if has_candidates else at
                value = accumulated(cast(sources, start + index * stride)[0])
                if best_index < 0 or beats(value, index, best, best_index):
                    best, best_index = value, index
                at += parts
            out[thread] = best_index
        end(task)

    return kernel_on(device, locate)


@functools.cache
def accumulating_kernel(stored: DType, computed: DType, device: Device | None) -> jit.Kernel:
    """For `cumsum`. One thread goes all along the axis, since the sums must be made in order."""
    sources: Any = pointer_type(stored)
    results: Any = pointer_type(computed)
    convert = computed.type

    def accumulate(task: Any) -> None:
        extents = cast(Extents, begin(task))
        length, inner = extents.length, extents.inner
        out, source = cast(results, task.slots[0].data), cast(sources, task.slots[1].data)
        for thread in jit.prange(extents.outer * inner):
            outer, column = divmod(thread, inner)
            first = outer * length * inner + column
            out[first] = total = convert(source[first])
            for row in range(1, length):
                out[first + row * inner] = total = total + convert(source[first + row * inner])
        end(task)

    return kernel_on(device, accumulate)
