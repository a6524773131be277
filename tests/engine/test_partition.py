"""What `partition` does to the order of work, to its arguments and to memory."""

import contextlib
import gc
import inspect
import random
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.allocations import traced_sizes
from tests.engine.harness import (
    TIMEOUT,
    Gate,
    Wrapper,
    at_every_size,
    fail,
    in_thread,
    nothing,
    reported_by,
    settle,
    switch_interval,
)
from tests.engine.machine_code import increment
from tests.engine.test_cutting_in import at_every_line, press_ctrl_c
from weftline.engine import EngineError, Var, partition, splitting, vars_of


def is_held(engine, view):
    try:
        engine.wait(view, timeout=0)
    except TimeoutError:
        return True
    return False


def assert_halves_are_independent(engine, array):
    half = len(array) // 2
    gate = Gate(engine, writes=[array[:half]])
    engine.push(nothing, writes=[array[half:]])
    engine.wait(array[half:], timeout=TIMEOUT)
    assert is_held(engine, array[:half])
    gate.open()
    engine.waitall(TIMEOUT)


@pytest.mark.parametrize("workers", [4], indirect=True)
def test_work_on_separate_tiles_runs_at_once(engine):
    array, together = np.zeros((6, 6)), threading.Barrier(4, timeout=TIMEOUT)

    def fill(tile, value):
        together.wait()
        tile[...] = value

    partition(array, (3, 3))
    for value, (i, j) in enumerate([(0, 0), (0, 3), (3, 0), (3, 3)]):
        engine.push(fill, args=(array[i : i + 3, j : j + 3], value))
    engine.wait(array, timeout=TIMEOUT)
    assert array[::3, ::3].tolist() == [[0, 1], [2, 3]]


def test_a_failure_poisons_its_own_tiles_alone(engine):
    array = np.zeros(6)
    partition(array, 2)
    engine.push(fail, writes=[array[:1]], name="bad")
    for start in (0, 2, 4):
        engine.push(increment, args=[array[start : start + 2]])
    assert reported_by(engine.wait, array[2:]) == []
    assert reported_by(engine.waitall) == ["bad"]
    assert array.tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("earlier", [None, 3], ids=["first", "again"])
@pytest.mark.parametrize("access", ["reads", "writes"])
def test_tiles_come_after_work_that_is_pending(engine, earlier, access):
    buffer = np.zeros(12)
    if earlier:
        partition(buffer, earlier)
    gate = Gate(engine, **{access: [buffer[3:9]]})
    partition(buffer[:8], 4)
    for view in (buffer[:4], buffer[4:8], buffer[8:]):
        engine.push(increment, args=[view])
        assert is_held(engine, view)
    assert not buffer.any()
    gate.open()
    engine.wait(buffer, timeout=TIMEOUT)
    assert buffer.tolist() == [1] * 12


def test_tiles_inherit_poison(engine):
    array = np.zeros(4)
    engine.push(fail, writes=[array], name="bad")
    settle(engine)
    partition(array, 2)
    engine.push(increment, args=[array[2:]])
    assert reported_by(engine.waitall) == ["bad"]
    assert not array.any()


def test_variables_that_were_saved_stand_for_every_later_tile(engine):
    array = np.zeros(12)
    saved = [vars_of(array)]
    for tile in (6, 4):
        partition(array, tile)
        saved.append(vars_of(array[-1:]))
    Gate(engine, writes=[array[-1:]])
    assert [is_held(engine, var) for (var,) in saved] == [True] * 3
    assert not is_held(engine, array[:8])


def test_a_kernel_that_was_bound_earlier_uses_just_its_tiles(engine):
    array = np.zeros(8)
    left, right = increment.bind(array[:4]), increment.bind(array[4:])
    engine.push(left)
    engine.push(right)
    partition(array, 4)
    gate = Gate(engine, writes=[array[:4]])
    engine.push(left)
    engine.push(right)
    engine.wait(array[4:], timeout=TIMEOUT)
    assert array[::4].tolist() == [1, 2]
    gate.open()


def test_a_captured_graph_keeps_its_order_with_later_tiles(engine):
    array = np.zeros(8)
    with engine.capture() as graph:
        engine.push(increment, args=[array])
    graph.replay()
    engine.waitall(TIMEOUT)
    partition(array, 4)
    gate = Gate(engine, reads=[array[4:]])
    graph.replay()
    assert is_held(engine, array[:4]) and array[0] == 1
    gate.open()
    engine.wait(array[:4], timeout=TIMEOUT)
    assert array.tolist() == [2] * 8


@pytest.mark.parametrize("mode", ["threaded", "naive"])
def test_an_operator_may_partition_the_array_that_it_holds(open_engine, mode):
    engine, array = open_engine(mode=mode, workers=1), np.zeros(8)

    def partition_and_push(whole):
        partition(whole, 4)
        engine.push(increment, args=[whole[4:]])
        whole[...] = 5

    engine.push(partition_and_push, args=[array])
    engine.waitall(TIMEOUT)
    assert array[::4].tolist() == [5, 6]


def test_a_deleted_array_cannot_be_partitioned(engine):
    array = np.zeros(4)
    engine.delete(array)
    with pytest.raises(EngineError, match="was deleted"):
        partition(array, 2)
    assert len(vars_of(array)) == 1


def test_a_pending_write_outlives_the_partitioned_array_that_named_it(engine):
    buffer = bytearray(64)
    array = np.frombuffer(buffer)
    partition(array, 2)
    Gate(engine, writes=[array[6:]])
    del array
    assert is_held(engine, np.frombuffer(buffer))


def scramble(view, salt):
    view[...] = view * 31 + salt


@at_every_size
def test_random_programs_that_keep_partitioning_give_the_serial_result(engine, workers):
    rng, array, model = random.Random(workers), *np.zeros((2, 12, 12), np.uint32)

    def random_index():
        return tuple(slice(at := rng.randrange(12), rng.randint(at + 1, 12)) for _ in "ij")

    gates = []
    for salt in range(600):
        index, choice = random_index(), rng.random()
        if choice < 0.1:
            partition(rng.choice([array, array[index]]), (rng.randint(1, 6), rng.randint(1, 6)))
        elif choice < 0.15:
            gates.append(Gate(engine, writes=[array[index]]))
        else:
            engine.push(scramble, args=(array[index], salt), priority=salt)
            scramble(model[index], salt)
    for gate in gates:
        gate.open()
    engine.waitall(TIMEOUT)
    np.testing.assert_array_equal(array, model)


def test_threads_that_partition_and_push_together_never_overlap(engine):
    array, together = np.zeros(24), threading.Barrier(4, timeout=TIMEOUT)

    def add_one(view):
        before = view.copy()
        threading.Event().wait(0)  # Offers the GIL to an operator that should not be running.
        view[...] = before + 1

    def work(tile):
        together.wait()
        for turn in range(30):
            partition(array, tile + turn % 2)
            for start in range(0, 24, 4):
                engine.push(add_one, args=[array[start : start + 4]])
        together.wait()
        partition(array, 12)

    with switch_interval(1e-6):
        for thread in [in_thread(work, tile) for tile in (2, 3, 5, 7)]:
            thread.result(TIMEOUT)
    engine.waitall(TIMEOUT)
    assert array.tolist() == [120] * 24
    assert_halves_are_independent(engine, array)


@pytest.mark.parametrize("rival_goes", ["before", "after"])
def test_a_partition_that_loses_a_race_leaves_both_views_tiled(engine, monkeypatch, rival_goes):
    buffer, split = np.zeros(16), splitting.split

    def split_with_a_rival(old, parts):
        monkeypatch.setattr(splitting, "split", split)
        steps = [lambda: split(old, parts), in_another_thread]
        for step in steps if rival_goes == "after" else steps[::-1]:
            step()

    def in_another_thread():
        in_thread(partition, buffer[8:], 4).result(TIMEOUT)

    gate = Gate(engine, writes=[buffer])
    monkeypatch.setattr(splitting, "split", split_with_a_rival)
    partition(buffer[:8], 4)
    assert all(is_held(engine, buffer[start : start + 4]) for start in range(0, 16, 4))
    gate.open()
    for view in (buffer[:8], buffer[8:], buffer):
        assert_halves_are_independent(engine, view)


def press_ctrl_c_where_python_would():
    """Python looks for no signal at `try`, or on the way to a `with`'s exit or a flag's reset."""
    line = inspect.getframeinfo(inspect.currentframe().f_back.f_back).code_context[0].strip()
    resets = ("_is_editing_spans = False", "_requests.is_serving = False")
    if not line.startswith(("try:", "with ", *resets)):
        press_ctrl_c()


@pytest.mark.parametrize("cuts_in_with", ["ctrl-c", "push", "partition"])
def test_a_partition_that_is_cut_into_keeps_the_order(engine, cuts_in_with):
    kept = []  # So that no later step has dead arrays to clear.
    actions = {
        "ctrl-c": press_ctrl_c_where_python_would,
        "push": lambda: engine.push(increment, args=[kept[-1][2:]]),
        "partition": lambda: partition(kept[-1][1:], 3),
    }
    for cut in at_every_line(actions[cuts_in_with]):
        kept.append(array := np.zeros(4))
        gate = Gate(engine, writes=[array])
        with contextlib.suppress(KeyboardInterrupt), cut:
            partition(array, 2)
        assert is_held(engine, array[:1]) and is_held(engine, array[3:])
        assert not array.any()
        gate.open()
        partition(array, 1)
        assert_halves_are_independent(engine, array)
    in_thread(partition, array, 2).result(TIMEOUT)  # No lock was left held.


def test_a_partition_from_inside_another_takes_effect_by_its_end():
    kept = []
    for cut in at_every_line(lambda: partition(kept[-1][4:], 1)):
        kept.append(array := np.zeros(8))
        with cut:
            partition(array[:4], 2)
        assert (len(vars_of(array[:4])), len(vars_of(array[4:]))) == (2, 4 if cut.happened else 1)


def test_the_same_tiles_again_change_nothing():
    array = np.zeros((6, 8))
    partition(array, (3, 8))
    before = vars_of(array)
    for same, tile_shape in [(array, (3, 8)), (array[...], [3, 99]), (array.T[::-1], (8, 3))]:
        partition(same, tile_shape)
        assert vars_of(array) == before
    partition(array, (2, 8))
    assert set(vars_of(array)).isdisjoint(before)


def test_variables_are_named_for_their_slices():
    buffer = np.zeros((6, 5))
    partition(buffer[1:], (3, 4))
    assert [var.name for var in vars_of(buffer)] == [
        "tile [0:3, 0:4] of array of shape (5, 5)",
        "tile [0:3, 4:5] of array of shape (5, 5)",
        "tile [3:5, 0:4] of array of shape (5, 5)",
        "tile [3:5, 4:5] of array of shape (5, 5)",
        "the rest of array of shape (6, 5)",
    ]


@pytest.mark.parametrize(
    ("shape", "tile_shape", "tiles"),
    [
        (10, 3, 4),
        ((4, 6), np.int8(2), 6),
        ((4, 6), np.array([4, 1]), 6),
        ((4, 6), iter([2, 10**30]), 2),
        ((), (), 1),
        ((), 5, 1),
        ((0, 3), 1, 1),
    ],
)
def test_tile_shapes_that_are_accepted(shape, tile_shape, tiles):
    array = np.zeros(shape)
    partition(array, tile_shape)
    assert len(vars_of(array)) == tiles


def test_a_mapped_file_and_a_wrapper_can_be_partitioned(engine, tmp_path):
    class Plain:
        def __engine_array__(self):
            return array

    array, mapped = np.zeros(8), np.memmap(tmp_path / "data", np.float64, "w+", shape=8)
    partition(Plain(), 4)
    partition(mapped, 4)
    assert_halves_are_independent(engine, array)
    assert_halves_are_independent(engine, mapped)


@pytest.mark.parametrize(
    ("array", "tile_shape", "error", "message"),
    [
        ([1, 2], 1, TypeError, "expected a NumPy array to partition, got list"),
        (Var(), 1, TypeError, "got Var"),
        (Wrapper(np.zeros(2), Var()), 1, TypeError, "its __engine_var__ decides"),
        (np.zeros(4), 2.0, TypeError, "integer or a sequence of integers, got 2.0"),
        (np.zeros(4), None, TypeError, "got None"),
        (np.zeros(4), True, TypeError, "got True"),
        (np.zeros(4), "2", TypeError, "got '2'"),
        (np.zeros((4, 4)), (2, None), TypeError, r"got \(2, None\)"),
        (np.zeros(4), 0, ValueError, "1 or more, got 0"),
        (np.zeros((4, 4)), (2, -1), ValueError, "1 or more"),
        (np.zeros((4, 4)), (2,), ValueError, r"each axis of shape \(4, 4\), got \(2,\)"),
        (np.zeros(4), (2, 2), ValueError, "each axis"),
        (np.zeros((2000, 2000), "u1"), 1, ValueError, "4,000,000 tiles"),
        (np.broadcast_to(np.zeros(4), (3, 4)), 2, ValueError, "axes overlap in memory"),
        (sliding_window_view(np.zeros(8), 3), 2, ValueError, "axes overlap in memory"),
    ],
)
def test_bad_arguments_are_refused(array, tile_shape, error, message):
    with pytest.raises(error, match=message):
        partition(array, tile_shape)
    if isinstance(array, np.ndarray):
        assert len(vars_of(array)) == 1


def test_tiles_go_with_their_array(engine):
    array = np.zeros((8, 8))
    partition(array, 2)
    for view in (array, array[:3], array.ravel()[3:30], array.ravel()[3:30]):
        engine.push(nothing, writes=[view])
    engine.waitall(TIMEOUT)
    alive = [weakref.ref(each) for each in (array, *vars_of(array))]
    del array, view
    assert [each() for each in alive] == [None] * 17


def test_a_new_array_at_a_partitioned_ones_address_has_no_tiles():
    addresses = []
    for _ in range(20):
        array = np.zeros(8)
        addresses.append(array.ctypes.data)
        assert len(vars_of(array)) == 1
        partition(array, 2)
        del array
    assert len(set(addresses)) < 20


@pytest.mark.parametrize("kind", ["one array", "new arrays", "new buffers"])
def test_partitioning_over_and_over_leaves_memory_flat(engine, kind):
    array = np.zeros(64)
    make = {"one array": lambda: array, "new arrays": array.copy}.get(
        kind, lambda: np.frombuffer(bytearray(512))
    )

    def memory_after(turns):
        for turn in range(turns):
            partition(made := make(), 2 + turn % 2)
            engine.push(nothing, writes=[made[:9]])
            engine.waitall(TIMEOUT)
        gc.collect()
        return sum(traced_sizes())

    tracemalloc.start()
    try:
        before = memory_after(20)
        assert memory_after(200) - before < 50_000  # One turn's tiles take over 5,000 bytes.
    finally:
        tracemalloc.stop()
