"""The step that computes each element of a new array from its position alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from weftline import jit
from weftline.engine import Device
from weftline.jit.lowlevel import (
    Pointer,
    Struct,
    bitcast,
    costs,
    f64,
    fixed_kernel,
    i64,
    independent,
)
from weftline.ops import results
from weftline.ops.core.state import Task
from weftline.ops.core.tasks import begin, end
from weftline.ops.gpu import kernels
from weftline.ops.layouts import DType, Layout
from weftline.ops.steps import Step, settings_of

_PIECE = 2048  # Elements.


class Recipe(NamedTuple):
    """Two helpers. `zero` is of the result's type."""

    name: str
    prepare: Callable[..., Any]  # `(task, size, zero)`, once, gives the parameters.
    element: Callable[..., Any]  # `(position, parameters)`


class _Extent(Struct):
    size: i64


def generating_step(
    recipe: Recipe,
    result: Layout,
    inputs: Sequence[Layout],
    out: Layout | None,
    *,
    updates: int = 0,
) -> Step:
    """Positions count the elements of `result` in the order of its memory."""
    is_on_gpu, extent = result.is_on_gpu, settings_of(_Extent, size=result.size)
    kernel = (
        _grid(recipe, result.dtype, result.device) if is_on_gpu else _kernel(recipe, result.dtype)
    )
    return results.filling_step(recipe.name, kernel, extent, result, inputs, out, updates=updates)


def wrapped(number: int) -> int:
    """The int64 with the same low 64 bits, which is how a slot holds any integer."""
    return (number + 2**63) % 2**64 - 2**63


@jit.function
def integer_in(task: Task, slot: int) -> i64:
    return task.slots[slot].word


@jit.function
def float_in(task: Task, slot: int) -> f64:
    return bitcast(f64, task.slots[slot].word)


@functools.cache
def _kernel(recipe: Recipe, dtype: DType) -> jit.Kernel:
    stored: Any = dtype.type
    prepare, element = recipe.prepare, recipe.element

    @fixed_kernel
    def generate(task: Task) -> None:
        size = cast(_Extent, begin(task)).size
        parameters, piece_size = prepare(task, size, stored(0)), min(size, _PIECE)
        result = cast(Pointer[stored], task.slots[0].data)
        for piece in jit.prange(-(-size // _PIECE)):
            costs(piece_size)
            first = piece * _PIECE
            for offset in independent(min(_PIECE, size - first), 2):
                result[first + offset] = stored(element(first + offset, parameters))
        end(task)

    return generate


@functools.cache
def _grid(recipe: Recipe, dtype: DType, device: Device | None) -> jit.Kernel:
    """The host prepares, so a generator's state can stay there."""
    stored: Any = dtype.type
    prepare, element = recipe.prepare, recipe.element

    def generate(task: Task) -> None:
        size = cast(_Extent, begin(task)).size
        parameters = prepare(task, size, stored(0))
        result = cast(Pointer[stored], task.slots[0].data)
        for position in jit.prange(size):
            result[position] = stored(element(position, parameters))
        kernels.end(task)

    return kernels.kernel_on(device, generate)
