"""Who may be inside BLAS: any number of small calls, one call that uses its threads, and no fork.

A fork during a threaded call hangs the parent. One during any call may leave the lock of BLAS's
allocator held in the child. A kernel never needs the GIL to leave, and a fork waits without it.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

import contextlib
import ctypes
import os
import time
from collections.abc import Iterator
from typing import Annotated

from weftline import jit
from weftline.jit import memory
from weftline.jit.lowlevel import Atomic, Length, Pointer, Struct, extern, i32, i64

_MUTEX_WORDS = 8  # Room for a `pthread_mutex_t` on any system.
_PATIENCE = 1e-4  # Seconds between a fork's looks at the count.


class Gate(Struct):
    threads: Annotated[Pointer[i64], Length(_MUTEX_WORDS)]  # Held throughout a threaded call.
    entrance: Annotated[Pointer[i64], Length(_MUTEX_WORDS)]  # Held to raise the count.
    small_calls: Atomic[i64]


@extern
def pthread_mutex_lock(mutex: object) -> i32: ...
@extern
def pthread_mutex_unlock(mutex: object) -> i32: ...


@jit.function
def enter(gate: Gate, is_threaded: bool) -> None:
    if is_threaded:
        pthread_mutex_lock(gate.threads)
    else:
        pthread_mutex_lock(gate.entrance)
        gate.small_calls.fetch_add(1, "relaxed")
        pthread_mutex_unlock(gate.entrance)


@jit.function
def leave(gate: Gate, is_threaded: bool) -> None:
    if is_threaded:
        pthread_mutex_unlock(gate.threads)
    else:
        gate.small_calls.fetch_add(-1, "release")


_libc = ctypes.CDLL(None)
_gate = memory.allocate(Gate)
memory.immortal(_gate)
ADDRESS = ctypes.addressof(_gate)


@contextlib.contextmanager
def threaded_call() -> Iterator[None]:
    _libc.pthread_mutex_lock(_gate.threads)
    try:
        yield
    finally:
        _libc.pthread_mutex_unlock(_gate.threads)


def _close() -> None:
    _libc.pthread_mutex_lock(_gate.threads)
    _libc.pthread_mutex_lock(_gate.entrance)
    while _gate.small_calls:
        time.sleep(_PATIENCE)


def _open() -> None:
    _libc.pthread_mutex_unlock(_gate.entrance)
    _libc.pthread_mutex_unlock(_gate.threads)


def _renew() -> None:
    _libc.pthread_mutex_init(_gate.threads, None)
    _libc.pthread_mutex_init(_gate.entrance, None)
    _gate.small_calls = 0


_renew()
os.register_at_fork(before=_close, after_in_parent=_open, after_in_child=_renew)
