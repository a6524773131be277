"""`softmax` and `log_softmax`. Both subtract the maximum first, so that nothing overflows."""

import math
from typing import Any

import numpy as np

from weftline import jit, ops
from weftline.ops import mapping
from weftline.ops.declaration import declare
from weftline.ops.elementwise import like
from weftline.ops.folding import folds, frames, normalising, planning
from weftline.ops.folding.folds import Fold
from weftline.ops.layouts import Layout, Shape, axes_of
from weftline.ops.steps import Step, chain, interim, kernel_step

_LONGEST_ROW = 2**17  # A longer one outgrows the cache, and is better shared among threads.


def _reference(a: Any, axis: Any = -1) -> Any:
    powers = np.exp(a - a.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _log_reference(a: Any, axis: Any = -1) -> Any:
    shifted = a - a.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@declare(
    1,
    method=True,
    reference=_reference,
    gradient=[lambda g, y, axis: y * (g - ops.sum(g * y, axis, keepdims=True))],
)
def softmax(a: Layout, axis: Any = -1) -> Step:
    """`exp(a)`, scaled to sum to 1 along an axis, or several."""
    return _step("softmax", a, axes_of(a, axis), takes_log=False)


@declare(
    1,
    method=True,
    reference=_log_reference,
    gradient=[lambda g, y, axis: g - ops.exp(y) * ops.sum(g, axis, keepdims=True)],
)
def log_softmax(a: Layout, axis: Any = -1) -> Step:
    """The logarithm of `softmax`, which stays finite where that would be 0."""
    return _step("log_softmax", a, axes_of(a, axis), takes_log=True)


def _step(name: str, a: Layout, axes: Shape, *, takes_log: bool) -> Step:
    dtype = like(np.exp)(a)[-1]
    if a.dtype != dtype:
        with interim():
            cast_first = frames.packing_step(a, dtype)
        return chain(cast_first, _step(name, cast_first.result, axes, takes_log=takes_log))
    frame, result = frames.frame_of(a, axes), frames.result_of(a, (), True, dtype)
    has_rows = frame and frame.inner == 1 and frame.stride == dtype.itemsize and not a.is_on_gpu
    if frame and has_rows and 0 < frame.length <= _LONGEST_ROW and _keeps_rows(result, axes):
        kernel = normalising.softmax_kernel(dtype, takes_log, frame.length)
        return kernel_step(name, kernel, frame.extents(frame.length), result, [a])
    return _in_passes(name, a, axes, takes_log)


def _keeps_rows(result: Layout, axes: Shape) -> bool:
    frame = frames.frame_of(result, axes)
    return frame is not None and frame.inner == 1


def _in_passes(name: str, a: Layout, axes: Shape, takes_log: bool) -> Step:
    def reduce(combine: Any, source: Layout) -> Step:
        return planning.reducing_step(name, Fold.of(combine, a.dtype, a.dtype), source, axes, True)

    def apply(body: Any, *inputs: Layout) -> Step:
        formula = mapping.Formula(name, body, [a.dtype] * len(inputs), a.dtype)
        return mapping.mapping_step(formula, inputs)

    with interim():
        peaks, find_peaks = reduce(folds.greater, a)
        powers, exponentiate = apply(_shifted_exp, a, peaks)
        totals, add_up = reduce(folds.add, powers)
        logs, take_logs = apply(_log, totals)
    result, finish = (
        apply(_less_both, a, peaks, logs) if takes_log else apply(_share, powers, totals)
    )

    def run(array: Any) -> Any:
        peak = find_peaks(array)
        power = exponentiate(array, peak)
        total = add_up(power)
        return finish(array, peak, take_logs(total)) if takes_log else finish(power, total)

    return Step(result, run)


@jit.function
def _shifted_exp(x: float, peak: float) -> float:
    return math.exp(x - peak)


@jit.function
def _log(x: float) -> float:
    return math.log(x)


@jit.function
def _less_both(x: float, peak: float, log_of_total: float) -> float:
    return x - peak - log_of_total


@jit.function
def _share(x: float, total: float) -> float:
    return x / total
