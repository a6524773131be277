"""New arrays that are empty, or filled with one value, or have ones on a diagonal."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from weftline import jit
from weftline.engine import Device
from weftline.jit.lowlevel import Pointer, Struct, costs, fixed_kernel, i64, independent
from weftline.ops import exchange, layouts, mapping, results
from weftline.ops.autograd.calls import ZERO, stacked
from weftline.ops.core.state import Task
from weftline.ops.core.tasks import begin, end
from weftline.ops.declaration import as_operand, declare, declare_wrapper
from weftline.ops.gpu import kernels
from weftline.ops.layouts import FLOAT32, DType, Layout, as_shape
from weftline.ops.operators import copying
from weftline.ops.steps import Step, allocation, settings_of

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

_SAMPLE = {"shape": (1024, 1024)}


@declare(0, takes_out=False, sample=_SAMPLE)
def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: object = None) -> Step:
    """A new array whose elements are whatever its memory held."""
    return allocation("empty", _new(shape, dtype, order, device, None)).step()


@declare(0, sample=_SAMPLE)
def zeros(
    shape: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: object = None,
    out: Layout | None = None,
) -> Step:
    """A new array of zeros."""
    return _constant_step("zeros", False, _new(shape, dtype, order, device, out), out)


@declare(0, sample=_SAMPLE)
def ones(
    shape: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: object = None,
    out: Layout | None = None,
) -> Step:
    """A new array of ones."""
    return _constant_step("ones", True, _new(shape, dtype, order, device, out), out)


@declare_wrapper(0, sample=_SAMPLE | {"fill_value": 7})
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """A new array filled with a number, or with an array that broadcasts to the shape."""
    return _full(_as_fill(fill_value, dtype, out), shape, dtype, order, device, out=out)


@declare(1, name="_full", takes_numbers=True, gradient=[lambda g: g])
def _full(
    fill: Layout, shape: Any, dtype: Any, order: str, device: Any, out: Layout | None = None
) -> Step:
    if out is None:
        dtype = layouts.as_dtype(dtype, FLOAT32 if fill.weak is float else fill.dtype)
        device = device or fill.device
    return _fill_step("full", fill, _new(shape, dtype, order, device, out), out)


@declare(1, takes_out=False, gradient=ZERO)
def empty_like(
    prototype: Layout, dtype: Any = None, order: str = "K", *, shape: Any = None, device: Any = None
) -> Step:
    """As `empty`, with another array's shape, dtype, order and device by default."""
    result = _like(prototype, dtype, order, shape, device, None)
    return _without_first(allocation("empty_like", result).step())


@declare(1, gradient=ZERO)
def zeros_like(
    a: Layout,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Any = None,
    device: Any = None,
    out: Layout | None = None,
) -> Step:
    """As `zeros`, with another array's shape, dtype, order and device by default."""
    result = _like(a, dtype, order, shape, device, out)
    return _without_first(_constant_step("zeros_like", False, result, out))


@declare(1, gradient=ZERO)
def ones_like(
    a: Layout,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Any = None,
    device: Any = None,
    out: Layout | None = None,
) -> Step:
    """As `ones`, with another array's shape, dtype, order and device by default."""
    result = _like(a, dtype, order, shape, device, out)
    return _without_first(_constant_step("ones_like", True, result, out))


@declare_wrapper(1, sample={"fill_value": 7})
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    *,
    shape: Any = None,
    device: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """As `full`, with another array's shape, dtype, order and device by default."""
    a = as_operand(a, getattr(out, "device", device))
    fill = _as_fill(fill_value, dtype, a if out is None else out)
    return _full_like(a, fill, dtype, order, shape, device, out=out)


@declare(2, name="_full_like", takes_numbers=True, gradient=[None, lambda g: g])
def _full_like(
    a: Layout,
    fill: Layout,
    dtype: Any,
    order: str,
    shape: Any,
    device: Any,
    out: Layout | None = None,
) -> Step:
    result = _like(a, dtype, order, shape, device, out)
    return _without_first(_fill_step("full_like", fill, result, out))


class _Diagonal(Struct):
    rows: i64
    columns: i64
    offset: i64


@declare(0, sample={"N": 1024})
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    order: str = "C",
    *,
    device: object = None,
    out: Layout | None = None,
) -> Step:
    """An N by M matrix of zeros, with ones on the diagonal that is `k` above the main one."""
    result = _new((N, N if M is None else M), dtype, order, device, out)
    rows, columns = result.shape
    offset = min(max(operator.index(k), -rows), columns)
    if not result.is_contiguous:
        rows, columns, offset = columns, rows, -offset
    diagonal = settings_of(_Diagonal, rows=columns and rows, columns=columns, offset=offset)
    dtype = result.dtype
    kernel = _eye_grid(dtype, result.device) if result.is_on_gpu else _eye_kernel(dtype)
    return results.filling_step("eye", kernel, diagonal, result, [], out)


@functools.cache
def _eye_kernel(dtype: DType) -> jit.Kernel:
    stored: Any = dtype.type

    @fixed_kernel
    def eye_loop(task: Task) -> None:
        diagonal = cast(_Diagonal, begin(task))
        columns, offset = diagonal.columns, diagonal.offset
        for row in jit.prange(diagonal.rows):
            costs(columns)
            line = cast(Pointer[stored], task.slots[0].data) + row * columns
            for column in independent(columns):
                line[column] = stored(0)
            if 0 <= row + offset < columns:
                line[row + offset] = stored(1)
        end(task)

    return eye_loop


@functools.cache
def _eye_grid(dtype: DType, device: Device | None) -> jit.Kernel:
    stored: Any = dtype.type

    def eye_grid(task: Task) -> None:
        diagonal = cast(_Diagonal, begin(task))
        columns, offset = diagonal.columns, diagonal.offset
        result = cast(Pointer[stored], task.slots[0].data)
        for at in jit.prange(diagonal.rows * columns):
            row, column = divmod(at, columns)
            result[at] = stored(column == row + offset)
        kernels.end(task)

    return kernels.kernel_on(device, eye_grid)


def _new(shape: Any, dtype: Any, order: str, device: object, out: Layout | None) -> Layout:
    shape = as_shape(shape)
    return results.requested(shape, dtype, FLOAT32, device, out, _axes_in(order, len(shape)))


def _like(a: Layout, dtype: Any, order: str, shape: Any, device: Any, out: Layout | None) -> Layout:
    shape = a.shape if shape is None else as_shape(shape)
    is_fortran = a.transposed(range(a.ndim)[::-1]).is_contiguous and not a.is_contiguous
    if order in ("K", "k") and len(shape) == a.ndim and not (a.is_contiguous or is_fortran):
        axes: Sequence[int] = sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]))
    elif order in ("K", "k", "A", "a"):
        keeps_order = order in ("A", "a") or len(shape) == a.ndim
        axes = _axes_in("F" if is_fortran and keeps_order else "C", len(shape))
    else:
        axes = _axes_in(order, len(shape))
    return results.requested(shape, dtype, a.dtype, device or a.device, out, axes)


def _axes_in(order: str | None, ndim: int) -> Sequence[int]:
    if order not in ("C", "c", "F", "f", None):
        raise ValueError(f"order must be 'C' or 'F', got {order!r}")
    return range(ndim)[::-1] if order in ("F", "f") else range(ndim)


def _as_fill(value: Any, dtype: Any, like: Any) -> Any:
    """Python's floats go straight to the result's type, and never through float32."""
    if value is None:
        raise TypeError("None cannot be stored in an array")
    if isinstance(value := stacked(value), list | tuple):
        dtype = getattr(like, "dtype", None) if dtype is None else dtype
        return exchange.array(value, dtype, getattr(like, "device", None))
    if type(value) is int and value >= 2**63 and dtype is None and like is None:
        return np.uint64(value)
    return value


def _fill_step(name: str, fill: Layout, result: Layout, out: Layout | None) -> Step:
    source = copying.fit_for_assignment(fill, result)
    if out is not None and out.dtype == result.dtype:
        step = mapping.copy_step(source, out, has_out=True, name=name)
    else:
        step = results.copied_to(out, mapping.copy_step(source, result, name=name))
    if source is fill:
        return step
    return Step(step.result, lambda fill, *out: step.run(fill.reshape(source.shape), *out))


def _constant_step(name: str, value: bool, result: Layout, out: Layout | None) -> Step:
    step = _fill_step(name, layouts.NUMBERS[bool], result, out)
    return Step(step.result, functools.partial(step.run, value))


def _without_first(step: Step) -> Step:
    """A prototype's values are not read, so nothing waits for them."""
    return Step(step.result, lambda prototype, *operands: step.run(*operands))
