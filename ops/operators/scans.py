"""`cumsum`. It adds in order, so its floats have NumPy's very bits."""

import functools
import math
import operator
from typing import Any, cast

from numpy.lib.array_utils import normalize_axis_index

from weftline import jit
from weftline.jit.lowlevel import costs, fixed_kernel, independent
from weftline.ops import layouts, mapping
from weftline.ops.core.tasks import begin, end
from weftline.ops.declaration import declare
from weftline.ops.folding.columns import place_of
from weftline.ops.folding.folds import Extents
from weftline.ops.folding.frames import Frame
from weftline.ops.gpu import folds as gpu_folds
from weftline.ops.layouts import DType, Layout, pointer_type
from weftline.ops.operators.reductions import total_type
from weftline.ops.steps import Step, chain, interim, kernel_step

_COLUMNS = 512


def _summed_backwards(g: Any, layout: Layout, axis: int | None) -> Any:
    axis = (axis or 0) % g.ndim
    backwards = (*[slice(None)] * axis, slice(None, None, -1))
    return cumsum(g[backwards], axis)[backwards].reshape(layout.shape)


@declare(1, method=True, sample={"axis": 1}, gradient=[_summed_backwards])
def cumsum(a: Layout, axis: int | None = None, dtype: Any = None) -> Step:
    """The running sums along an axis, or of the flattened array."""
    shape = a.shape if axis is not None and a.ndim else (a.size,)
    axis = normalize_axis_index(0 if axis is None else operator.index(axis), len(shape))
    with interim():
        first = mapping.contiguous_step(a)
    result = layouts.dense(shape, total_type(a, dtype), a.device)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    frame = Frame.dense(outer if a.size else 0, shape[axis], inner, a.dtype.itemsize)
    if a.is_on_gpu:
        kernel = gpu_folds.accumulating_kernel(a.dtype, result.dtype, a.device)
    else:
        kernel = _kernel(a.native_dtype, result.dtype, inner == 1)
    extents = frame.extents(frame.length, _COLUMNS)
    return chain(first, kernel_step("cumsum", kernel, extents, result, [first.result]))


@functools.cache
def _kernel(stored: DType, computed: DType, has_rows: bool) -> jit.Kernel:
    sources: Any = pointer_type(stored)
    results: Any = pointer_type(computed)
    convert = computed.type

    def accumulate(task: Any) -> None:
        extents = cast(Extents, begin(task))
        group, length, inner, width = extents.group, extents.length, extents.inner, extents.width
        for piece in jit.prange(extents.pieces):
            costs(group * length * width)
            block, _, first = place_of(extents, piece)
            columns = min(width, inner - first)
            for outer in range(block * group, min((block + 1) * group, extents.outer)):
                source = cast(sources, task.slots[1].data) + outer * length * inner + first
                out = cast(results, task.slots[0].data) + outer * length * inner + first
                if has_rows:
                    out[0] = total = convert(source[0])
                    for row in range(1, length):
                        out[row] = total = total + convert(source[row])
                else:
                    for j in independent(columns, 1):
                        out[j] = convert(source[j])
                    for _ in range(1, length):
                        above, source, out = out, source + inner, out + inner
                        for j in independent(columns, 1):
                            out[j] = above[j] + convert(source[j])
        end(task)

    return fixed_kernel(accumulate)
