"""Evenly spaced numbers, rounded just as NumPy rounds them."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from weftline import jit
from weftline.jit.lowlevel import floor, select
from weftline.ops import exchange, results
from weftline.ops.autograd.calls import refuse_gradient
from weftline.ops.core.state import Task
from weftline.ops.declaration import declare, declare_wrapper
from weftline.ops.generating import Recipe, float_in, generating_step, integer_in, wrapped
from weftline.ops.layouts import FLOAT32, FLOAT64, INT64, DType, Layout, as_dtype
from weftline.ops.steps import Step

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray


def _numpy_arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    return np.arange(start, stop, step, dtype=dtype)


@declare_wrapper(0, sample={"start": 0, "stop": 2**20}, reference=_numpy_arange)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """The numbers from `start`, or 0, up to but not including `stop`, `step` apart."""
    if stop is None:
        start, stop = None, start
    given = (0 if start is None else start, stop, 1 if step is None else step)
    start, stop, step = numbers = [_as_number("arange", each) for each in given]
    default = _float_type(given) if float in map(type, numbers) else INT64
    dtype = as_dtype(dtype, getattr(out, "dtype", default))
    length = _length(start, stop, step)
    first, second = np.array(
        [start if length else 0, start + step if length > 1 else 0], dtype
    ).tolist()
    if dtype.kind == "f":
        result = _arange(float(first), float(second), length, dtype, device, out=out)
        return refuse_gradient("arange", result, (given[0], given[2]))
    return _arange(wrapped(first), wrapped(second), length, dtype, device, out=out)


def _length(start: float, stop: float, step: float) -> int:
    if step == 0:
        raise ZeroDivisionError("arange: the step is zero")
    steps = (stop - start) / step
    if not math.isfinite(steps):
        raise ValueError(f"arange: there is no length for {start} to {stop} in steps of {step}")
    if steps == 0 and stop != start:  # The quotient underflowed.
        return int(math.copysign(1, steps) > 0)
    return max(math.ceil(steps), 0)


@declare(2, name="_arange", takes_numbers=True)
def _arange(
    first: Layout, second: Layout, length: int, dtype: DType, device: Any, out: Layout | None = None
) -> Step:
    if dtype.kind == "b" and length > 2:
        raise TypeError("a range of booleans has at most 2 elements")
    result = results.requested((length,), dtype, dtype, device, out)
    prepare = _two_floats if dtype.kind == "f" else _two_integers
    return generating_step(Recipe("arange", prepare, _continued), result, [first, second], out)


@jit.function
def _two_floats(task: Task, size: int, zero: Any) -> Any:
    return type(zero)(float_in(task, 1)), type(zero)(float_in(task, 2))


@jit.function
def _two_integers(task: Task, size: int, zero: Any) -> Any:
    return integer_in(task, 1), integer_in(task, 2)


@jit.function
def _continued(position: int, parameters: Any) -> Any:
    first, second = parameters
    later = first + type(first)(position) * (second - first)
    return select(position > 1, later, select(position == 0, first, second))


@declare_wrapper(0, sample={"start": 0, "stop": 1, "num": 2**20})
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    *,
    device: Any = None,
    out: NDArray | None = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`. With `retstep`, also their spacing."""
    given = start, stop
    dtype = as_dtype(dtype, getattr(out, "dtype", _float_type(given)))
    start, stop = float(_as_number("linspace", start)), float(_as_number("linspace", stop))
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"linspace: the number of samples cannot be negative, got {num}")
    intervals = num - 1 if endpoint else num
    result = _linspace(start, stop, max(intervals, 1), num, dtype, device, out=out)
    refuse_gradient("linspace", result, given)
    if not retstep:
        return result
    return result, (stop - start) / intervals if intervals > 0 else math.nan


@declare(3, name="_linspace", takes_numbers=True)
def _linspace(
    start: Layout,
    stop: Layout,
    intervals: Layout,
    num: int,
    dtype: DType,
    device: Any,
    out: Layout | None = None,
) -> Step:
    result = results.requested((num,), dtype, dtype, device, out)
    recipe = Recipe("linspace", _ends, _floored if dtype.kind in "iu" else _between)
    return generating_step(recipe, result, [start, stop, intervals], out)


@jit.function
def _ends(task: Task, size: int, zero: Any) -> Any:
    """The step comes as two factors, in case it underflows as one."""
    start, stop, intervals = float_in(task, 1), float_in(task, 2), integer_in(task, 3)
    step = (stop - start) / intervals
    factors = (step, 1.0) if step != 0 else (1 / intervals, stop - start)
    return start, stop, intervals, factors[0], factors[1]


@jit.function
def _between(position: int, parameters: Any) -> Any:
    start, stop, intervals, step, scale = parameters
    return select(position == intervals, stop, position * step * scale + start)


@jit.function
def _floored(position: int, parameters: Any) -> Any:
    return floor(_between(position, parameters))


def _as_number(name: str, value: Any) -> int | float:
    """It waits for an NDArray, whose value may decide the result's shape."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    is_typed = exchange.is_array(value) or isinstance(value, np.ndarray | np.generic)
    number = value.item() if is_typed and value.ndim == 0 else value
    if not isinstance(number, int | float):
        raise TypeError(f"{name} takes real numbers, got {type(value).__name__}")
    return float(number) if isinstance(number, float) else int(number)


def _float_type(given: tuple[Any, ...]) -> DType:
    return FLOAT64 if any(getattr(x, "dtype", FLOAT32) == FLOAT64 for x in given) else FLOAT32
