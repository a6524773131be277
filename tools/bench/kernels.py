"""Kernels that stand in for work: one that does nothing, and ones that take a chosen time."""

import time
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from weftline import jit
from weftline.jit.lowlevel import Pointer, extern, i32, i64, stack_array

Array: TypeAlias = npt.NDArray[Any]


def new_cell(value: int = 0) -> Array:
    """Holds one number, padded so that no two cells share a cache line."""
    return np.full(16, value, np.uint64)


@jit.kernel
def empty() -> None:
    pass


@jit.kernel
def churn(left: Array, middle: Array, right: Array, out: Array, turns: int) -> None:
    """Each turn needs the one before, so time is proportional to `turns`. `tasks.c` has its twin.

    A kernel that watched the clock instead would count as work the time that it spent preempted.
    """
    value = left[0] + 3 * middle[0] + 5 * right[0] + 1
    for _ in range(turns):
        value = (value ^ (value >> 29)) * 0x2545F4914F6CDD1D
    out[0] = value


def time_churn(turns: int) -> float:
    """The seconds that one call takes on this thread."""
    cell = new_cell()
    call = churn.bind(cell, cell, cell, cell, turns)
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


@extern
def clock_gettime(clock: i32, seconds_and_nanoseconds: Pointer[i64]) -> i32:
    raise NotImplementedError


@jit.kernel
def read_clock(nanoseconds: Array) -> None:
    moment = stack_array(i64, 2)
    clock_gettime(time.CLOCK_MONOTONIC, moment)
    nanoseconds[0] = moment[0] * 1_000_000_000 + moment[1]
