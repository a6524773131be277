"""cuBLAS, if it is installed. The declarations are those of `cublas_api.h`."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias, cast

from weftline import jit
from weftline.jit import cpython as py
from weftline.jit import memory
from weftline.jit.lowlevel import Atomic, Pointer, Struct, i32, i64, sizeof, stack_array

_NAMES = [f"libcublas.so.{version}" for version in (13, 12, 11)]

# The handle; two `cublasOperation_t`; m, n and k; alpha; A and then B, each with its leading
# dimension and its stride; beta; C likewise; the count of matrices.
Gemm: TypeAlias = Callable[
    [
        object,
        i32,
        i32,
        i32,
        i32,
        i32,
        object,
        object,
        i32,
        i64,
        object,
        i32,
        i64,
        object,
        object,
        i32,
        i64,
        i32,
    ],
    i32,
]


class Session(Struct):
    """A handle for one stream. The engine keeps its streams, so these are kept too."""

    next: Session | None
    stream: object
    handle: object  # Null if none could be made.


class Cublas(Struct):
    cublasCreate_v2: Callable[[Pointer[object]], i32]
    cublasSetStream_v2: Callable[[object, object], i32]
    cublasSgemmStridedBatched: Gemm
    cublasDgemmStridedBatched: Gemm
    sessions: Atomic[Session | None]


@functools.cache
def find() -> int:
    """The address of a `Cublas`, or 0."""
    for path in _candidates():
        with contextlib.suppress(OSError, AttributeError):
            library, table = ctypes.CDLL(path), memory.allocate(Cublas)
            for name in filter(lambda x: x.startswith("cublas"), Cublas.__annotations__):
                setattr(table, name, ctypes.cast(library[name], ctypes.c_void_p).value)
            memory.immortal(table)
            return ctypes.addressof(table)
    return 0


def _candidates() -> Iterator[str]:
    """Where the system's loader looks, and then in NVIDIA's wheels."""
    yield from _NAMES
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield from (str(path) for name in _NAMES for path in Path(folder).glob(f"*/lib/{name}"))


@jit.function
def handle_for(cublas: Cublas, stream: object) -> object:
    """Null if cuBLAS cannot start, as when it is newer than the driver."""
    session = cublas.sessions.load("acquire")
    while session is not None and session.stream is not stream:
        session = session.next
    if session is not None:
        return session.handle
    added, made = cast(Session | None, py.calloc(1, sizeof(Session))), stack_array(object, 1)
    if added is None:
        return None
    if cublas.cublasCreate_v2(made) == 0 and cublas.cublasSetStream_v2(made[0], stream) == 0:
        added.handle = made[0]
    added.stream, added.next = stream, cublas.sessions.load("relaxed")
    while not cublas.sessions.compare_exchange(added.next, added, "release"):
        added.next = cublas.sessions.load("relaxed")
    return added.handle
