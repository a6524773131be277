"""Products of stacks of matrices: by cuBLAS where it can, and otherwise by a tiled kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from weftline import jit
from weftline.engine import Device, EngineError
from weftline.jit.lowlevel import Inline, Struct, i32, i64, multiply_add, sizeof, stack_array
from weftline.ops import blas
from weftline.ops.core.tasks import begin
from weftline.ops.gpu import cublas
from weftline.ops.gpu.cublas import Cublas
from weftline.ops.gpu.kernels import end, gpu_of, kernel_on
from weftline.ops.layouts import DType, Layout, pointer_type
from weftline.ops.steps import settings_of

_TILE = 4  # A thread keeps a square of the result with this side in its registers.


class Factor(Struct):
    """Steps are in elements."""

    between: i64  # Matrices.
    down: i64
    along: i64
    is_transposed: i32  # These two are for cuBLAS.
    leading: i32


class Product(Struct):
    count: i64
    rows: i64
    depth: i64
    columns: i64
    a: Inline[Factor]
    b: Inline[Factor]
    cublas: Cublas | None


def prepare(a: Layout, b: Layout, count: int, between: Sequence[int]) -> tuple[jit.Kernel, Any]:
    """For the first matrices of two stacks, and the bytes from each to the next."""
    (rows, depth), columns, size = a.shape, b.shape[1], a.dtype.itemsize
    product = settings_of(Product, count=count, rows=rows, depth=depth, columns=columns)
    suits = a.dtype.kind == "f" and all(0 < x < 2**31 for x in (count, rows, depth, columns))
    for factor, matrix, gap in zip((product.a, product.b), (a, b), between, strict=True):
        factor.between, factor.down, factor.along = (x // size for x in (gap, *matrix.strides))
        storage = blas.storage_of(matrix)
        suits = suits and storage is not None and storage.leading < 2**31 and gap >= 0
        if storage is not None:
            factor.is_transposed, factor.leading = storage
    product.cublas = cublas.find() if suits else 0
    return _kernel(a.dtype, a.device), product


@functools.cache
def _kernel(dtype: DType, device: Device | None) -> jit.Kernel:
    element, is_float = dtype.type, dtype.kind == "f"
    elements: Any = pointer_type(dtype)

    @jit.function
    def multiply_by_cublas(task: Any, product: Product) -> bool:
        """Its matrices go by columns, so it is asked for the transpose of `b` times that of `a`."""
        library, gpu, a, b = product.cublas, gpu_of(task), product.a, product.b
        handle = None if library is None else cublas.handle_for(library, gpu.stream(gpu))
        if library is None or handle is None:
            return False
        is_single, scales = sizeof(element) == 4, stack_array(element, 2)
        scales[0], scales[1] = element(1), element(0)
        gemm = library.cublasSgemmStridedBatched if is_single else library.cublasDgemmStridedBatched
        rows, columns, slots = product.rows, product.columns, task.slots
        # fmt: off
        status = gemm(
            handle, b.is_transposed, a.is_transposed, i32(columns), i32(rows), i32(product.depth),
            scales, slots[2].data, b.leading, b.between, slots[1].data, a.leading, a.between,
            scales + 1, slots[0].data, i32(columns), rows * columns, i32(product.count),
        )
        # fmt: on
        if status != 0:
            raise EngineError("cuBLAS could not multiply these matrices")
        return True

    def multiply(task: Any) -> None:
        product = cast(Product, begin(task))
        rows, depth, columns = product.rows, product.depth, product.columns
        a_between, a_down, a_along = product.a.between, product.a.down, product.a.along
        b_between, b_down, b_along = product.b.between, product.b.down, product.b.along
        out, a = cast(elements, task.slots[0].data), cast(elements, task.slots[1].data)
        b, bands, lanes = (
            cast(elements, task.slots[2].data),
            -(-rows // _TILE),
            -(-columns // _TILE),
        )
        is_done = is_float and multiply_by_cublas(task, product)
        for thread in jit.prange(0 if is_done else product.count * bands * lanes):
            rest, lane = divmod(thread, lanes)  # Its columns lie apart, beside its neighbour's.
            matrix, band = divmod(rest, bands)
            left, right = a + matrix * a_between, b + matrix * b_between
            sums = stack_array(element, _TILE * _TILE)
            for at in range(_TILE * _TILE):
                sums[at] = element(0)
            for k in range(depth):
                for i in range(_TILE):
                    x = left[min(band * _TILE + i, rows - 1) * a_down + k * a_along]
                    for j in range(_TILE):
                        y = right[k * b_down + min(lane + j * lanes, columns - 1) * b_along]
                        total = sums[i * _TILE + j]
                        sums[i * _TILE + j] = (
                            multiply_add(x, y, total) if is_float else total + x * y
                        )
            for i in range(_TILE):
                for j in range(_TILE):
                    row, column = band * _TILE + i, lane + j * lanes
                    if row < rows and column < columns:
                        out[(matrix * rows + row) * columns + column] = sums[i * _TILE + j]
        end(task)

    return kernel_on(device, multiply)
