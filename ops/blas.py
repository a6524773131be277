"""Calling NumPy's own BLAS from a kernel, without the GIL. Its number of threads is left alone."""

from __future__ import annotations

import ctypes
import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from weftline import jit
from weftline.jit.lowlevel import Inline, Struct, costs, fixed_kernel, i32, i64, sizeof
from weftline.ops import blas_gate, product_loops
from weftline.ops.blas_gate import Gate
from weftline.ops.core.state import Task
from weftline.ops.core.tasks import begin, end
from weftline.ops.layouts import DType, Layout
from weftline.ops.product_loops import Product
from weftline.ops.steps import settings_of

# Only names that promise 64-bit integers: a plain `cblas_sgemm` may take either width.
_SPELLINGS = ("scipy_{}64_", "{}64_")
_ROW_MAJOR, _COLUMN_MAJOR, _AS_IT_IS, _TRANSPOSED = 101, 102, 111, 112

# In multiplications, the most that OpenBLAS is sure to leave on the calling thread.
_MOST_UNTHREADED = {"dot": 10_000, "gemv": 9_215, "gemm": 2**18}


class Storage(NamedTuple):
    """How BLAS is told a matrix's strides."""

    is_transposed: bool
    leading: int


class _Call(Struct):
    product: Inline[Product]
    routine: object
    thread_count: Callable[[], i32]
    gate: Gate
    is_large: bool
    a_is_transposed: bool
    b_is_transposed: bool
    a_leading: i64
    b_leading: i64


@functools.cache
def find(dtype: DType) -> dict[str, int] | None:
    """The addresses of the routines for this type, if NumPy's BLAS has them all."""
    letter = "s" if dtype.itemsize == 4 else "d"
    names = {routine: f"cblas_{letter}{routine}" for routine in _MOST_UNTHREADED}
    names["thread_count"] = "openblas_get_num_threads"
    for spelling in _SPELLINGS:
        try:
            library = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
            return {key: _address(library[spelling.format(name)]) for key, name in names.items()}
        except (ImportError, OSError, AttributeError):
            continue
    return None


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def storage_of(x: Layout) -> Storage | None:
    """Of its last two axes, unless BLAS can only take a copy."""
    size, axes = x.dtype.itemsize, [*zip(x.shape[-2:], x.strides[-2:], strict=True)]
    for is_transposed in (False, True):
        (lines, between), (length, within) = axes[::-1] if is_transposed else axes
        is_dense = length == 1 or within == size
        if is_dense and (lines == 1 or (between % size == 0 and between >= length * size)):
            return Storage(is_transposed, length if lines == 1 else between // size)
    return None


def prepare(product: Any, a: Layout, b: Layout) -> tuple[jit.Kernel, Any]:
    """The kernel and its settings, for a `Product` of whole matrices that each have a `Storage`."""
    routines, a_storage, b_storage = find(a.dtype), storage_of(a), storage_of(b)
    assert routines and a_storage and b_storage
    rows, columns = a.shape[0], b.shape[1]
    routine = ("gemm", "gemv", "dot")[(rows == 1) + (columns == 1)]
    call = settings_of(
        _Call,
        product=product,
        routine=routines[routine],
        thread_count=routines["thread_count"],
        gate=blas_gate.ADDRESS,
        is_large=a.size * columns > _MOST_UNTHREADED[routine],
    )
    call.a_is_transposed, call.a_leading = a_storage
    call.b_is_transposed, call.b_leading = b_storage
    call.keeps_alive = product
    return _kernel(a.dtype), call


def through_numpy(a: Any, b: Any, result: Any) -> None:
    with blas_gate.threaded_call(), np.errstate(all="ignore"):
        np.matmul(a, b, out=result)


@functools.cache
def _kernel(dtype: DType) -> jit.Kernel:
    multiply_piece = product_loops.piece_helper(_multiplier(dtype.type), dtype)

    @fixed_kernel
    def blas_loop(task: Task) -> None:
        call = cast(_Call, begin(task))
        pieces, piece_size = call.product.tiling.pieces, call.product.tiling.piece_size
        is_threaded = call.is_large and call.thread_count() > 1
        # BLAS's threads or the engine's share the work, and never both.
        shares = 1 if is_threaded else pieces
        share = pieces // shares
        blas_gate.enter(call.gate, is_threaded)
        for number in jit.prange(shares):
            costs(share * piece_size)
            for piece in range(number * share, (number + 1) * share):
                multiply_piece(task, piece)
        blas_gate.leave(call.gate, is_threaded)
        end(task)

    return blas_loop


def _multiplier(stored: Any) -> Callable[..., None]:
    run = (object, i64)  # Where an operand starts, and its stride or leading dimension.
    function_of: Any = Callable
    Dot: Any = function_of[[i64, *run, *run], stored]
    Gemv: Any = function_of[[i32, i32, i64, i64, stored, *run, *run, stored, *run], None]
    Gemm: Any = function_of[[i32, i32, i32, i64, i64, i64, stored, *run, *run, stored, *run], None]

    @jit.function
    def multiply(product: Product, m: int, c: Any, a: Any, b: Any) -> None:
        call, n, k = cast(_Call, product), product.columns, product.depth
        lda, ldb = call.a_leading, call.b_leading
        a_step, b_step = max(product.a_steps[1], 1), max(product.b_steps[0], 1)
        if (cast(i64, c) | cast(i64, a) | cast(i64, b)) % sizeof(stored):
            product_loops.by_elements(product, m, k, c, a, b)  # BLAS may trap if misaligned.
        elif m == 1 and n == 1:
            c[0] = cast(Dot, call.routine)(k, a, a_step, b, b_step)
        elif n == 1:
            order = _COLUMN_MAJOR if call.a_is_transposed else _ROW_MAJOR
            cast(Gemv, call.routine)(order, _AS_IT_IS, m, k, 1, a, lda, b, b_step, 0, c, 1)
        elif m == 1:
            order = _COLUMN_MAJOR if call.b_is_transposed else _ROW_MAJOR
            cast(Gemv, call.routine)(order, _TRANSPOSED, k, n, 1, b, ldb, a, a_step, 0, c, 1)
        else:
            a_flag = _TRANSPOSED if call.a_is_transposed else _AS_IT_IS
            b_flag = _TRANSPOSED if call.b_is_transposed else _AS_IT_IS
            gemm = cast(Gemm, call.routine)
            gemm(_ROW_MAJOR, a_flag, b_flag, m, n, k, 1, a, lda, b, ldb, 0, c, n)

    return multiply
