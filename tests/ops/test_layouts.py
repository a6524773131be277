"""However operands lie in memory, and wherever a loop is cut, the result is NumPy's."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tests.children import run_script
from tests.ops.operands import (
    ARRAY_FORMS,
    FORMS,
    LARGE_SHAPES,
    WRITABLE_FORMS,
    Held,
    for_examples,
    small_values,
)
from tests.ops.reference import assert_holds, check, nearly_equal, same_numbers
from weftline import ops
from weftline.jit import backend
from weftline.ops import loops

NATIVE_FORMS = [form for form in ARRAY_FORMS if form != "big-endian"]


def counting(*shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int), dtype=dtype).reshape(shape)


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_holding_an_array_is_read_as_numpy_reads_it(form):
    values = np.broadcast_to(counting(5, 1, 67), (5, 9, 67))
    held = Held(values if form == "broadcast" else counting(5, 9, 67), form)
    check(ops.subtract, np.subtract, held, Held(counting(9, 1)))
    check(ops.take, np.take, held, [3, -1, 3], axis=1)
    check(ops.reshape, np.reshape, held, (45, 67))
    check(ops.argmax, np.argmax, held, axis=1)


@pytest.mark.parametrize("form", WRITABLE_FORMS)
def test_each_way_of_holding_an_array_can_be_written(form):
    out = Held(np.zeros((5, 9, 67), "float32"), form)
    check(ops.subtract, np.subtract, Held(counting(5, 9, 67)), Held(counting(9, 1)), out=out)


def test_any_mix_of_layouts_and_broadcasts_agrees():
    @for_examples("mixed layouts", 200)
    def _(draw):
        shape = draw.shape()
        x, y = (
            draw.held(draw.shape_within(shape), "float32", small_values, NATIVE_FORMS) for _ in "xy"
        )
        forms = [form for form in NATIVE_FORMS if form in WRITABLE_FORMS]
        out = {"out": draw.held(shape, "float32", small_values, forms)} if draw.rarely(2) else {}
        check(ops.subtract, np.subtract, x, y, **out)


@pytest.mark.parametrize(
    ("name", "compare"), [("sum", nearly_equal), ("argmax", same_numbers), ("min", same_numbers)]
)
def test_a_reduction_agrees_over_any_axes_of_any_layout(name, compare):
    @for_examples(f"layouts of {name}", 80)
    def _(draw):
        x = draw.held(draw.shape(1), "float32", small_values, NATIVE_FORMS)
        axis = (draw.axis if name == "argmax" else draw.axes)(x.values.ndim)
        check(getattr(ops, name), getattr(np, name), x, axis=axis, compare=compare)


@pytest.mark.parametrize("shape", LARGE_SHAPES)
def test_every_element_of_a_loop_of_many_pieces_is_computed(shape):
    x = counting(*shape)
    for other in (Held(-x), Held(-x, "transposed"), Held(x[..., :1]), Held(x[:1], "reversed")):
        check(ops.subtract, np.subtract, Held(x), other)


def paces_on(features, monkeypatch):
    """A list of those chosen from now on, as if by a processor with these features."""
    chosen, choose = [], loops.pace_for
    target = backend.host()._replace(features=features)
    monkeypatch.setattr(loops, "backend", SimpleNamespace(host=lambda: target))
    monkeypatch.setattr(loops, "pace_for", lambda *args: chosen.append(choose(*args)) or chosen[-1])
    return chosen


@pytest.mark.parametrize(
    ("features", "rows", "pace"),
    [
        ("+avx512f,-sse4a", 11, "plain"),
        ("+avx512f,-sse4a", 1021, "prefetching"),
        ("+avx512f,+sse4a", 1022, "plain"),
        ("+avx512f,+sse4a", 4099, "uncached"),
        ("-avx512f,+sse4a", 4100, "plain"),
        ("", 4101, "plain"),
    ],
)
def test_the_kernel_for_a_large_array_depends_on_the_processor(features, rows, pace, monkeypatch):
    x = np.random.default_rng(0).random((rows, 1027), np.float32)
    given, column = ops.array(x), ops.array(x[:, :1])
    chosen = paces_on(features, monkeypatch)
    total = given + column
    assert chosen == [pace]
    assert_holds(total, x + x[:, :1])


@pytest.mark.parametrize("dtype", ["int8", "float64"])
def test_a_loop_that_prefetches_ends_where_its_rows_do(dtype, monkeypatch):
    chosen = paces_on("+avx512f,-sse4a", monkeypatch)
    x = np.random.default_rng(0).integers(50, size=(1031, 2077)).astype(dtype)
    check(ops.subtract, np.subtract, Held(x), Held(x[:1]))
    check(ops.less, np.less, Held(x.ravel()), Held(x.ravel()[::-1].copy()))
    wide = ops.array(x)
    wide[:, 3:-5] -= wide[:, :1]
    x[:, 3:-5] -= x[:, :1].copy()
    assert_holds(wide, x)
    assert chosen.count("prefetching") >= 3


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64"])
def test_a_large_transposed_input_is_turned_around_whatever_its_strides(dtype):
    values = np.random.default_rng(0).integers(100, size=(131, 259)).astype(dtype)
    for form in ("fortran", "records"):
        for key in (..., np.s_[:, ::-1], np.s_[::-1], np.s_[1:, ::3], np.s_[:5, :9]):
            check(lambda a, key: a[key].copy(), lambda a, key: a[key], Held(values, form), key)


@pytest.mark.parametrize("winner", [7.0, np.nan])
@pytest.mark.parametrize("shape", [(300_007,), (70_001, 3), (3, 70_001)])
def test_argmax_picks_the_first_of_a_tie_or_of_the_nans_at_any_border(shape, winner):
    axis, length = int(np.argmax(shape)), max(shape)
    borders = [2**bits + step for bits in range(3, 17) for step in (-1, 0)]
    for first in [0, *borders, length - 2]:
        x = np.zeros(shape, "float32")
        x.swapaxes(0, axis)[[first, first + 1, -1]] = winner
        check(ops.argmax, np.argmax, Held(x), axis=axis)
        check(ops.max, np.max, Held(x), axis=axis)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "winner"), [("float32", -7), ("float32", np.nan), ("float64", -np.inf), ("int8", -7)]
)
def test_an_extreme_is_found_at_any_place_in_rows_that_end_inside_a_vector(dtype, winner, step):
    for length in (7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 300):
        for is_winner in (np.eye(length, dtype=bool), np.tri(length, dtype=bool).T):
            x = np.where(is_winner, winner, 1).astype(dtype).repeat(step, axis=1)[:, ::step]
            assert_holds(ops.from_numpy(x).argmin(1), np.arange(length))
            assert_holds(ops.from_numpy(x).min(1), np.full(length, winner, dtype))


@pytest.mark.parametrize(("shape", "axis"), [((2**25,), None), ((2**23, 2), 0), ((2, 2**23), 1)])
def test_a_float32_sum_does_not_drift_on_long_input(shape, axis):
    x = ops.array(np.full(shape, 0.1, "float32"))
    np.testing.assert_allclose(x.sum(axis).asnumpy(), 0.1 * max(shape), rtol=1e-5)
    np.testing.assert_allclose(x.mean(axis).asnumpy(), 0.1, rtol=1e-5)


def test_a_variance_does_not_cancel_around_a_large_mean():
    check(ops.var, np.var, Held(counting(5001) % 2 + 10_000), compare=nearly_equal)


def test_an_index_is_exact_beyond_what_a_float32_holds():
    x = np.zeros(2**24 + 3, "int8")
    x[2**24 + 1] = 1
    check(ops.argmax, np.argmax, Held(x))


def test_an_output_with_gaps_leaves_them_as_they_were():
    expected = counting(131, 259)
    whole = ops.array(expected)
    for key in (np.s_[1:-1, 1:-1], np.s_[::2, ::-3], np.s_[:, 5], np.s_[7:7]):
        ops.negative(whole[key], out=whole[key])
        expected[key] *= -1
    assert_holds(whole, expected)


OVERLAPS = {
    "itself": lambda a: (a, a),
    "one ahead": lambda a: (a.reshape(-1)[:-1], a.reshape(-1)[1:]),
    "one behind": lambda a: (a.reshape(-1)[1:], a.reshape(-1)[:-1]),
    "rows ahead": lambda a: (a[:-1], a[1:]),
    "reversed": lambda a: (a[::-1, ::-1], a),
    "transposed": lambda a: (a.T, a),
    "its first row": lambda a: (a[0], a),
    "its first column": lambda a: (a[:, :1], a),
    "one element": lambda a: (a[3, 3, ...], a),
    "one shared element": lambda a: (a[0, :70], a[0, 69:139]),
    "interleaved": lambda a: (a[:, :-1:2], a[:, 1::2]),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("route", ["views", "numpy views", "exported"])
def test_an_output_may_overlap_an_input(overlap, route):
    expected, split = counting(151, 151), OVERLAPS[overlap]
    whole = expected.copy() if route == "numpy views" else ops.array(expected)
    source, target = split(whole)
    if route == "numpy views":
        source, target = ops.from_numpy(source), ops.from_numpy(target)
    elif route == "exported":
        source = ops.from_numpy(np.from_dlpack(source))
    their_source, their_target = split(expected)
    for _ in range(2):
        ops.add(source, target, out=target)
        np.add(their_source, their_target, out=their_target)
        target[...] = source
        their_target[...] = their_source.copy()
        ops.waitall()
    same_numbers(np.asarray(whole), expected)


@pytest.mark.parametrize(
    "compute",
    [
        lambda xp, a, **out: xp.cumsum(a[::-1], axis=0, **out),
        lambda xp, a, **out: xp.transpose(a, **out),
        lambda xp, a, **out: xp.take(a, [*range(66, -1, -1)], axis=0, **out),
        lambda xp, a, **out: xp.concatenate([a[30:], a[:30]], **out),
        lambda xp, a, **out: xp.stack([*a[::-1]], **out),
        lambda xp, a, **out: xp.matmul(a, a, **out),
        lambda xp, a, **out: xp.sum(xp.broadcast_to(a.T, (2, 67, 67)), axis=0, **out),
    ],
)
def test_the_output_of_any_other_operator_may_be_its_input(compute):
    values = counting(67, 67) % 13
    a = ops.array(values)
    compute(ops, a, out=a)
    assert_holds(a, compute(np, values))


def test_an_output_may_overlap_an_input_of_another_type():
    memory = counting(5000, dtype="int32")
    expected = memory.view("int8")[:5000].astype("int32")
    narrow, wide = ops.from_numpy(memory.view("int8")[:5000]), ops.from_numpy(memory)
    assert_holds(narrow.copyto(wide), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="it chooses an address")
def test_a_result_that_has_no_memory_yet_overlaps_nothing():
    """Not even memory at a low address, where some builds of Python have their heap."""
    run_script(
        """
        import ctypes, mmap, threading
        import numpy as np
        from weftline import engine, ops

        map_memory = ctypes.CDLL(None).mmap
        map_memory.restype, map_memory.argtypes = ctypes.c_void_p, [ctypes.c_long] * 6
        start = map_memory(2**20, 2**21, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        low = ops.from_numpy(np.frombuffer((ctypes.c_byte * 2**21).from_address(start), "int8"))
        one, opened = ops.array(np.int8(1)), threading.Event()
        engine.push(opened.wait, writes=[one])
        try:
            ops.add(ops.broadcast_to(one, low.shape) + 1, 1, out=low)
            low[ops.broadcast_to(one, low.shape) + 1] = 5
        finally:
            opened.set()
        assert low[:4].tolist() == [3, 3, 5, 3]
        """
    )


def test_an_array_may_have_64_axes():
    x = Held(counting(*[2] * 12, *[1] * 52), "transposed")
    check(ops.subtract, np.subtract, x, Held(x.values))
    check(ops.expand_dims, np.expand_dims, x, 0)


@pytest.mark.parametrize("shape", [(2**70,), (2**40, 2**40), (0, 2**70)])
def test_a_view_too_big_to_count_is_refused(shape):
    check(ops.broadcast_to, np.broadcast_to, Held(counting(1)), shape)
    check(ops.reshape, np.reshape, Held(counting(0)), shape)


@pytest.mark.thorough
def test_indices_and_counts_go_beyond_31_bits():
    run_script(
        """
        import numpy as np
        from weftline import ops

        size = 2**31 + 4099
        untouched = np.zeros(size, np.int8)
        untouched[-2] = 5
        x = ops.from_numpy(untouched)
        assert x.argmax().item() == size - 2
        assert ops.take(x, [size - 2, -2, 0]).tolist() == [5, 5, 0]
        assert x[size - 2 :: -(2**31)].copy().tolist() == [5, 0]
        x[ops.array([size - 1])] = 3
        assert (x[-3:] + 1).tolist() == [1, 6, 4]
        assert ops.broadcast_to(ops.array(np.int8(1)), (size,)).sum().item() == size
        y = x + 1
        assert y[-3:].tolist() == [1, 6, 4] and y[2**31 - 1 : 2**31 + 1].tolist() == [1, 1]
        """,
        timeout=100,
    )
