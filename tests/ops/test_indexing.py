"""`x[key]` and `x[key] = value` follow NumPy."""

import numpy as np
import pytest

from tests.engine.harness import Gate
from tests.ops.operands import ARRAY_FORMS, WRITABLE_FORMS, Held, for_examples, small_values
from tests.ops.reference import assert_holds, check, expected_of
from weftline import engine, ops

GRID = np.arange(24, dtype="float32").reshape(2, 3, 4)
INDEX_FORMS = ["own", "numpy", "list", "reversed"]


def get(array, key):
    return array[key]


def put(array, key, value):
    array[key] = value
    return array


def check_assignment(target, key, value):
    check(
        lambda *args, out: put(out, *args),
        lambda *args, out: put(out, *args),
        key,
        value,
        out=target,
    )


def draw_slice(draw, length):
    ends = [None, *range(-length - 2, length + 3)]
    start, stop = (draw.one_of(ends) if draw.rarely(2) else None for _ in range(2))
    return slice(start, stop, draw.one_of([None, 1, 2, -1, -2, 3]))


def draw_indices(draw, length, shape):
    def values(rng, shape, dtype):
        return np.asarray(rng.integers(-length, max(length, 1), shape))

    return draw.held(draw.shape_within(shape), "int64", values, INDEX_FORMS)


def draw_key(draw, shape, kinds):
    parts, left, picked = [], [*shape], draw.one_of([(3,), (2, 3), (1,), (), (4, 1)])
    while left and not draw.rarely(6):
        kind = draw.one_of(kinds)
        if kind == "new":
            parts.append(None)
        elif kind == "rest" and not any(part is ... for part in parts):
            parts.append(...)
            del left[: draw.integer(0, len(left))]
        elif kind == "integer":
            parts.append(draw.integer(-left[0], left.pop(0)))
        elif kind == "indices" and left[0]:
            parts.append(draw_indices(draw, left.pop(0), picked))
        elif kind == "mask":
            covered = tuple(left.pop(0) for _ in range(draw.integer(0, min(len(left), 2))))
            parts.append(draw.held(covered, "bool", small_values, INDEX_FORMS))
        else:
            parts.append(draw_slice(draw, left.pop(0)))
    if any(part is ... for part in parts):
        parts += [slice(None)] * len(left)
    return tuple(parts)


BASIC = ("slice", "integer", "slice", "new", "rest")
with_every_kind_of_key = pytest.mark.parametrize(
    "kinds",
    [BASIC, ("indices", "indices", *BASIC), ("mask", "mask", "indices", *BASIC)],
    ids=["basic", "arrays", "masks"],
)


@with_every_kind_of_key
def test_indexing_agrees_with_numpy(kinds):
    @for_examples(f"get {kinds}", 120)
    def _(draw):
        array = draw.held(draw.small_shape(), "float32", forms=ARRAY_FORMS)
        check(get, get, array, draw_key(draw, array.values.shape, kinds))


@with_every_kind_of_key
def test_assignment_agrees_with_numpy(kinds):
    @for_examples(f"put {kinds}", 100)
    def _(draw):
        array = draw.held(draw.small_shape(), "float32", forms=WRITABLE_FORMS)
        key = draw_key(draw, array.values.shape, kinds)
        picked = expected_of(get, array, key)
        shape = () if picked is None else draw.shape_within(picked.shape)
        value = draw.held(shape, "float32", forms=["own", "numpy", "list", "transposed"])
        check_assignment(array, key, 2.5 if draw.rarely() else value)


@pytest.mark.parametrize(
    "key",
    [
        *[(), ..., None, True, False, np.True_, np.int8(-1), np.array(1), [], [[]], range(2)],
        *[(True, 0), (0, ..., [1]), ([0], ..., 0, [1]), (slice(None), [0], ..., [1])],
        *[slice(None, None, 10**30), slice(-(10**30), 10**30), slice(np.int8(1), None)],
        *[np.array([1, 0], dtype) for dtype in ("uint8", "uint64", ">i4")],
        *[2, -3, 2**70, [2], [-3], 1.0, "a", [0.5], slice(0.5), slice(None, None, 0), {0}],
        *[(..., ...), (0, 0, 0, 0), ([0, 1], [0, 1, 2]), [True], [[0], [0, 1]], np.zeros(1)],
    ],
    ids=repr,
)
def test_an_unusual_key_is_taken_or_refused_as_numpy_does(key):
    check(get, get, Held(GRID), key)
    check_assignment(Held(GRID), key, -1.0)


@pytest.mark.parametrize("key", [np.s_[:2], [0, 1], Held(np.array([True, True, False]))], ids=repr)
@pytest.mark.parametrize(
    "value",
    [2.9, True, 127, 128, -129, 2**70, np.nan, 1e30, None, [1.5, 2], [1, 300], [1, 2, 3], []],
    ids=repr,
)
def test_an_assigned_value_is_cast_or_refused_as_numpy_does(key, value):
    check_assignment(Held(np.zeros(3, "int8")), key, value)


@pytest.mark.parametrize("key", [0, [0], Held(GRID > 3)], ids=["integer", "list", "mask"])
@pytest.mark.parametrize("form", ["read-only", "broadcast"])
def test_a_read_only_array_cannot_be_assigned_to(key, form):
    key = key.make() if isinstance(key, Held) else key
    with pytest.raises(ValueError, match="read-only"):
        Held(GRID, form).make()[key] = 1


def test_one_element_is_a_copy_so_two_can_be_swapped():
    x = ops.array([1, 2])
    x[0], x[1] = x[1], x[0]
    assert x.tolist() == [2, 1]


def test_a_basic_index_gives_a_view_and_an_array_of_indices_a_copy():
    x = ops.array(GRID)
    view, copied = x[1, ::-2], x[[1]]
    x += 1
    assert_holds(view, GRID[1, ::-2] + 1)
    assert_holds(copied, GRID[[1]])


@pytest.mark.parametrize("shape", [(100_003,), (40_001, 3), (5, 40_001)])
def test_the_last_of_several_assignments_to_an_element_stays(shape):
    values = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    indices = np.random.default_rng(0).integers(3, size=shape[0])
    with engine.tuner.force("parallel"):
        check_assignment(Held(values), Held(indices), Held(-values))
        check(get, get, Held(values), Held(indices))


def test_the_value_and_the_key_may_be_the_target_itself():
    values = np.random.default_rng(0).permutation(5000)
    x, expected = ops.array(values), values.copy()
    x[x] = x[::-1]
    expected[values] = values[::-1]
    assert_holds(x, expected)
    flags = ops.array(values % 3 == 0)
    flags[flags[::-1]] = False
    assert_holds(flags, (values % 3 == 0) & (values[::-1] % 3 != 0))


def test_an_update_through_a_key_is_applied_once():
    x, expected = ops.array(GRID), GRID.copy()
    for key in (0, np.s_[:, 1:], [1, 1], GRID > 20):
        x[key] += 2
        expected[key] += 2
    assert_holds(x, expected)


def test_a_key_and_a_value_are_copied_at_the_call():
    x, key, value = ops.array([0, 0, 0]), np.array([1]), np.array([5])
    gate = Gate(engine, writes=[x])
    x[key] = value
    picked = x[key]
    key[0], value[0] = 2, 9
    gate.open()
    assert (x.tolist(), picked.tolist()) == ([0, 5, 0], [5])


def test_only_a_mask_that_decides_a_shape_waits():
    x, indices = ops.array([1, 2, 3]), ops.array([2, 0])
    gate = Gate(engine, writes=[x, indices])
    x[x > 2] = 7
    x[indices] = x[indices] + x[1]
    gate.open()
    assert x.tolist() == [3, 2, 9]
