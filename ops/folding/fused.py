"""Reducing the values of an elementwise body, which never reach memory.

The loop is an elementwise one whose result moves slowly or not at all along the reduced axes. Each
piece leaves partial results, and an ordinary reduction finishes those.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

from weftline import jit
from weftline.jit.lowlevel import independent, sizeof
from weftline.ops import layouts, loops, mapping, tiling
from weftline.ops.folding import frames, runs
from weftline.ops.folding.folds import Fold
from weftline.ops.folding.planning import Reduction, reducing_step
from weftline.ops.layouts import Layout, pointer_type
from weftline.ops.loops import Access
from weftline.ops.mapping import Formula
from weftline.ops.steps import Step, Work, chain, interim, kernel_step, view_step
from weftline.ops.tiling import LONGEST_FOLDED_ROW, Axis

_SHORTEST_ROW = 32  # Shorter rows vectorise poorly, which matters unless the array is small.
_SMALL, _PIECE = 4096, 32768  # Elements.
_ROWS_FOLDED = 64  # One after another, so more would cost a float sum its accuracy.


@dataclasses.dataclass(eq=False, kw_only=True)
class MappedReduction(Work):
    """The inputs have the shape of the array that `reduction` was made for."""

    formula: Formula
    reduction: Reduction

    def step(self) -> Step:
        fold, (reduced,) = self.reduction.fold, self.reduction.inputs
        axes = self._loop_axes()
        has_short_rows = axes[0].length < _SHORTEST_ROW and reduced.size > _SMALL
        if reduced.size == 0 or has_short_rows or reduced.is_on_gpu:
            whole = frames.result_of(reduced, (), True, self.formula.result)
            with interim():
                first = mapping.mapping_step(
                    self.formula._replace(name=self.name), self.inputs, whole
                )
            return chain(first, self._closing(fold, whole, self.reduction.axes))
        is_folded = [axis.strides[0] == 0 for axis in axes]
        partials = self._lay_out_partials(axes, is_folded)
        along = [at for at, folded in enumerate(is_folded[::-1]) if folded]
        launch = self.name, self._kernel(axes[0], is_folded), tiling.settings_for(axes)
        if partials.size == self.result.size and not fold.divides:
            return kernel_step(*launch, self.result, self.inputs)
        with interim():
            first = kernel_step(*launch, partials, self.inputs)
        return chain(first, self._closing(fold.closing, partials, along))

    def _loop_axes(self) -> list[Axis]:
        """Innermost first. If the columns are kept then the rows are reduced, if anything is."""
        (reduced,), folded = self.reduction.inputs, self.reduction.axes
        kept = frames.result_of(reduced, folded, True, self.result.dtype)
        strides = [x.broadcast_strides(reduced.shape) for x in (kept, *self.inputs)]
        axes = tiling.collapse_in(frames.memory_order(reduced), reduced.shape, strides)
        axes += [Axis(1, (0,) * len(strides)) for _ in range(2 - len(axes))]
        inner = next((at for at, axis in enumerate(axes) if axis.strides[0] == 0), 0)
        if inner > 1:
            axes.insert(1, axes.pop(inner))
        # Across short rows instead of along them. Two kept axes must stay in the result's order.
        is_narrow = axes[0].length < _SHORTEST_ROW <= axes[1].length and reduced.size > _SMALL
        if is_narrow and 0 in (axes[0].strides[0], axes[1].strides[0]):
            axes[:2] = axes[1], axes[0]
        return axes

    def _lay_out_partials(self, axes: Sequence[Axis], is_folded: Sequence[bool]) -> Layout:
        """Cut the axes into tiles, and give them the strides of the partial results."""
        columns, rows = axes[:2]
        columns.tile = min(columns.length, LONGEST_FOLDED_ROW)
        most_rows = _PIECE // columns.tile
        if is_folded[1]:
            most_rows = min(most_rows, _ROWS_FOLDED) if is_folded[0] else _ROWS_FOLDED
        rows.tile = min(rows.length, most_rows)
        shape, stride = [], self.result.dtype.itemsize
        for at, axis in enumerate(axes):
            is_merged = at < 2 and is_folded[at]
            shape.append(-(-axis.length // axis.tile) if is_merged else axis.length)
            axis.strides = (0 if is_merged else stride, *axis.strides[1:])
            axis.leap = stride if is_merged else None
            stride *= shape[-1]
        return layouts.dense(shape[::-1], self.result.dtype, self.result.device)

    def _kernel(self, columns: Axis, is_folded: Sequence[bool]) -> jit.Kernel:
        fold, formula = self.reduction.fold, self.formula
        stored = (each.dtype for each in self.inputs)
        return loops.folding_kernel(
            formula.body,
            _row_folder(fold.opening.closing, *is_folded[:2]),
            Access(fold.computed, formula.result, "dense"),
            *map(Access.of, stored, formula.inputs, columns.strides[1:]),
        )

    def _closing(self, fold: Fold, source: Layout, axes: Any) -> Step:
        step = reducing_step(self.name, fold, source, axes, False, self.reduction.divisor)
        return chain(step, view_step(self.result))


@functools.cache
def _row_folder(fold: Fold, folds_columns: bool, folds_rows: bool) -> Callable[..., None]:
    reduce_run, combine = runs.reducer(fold, True), fold.combine
    computed, accumulated = fold.computed.type, fold.accumulated.type
    results: Any = pointer_type(fold.computed)

    @jit.function
    def along(start: Any, values: Any, count: int, row: int) -> None:
        total, totals = reduce_run(values, sizeof(computed), count), cast(results, start)
        if folds_rows and row > 0:
            total = combine(accumulated(totals[0]), total)
        totals[0] = computed(total)

    @jit.function
    def across(start: Any, values: Any, count: int, row: int) -> None:
        totals = cast(results, start)
        if row == 0 or not folds_rows:
            for j in independent(count, 1):
                totals[j] = values[j]
        else:
            for j in independent(count, 1):
                totals[j] = computed(combine(accumulated(totals[j]), accumulated(values[j])))

    return along if folds_columns else across
