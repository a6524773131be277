"""The steps of a reduction over any axes of any layout."""

import dataclasses
from collections.abc import Collection

from weftline.ops import layouts
from weftline.ops.folding import columns, frames, rows
from weftline.ops.folding.folds import Fold
from weftline.ops.folding.frames import Frame
from weftline.ops.gpu import folds as gpu_folds
from weftline.ops.layouts import INT64, Layout
from weftline.ops.steps import Step, Work, chain, interim, kernel_step, traced_as

# Up to the first length one push does it all. Beyond it, chunks have the second.
_LONGEST_ROW, _ROW_CHUNK = 16384, 8192
_LONGEST_COLUMN, _COLUMN_CHUNK = 256, 64
_NARROWEST_SPAN = 256  # Narrower rows are taken several abreast.
_SEARCHED_COLUMNS = 512
_FEW_COLUMNS, _SEARCHED_ABREAST = 32, 16  # So many rows of any width are whole vectors of floats.


@dataclasses.dataclass(eq=False, kw_only=True)
class Reduction(Work):
    fold: Fold
    axes: Collection[int]
    keepdims: bool
    divisor: float

    def step(self) -> Step:
        (a,) = self.inputs
        return reducing_step(self.name, self.fold, a, self.axes, self.keepdims, self.divisor)


def reducing_step(
    name: str, fold: Fold, a: Layout, axes: Collection[int], keepdims: bool, divisor: float = 1
) -> Step:
    step = _stages(name, fold, a, axes, keepdims, divisor)
    work = Reduction(
        name=name,
        inputs=[a],
        result=step.result,
        fold=fold,
        axes=axes,
        keepdims=keepdims,
        divisor=divisor,
    )
    return traced_as(work, step)


def _stages(
    name: str, fold: Fold, a: Layout, axes: Collection[int], keepdims: bool, divisor: float
) -> Step:
    frame = frames.frame_of(a, axes)
    if frame is not None:
        result = frames.result_of(a, axes, keepdims, fold.computed)
        levels = gpu_folds.reducing_step if a.is_on_gpu else _levels
        return levels(name, fold, frame, a, result, divisor)
    runs = frames.runs_of(a, axes)
    along = [run for run in runs if run.is_reduced]
    with interim():
        if len(along) > 1 and frames.frame_of(a, along[-1].axes) is not None:
            first, fold = _stages(name, fold.opening, a, along[-1].axes, True, 1), fold.closing
        else:
            first = frames.packing_step(a)
    return chain(first, _stages(name, fold, first.result, axes, keepdims, divisor))


def _levels(name: str, fold: Fold, frame: Frame, a: Layout, result: Layout, divisor: float) -> Step:
    itemsize, abreast = fold.stored.itemsize, 1
    if frame.inner == 1:
        longest, chunk = _LONGEST_ROW, _ROW_CHUNK
    else:
        most = frame.length // 8 if frame.stride == frame.inner * itemsize else 1
        while frame.inner * abreast < _NARROWEST_SPAN and 2 * abreast <= most:
            abreast *= 2
        longest, chunk = _LONGEST_COLUMN * abreast, _COLUMN_CHUNK * abreast
    is_last = frame.length <= longest
    extents = frame.extents(longest if is_last else chunk, columns.MOST_COLUMNS, abreast, divisor)
    own = fold if is_last else fold.opening
    if frame.inner == 1:
        kernel = rows.reducing_kernel(own, frame.stride == itemsize)
    else:
        kernel = columns.reducing_kernel(own)
    if is_last:
        return kernel_step(name, kernel, extents, result, [a])
    shape = frame.outer, extents.chunks, frame.inner
    partials = layouts.dense(shape, fold.computed, a.device)
    rest = Frame.dense(*shape, fold.computed.itemsize)
    with interim():
        first = kernel_step(name, kernel, extents, partials, [a])
    return chain(first, _levels(name, fold.closing, rest, partials, result, divisor))


def locating_step(name: str, fold: Fold, a: Layout, axis: int, keepdims: bool) -> Step:
    """The index of the first extreme along an axis."""
    frame = frames.frame_of(a, [axis])
    if frame is None:
        with interim():
            first = frames.packing_step(a)
        return chain(first, locating_step(name, fold, first.result, axis, keepdims))
    result = frames.result_of(a, [axis], keepdims, INT64)
    if a.is_on_gpu:
        return gpu_folds.locating_step(name, fold, frame, a, result)
    if frame.inner > 1:
        is_packed = frame.stride == frame.inner * fold.stored.itemsize
        pays = is_packed and frame.inner < _FEW_COLUMNS and frame.length >= 8 * _SEARCHED_ABREAST
        kernel = columns.locating_kernel(fold, frame.length >= 2**31, pays)
        extents = frame.extents(frame.length, _SEARCHED_COLUMNS, _SEARCHED_ABREAST if pays else 1)
        return kernel_step(name, kernel, extents, result, [a])
    is_dense, is_long = frame.stride == fold.stored.itemsize, frame.length > _LONGEST_ROW
    extents = frame.extents(_ROW_CHUNK if is_long else _LONGEST_ROW)
    kernel = rows.locating_kernel(fold, is_dense, is_long)
    if not is_long:
        return kernel_step(name, kernel, extents, result, [a])
    partials = layouts.dense((frame.outer, extents.chunks), fold.computed, a.device)
    with interim():
        reduce = kernel_step(name, rows.reducing_kernel(fold, is_dense), extents, partials, [a]).run
    locate = kernel_step(name, kernel, extents, result, [a, partials]).run
    return Step(result, lambda array: locate(array, reduce(array)))
