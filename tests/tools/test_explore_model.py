"""The explorer's verdicts on tiny programs whose every behaviour can be worked out by hand."""

from __future__ import annotations

from typing import cast

import pytest

from weftline.engine.core import sync
from weftline.jit import cpython as py
from weftline.jit import function
from weftline.jit.lowlevel import Atomic, Inline, Struct, i64, sizeof, text
from weftline.tools.explore.explorer import IS_SUPPORTED, Explorer
from weftline.tools.explore.model import threads

pytestmark = pytest.mark.skipif(not IS_SUPPORTED, reason="the explorer runs only on x86-64")


class Shared(Struct):
    count: Atomic[i64]
    lock: Inline[sync.Lock]
    parker: object


@function
def share() -> Shared:
    return cast(Shared, sync.allocate(sizeof(Shared)))


@function
def add_carelessly(argument: object) -> None:
    count = cast(Shared, argument).count
    count.store(count.load("seq_cst") + 1, "seq_cst")


@function
def add_under_the_lock(argument: object) -> None:
    sync.acquire(cast(Shared, argument).lock)
    add_carelessly(argument)
    sync.release(cast(Shared, argument).lock)


@function
def lost_update(_: object) -> None:
    shared = share()
    threads.spawn(add_carelessly, shared, text("other"))
    add_carelessly(shared)
    threads.await_quiet()
    assert shared.count.load("relaxed") == 2, "an update was lost"


@function
def locked_updates(_: object) -> None:
    shared = share()
    threads.spawn(add_under_the_lock, shared, text("other"))
    add_under_the_lock(shared)
    while shared.count.load("relaxed") != 2:
        sync.back_off(0)


@function
def append_ones(argument: object) -> None:
    for _ in range(3):
        append_bit(cast(Shared, argument), 1)


@function
def append_bit(shared: Shared, bit: i64) -> None:
    sync.acquire(shared.lock)
    shared.count.store(2 * shared.count.load("relaxed") + bit, "relaxed")
    sync.release(shared.lock)


@function
def shuffled_bits(_: object) -> None:
    shared = share()
    threads.spawn(append_ones, shared, text("other"))
    for _turn in range(3):
        append_bit(shared, 0)
    threads.await_quiet()


@function
def use_after_free(_: object) -> None:
    shared = share()
    threads.spawn(add_carelessly, shared, text("other"))
    py.free(shared)
    threads.await_quiet()


@function
def double_free(_: object) -> None:
    shared = share()
    py.free(shared)
    py.free(shared)


@function
def double_unpark(_: object) -> None:
    parker = sync.new_parker()
    sync.unpark(parker)
    sync.unpark(parker)


@function
def polls_for_a_missing_wake_up(_: object) -> None:
    shared = share()
    shared.parker = sync.new_parker()
    threads.spawn(add_carelessly, shared, text("other"))
    while shared.count.load("seq_cst") == 0:
        sync.park_for(shared.parker, sync.MILLISECOND)


@function
def spins_for_ever(_: object) -> None:
    shared = share()
    while shared.count.load("seq_cst") == 0:
        sync.back_off(0)


@function
def loops_for_ever(_: object) -> None:
    shared = share()
    while shared.parker is None:
        pass


@function
def expects_time_to_be_up(_: object) -> None:
    deadline = sync.now() + sync.SECOND
    assert sync.now() > deadline, "time was left"


@function
def expects_time_to_be_left(_: object) -> None:
    deadline = sync.now() + sync.SECOND
    assert sync.now() < deadline, "time was up"


@function
def calls_python(_: object) -> None:
    py.PyFrame_GetLasti(cast(py.PyObject, share()))


@function
def calls_data(_: object) -> None:
    cast(py.Free, share())(None)


SUMMARIES = {
    lost_update: "an update was lost",
    use_after_free: "memory that is freed",
    double_free: "not a live block",
    double_unpark: "second unpark",
    polls_for_a_missing_wake_up: "deadlock",
    spins_for_ever: "deadlock",
    loops_for_ever: "endless loop",
    expects_time_to_be_up: "time was left",
    expects_time_to_be_left: "time was up",
    calls_data: "points to data",
    calls_python: "no stand-in: PyFrame_GetLasti",
}


@pytest.fixture(scope="module")
def explorer():
    return Explorer([*SUMMARIES, locked_updates, shuffled_bits])


@pytest.mark.parametrize("case", SUMMARIES, ids=lambda case: case.__name__)
def test_each_kind_of_violation_is_named(explorer, case):
    assert SUMMARIES[case] in explorer.explore(case, None).violation.summary


def test_a_lock_excludes_and_a_spin_ends(explorer):
    assert explorer.explore(locked_updates, None).passed


def test_every_order_of_two_threads_steps_is_reached_once(explorer):
    """Three ones can be shuffled with three zeros in 20 ways, and each leaves its own number."""
    assert explorer.explore(shuffled_bits, None).endings == 20


def test_a_bound_excludes_schedules_with_more_preemptions(explorer):
    assert explorer.explore(lost_update, 0).passed
    found = explorer.explore(lost_update, None).violation
    simplest = explorer.simplest_violation(lost_update, found)
    assert simplest.preemptions == 1
    updates = [step.thread for step in simplest.schedule if "add_carelessly" in step.line()]
    assert updates == ["main", "other", "other", "main"]
