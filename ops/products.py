"""The step that multiplies stacks of matrices: which kernel does it, and which operands to copy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from weftline import engine, jit
from weftline.ops import blas, compiled, layouts, mapping, product_loops, results, storage, tiling
from weftline.ops.gpu import products as gpu_products
from weftline.ops.layouts import DType, Layout, Shape
from weftline.ops.product_loops import Product
from weftline.ops.steps import Call, Step, interim, settings_of

if TYPE_CHECKING:
    from weftline.ops.ndarray import NDArray

# Work is counted in multiplications. On stacks of 10,000 matrices, a loop beats calling BLAS for
# each up to so much work, or with vectors up to so many bytes of it: 16 by 16 in float32.
_SCALAR_WORK, _VECTOR_BYTES = 64, 2**14
_PIECE_WORK = 2**14
_MOST_LANES = 32
_WORTH_COPYING = 4  # Rows and columns, from which dense rows of `b` repay a copy.


def product_step(name: str, a: Layout, b: Layout, shape: Shape, out: Layout | None) -> Step:
    """`matmul(a, b)`, for operands that have been checked, seen in `shape`."""
    dtype = np.result_type(a.native_dtype, b.native_dtype)
    result = layouts.dense(shape, dtype, layouts.common_device([a, b]))
    stack = _Stack(a, b, result)
    with interim():
        if result.is_on_gpu:
            left, right = (_fit_for_gpu(x, dtype, stack) for x in (a, b))
            method: Callable[..., Step] = _gpu_step
        elif _suits_blas(stack, dtype):
            left, right = _fit_for_blas(a, dtype), _fit_for_blas(b, dtype)
            method = _blas_step if blas.find(dtype) else _numpy_step
        else:
            left, right, method = _fit_for_loop(a, dtype), _fit_for_loop(b, dtype), _loop_step
            if min(stack.rows, stack.columns) >= _WORTH_COPYING and b.strides[-1] != dtype.itemsize:
                right = mapping.contiguous_step(b, dtype)
    step = method(name, left.result, right.result, result, out)
    if left.result is a and right.result is b:
        return step
    return Step(step.result, lambda a, b, *out: step.run(left.run(a), right.run(b), *out))


class _Stack:
    """The operands as matrices, and the axes along which they are stacked, innermost first."""

    def __init__(self, a: Layout, b: Layout, result: Layout) -> None:
        a, b = _as_row(a), _as_column(b)
        batch = mapping.broadcast_shape(a.shape[:-2], b.shape[:-2])
        (self.rows, self.depth), self.columns = a.shape[-2:], b.shape[-1]
        self.whole = layouts.dense((*batch, self.rows, self.columns), result.dtype, result.device)
        strides = [x.broadcast_strides((*batch, *x.shape[-2:])) for x in (self.whole, a, b)]
        self.axes = tiling.collapse(batch, [each[:-2] for each in strides])
        self.a, self.b = (x.viewed(x.shape[-2:], x.strides[-2:]) for x in (a, b))
        if self.axes and self.axes[0].strides[2] == 0:
            self._lengthen()

    def _lengthen(self) -> None:
        """Matrices that follow on from each other, and share their `b`, are one tall matrix."""
        count, between = self.axes[0].length, self.axes[0].strides[1]
        down = between if self.rows == 1 else self.a.strides[0]
        taller = self.a.viewed((self.rows * count, self.depth), (down, self.a.strides[1]))
        if between == self.rows * down and blas.storage_of(taller):
            self.a, self.rows, self.axes = taller, taller.shape[0], self.axes[1:]

    @property
    def work(self) -> int:
        """For one matrix of the result."""
        return self.rows * self.columns * max(self.depth, 1)

    def settings(self, rows_in_piece: int) -> Any:
        """A `Product`."""
        size = self.whole.dtype.itemsize
        rows = tiling.Axis(self.rows, (self.columns * size, self.a.strides[0], 0), rows_in_piece)
        matrices, *others = self.axes or [tiling.Axis(1, (0, 0, 0))]
        matrices.tile = _clamped(_PIECE_WORK // max(self.work, 1), matrices.length)
        pieces = tiling.settings_for([rows, matrices, *others])
        pieces.piece_size *= self.columns * max(self.depth, 1)
        pieces.pieces *= self.columns > 0
        product = settings_of(Product, tiling=pieces, depth=self.depth, columns=self.columns)
        product.a_steps[:], product.b_steps[:] = (
            [stride // size for stride in x.strides] for x in (self.a, self.b)
        )
        product.keeps_alive = pieces
        return product


def _as_row(a: Layout) -> Layout:
    return a if a.ndim > 1 else a.viewed((1, a.size), (a.size * a.strides[0], a.strides[0]))


def _as_column(b: Layout) -> Layout:
    return b if b.ndim > 1 else b.viewed((b.size, 1), (b.strides[0], b.dtype.itemsize))


def _clamped(tile: int, length: int) -> int:
    return max(min(tile, length), 1)


def _suits_blas(stack: _Stack, dtype: DType) -> bool:
    if dtype.kind != "f" or not (stack.whole.size and stack.depth):
        return False
    has_vectors = min(stack.rows, stack.columns) > 1 and stack.columns <= _MOST_LANES
    most = _VECTOR_BYTES // dtype.itemsize if has_vectors else _SCALAR_WORK
    return not stack.axes or stack.work > most


def _fit_for_loop(x: Layout, dtype: DType) -> Step:
    if x.dtype == dtype and not any(stride % dtype.itemsize for stride in x.strides):
        return Step(x, lambda array: array)
    return mapping.copy_step(x, mapping.result_layout([x], dtype))


def _fit_for_blas(x: Layout, dtype: DType) -> Step:
    if blas.storage_of(_as_row(x)):
        step = _fit_for_loop(x, dtype)
        if blas.storage_of(_as_row(step.result)):
            return step
    return mapping.contiguous_step(x, dtype)


def _fit_for_gpu(x: Layout, dtype: DType, stack: _Stack) -> Step:
    """Its kernel steps along only one axis of matrices."""
    if len(stack.axes) <= 1:
        return _fit_for_blas(x, dtype)
    if x.ndim <= 2:
        return mapping.contiguous_step(x, dtype)
    return mapping.copy_step(
        x, layouts.dense((*stack.whole.shape[:-2], *x.shape[-2:]), dtype, x.device)
    )


def _gpu_step(name: str, a: Layout, b: Layout, result: Layout, out: Layout | None) -> Step:
    stack = _Stack(a, b, result)
    (matrices,) = stack.axes or [tiling.Axis(1, (0, 0, 0))]
    kernel, settings = gpu_products.prepare(stack.a, stack.b, matrices.length, matrices.strides[1:])
    return results.filling_step(name, kernel, settings, result, [a, b], out)


def _loop_step(name: str, a: Layout, b: Layout, result: Layout, out: Layout | None) -> Step:
    stack = _Stack(a, b, result)
    kernel, row_work = _loop_for(stack, result.dtype), max(stack.columns * stack.depth, 1)
    settings = stack.settings(_clamped(_PIECE_WORK // row_work, stack.rows))
    return results.filling_step(name, kernel, settings, result, [a, b], out)


def _loop_for(stack: _Stack, dtype: DType) -> jit.Kernel:
    if stack.columns < 2 or stack.b.strides[1] != dtype.itemsize:
        return product_loops.element_kernel(dtype, stack.depth)
    if stack.columns > _MOST_LANES or dtype.kind == "b":
        return product_loops.row_kernel(dtype)
    return product_loops.vector_kernel(dtype, 1 << stack.columns.bit_length() - 1)


def _blas_step(name: str, a: Layout, b: Layout, result: Layout, out: Layout | None) -> Step:
    stack = _Stack(a, b, result)
    kernel, settings = blas.prepare(stack.settings(stack.rows), stack.a, stack.b)
    return results.filling_step(name, kernel, settings, result, [a, b], out)


def _numpy_step(name: str, a: Layout, b: Layout, result: Layout, out: Layout | None) -> Step:
    """For a NumPy whose BLAS cannot be reached."""
    row, column, whole = _as_row(a), _as_column(b), _Stack(a, b, result).whole
    options: dict[str, Any] = {"device": result.device, "nbytes": result.nbytes, "infer": False}

    def run(name: str, a: NDArray, b: NDArray) -> NDArray:
        product = storage.allocate(result, name)
        views = tuple(map(compiled.view, (row, column, whole), (0, 0, 0), (a, b, product)))
        engine.push(blas.through_numpy, [a, b], [product], args=views, name=name, **options)
        return product

    return results.copied_to(
        out, Call(name=name, inputs=(a, b), result=result, function=run).step()
    )
