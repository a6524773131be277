"""What the optimiser removes, fuses and reuses, and that the results stay the same."""

import itertools

import numpy as np
import pytest

from tests.engine.harness import WORKER_COUNTS
from tests.ops.graphs import events_of, pushed_by
from tests.ops.operands import edge_values, nearly_constant, rare_edges, small_values
from tests.ops.reference import assert_holds, same_bits, same_numbers
from weftline import engine, ops


def kernels_of(function, *values):
    """The names that it pushes when compiled, having checked it against eager calls."""
    seen = []
    for call in (function, ops.compile(function)):
        arrays, results = [*map(ops.array, values)], []
        names = pushed_by(lambda: results.append(call(*arrays)))  # noqa: B023
        seen.append([each.asnumpy() for each in (*results, *arrays) if each is not None])
    for expected, got in zip(*seen, strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        same_bits(got, expected)
    return names


def grid(*shape):
    return small_values(np.random.default_rng(0), shape, "float32")


def test_a_node_that_nothing_needs_is_dropped_with_its_failure():
    def function(x):
        ops.take(x * 2, [99])
        return x + 1

    assert len(pushed_by(ops.compile(function), ops.ones(2))) == 1


def test_a_repeated_node_runs_once():
    assert kernels_of(lambda x: x.cumsum() + x.copy().cumsum(), grid(4)) == ["node_0", "node_3"]


def test_nodes_that_differ_in_the_sign_of_a_zero_are_not_repeats():
    assert len(kernels_of(lambda x: ops.stack([x * 0.0, x * -0.0, x * 0.0]), grid(4))) == 3


@pytest.mark.parametrize("read", [ops.cumsum, ops.copy, lambda x: x * 2])
def test_a_read_stays_on_its_side_of_a_write(read):
    def function(x):
        before = read(x)
        x[1:] = 7
        return before - read(x)

    assert kernels_of(function, grid(4))


def test_a_chain_is_one_kernel_named_after_its_nodes():
    assert kernels_of(lambda x, y: ops.relu(x * y + 1), grid(3, 4), grid(4)) == [
        "node_0+node_1+node_2"
    ]


def in_place(x):
    h = x * 2
    h += x
    return ops.relu(h, out=h)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (h := x + 1) * h - h,
        lambda x: (x + 1).T * 2,
        lambda x: (x + 1).reshape(2, 3, 4).transpose(1, 0, 2) * 2,
        lambda x: (x + 1).reshape(-1) * 2,
        lambda x: (x[0, :1] + 1) * x + ops.ones(6),
        lambda x: x.__setitem__(..., x * 2 + 1),
        in_place,
    ],
)
def test_fusion_passes_through_shared_values_views_and_assignments(function):
    assert len(kernels_of(function, grid(4, 6))) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (h := x + 1) * h.T,
        lambda x: (x + 1)[::-1] * 2,
        lambda x: (x + 1)[1:] * 2,
        lambda x: (x[0] + 1) * x,
    ],
)
def test_a_value_that_is_not_wanted_once_for_each_element_is_stored(function):
    assert len(kernels_of(function, grid(4, 4))) == 2


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::-1], lambda x: x[0]])
def test_a_fused_kernel_may_overwrite_what_it_reads_in_another_order(view):
    assert kernels_of(lambda x: x.__setitem__(..., view(x) * 2 + x), grid(40, 40))


def test_a_fused_kernel_rounds_and_wraps_as_its_nodes_would():
    def function(x, small):
        wrapped = (small * 3 + 100).astype("uint8")
        return (x * 0.1 + x).astype("float32") * x + wrapped + (x > 1)

    pairs = np.meshgrid(edge_values("float64"), edge_values("int8"))
    assert len(kernels_of(function, *pairs)) == 1


def test_bodies_with_a_slow_path_keep_their_bits_when_fused():
    values = np.concatenate([grid(1000), edge_values("float32")])
    assert len(kernels_of(lambda x: ops.sin(x * 3) % 0.3, values)) == 1


def test_a_chain_with_too_many_operands_is_cut():
    assert len(kernels_of(lambda *arrays: sum(arrays), *grid(30, 4))) == 2


def test_a_node_that_can_fail_keeps_its_own_name():
    function = ops.compile(lambda x: (x + 1) ** (x - 2) * 2)
    with pytest.raises(engine.OperatorError, match="'node_2' failed"):
        function(ops.array([1])).asnumpy()


def test_a_copy_between_devices_stays_in_its_lane():
    function = ops.compile(lambda x: (x + 1).to(engine.cpu(1)) * 2)
    places = [(each.device, each.lane) for each in events_of(function, ops.ones(2))]
    cpu, other = engine.cpu(0), engine.cpu(1)
    assert places == [(cpu, "compute"), (other, "copy"), (other, "compute")]


def test_a_kernel_writes_straight_into_the_array_that_it_is_assigned_to():
    assert kernels_of(lambda x, y: y.__setitem__(1, x.cumsum()), grid(4), grid(3, 4)) == ["node_0"]


def test_a_write_is_not_moved_ahead_of_a_read_of_its_target():
    def function(x, y):
        new, old = x.cumsum(), y.cumsum()
        y[...] = new
        return old

    assert len(kernels_of(function, grid(4), grid(4) + 1)) == 3


def test_an_elementwise_kernel_overwrites_a_spent_input_but_an_output_is_new():
    first, second, third, last = events_of(
        ops.compile(lambda x: (x.cumsum() * 2).cumsum() * 2), ops.ones(4)
    )
    assert first.writes == second.writes
    assert third.writes != last.writes


def test_an_input_that_has_another_reader_is_not_overwritten():
    assert len(kernels_of(lambda x: ((h := x.cumsum()) * 2).cumsum() + h, grid(4))) == 4


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2**18,), None), ((512, 512), 0), ((512, 512), 1), ((2**15, 8), 0), ((2**15, 8), 1)],
)
def test_a_fused_reduction_makes_no_array_of_full_size(shape, axis):
    device = engine.Device("test", workers=2)
    x, y = (ops.array(np.full(shape, n, "float32"), device=device) for n in (3, 1))
    result = ops.compile(lambda x, y: ((x - y) ** 2).sum(axis))(x, y)
    assert_holds(result, np.full(shape, 4).sum(axis))
    assert sum(ops.memory_stats(device).values()) < 2.25 * x.nbytes
    ops.empty_pool(device)


def check_reduction(name, values, axes, keepdims=False):
    """Its operand is computed, and has the same values."""
    function = ops.compile(lambda x: getattr(ops.maximum(x, x), name)(axes, keepdims=keepdims))
    got, expected = function(ops.array(values)), getattr(values, name)(axes, keepdims=keepdims)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    same_numbers(got.asnumpy(), expected)


@pytest.mark.parametrize(
    "shape", [(), (1,), (70_001,), (3, 5), (131, 2051), (9001, 3), (3, 67, 40), (200, 7, 5)]
)
def test_a_fused_sum_takes_any_axes(shape):
    for count in range(len(shape) + 1):
        for axes in itertools.combinations(range(len(shape)), count):
            check_reduction("sum", grid(*shape), axes, keepdims=count == 1)


@pytest.mark.parametrize("axes", [0, 1, 2, (0, 2), (1, 2)])
def test_a_fused_reduction_follows_transposes_and_broadcasts(axes):
    def function(x, y):
        return (x + y).transpose(2, 0, 1).sum(axes)

    x, y = grid(5, 70, 33), grid(70, 1)
    assert_holds(ops.compile(function)(ops.array(x), ops.array(y)), function(x, y))


@pytest.mark.parametrize(
    ("name", "dtype", "values"),
    [
        ("max", "float32", rare_edges),
        ("min", "int8", rare_edges),
        ("mean", "int8", small_values),
        ("sum", "bool", small_values),
        ("prod", "float32", nearly_constant),
        ("any", "float32", nearly_constant),
        ("all", "bool", nearly_constant),
    ],
)
def test_every_kind_of_reduction_is_fused(name, dtype, values):
    rng = np.random.default_rng(0)
    for axis in (None, 0, 1) * 3:
        check_reduction(name, values(rng, (70, 2100), dtype), axis)
    function = ops.compile(lambda x: getattr(ops.maximum(x, x), name)())
    assert {*pushed_by(function, ops.array(values(rng, (70, 2100), dtype)))} == {"node_0+node_1"}


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_fused_extreme_keeps_a_nan_wherever_it_is(axis):
    for place in (0, 2047, 2048, 70 * 2100 - 1):
        values = grid(70, 2100)
        values.flat[place] = np.nan
        check_reduction("max", values, axis)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_reduction_of_nothing_gives_its_identity(axis):
    for name in ("sum", "prod"):
        check_reduction(name, grid(0, 3), axis)
    assert_holds(ops.compile(lambda: ops.ones((0, 3)).sum(axis))(), np.ones((0, 3)).sum(axis))


def test_a_fused_sum_is_accurate_and_has_the_same_bits_on_any_threads(configure):
    values = np.random.default_rng(0).random((517, 1032), "float32")
    cases = [((517, 1032), None), ((517, 1032), 0), ((517, 1032), 1), ((-1, 3), 0)]

    def sums(x):
        return [(x * x).reshape(shape).sum(axis) for shape, axis in cases]

    def compute():
        x = ops.array(values)
        return [ops.compile(lambda x, at=at: sums(x)[at])(x).asnumpy() for at in range(len(cases))]

    expected = compute()
    for got, exact in zip(expected, sums(values.astype("float64")), strict=True):
        np.testing.assert_allclose(got, exact, 1e-6)
    for workers, choice in itertools.product(WORKER_COUNTS, ("serial", "parallel")):
        configure(workers=workers)
        with engine.tuner.force(choice):
            assert [x.tobytes() for x in compute()] == [x.tobytes() for x in expected]
