"""Random arrays. The same seed and the same calls give the same numbers on any number of workers.

One generator serves all devices. Its state is an array that each draw reads and advances when it
runs, so draws and seeds take effect in the order of their calls.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
import operator
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from weftline import engine, jit
from weftline.jit.lowlevel import multiply_add
from weftline.ops import exchange, layouts, mapping, results, splitmix, storage
from weftline.ops.declaration import declare, declare_wrapper
from weftline.ops.generating import Recipe, generating_step, wrapped
from weftline.ops.layouts import FLOAT32, INT64, NUMBERS, DType, Layout, as_dtype, as_shape
from weftline.ops.ndarray import NDArray
from weftline.ops.steps import Step, interim

__all__ = ["normal", "randint", "seed", "uniform"]

_STATE = layouts.dense((), INT64, None)
_SHAPE = {"shape": (1024, 1024)}
_LARGEST = {size: float(np.finfo(f"f{size}").max) for size in (4, 8)}


def _entropy() -> int:
    return int.from_bytes(os.urandom(8), signed=True)


class Stream:
    """A generator. Code that runs at no fixed time, as a custom operator does, gets a branch."""

    def __init__(self, origin: tuple[int, ...]) -> None:
        self._origin, self._branches = origin, itertools.count()
        self._states: dict[None, NDArray] = {}  # Most need none. Two threads must agree on one.

    @property
    def state(self) -> NDArray:
        if not self._states:
            state = storage.allocate(
                _STATE, "resource:random", engine.Var("random generator", poison=False)
            )
            exchange.numpy_view(state)[()] = _scrambled(self._origin)
            self._states.setdefault(None, state)
        return self._states[None]

    def restart(self, n: int) -> None:
        _seed(_scrambled((n,)), self.state)
        self._origin, self._branches = (n,), itertools.count()

    def branch(self) -> Stream:
        """It depends only on the seed, and on how many branches came before it."""
        return Stream((*self._origin, next(self._branches)))


stream = ContextVar("weftline.random", default=Stream((_entropy(),)))  # noqa: B039


def seed(n: int | None = None) -> None:
    """Restart the generator from a non-negative integer, or else from the system's entropy."""
    if n is not None and (n := operator.index(n)) < 0:
        raise ValueError(f"random.seed: a seed cannot be negative, got {n}")
    stream.get().restart(_entropy() if n is None else n)


def _scrambled(origin: tuple[int, ...]) -> int:
    """All seeds enter one cycle of states, and related seeds must enter it far apart."""
    digest = hashlib.blake2b(" ".join(map(hex, origin)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@declare(2, name="_random.seed", takes_numbers=True, takes_out=False)
def _seed(value: Layout, state: Layout) -> Step:
    return mapping.copy_step(value, state, has_out=True, name="seed")


def _numpy_draw(name: str) -> Callable[..., Any]:
    def draw(*args: Any, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
        return getattr(np.random.default_rng(), name)(*args, size=shape, **kwargs)

    return draw


@declare_wrapper(0, name="random.uniform", sample=_SHAPE, reference=_numpy_draw("uniform"))
def uniform(
    low: Any = 0.0,
    high: Any = 1.0,
    shape: Any = None,
    dtype: Any = None,
    *,
    size: Any = None,
    device: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """Floats spread evenly from `low` up to, but never at, `high`. Either may be an array."""
    low, high = _as_parameters(low, high, device, out)
    if type(low) is type(high) is float:
        largest = _LARGEST.get(as_dtype(dtype, getattr(out, "dtype", FLOAT32)).itemsize, math.inf)
        if not (abs(low) <= largest and abs(high) <= largest and abs(high - low) <= largest):
            raise OverflowError(f"random.uniform: the dtype cannot span {low} to {high}")
    return _uniform(low, high, _either(shape, size), dtype, device, out=out)


@declare(2, name="_random.uniform", takes_numbers=True)
def _uniform(
    low: Layout, high: Layout, shape: Any, dtype: Any, device: Any, out: Layout | None = None
) -> Step:
    result = _float_result([low, high], shape, dtype, device, out)
    return _float_step(splitmix.UNIFORM, _checked_stretch, result, [low, high], out)


@jit.function
def _checked_stretch(fraction: Any, low: Any, high: Any) -> Any:
    if not math.isfinite(high - low):
        raise OverflowError("the dtype cannot span the range from low to high")
    return splitmix.stretched(fraction, low, high)


@declare_wrapper(0, name="random.normal", sample=_SHAPE, reference=_numpy_draw("normal"))
def normal(
    loc: Any = 0.0,
    scale: Any = 1.0,
    shape: Any = None,
    dtype: Any = None,
    *,
    size: Any = None,
    device: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """Gaussian floats, with mean `loc` and standard deviation `scale`. Either may be an array."""
    loc, scale = _as_parameters(loc, scale, device, out)
    if type(scale) is float and scale < 0:
        raise ValueError(f"random.normal: the scale cannot be negative, got {scale}")
    return _normal(loc, scale, _either(shape, size), dtype, device, out=out)


@declare(2, name="_random.normal", takes_numbers=True)
def _normal(
    loc: Layout, scale: Layout, shape: Any, dtype: Any, device: Any, out: Layout | None = None
) -> Step:
    result = _float_result([loc, scale], shape, dtype, device, out)
    return _float_step(splitmix.NORMAL, _checked_shift, result, [loc, scale], out)


@jit.function
def _checked_shift(deviate: Any, loc: Any, scale: Any) -> Any:
    if scale < 0:
        raise ValueError("the scale cannot be negative")
    return multiply_add(deviate, scale, loc)


@declare_wrapper(
    0,
    name="random.randint",
    sample={"low": 0, "high": 100} | _SHAPE,
    reference=_numpy_draw("integers"),
)
def randint(
    low: int,
    high: int | None = None,
    shape: Any = None,
    dtype: Any = None,
    *,
    size: Any = None,
    device: Any = None,
    out: NDArray | None = None,
) -> NDArray:
    """Integers from `low` up to but not including `high`, or from 0 up to `low`."""
    low, high = map(_as_bound, (0, low) if high is None else (low, high))
    dtype = as_dtype(dtype, getattr(out, "dtype", INT64))
    least, most = _limits(dtype)
    if low >= high:
        raise ValueError(f"random.randint: low must be less than high, got {low} and {high}")
    if low < least or high - 1 > most:
        raise ValueError(f"random.randint: {low} to {high} is out of bounds for {dtype}")
    count, shape = high - low, _either(shape, size)
    return _randint(wrapped(low), wrapped(count), count >= 2**32, shape, dtype, device, out=out)


@declare(2, name="_random.randint", takes_numbers=True)
def _randint(
    low: Layout,
    count: Layout,
    is_wide: bool,
    shape: Any,
    dtype: DType,
    device: Any,
    out: Layout | None = None,
) -> Step:
    result = results.requested(_shape_of([low], shape, out), dtype, dtype, device, out)
    recipe = splitmix.WIDE_INTEGERS if is_wide else splitmix.NARROW_INTEGERS
    return _drawing_step(recipe, result, [low, count], out)


def _either(shape: Any, size: Any) -> Any:
    if shape is not None and size is not None:
        raise TypeError("`size` is NumPy's name for `shape`; give only one of them")
    return size if shape is None else shape


def _as_bound(value: Any) -> int:
    is_array = exchange.is_array(value) or getattr(value, "shape", ()) != ()
    if is_array or not hasattr(value, "__index__"):
        raise TypeError(f"random.randint: each bound is one integer, got {type(value).__name__}")
    return operator.index(value)


@functools.cache
def _limits(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "f":
        raise TypeError(f"random.randint: the dtype must be an integer or bool, got {dtype}")
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _as_parameters(first: Any, second: Any, device: Any, out: Any) -> tuple[Any, Any]:
    """Floats, or NDArrays that have lost no precision."""
    if type(first) in (int, float) and type(second) in (int, float):
        return float(first), float(second)
    device = next((x.device for x in (first, second, out) if exchange.is_array(x)), device)
    return _as_parameter(first, device), _as_parameter(second, device)


def _as_parameter(value: Any, device: Any) -> Any:
    if isinstance(value, int | float | np.integer | np.floating):
        return float(value)
    return value if exchange.is_array(value) else exchange.array(np.asanyarray(value), None, device)


def _shape_of(parameters: Sequence[Layout], shape: Any, out: Layout | None) -> layouts.Shape:
    joint = mapping.broadcast_shape(*(each.shape for each in parameters))
    if shape is None:
        shape = joint if out is None else out.shape
    wanted = as_shape(shape)
    if mapping.broadcast_shape(joint, wanted) != wanted:
        raise ValueError(f"the parameters cannot be broadcast to {wanted}")
    return wanted


def _float_result(
    parameters: Sequence[Layout], shape: Any, dtype: Any, device: Any, out: Layout | None
) -> Layout:
    if device is None and out is None:
        device = layouts.common_device(parameters)
    result = results.requested(_shape_of(parameters, shape, out), dtype, FLOAT32, device, out)
    layouts.common_device([result, *parameters])
    if result.dtype.kind != "f":
        raise TypeError(f"the dtype must be float32 or float64, got {result.dtype}")
    return result


def _float_step(
    recipe: Recipe,
    adjust: Callable[..., Any],
    result: Layout,
    parameters: Sequence[Layout],
    out: Layout | None,
) -> Step:
    """With arrays as parameters, a second kernel adjusts a draw for the parameters 0 and 1."""
    if all(each.weak for each in parameters):
        return _drawing_step(recipe, result, parameters, out)
    with interim():
        draw = _drawing_step(recipe, result, [NUMBERS[float]] * 2, None).run
    formula = mapping.Formula(recipe.name, adjust, [result.dtype] * 3, result.dtype, may_fail=True)
    step = mapping.mapping_step(
        formula, [result, *parameters], out or result, has_out=out is not None
    )
    return Step(step.result, lambda *operands: step.run(draw(0.0, 1.0), *operands))


def _drawing_step(
    recipe: Recipe, result: Layout, numbers: Sequence[Layout], out: Layout | None
) -> Step:
    step = generating_step(recipe, result, [_STATE, *numbers], out, updates=1)
    return Step(step.result, lambda *operands: step.run(stream.get().state, *operands))
