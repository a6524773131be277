"""Which tiles a view stands for, compared with looking at each of its bytes."""

import ctypes
import itertools
import math
import random
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tests.engine.harness import TIMEOUT, nothing
from weftline.engine import arrays, partition, vars_of

DTYPES = ["u1", "i2", "f4", "f8", "c16", "S3", "M8[s]"]


def addresses(view):
    """Of every byte, in an array with one axis more than the view."""
    found = np.full(view.shape, view.__array_interface__["data"][0])
    for indices, stride in zip(np.indices(view.shape), view.strides, strict=True):
        found = found + indices * stride
    return found[..., None] + np.arange(view.itemsize)


def bytes_of(view):
    return set(addresses(view).ravel().tolist())


def tiles_of(array, tile_shape):
    starts = [range(0, n, tile) for n, tile in zip(array.shape, tile_shape, strict=True)]
    for corner in itertools.product(*starts):
        yield array[(*(slice(a, a + b) for a, b in zip(corner, tile_shape, strict=True)), ...)]


def owners_in(array, tile_shape):
    """The Var of each byte. Each tile must have one, which no other has."""
    owners = {}
    for tile in tiles_of(array, tile_shape):
        (var,) = vars_of(tile)
        assert var not in owners.values()
        owners |= dict.fromkeys(bytes_of(tile), var)
    return owners


def random_buffer(rng):
    rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
    shape = [rng.randint(1, [90, 16, 8, 5][rank - 1]) for _ in range(rank)]
    return np.zeros(shape, rng.choice(DTYPES), rng.choice("CF"))


def random_tile_shape(rng, array):
    return [rng.randint(1, max(2, rng.choice([n // 2, n + 1]))) for n in array.shape]


def random_slice(rng, array):
    """Anything that basic indexing and transposing can give, except an empty array."""
    index = []
    for extent in array.shape:
        low, high = sorted([rng.randrange(extent), rng.randrange(extent)])
        step = rng.choice([1, 1, 1, 2, 3, 5])
        index += [None] * (rng.random() < 0.1)
        choices = [slice(low, high + 1, step), slice(high, low - 1 if low else None, -step)]
        index.append(rng.choice([*choices, *choices, slice(None), slice(None, None, -step), low]))
    view = array[(*index, ...)]
    return view.transpose(rng.sample(range(view.ndim), view.ndim))


def random_alias(rng, buffer):
    """Any strides and item size at all, within the buffer."""
    raw = buffer.ravel("K").view("u1")
    width = min(rng.choice([1, 2, 5, 8, 24]), len(raw))
    shape, strides, room = [], [], len(raw) - width
    for _ in range(rng.randint(0, 3)):
        stride = rng.choice([0, rng.randint(1, 40), *buffer.strides, sum(buffer.strides)])
        shape.append(rng.randint(1, min(room // stride + 1, 100) if stride else 3))
        strides.append(stride)
        room -= (shape[-1] - 1) * stride
    start = rng.randint(0, room)
    view = np.ndarray(shape, f"V{width}", raw, start, strides)
    return view[(*(slice(None, None, rng.choice([1, -1])) for _ in shape), ...)]


def written_by_push(engine, view, candidates):
    """The core has a lookup of its own, which only a push uses."""
    before = {var: var.version for var in candidates}
    engine.push(nothing, writes=[view])
    return {var for var, version in before.items() if var.version != version}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("is_view", [False, True])
def test_a_slice_stands_for_just_the_tiles_that_it_overlaps(naive, seed, is_view):
    rng = random.Random(seed)
    buffer = random_buffer(rng)
    array = random_slice(rng, buffer) if is_view else buffer
    tile_shape = random_tile_shape(rng, array)
    partition(array, tile_shape)
    owners = owners_in(array, tile_shape)
    every = {*owners.values(), *vars_of(buffer)}
    for _ in range(40):
        view = random_slice(rng, array)
        view = random_slice(rng, view) if rng.random() < 0.3 else view
        expected = {owners[byte] for byte in bytes_of(view)}
        assert written_by_push(naive, view, every) == expected
        assert sorted(map(id, vars_of(view))) == sorted(map(id, expected))


@pytest.mark.parametrize("seed", range(60))
def test_no_view_of_any_kind_misses_a_byte_as_partitions_pile_up(naive, seed):
    rng = random.Random(seed)
    buffer = random_buffer(rng)
    raw = buffer.ravel("K").view("u1")
    first = raw.__array_interface__["data"][0]
    for _ in range(3):
        array = rng.choice([buffer, *(random_slice(rng, buffer) for _ in range(3))])
        tile_shape = random_tile_shape(rng, array)
        partition(array, tile_shape)
        owners = owners_in(array, tile_shape)
        for at in range(0, len(raw), buffer.itemsize):
            (var,) = vars_of(raw[at : at + buffer.itemsize])
            item = range(first + at, first + at + buffer.itemsize)
            assert all(owners.setdefault(byte, var) is var for byte in item)
        every = {*owners.values(), *vars_of(buffer)}
        for make in [random_slice, random_alias] * 15:
            view = make(rng, buffer)
            expected = {owners[byte] for byte in bytes_of(view)}
            assert written_by_push(naive, view, every) >= expected
            assert written_by_push(naive, view, every) == set(vars_of(view))


@pytest.mark.parametrize("seed", range(40))
def test_a_slice_of_the_larger_buffer_gets_no_tile_that_it_misses(seed):
    rng = random.Random(seed)
    buffer = np.zeros((rng.randint(2, 20), rng.randint(2, 20)), order=rng.choice("CF"))
    array = random_slice(rng, buffer)
    tile_shape = random_tile_shape(rng, array)
    partition(array, tile_shape)
    owners = owners_in(array, tile_shape)
    for _ in range(40):
        view = random_slice(rng, buffer)
        expected = {owners.get(byte) for byte in bytes_of(view)}
        found = {var if var in owners.values() else None for var in vars_of(view)}
        assert expected <= found <= expected | {None}


ALIASES = {
    "flat": lambda a: a.ravel()[5:-3000],
    "flat with a step": lambda a: a.ravel()[3:9000:7],
    "other shape": lambda a: a.reshape(300, 50)[27:, 3:9],
    "blocks": lambda a: a.reshape(15, 10, 10, 10)[3::4, 2:5, 1::3],
    "bytes": lambda a: a.view("u1")[20:, 79:81],
    "wider items": lambda a: a[:, 9:11].view("c16"),
    "diagonal": np.diagonal,
    "antidiagonal": lambda a: np.diagonal(a[::-1], 3),
    "broadcast": lambda a: np.broadcast_to(a[17], (4, 100)),
    "windows": lambda a: sliding_window_view(a[5:30], (3, 4)),
    "skewed": lambda a: as_strided(a, (90, 4), (808, 8)),
    "memoryview": lambda a: np.asarray(memoryview(a)[30:41]),
    "frombuffer": lambda a: np.frombuffer(a, count=10, offset=800 * 31 + 40),
    "ctypes": lambda a: np.ctypeslib.as_array(np.ctypeslib.as_ctypes(a))[25],
    "dlpack": lambda a: np.from_dlpack(a[12:40, 60:]),
    "masked": lambda a: np.ma.masked_array(a)[3:25, 95],
}


@pytest.mark.parametrize("kind", ALIASES)
@pytest.mark.parametrize("is_seen_first", [False, True])
@pytest.mark.thorough
def test_an_alias_covers_its_tiles_and_not_the_whole_array(kind, is_seen_first):
    array = np.zeros((150, 100))
    alias = ALIASES[kind](array)
    if is_seen_first:
        vars_of(alias)
    partition(array, 10)
    owners = owners_in(array, (10, 10))
    assert {owners[byte] for byte in bytes_of(alias)} <= set(vars_of(alias))
    assert len(vars_of(alias)) < 150


@pytest.mark.parametrize(
    "halves",
    [
        np.s_[:6, 6:],
        np.s_[::2, 1::2],
        (np.s_[:, :6], np.s_[:, 6:]),
        (np.s_[:, ::2], np.s_[:, 1::2]),
    ],
    ids=["rows", "alternate rows", "columns", "alternate columns"],
)
def test_disjoint_views_of_one_buffer_each_keep_their_own_tiles(halves):
    buffer = np.zeros((200, 200))
    first, second = (buffer[half] for half in halves)
    partition(first, 50)
    before = vars_of(first)
    partition(second, 70)
    assert vars_of(first) == before
    owners = [set(owners_in(x, (n, n)).values()) for x, n in [(first, 50), (second, 70)]]
    assert owners == [set(vars_of(first)), set(vars_of(second))]
    assert owners[0].isdisjoint(owners[1])


def test_the_rest_of_the_buffer_is_one_variable():
    buffer = np.zeros((10, 10))
    partition(buffer[1:-1, 1:-1], 4)
    (rest,) = vars_of(buffer[0])
    assert vars_of(buffer[:, 0]) == vars_of(buffer[3:, -1]) == (rest,)
    assert vars_of(buffer[:3, :3]) == (*vars_of(buffer[1:3, 1:3]), rest)
    assert vars_of(buffer) == (*vars_of(buffer[1:-1, 1:-1]), rest)


def test_a_tile_can_be_partitioned_and_the_others_stay():
    array = np.zeros((8, 8))
    partition(array, 4)
    others = vars_of(array[4:])
    partition(array[:4, :4], 2)
    assert len(set(owners_in(array[:4, :4], (2, 2)).values())) == 4
    assert vars_of(array[4:]) == others
    partition(array, 4)
    assert len(set(owners_in(array, (4, 4)).values())) == len(vars_of(array)) == 4


def test_a_root_over_several_earlier_roots_is_partitioned_for_them_all():
    buffer = bytearray(96)
    windows = [np.frombuffer(buffer, count=4, offset=offset) for offset in (0, 32, 64)]
    partition(windows[0], 1)
    partition(windows[1], 2)
    vars_of(windows[2])
    across = np.frombuffer(buffer, count=6, offset=24)
    assert set(vars_of(across)) >= {*vars_of(windows[0][3:]), *vars_of(windows[1])}
    partition(across, 3)
    assert vars_of(windows[0][3:]) == vars_of(windows[1][:2]) == vars_of(across[:3])
    assert vars_of(windows[2][:1]) == vars_of(across[3:]) != vars_of(across[:3])
    assert len(vars_of(windows[0][:3])) == 3


def test_the_highest_rank_works(naive):
    array = np.zeros((2, 3, *[1] * 61, 2))
    partition(array, 1)
    assert written_by_push(naive, array[1, ::-2], vars_of(array)) == set(vars_of(array[1, ::2]))
    assert len(vars_of(array[1, ::2])) == 4


def test_an_empty_view_overlaps_no_tile(engine):
    array = np.zeros((4, 4))
    partition(array, 2)
    assert vars_of(array[2:2]) == ()
    engine.push(nothing, args=[array[:, 3:1]])
    engine.wait(array[2:2], timeout=TIMEOUT)
    engine.waitall(TIMEOUT)
    assert [var.version for var in vars_of(array)] == [0] * 4


def python_calls_in_pushing(engine, views):
    calls = []
    engine.push(nothing, writes=[views[0]])
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        for view in views[1:]:
            engine.push(nothing, writes=[view])
    finally:
        sys.setprofile(None)
    return calls.count("vars_of_array")


def test_the_core_finds_slices_at_first_sight_and_other_views_at_the_second(engine):
    rng, buffer = random.Random(0), np.zeros((12, 24))
    halves = buffer[::-1, :12], buffer[:, 12:].T
    for half in halves:
        partition(half, (5, 3))
    vars_of(buffer)
    engine.push(nothing, writes=[buffer])
    assert python_calls_in_pushing(engine, [random_slice(rng, x) for x in halves * 50]) == 0
    others = [buffer, buffer[3], buffer.ravel()[5:90], np.diagonal(buffer), buffer[::-2, None, 9:]]
    assert python_calls_in_pushing(engine, others) == 4
    assert python_calls_in_pushing(engine, others) == 0


def test_the_cache_of_other_views_is_bounded():
    array = np.zeros((100, 100))
    partition(array, 50)
    flat, sizes = array.ravel(), []
    for start in range(9000):
        vars_of(flat[start : start + 101])
        sizes.append(len(arrays.by_root[id(array)].cache))
    assert sizes[-1] < max(sizes) < 6000


def test_a_huge_array_is_never_walked():
    shape = (2**20, 2**20)
    untouched = (ctypes.c_char * math.prod(shape)).from_address(2**56)  # Nothing is mapped there.
    array = np.frombuffer(untouched, "u1").reshape(shape)
    partition(array, 2**16)
    views = [array[5], array[::-3, 2**19], np.diagonal(array), array.ravel()[: 2**36 + 1]]
    assert [len(vars_of(view)) for view in views] == [16, 16, 256, 32]
