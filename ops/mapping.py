"""The step that applies a scalar body to each element of broadcast operands, and copying."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from weftline import jit
from weftline.ops import exchange, layouts, loops, tiling
from weftline.ops.gpu import loops as gpu_loops
from weftline.ops.gpu import transfers
from weftline.ops.layouts import DType, Layout, Shape
from weftline.ops.loops import Access
from weftline.ops.steps import (
    ANY_INTEGER,
    Range,
    Step,
    Work,
    followed_by,
    interim,
    kernel_step,
    traced_as,
)

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray


class Formula(NamedTuple):
    """A body, with the types that it takes and gives."""

    name: str
    body: Callable[..., Any]
    inputs: Sequence[DType]
    result: DType
    may_fail: bool = False  # The body raises, so fusing it would blur which node failed.


@dataclasses.dataclass(eq=False, kw_only=True)
class Mapping(Work):
    formula: Formula
    lane: str = "compute"

    @property
    def fills_either(self) -> bool:
        return True

    @property
    def is_copy(self) -> bool:
        """Whether the result has the very bytes of the input, in the same arrangement."""
        if self.formula.body is not same or self.inputs[0].weak:
            return False
        return self.inputs[0].arrangement == self.result.arrangement

    def step(self) -> Step:
        formula = self.formula._replace(name=self.name)
        return mapping_step(formula, self.inputs, self.result, has_out=self.has_out, lane=self.lane)


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    padded = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    lengths = [set(column) - {1} for column in zip(*padded, strict=True)]
    if any(len(options) > 1 for options in lengths):
        raise ValueError("the shapes cannot be broadcast together")
    return tuple(max(options, default=1) for options in lengths)


def result_layout(inputs: Sequence[Layout], dtype: DType) -> Layout:
    shape = broadcast_shape(*(each.shape for each in inputs))
    order = tiling.result_order(shape, [each.broadcast_strides(shape) for each in inputs])
    return layouts.dense(shape, dtype, layouts.common_device(inputs), order)


def check_out(out: Layout, shape: Shape, dtype: DType, *, may_broadcast: bool = False) -> None:
    if not out.is_writable:
        raise ValueError("the output array is read-only")
    if out.shape != (broadcast_shape(shape, out.shape) if may_broadcast else shape):
        raise ValueError(f"a result of shape {shape} does not fit an output of shape {out.shape}")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"a {dtype} result cannot be cast to the output's {out.dtype}")


def mapping_step(
    formula: Formula,
    inputs: Sequence[Layout],
    result: Layout | None = None,
    *,
    has_out: bool = False,
    compares: bool = False,
    lane: str = "compute",
) -> Step:
    """The inputs must broadcast to `result`, which is `out`'s layout or that of a new array.

    A formula that `compares` takes a Python integer of any size, as NumPy's comparisons do.
    """
    result = result or result_layout(inputs, formula.result)
    operands = [result, *inputs]
    types = (formula.result, *formula.inputs)
    if result.is_on_gpu:
        kernel, settings = gpu_loops.mapping(formula.body, operands, types, formula.may_fail)
    else:
        kernel, settings = _host_loop(formula.body, operands, types)
    ranges = [*map(_range_of, formula.inputs)]

    detours: dict[tuple[object, ...], Step] = {}

    def detour(*given: Any) -> NDArray:
        """Replace the operands that stood in the way, and start again."""
        values, out, types = [*given[: len(inputs)]], given[len(inputs) :], [*formula.inputs]
        for at, value in enumerate(values):
            if type(value) is int and not ranges[at][0] <= value <= ranges[at][1]:
                values[at] = _widened(formula.name, value, types[at], result, compares)
                types[at] = layouts.FLOAT64 if compares and type(values[at]) is float else types[at]
        for at, value in enumerate(values):
            if out and exchange.is_array(value) and value is given[at]:
                values[at] = cached_copy_step(value._layout).run(value)
        seen = (*map(exchange.layout_of, values),)
        if seen not in detours:
            changed = formula._replace(inputs=types)
            detours[seen] = mapping_step(changed, seen, result, has_out=has_out)
        return detours[seen].run(*values, *out)

    step = kernel_step(
        formula.name,
        kernel,
        settings,
        result,
        inputs,
        has_out=has_out,
        may_overwrite=True,
        ranges=ranges,
        detour=detour,
        lane=lane,
    )
    work = Mapping(
        name=formula.name, inputs=inputs, result=result, has_out=has_out, formula=formula, lane=lane
    )
    return traced_as(work, step)


def _host_loop(
    body: Callable[..., Any], operands: Sequence[Layout], types: Sequence[DType]
) -> tuple[jit.Kernel, Any]:
    shape = operands[0].shape
    strides = [each.broadcast_strides(shape) for each in operands]
    axes = tiling.cut(shape, strides, [each.dtype.itemsize for each in operands])
    written, *read = map(Access.of, (each.dtype for each in operands), types, axes[0].strides)
    read = [each.staged(at, *axes[:2]) for at, each in enumerate(read, 1)]
    pace = loops.pace_for(body, axes, written, *read)
    kernel = loops.mapping_kernel(body, written, *read, pace=pace)
    return kernel, tiling.settings_for(axes)


def _range_of(dtype: DType) -> Range:
    if dtype.kind not in "iu":
        return ANY_INTEGER
    return int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), ANY_INTEGER[1])


def _widened(name: str, value: int, dtype: DType, result: Layout, compares: bool) -> object:
    """What stands for an integer that no kernel can take as it is."""
    if dtype.kind == "b":
        return bool(value)
    if dtype.kind == "f":
        return float(value)
    if dtype == np.uint64 and 0 <= value < 2**64:
        return exchange.array(np.uint64(value), device=result.device)
    if compares:
        return math.inf if value > 0 else -math.inf
    raise OverflowError(f"{name}: Python integer {value} is out of bounds for {dtype}")


@jit.function
def same(x: Any) -> Any:
    return x


def copy_step(
    source: Layout, result: Layout | None = None, *, has_out: bool = False, name: str = "copy"
) -> Step:
    """It casts as `astype` does. A copy between devices runs in the copy lane of the result's."""
    dtype = (result or source).native_dtype
    crosses = result is not None and source.device not in (None, result.device)
    if result is not None and crosses and (source.is_on_gpu or result.is_on_gpu):
        return _transfer_step(name, source, result, has_out)
    lane = "copy" if crosses else "compute"
    formula = Formula(name, same, [dtype], dtype)
    return mapping_step(formula, [source], result, has_out=has_out, lane=lane)


def _transfer_step(name: str, source: Layout, result: Layout, has_out: bool) -> Step:
    """Only dense bytes cross, so any rearranging is done on either side."""
    if source.is_on_gpu and result.is_on_gpu:
        with interim():
            home = _transfer_step(
                name, source, layouts.dense(source.shape, result.dtype, None), False
            )
        return followed_by(home, _transfer_step(name, home.result, result, has_out))
    arrival = layouts.dense(source.shape, result.dtype, result.device)
    is_direct = arrival.arrangement == result.arrangement
    with interim():
        packed = contiguous_step(source, arrival.dtype)
    with contextlib.nullcontext() if is_direct else interim():
        target = result if is_direct else arrival
        move = transfers.moving_step(name, packed.result, target, has_out and is_direct)
    step = move if packed.result is source else followed_by(packed, move)
    if is_direct:
        return step
    return followed_by(step, copy_step(arrival, result, has_out=has_out, name=name))


cached_copy_step = functools.lru_cache(maxsize=256)(copy_step)


def contiguous_step(source: Layout, dtype: DType | None = None) -> Step:
    """The array itself if it is in C order and has this type, and otherwise a copy that is."""
    dtype = source.native_dtype if dtype is None else dtype
    if source.is_contiguous and source.dtype == dtype:
        return Step(source, lambda array: array)
    return copy_step(source, layouts.dense(source.shape, dtype, source.device))
