"""Atomic fields mean what C's do, and carry their ordering into the code."""

from __future__ import annotations

import ctypes
import re
import threading

import pytest

from tests.jit.declarations import (
    Pair,
    Shared,
    exported,
)
from weftline import jit
from weftline.jit import cpython as py
from weftline.jit.lowlevel import (
    Library,
    Pointer,
    allocate,
    i32,
    i64,
    spin_hint,
    stack,
)

ORDERINGS = ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]


@pytest.mark.parametrize("ordering", ORDERINGS)
def test_every_update_gives_the_old_value_and_carries_its_ordering(ordering):
    @jit.function
    def update(shared: Shared, old: Pointer[i32]) -> None:
        old[0] = shared.signed.exchange(12, ordering)
        old[1] = shared.signed.fetch_add(-2, ordering)
        old[2] = shared.signed.fetch_and(6, ordering)
        old[3] = shared.signed.fetch_or(5, ordering)
        old[4] = shared.signed.fetch_min(-4, ordering)
        old[5] = shared.signed.fetch_max(3, ordering)
        old[6] = shared.signed.compare_exchange(0, 8, ordering)
        old[7] = shared.signed.compare_exchange(3, 9, ordering)

    library, shared, old = Library([update]), allocate(Shared), (ctypes.c_int32 * 8)()
    library.callable(update)(ctypes.byref(shared), old)
    assert (old[:], shared.signed) == ([0, 12, 10, 2, 7, -4, False, True], 9)
    spelled = re.findall(r"(?:atomicrmw|cmpxchg) .*i32 \S+ (\w+)", library.llvm())
    assert spelled == [ordering.replace("relaxed", "monotonic")] * 8


@pytest.mark.parametrize(
    ("storing", "loading"), [("relaxed",) * 2, ("release", "acquire"), ("seq_cst",) * 2]
)
def test_loads_and_stores_carry_their_ordering(storing, loading):
    @jit.function
    def round_trip(shared: Shared) -> i64:
        shared.wide.store(-(2**40), storing)
        return shared.wide.load(loading)

    library = Library([round_trip])
    assert library.callable(round_trip)(ctypes.byref(allocate(Shared))) == -(2**40)
    spelled = re.findall(r"(?:load|store) atomic .* (\w+), align 8", library.llvm())
    assert spelled == [x.replace("relaxed", "monotonic") for x in (storing, loading)]


def test_unsigned_atomics_compare_and_wrap_as_unsigned():
    @jit.kernel
    def run():
        cell = stack(Shared).unsigned
        cell.fetch_max(200, "relaxed")
        return cell.fetch_min(100, "relaxed"), cell.fetch_add(200, "relaxed"), cell.load("relaxed")

    assert run() == (200, 100, 44)


def test_atomic_pointers():
    @jit.kernel
    def run():
        cell, first, second = stack(Shared).pointer, stack(Pair), stack(Pair)
        cell.store(first, "release")
        return (
            cell.compare_exchange(None, second, "acq_rel"),
            cell.compare_exchange(first, second, "acq_rel"),
            cell.exchange(None, "acq_rel") is second,
            cell.load("acquire") is None,
        )

    assert run() == (False, True, True, True)


def test_two_threads_lose_no_update():
    def work(shared: Shared, rounds: i64) -> None:
        shared.unsigned.fetch_add(1, "acq_rel")
        while shared.unsigned.load("acquire") < 2:  # Only passes if the GIL was released.
            spin_hint()
        for _ in range(rounds):
            shared.wide.fetch_add(1, "relaxed")
            while not shared.signed.compare_exchange(0, 1, "acquire"):
                py.sched_yield()
            shared.plain += 1
            shared.signed.store(0, "release")

    call, shared = exported(work, release_gil=True), allocate(Shared)
    threads = [threading.Thread(target=call, args=(ctypes.byref(shared), 10**6)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert shared.wide == shared.plain == 2 * 10**6
