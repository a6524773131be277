"""A graph of tiny kernels runs as one operator, and gives what its kernels would."""

import numpy as np
import pytest

from tests.engine.harness import fail, raised_by
from tests.ops.graphs import pushed_by
from tests.ops.reference import assert_holds
from weftline import engine, ops
from weftline.ops import autograd, sym


def layers(x, w, count=5):
    """Two kernels for each, neither of which fuses with the other."""
    for _ in range(count):
        x = (x @ w) * 0.5 - 1
    return x


def square(side=4):
    return ops.array(np.arange(side * side).reshape(side, side) % 3, "float64")


def test_it_pushes_one_operator_that_gives_the_same():
    x, w, compiled = square(), square().T, ops.compile(layers)
    assert pushed_by(compiled, x, w) == ["node_0..node_14"]
    assert_holds(compiled(x, w), layers(x, w).asnumpy())


@pytest.mark.parametrize(
    ("function", "side", "pushes"),
    [
        (lambda x, w: layers(x, w, 3), 4, 6),
        (layers, 80, 10),
        (lambda x, w: layers(x, w).take(ops.arange(2)), 4, 13),
    ],
    ids=["few", "large", "may fail"],
)
def test_other_graphs_keep_their_nodes_apart(function, side, pushes):
    assert len(pushed_by(ops.compile(function), square(side), square(side))) == pushes


def test_writes_draws_views_and_several_results():
    def function(x, w, total):
        noise = ops.random.uniform(-1, 1, (4, 4), "float64")
        y = layers(x + noise, w)
        total[1:] += y[0, 1:]
        x[1:] = x[:-1]  # This overlaps itself.
        return y.T, (y * x).mean(), y > 0

    def outcome(function):
        ops.random.seed(1)
        x, total = square(), ops.ones(4, "float64")
        results = [each for _ in range(2) for each in function(x, square(), total)]
        return [each.asnumpy() for each in (*results, x, total)]

    compiled = ops.compile(function)
    assert len(pushed_by(compiled, square(), square(), ops.ones(4, "float64"))) == 1
    for got, expected in zip(outcome(compiled), outcome(function), strict=True):
        np.testing.assert_allclose(got, expected, 1e-12, strict=True)


def test_both_passes_of_a_recorded_call():
    def gradient(function):
        w = square()
        w.attach_grad()
        with autograd.record():
            y = function(square(), w)
        pushes = pushed_by(y.backward)
        return w.grad.asnumpy(), len(pushes)

    got, pushes = gradient(ops.compile(layers))
    np.testing.assert_allclose(got, gradient(layers)[0], 1e-12)
    assert pushes == 3  # The ones, the bundle, and the store.


def test_scratch_space_is_reused():
    x, compiled = square(32), ops.compile(lambda x: layers(x, x, 100))
    ops.waitall()
    ops.empty_pool()
    compiled(x)
    ops.waitall()
    assert ops.memory_stats()["spare"] <= 4 * x.nbytes


def test_a_skipped_run_leaves_no_readable_result():
    x = square()
    engine.push(fail, writes=[x])
    y = ops.compile(layers)(x, square())
    assert raised_by(engine.waitall) is not None
    assert raised_by(engine.wait, y) is not None


def test_an_executor_recovers_from_a_first_run_that_was_skipped():
    x, w = square(), square()
    executor = layers(sym.var("x"), sym.var("w")).bind(engine.cpu(0), [x, w])
    engine.push(fail, writes=[x])
    executor.forward()
    assert raised_by(engine.waitall) is not None
    assert len(pushed_by(executor.forward)) == 1
    assert_holds(executor.outputs[0], layers(x, w).asnumpy())


def test_filling_part_of_an_array_that_has_no_value_gives_it_none():
    lost = ops.take(ops.zeros((1, 4, 4), "float64"), ops.array([0, 5]), axis=0)
    assert raised_by(engine.waitall) is not None
    ops.compile(lambda x, out: layers(x, x).copyto(out))(square(), lost[0])
    assert isinstance(raised_by(engine.waitall).__cause__, IndexError)


def test_a_captured_run_has_no_result_until_it_is_replayed():
    x, compiled = square(), ops.compile(layers)
    with engine.capture() as graph:
        y = compiled(x, x)
    with pytest.raises(engine.EngineError, match="not been replayed"):
        y.asnumpy()
    graph.replay()
    assert_holds(y, layers(x, x).asnumpy())
