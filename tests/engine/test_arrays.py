"""Arrays that share memory share variables, and others do not."""

import itertools
import mmap
import random
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.engine.harness import (
    TIMEOUT,
    Gate,
    fail,
    in_thread,
    nothing,
    raised_by,
    reported_by,
    settle,
    switch_interval,
)
from tests.engine.machine_code import increment
from weftline.engine import vars_of


class Subclass(np.ndarray):
    pass


ALIASES = {
    "slice": lambda a: a[3:9],
    "reversed": lambda a: a[::-1],
    "view of views": lambda a: a.reshape(4, 4).T[1:][0],
    "0-d": lambda a: a[5, ...],
    "other dtype": lambda a: a.view(np.uint8),
    "field": lambda a: a.view([("x", "f8"), ("y", "f8")])["y"],
    "broadcast": lambda a: np.broadcast_to(a, (3, 16)),
    "subclass": lambda a: a.view(Subclass)[1:],
    "masked": np.ma.masked_array,
    "frombuffer": lambda a: np.frombuffer(a.data, offset=120),
    "memoryview": lambda a: np.asarray(memoryview(a)[2:5]),
    "reversed memoryview": lambda a: np.asarray(memoryview(a)[::-1]),
    "as_strided": lambda a: as_strided(a[4:], (3, 2), (16, 8)),
    "sliding window": lambda a: sliding_window_view(a, 4),
    "ctypes": lambda a: np.ctypeslib.as_array(np.ctypeslib.as_ctypes(a)),
    "dlpack": np.from_dlpack,
}


def share(a, b):
    return not set(vars_of(a)).isdisjoint(vars_of(b))


@pytest.mark.parametrize("kind", ALIASES)
@pytest.mark.parametrize("alias_first", [False, True])
def test_a_write_through_one_alias_is_ordered_with_the_other(engine, kind, alias_first):
    array = np.zeros(16)
    alias = ALIASES[kind](array)
    first, second = (alias, array) if alias_first else (array, alias)
    Gate(engine, writes=[first])
    with pytest.raises(TimeoutError):
        engine.wait(second, timeout=0)
    assert not share(alias, array.copy())


def test_all_views_of_one_array_are_one_variable():
    array = np.zeros(16)
    assert len(vars_of(array)) == 1
    assert vars_of(array[:8]) == vars_of(array[8:]) == vars_of(array)


def test_views_of_a_mapped_file_share_variables(engine, tmp_path):
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=16)
    gate = Gate(engine, writes=[mapped[2:]])
    for view in (mapped, np.asarray(mapped)[:4], np.frombuffer(mapped.base)):
        engine.push(increment, args=[view])
    assert not mapped.any()
    gate.open()
    engine.wait(mapped, timeout=TIMEOUT)
    assert mapped.tolist() == [3] * 4 + [2] * 12


@pytest.mark.parametrize("seed", range(5))
def test_overlapping_windows_share_variables_as_they_come_and_go(seed):
    rng, buffer, windows = random.Random(seed), mmap.mmap(-1, 256), []
    for _ in range(200):
        start = rng.randrange(255)
        windows.append(np.frombuffer(buffer, np.uint8, rng.randint(1, min(40, 256 - start)), start))
        assert all(
            share(windows[-1], each) for each in windows if np.shares_memory(windows[-1], each)
        )
        if len(windows) > 8:
            del windows[rng.randrange(len(windows))]


def test_a_pending_write_outlives_the_temporary_array_that_named_it(engine):
    buffer = bytearray(64)
    Gate(engine, writes=[np.frombuffer(buffer)])
    with pytest.raises(TimeoutError):
        engine.wait(np.frombuffer(buffer), timeout=0)


def test_separate_arrays_share_nothing_even_when_adjacent_or_empty():
    buffer = bytearray(64)
    halves = [np.frombuffer(buffer, count=4, offset=offset) for offset in (0, 32)]
    arrays = [*halves, np.zeros(0), np.zeros((3, 0)), np.zeros(()), np.zeros(1), np.zeros(1)]
    assert not any(share(a, b) for a, b in itertools.combinations(arrays, 2))
    assert all(vars_of(array) and vars_of(array) == vars_of(array) for array in arrays)


def test_asking_for_an_arrays_variables_does_not_keep_it_alive():
    array = np.zeros(4)
    variables, alive = vars_of(array), weakref.ref(array)
    del array
    assert alive() is None
    assert variables[0].ready


@pytest.mark.parametrize("fate", ["poisoned", "deleted", "owned by another engine"])
def test_a_new_array_at_a_dead_ones_address_starts_afresh(engine, open_engine, fate):
    other, addresses = open_engine(workers=1), []
    for _ in range(20):
        array = np.zeros(4)
        addresses.append(array.ctypes.data)
        assert [v.version for v in vars_of(array)] == [0]
        if fate == "poisoned":
            engine.push(fail, writes=[array], name="bad")
        elif fate == "deleted":
            engine.delete(array)
        else:
            engine, other = other, engine
            engine.push(nothing, writes=[array])
        del array
    assert len(set(addresses)) < 20
    assert reported_by(engine.waitall) == (["bad"] * 20 if fate == "poisoned" else [])


def test_threads_that_meet_a_buffer_together_agree_on_its_variables():
    buffers = [bytearray(32) for _ in range(300)]

    def look():
        return [(array, vars_of(array)) for array in map(np.frombuffer, buffers)]

    with switch_interval(1e-6):
        seen = [thread.result(TIMEOUT) for thread in [in_thread(look) for _ in range(4)]]
    assert all(len({found for _, found in each}) == 1 for each in zip(*seen, strict=True))


def test_poison_outlives_the_temporary_array_that_named_it(engine):
    buffer = bytearray(800)
    engine.push(fail, writes=[np.frombuffer(buffer)])
    settle(engine)
    engine.push(nothing, reads=[np.frombuffer(buffer)])
    assert raised_by(engine.waitall) is not None
    assert engine.stats()["skipped"] == 1


def test_a_new_array_never_inherits_a_dead_ones_variable_behind_busy_buffers(engine):
    buffers, old = [bytearray(64) for _ in range(20)], np.zeros(100)
    views, (old_var,) = [np.frombuffer(buffer) for buffer in buffers], vars_of(old)
    gate = Gate(engine, writes=views)
    del views, old
    assert old_var not in vars_of(np.zeros(100))
    gate.open()
