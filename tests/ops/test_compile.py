"""A compiled function does what the function does, on every call."""

import collections
import inspect

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, in_thread, raised_by, reported_by
from tests.ops.graphs import assert_linear, pushed_by
from tests.ops.reference import assert_holds, same_bits
from weftline import engine, ops
from weftline.ops import autograd

Pair = collections.namedtuple("Pair", "first second")


def counting(function):
    """The compiled function, and a list that grows each time that the function itself runs."""
    runs = []
    return ops.compile(lambda *args: runs.append(None) or function(*args)), runs


def leaf(values, request="write"):
    array = ops.array(values, "float32")
    array.attach_grad(request)
    return array


def test_it_is_traced_once_for_each_signature():
    double, runs = counting(lambda x, *others: x * 2)
    x = ops.array([[1.0, 2.0], [3.0, 4.0]])
    calls = [(x,), (x.T,), (x[0],), (x.astype("int64"),), (x.to(engine.cpu(1)),)]
    calls += [(x, 1), (x, 1.0), (x, True), (x, "a"), (x, float("nan")), (x, [x]), (x, (x,))]
    for args in calls * 2:
        result = double(*args)
        assert_holds(result, args[0].asnumpy() * 2)
        assert (result.dtype, result.device) == (args[0].dtype, args[0].device)
    assert_holds(double(x + 1), [[4, 6], [8, 10]])
    assert len(runs) == len(calls)


@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
def test_the_two_zeros_are_different_arguments_and_nan_is_one(kind):
    scale, runs = counting(lambda x, factor: x * factor)
    for factor in ["0.0", "-0.0", "nan", "0.1"] * 2:
        x = ops.ones(2, kind)
        same_bits(scale(x, kind(factor)).asnumpy(), np.full(2, kind(factor)))
    assert len(runs) == 4


def test_old_signatures_are_forgotten():
    function, runs = counting(lambda number: number)
    assert [function(n) for n in (*range(100), 0)] == [*range(100), 0]
    assert len(runs) == 101


@pytest.mark.parametrize("mapping", [dict, collections.OrderedDict])
def test_arrays_may_be_nested_in_arguments_and_results(mapping):
    @ops.compile
    def function(pair, *, named):
        return mapping(sum=[pair.first + named["x"]], rest=Pair(pair.second[0] * 2, "text"))

    for n in (1.0, 2.0):
        x = ops.full(2, n)
        result = function(Pair(x, [x + 1]), named=mapping(x=x))
        assert type(result) is mapping
        assert_holds(result["sum"][0], [2 * n] * 2)
        assert_holds(result["rest"].first, [2 * n + 2] * 2)
        assert result["rest"].second == "text"


def test_it_keeps_the_functions_name_and_serves_as_a_method():
    class Layer:
        weight = ops.array([2.0, 3.0])

        @ops.compile
        def apply(self, x):
            """Scales."""
            return x * self.weight

    assert (Layer.apply.__name__, Layer.apply.__doc__) == ("apply", "Scales.")
    assert_holds(Layer().apply(ops.ones(2)), [2, 3])


def test_what_cannot_be_a_function_or_a_signature_is_refused():
    with pytest.raises(TypeError, match="takes a function"):
        ops.compile(3)
    with pytest.raises(TypeError, match="must be hashable"):
        ops.compile(lambda options: None)({1, 2})


def test_a_numpy_argument_is_copied_at_each_call_and_is_read_only():
    given, increment = np.ones(2, "float32"), ops.compile(lambda x: x + 1)
    first = increment(given)
    given[:] = 5
    assert_holds(increment(given), [6, 6])
    assert_holds(first, [2, 2])
    assert_holds(ops.compile(lambda: increment(given))(), [6, 6])
    with pytest.raises(ValueError, match="read-only"):
        ops.compile(lambda x: x.__iadd__(1))(given)


def test_a_captured_array_is_read_and_written_on_each_call():
    total, step = ops.zeros(4), ops.ones(2)
    accumulate = ops.compile(lambda: total[2:].__iadd__(step) * 2)
    assert_holds(accumulate(), [2, 2])
    step[:] = 5
    assert_holds(accumulate(), [12, 12])
    assert_holds(total, [0, 0, 6, 6])


def test_each_result_has_memory_of_its_own():
    function = ops.compile(lambda x: (x + 1, x + 1, x.copy(), ops.array([1.0, 1.0]), ops.ones(2)))
    x = ops.ones(2)
    results = [x, *function(x), *function(x)]
    expected = [each.asnumpy() + 1 for each in results]
    for each in results:
        each += 1
    for each, values in zip(results, expected, strict=True):
        assert_holds(each, values)


def test_an_argument_or_a_view_of_it_is_returned_as_such():
    x = ops.zeros(3)
    same, tail = ops.compile(lambda x: (x, x[1:]))(x)
    tail[:] = 1
    assert same is x
    assert_holds(x, [0, 1, 1])


@pytest.mark.parametrize("share", [lambda x: x, lambda x: x[:], ops.from_dlpack])
def test_a_write_is_seen_through_another_name_for_the_array(share):
    x = ops.ones(2)

    @ops.compile
    def function(changed, other=None):
        other = x if other is None else other
        before = other * 2
        changed += 1
        return before + other * 2

    assert_holds(function(ops.ones(2), ops.ones(2)), [4, 4])
    assert_holds(function(share(x), x), [6, 6])
    assert_holds(function(share(x)), [10, 10])


def test_each_call_draws_what_the_function_would():
    def draw():
        ops.random.uniform(shape=3)
        return ops.random.uniform(shape=3) - ops.random.uniform(shape=3)

    seen = []
    for function in (draw, ops.compile(draw)):
        ops.random.seed(1)
        seen.append([function().tolist() for _ in range(2)])
    assert seen[0] == seen[1]
    assert seen[1][0] != seen[1][1]


def test_a_call_returns_at_once_and_its_branches_are_independent():
    x, y = ops.ones(2), ops.ones(2)
    function = ops.compile(lambda x, y: ((x + 1).cumsum() * 2, (y + 1).cumsum() * 2))
    gate = Gate(engine, writes=[x])
    held, free = function(x, y)
    engine.wait(free, timeout=TIMEOUT)
    assert not engine.vars_of(held)[0].ready
    gate.open()
    assert_holds(held, [4, 8])


def test_threads_share_a_function():
    function = ops.compile(lambda x: (x + 1).cumsum() * 2)

    def compute(n):
        return [function(ops.full(2, float(n))).tolist() for _ in range(20)]

    for n, future in enumerate([in_thread(compute, n) for n in range(4)]):
        assert future.result(TIMEOUT) == [[2 * n + 2, 4 * n + 4]] * 20


def test_a_call_can_be_captured_and_replayed():
    function, x = ops.compile(lambda x: (x + 1).cumsum() * 2), ops.ones(2)
    with engine.capture() as graph:
        result = function(x)
    for n in (2, 3):
        x[:] = n
        graph.replay()
        assert_holds(result, [2 * n + 2, 4 * n + 4])


@pytest.mark.parametrize(
    "read",
    [
        *(bool, float, str, np.asarray, ops.NDArray.asnumpy, ops.NDArray.wait_to_read),
        lambda x: x[x > 0],
        lambda x: engine.push(print, reads=[x]),
    ],
)
def test_values_cannot_be_read_in_a_trace(read):
    x = ops.ones(1)
    for function in (lambda x: read(x + 1), lambda _: read(x)):
        with pytest.raises(engine.EngineError, match="while a graph is being traced"):
            ops.compile(function)(x)
    assert_holds(x + 1, [2])


@pytest.mark.parametrize(
    "use",
    [
        ops.NDArray.asnumpy,
        lambda x: x + 1,
        lambda x: ops.compile(lambda y: y + 1)(x),
        lambda x: ops.compile(lambda: x + 1)(),
    ],
)
def test_a_stand_in_is_of_no_use_afterwards(use):
    leaked = []
    ops.compile(lambda x: leaked.append(x + 1))(ops.ones(2))
    with pytest.raises(engine.EngineError, match="has no values"):
        use(leaked[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.update(w=state["w"] - 1),
        lambda state: state.update(steps=state["steps"] + 1),
        lambda state: state["layers"].append(state["w"]),
        lambda state: state["layers"].reverse(),
        lambda state: state.pop("w"),
    ],
)
def test_a_change_to_a_container_is_refused_since_the_caller_would_not_see_it(change):
    state = {"w": ops.ones(2), "steps": 0, "layers": [ops.ones(2), ops.ones(2)]}
    with pytest.raises(engine.EngineError, match="changed a list or dict"):
        ops.compile(change)(state)


def test_an_array_in_a_container_may_be_updated_in_place():
    @ops.compile
    def step(state):
        state["w"] -= state["rate"]

    state = {"w": ops.ones(2), "rate": 0.5}
    step(state)
    step(state)
    assert_holds(state["w"], [0, 0])


def test_a_trace_that_raises_has_changed_nothing():
    x = ops.ones(2)
    with pytest.raises(ValueError, match="broadcast"):
        ops.compile(lambda x: x.__iadd__(1) + ops.ones(3))(x)
    assert_holds(x, [1, 1])


def test_a_failure_names_its_node_and_both_lines():
    @ops.compile
    def function(x, indices):
        return ops.take(x + 1, indices) * 2, x * 2

    line = inspect.currentframe().f_lineno
    failed, fine = function(ops.ones(2), ops.array([2]))
    error = raised_by(engine.waitall)
    made, _, pushed = str(error).partition("Made at:")[2].partition("Pushed at:")
    assert (error.name, type(error.__cause__)) == ("node_1", IndexError)
    assert f"test_compile.py:{line - 2} " in made
    assert f"test_compile.py:{line + 1} " in pushed
    assert_holds(fine, [2, 2])
    assert raised_by(engine.wait, failed) is not None
    assert_holds(function(ops.ones(2), ops.array([1]))[0], [4])


def test_a_result_that_was_never_computed_cannot_be_read():
    function = ops.compile(lambda x, indices: (x + 1).cumsum() + ops.take(x, indices))
    result = function(ops.ones(2), ops.array([0, 2]))
    assert len(reported_by(engine.waitall)) == 1
    for _ in range(2):
        with pytest.raises(engine.OperatorError):
            result.asnumpy()


def test_gradients_reach_arguments_captured_arrays_and_earlier_calls():
    x, w = leaf([1, 2]), leaf([3, 4], "add")
    function = ops.compile(lambda h: h * h * w)
    for calls in (1, 2):
        with autograd.record():
            y = function(x * 2) * 2
        y.backward()
        assert_holds(x.grad, [48, 128])
        assert_holds(w.grad, [8 * calls, 32 * calls])


def test_backward_nodes_are_named_after_their_forward_ones():
    x = leaf([1, 2])
    with autograd.record():
        y = ops.compile(lambda x: x.cumsum() * 2)(x)
    assert {"node_1_backward", "node_0_backward"} <= {*pushed_by(y.backward)}


def test_a_captured_array_may_be_given_a_gradient_later_and_again():
    w = ops.ones(2)
    function = ops.compile(lambda: w * 2)
    with autograd.record():
        function()
    for _ in range(2):
        w.attach_grad()
        with autograd.record():
            y = function()
        y.backward()
        assert_holds(w.grad, [2, 2])


@pytest.mark.parametrize(
    "steep", [ops.sqrt, lambda x: ops.sqrt(x)[::-1], lambda x: ops.sqrt(x).take([0, 0])]
)
def test_an_output_that_is_not_differentiated_adds_nothing_though_its_slope_is_infinite(steep):
    x, function = leaf([0, 4]), ops.compile(lambda x: (x * 2, steep(x)))
    with autograd.record():
        doubled, other = function(x)
    doubled.backward()
    assert_holds(x.grad, [2, 2])
    autograd.backward([doubled, other])
    assert x.grad[0].item() == np.inf


def test_backward_refuses_if_what_it_needs_has_changed():
    x, w = leaf([1, 2]), ops.ones(2)
    function = ops.compile(lambda x: x * w)
    for changed in (x, w):
        with autograd.record():
            y = function(x)
        changed += 1
        with pytest.raises(engine.EngineError, match="changed in place"):
            y.backward()


def test_an_argument_that_it_updates_may_be_updated_again_before_backward():
    @ops.compile
    def layer(x, count):
        with autograd.pause():
            count += 1
        return x * 2

    x, count = leaf([1, 2]), ops.zeros(2)
    with autograd.record():
        y = layer(layer(x, count), count)
    y.backward()
    assert_holds(x.grad, [4, 4])
    assert_holds(count, [2, 2])


def test_a_recorded_write_to_an_argument_is_refused():
    x = leaf([1, 2])
    with autograd.record(), pytest.raises(engine.EngineError, match="cannot record a write"):
        ops.compile(lambda h: h.__iadd__(x))(ops.ones(2))


def test_a_whole_training_step_is_one_graph():
    def step(w):
        with autograd.record():
            loss = (w * w).sum()
        loss.backward()
        w -= 0.25 * w.grad
        return loss

    (compiled, runs), w = counting(step), leaf([4, 8])
    assert [compiled(w).item() for _ in range(3)] == [80, 20, 5]
    assert_holds(w.grad, [2, 4])
    assert len(runs) == 1


def chain(size):
    def function(x):
        for _ in range(size):
            x = x + 1
        return x

    return ops.compile(function)(ops.zeros(2))


def many_readers(size):
    return ops.compile(lambda x: ops.stack([x + n for n in range(size)]))(ops.zeros(2))


def many_arguments_and_results(size):
    arrays = [leaf([1, 2]) for _ in range(size)]
    with autograd.record():
        autograd.backward(ops.compile(lambda arrays: [x * 2 for x in arrays])(arrays))


def many_writes(size):
    ops.compile(lambda x: [x[n].__iadd__(1) for n in range(size)])(ops.zeros((size, 2)))


@pytest.mark.parametrize("build", [chain, many_readers, many_arguments_and_results, many_writes])
@pytest.mark.thorough
def test_building_takes_linear_time(build):
    assert_linear(build)


def test_ten_thousand_nodes_need_no_recursion():
    assert_holds(chain(10_000), [10_000] * 2)


def recorded_call(function, *args):
    with autograd.record():
        return function(*args)


def with_gradient(values):
    x = ops.array(values)
    x.attach_grad()
    return x


def test_an_output_that_backward_does_not_reach_leaves_its_gradients_alone():
    a, b = with_gradient([1.0, 2.0]), with_gradient([3.0, 4.0])
    with autograd.record():
        p, q = ops.compile(lambda a, b: (a * a, b * b))(a, b + 0)
    p.backward()
    q.backward()
    p.backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([2, 4], [6, 8])


def test_backward_inside_cannot_reach_a_history_from_outside():
    w = with_gradient([1.0, 2.0])
    h = recorded_call(ops.square, w)
    with pytest.raises(engine.EngineError, match="recorded outside"):
        ops.compile(lambda: h.backward())()


def test_a_returned_view_of_a_parameter_does_not_become_a_constant():
    w = with_gradient([1.0, 2.0])
    view = recorded_call(ops.compile(lambda x: x[::-1]), w)
    view.backward()
    w -= 1
    with pytest.raises(engine.EngineError, match="changed in place"):
        recorded_call(ops.multiply, view, w).backward()
