"""Matrix products as loops: for integers and booleans, and for floats too few to go to BLAS."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Annotated, Any, cast

from weftline import jit
from weftline.jit.lowlevel import (
    Inline,
    Length,
    Pointer,
    Struct,
    costs,
    fixed_kernel,
    i64,
    independent,
    load_vector,
    splat,
    stack_array,
    store_vector,
)
from weftline.ops.core.pieces import Tiling
from weftline.ops.core.state import Bytes, Task
from weftline.ops.core.tasks import begin, end
from weftline.ops.layouts import DType

_MOST_UNROLLED = 4


class Product(Struct):
    """A piece is some rows of each of a run of matrices. The result's rows are dense."""

    tiling: Inline[Tiling]
    depth: i64
    columns: i64
    a_steps: Annotated[Pointer[i64], Length(2)]  # A matrix's strides, in elements.
    b_steps: Annotated[Pointer[i64], Length(2)]


def piece_helper(multiply: Callable[..., None], dtype: DType) -> Callable[[Task, int], None]:
    """A helper that calls `multiply(product, rows, result, a, b)` for each matrix of a piece."""
    stored: Any = dtype.type

    @jit.function
    def multiply_piece(task: Task, piece: int) -> None:
        product, starts = cast(Product, task.plan.settings), stack_array(Bytes, 3)
        matrices, rows = task.plan.runtime.locate(task, piece, starts)
        strides = product.tiling.axes[1].strides
        for matrix in range(matrices):
            result = cast(Pointer[stored], starts[0] + matrix * strides[0])
            a = cast(Pointer[stored], starts[1] + matrix * strides[1])
            b = cast(Pointer[stored], starts[2] + matrix * strides[2])
            multiply(product, rows, result, a, b)

    return multiply_piece


@functools.cache
def row_kernel(dtype: DType) -> jit.Kernel:
    """Each row of the result is a sum of rows of `b`, which must be dense."""
    return _kernel(_by_rows, dtype)


@functools.cache
def vector_kernel(dtype: DType, lanes: int) -> jit.Kernel:
    """As `row_kernel`, with the sums in registers. A row's last vector may overlap the one before.

    It takes no booleans, and rows of at least `lanes`, which is a power of two.
    """

    @jit.function
    def multiply(product: Product, rows: int, result: Any, a: Any, b: Any) -> None:
        columns, a_down, a_along = product.columns, product.a_steps[0], product.a_steps[1]
        depth, b_down = product.depth, product.b_steps[0]
        for start in range(0, columns, lanes):
            column = min(start, columns - lanes)
            for row in range(rows):
                totals, left = splat(type(result[0])(0), lanes), a + row * a_down
                for term in range(depth):
                    totals += load_vector(b + term * b_down + column, lanes) * left[term * a_along]
                store_vector(result + row * columns + column, totals)

    return _kernel(multiply, dtype)


def element_kernel(dtype: DType, depth: int) -> jit.Kernel:
    """Each element is a sum of its own. Any strides will do, and a short sum is unrolled."""
    return _element_kernel(dtype, depth if depth <= _MOST_UNROLLED else 0)


@functools.cache
def _element_kernel(dtype: DType, known_depth: int) -> jit.Kernel:
    @jit.function
    def multiply(product: Product, rows: int, result: Any, a: Any, b: Any) -> None:
        by_elements(product, rows, known_depth or product.depth, result, a, b)

    return _kernel(multiply, dtype)


def _kernel(multiply: Callable[..., None], dtype: DType) -> jit.Kernel:
    multiply_piece = piece_helper(multiply, dtype)

    @fixed_kernel
    def product_loop(task: Task) -> None:
        tiling = cast(Tiling, begin(task))
        piece_size = tiling.piece_size
        for piece in jit.prange(tiling.pieces):
            costs(piece_size)
            multiply_piece(task, piece)
        end(task)

    return product_loop


@jit.function
def by_elements(product: Product, rows: int, depth: int, result: Any, a: Any, b: Any) -> None:
    columns, a_down, a_along = product.columns, product.a_steps[0], product.a_steps[1]
    b_down, b_along = product.b_steps[0], product.b_steps[1]
    for row in range(rows):
        for column in range(columns):
            total, left, right = type(result[0])(0), a + row * a_down, b + column * b_along
            for term in range(depth):
                total += left[term * a_along] * right[term * b_down]
            result[row * columns + column] = total


@jit.function
def _by_rows(product: Product, rows: int, result: Any, a: Any, b: Any) -> None:
    columns, a_down, a_along = product.columns, product.a_steps[0], product.a_steps[1]
    for row in range(rows):
        totals = result + row * columns
        for column in independent(columns, 1):
            totals[column] = type(result[0])(0)
        for term in range(product.depth):
            factor, line = a[row * a_down + term * a_along], b + term * product.b_steps[0]
            for column in independent(columns, 2):
                totals[column] += factor * line[column]
