"""Kernels and C functions that several test files push."""

from typing import cast

import numpy as np

from weftline import jit
from weftline.jit.lowlevel import Atomic, Library, Pointer, Struct, extern, i32, i64, pointer_to

_NAP = 100  # Microseconds.
_MOST_NAPS = 150_000


class Counter(Struct):
    value: Atomic[i64]


def new_counter():
    return np.zeros(1, np.int64)


@extern
def usleep(microseconds: i32) -> i32: ...


@jit.function
def reaches(counter: Counter, wanted: i64) -> bool:
    for _ in range(_MOST_NAPS):
        if counter.value.load("acquire") >= wanted:
            return True
        usleep(_NAP)
    return False


@jit.function
def arrive_and_await(counter: Counter, wanted: i64) -> bool:
    counter.value.fetch_add(1, "acq_rel")
    return reaches(counter, wanted)


@jit.kernel
def meet(counter, parties):
    """A barrier. Push it with `infer=False`."""
    assert arrive_and_await(cast(Counter, pointer_to(counter)), parties)


@jit.kernel
def meet_in_one_loop(counter, parties):
    """Ends only if each iteration has a thread of its own."""
    for _ in jit.prange(parties):
        assert arrive_and_await(cast(Counter, pointer_to(counter)), parties)


@jit.kernel
def increment(x):
    for i in range(x.shape[0]):
        x[i] += 1


@jit.kernel
def copy(source, target):
    for i in jit.prange(source.shape[0]):
        target[i] = source[i]


@jit.kernel
def store_at(x, index):
    x[index] = 1


@jit.function
def add_one(cell: Pointer[i64]) -> i32:
    cell[0] += 1
    return 0


@jit.function
def return_payload(payload: i64) -> i32:
    return i32(payload)


_library = Library([add_one, return_payload, arrive_and_await])
ADD_ONE = _library.address(add_one)
RETURN_PAYLOAD = _library.address(return_payload)
meet_holding_the_gil = _library.callable(arrive_and_await)
