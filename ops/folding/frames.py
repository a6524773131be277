"""Seeing an array as (outer, length, inner) in the order of its memory, and cutting that up."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from weftline.ops import layouts, mapping
from weftline.ops.folding.folds import Extents
from weftline.ops.layouts import DType, Layout
from weftline.ops.steps import Step, settings_of

PIECE = 4096  # Short rows are grouped into pieces of about this many elements.


class Frame(NamedTuple):
    """Strides are in bytes. `inner` is dense."""

    outer: int
    length: int
    inner: int
    outer_stride: int
    stride: int

    @staticmethod
    def dense(outer: int, length: int, inner: int, itemsize: int) -> "Frame":
        return Frame(outer, length, inner, length * inner * itemsize, inner * itemsize)

    def extents(self, chunk: int, width: int = 1, abreast: int = 1, divisor: float = 1) -> Any:
        """The `Extents` for chunks of `length` and tiles of `inner` that are at most this large."""
        chunk = max(min(chunk, self.length), 1)
        chunks, tiles = max(-(-self.length // chunk), 1), max(-(-self.inner // width), 1)
        if tiles > 1:  # Even tiles, of whole cache lines.
            width = min(width, -(-self.inner // (64 * tiles)) * 64)
        width = min(width, max(self.inner, 1))
        tiles, group = -(-self.inner // width), max(PIECE // (chunk * width), 1)
        return settings_of(
            Extents,
            **self._asdict(),
            divisor=divisor,
            group=max(min(group, self.outer), 1),
            chunk=chunk,
            width=width,
            chunks=chunks,
            tiles=tiles,
            pieces=-(-self.outer // group) * chunks * tiles,
            abreast=abreast,
        )


class Run(NamedTuple):
    """Neighbouring axes that one stride steps through, and that are all reduced or all kept."""

    axes: tuple[int, ...]
    length: int
    stride: int
    is_reduced: bool


def memory_order(a: Layout) -> list[int]:
    """The axes, outermost first. A broadcast one counts as outermost."""
    return sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]) or -math.inf)


def runs_of(a: Layout, reduced: Collection[int]) -> list[Run]:
    runs: list[Run] = []
    for axis in memory_order(a):
        run = Run((axis,), a.shape[axis], a.strides[axis], axis in reduced)
        if run.length == 1:
            continue
        last = runs[-1] if runs else None
        if last and (last.stride, last.is_reduced) == (run.length * run.stride, run.is_reduced):
            runs[-1] = run._replace(axes=(*last.axes, axis), length=last.length * run.length)
        else:
            runs.append(run)
    return runs


def frame_of(a: Layout, reduced: Collection[int]) -> Frame | None:
    """None if the array must be copied first, or reduced in stages."""
    itemsize = a.dtype.itemsize
    if a.size == 0:
        outer = math.prod(n for axis, n in enumerate(a.shape) if axis not in reduced)
        return Frame(outer, 0, 1, 0, itemsize)
    runs, single = runs_of(a, reduced), Run((), 1, itemsize, False)
    ends_dense = runs and not runs[-1].is_reduced and runs[-1].stride == itemsize
    inner = runs.pop() if ends_dense else single
    kept, along = [x for x in runs if not x.is_reduced], [x for x in runs if x.is_reduced]
    if len(kept) > 1 or len(along) > 1 or not a.dtype.isnative:
        return None
    (outer_run,), (length,) = kept or [single], along or [single]
    if inner is single and outer_run.length > 1 and 0 < abs(outer_run.stride) < abs(length.stride):
        return None  # Going down each column in turn would read every cache line many times.
    return Frame(outer_run.length, length.length, inner.length, outer_run.stride, length.stride)


def result_of(a: Layout, reduced: Collection[int], keepdims: bool, dtype: DType) -> Layout:
    """Its axes lie in the same order in memory as the array's."""
    shape = [1 if axis in reduced else length for axis, length in enumerate(a.shape)]
    whole = layouts.dense(shape, dtype, a.device, memory_order(a))
    return whole.transposed([axis for axis in range(a.ndim) if keepdims or axis not in reduced])


def packing_step(a: Layout, dtype: DType | None = None) -> Step:
    """A dense, native copy with the axes in the same order."""
    return mapping.copy_step(a, result_of(a, (), True, a.dtype if dtype is None else dtype))
