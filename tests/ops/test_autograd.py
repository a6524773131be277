"""Recording and the backward pass: what is kept, what is pushed, and what is refused."""

import asyncio
import gc
import threading

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, fail, in_thread, raised_by, reported_by
from tests.engine.outcomes import in_every_mode
from tests.ops.reference import assert_holds
from weftline import engine, ops
from weftline.ops import autograd


def leaf(given=(1, 2, 3), grad_req="write"):
    x = ops.array(given, "float64")
    x.attach_grad(grad_req)
    return x


def recorded(function, *args):
    with autograd.record():
        return function(*args)


def squared(x):
    return recorded(ops.multiply, x, x)


def assert_refused(result, x, message):
    """A backward pass that raises changes no gradient."""
    x.grad[...] = 7
    with pytest.raises(engine.EngineError, match=message):
        result.backward()
    assert_holds(x.grad, np.full(x.shape, 7))


@pytest.mark.parametrize("function", [np.asarray, np.linalg.norm, lambda x: np.dot([x], x)])
def test_numpy_refuses_to_drop_a_gradient(function):
    x, expected = leaf(), function(np.array([1.0, 2, 3]))
    with autograd.record():
        for tracked in (x, x + 0):
            with pytest.raises(TypeError, match="would lose this array's gradient"):
                function(tracked)
        np.testing.assert_equal(function(x.detach()), expected)
    np.testing.assert_equal(function(x), expected)


def test_a_push_refuses_to_drop_a_gradient():
    x = leaf()
    with autograd.record():
        for tracked in (x, x + 0):
            with pytest.raises(TypeError, match="would lose this array's gradient"):
                engine.push(np.sum, args=(tracked,))
        assert engine.submit(np.sum, args=(x.detach(),)).result(TIMEOUT) == 6
    assert engine.submit(np.sum, args=(x,)).result(TIMEOUT) == 6


@in_every_mode
@pytest.mark.parametrize(("grad_req", "expected"), [("write", 2), ("add", 4), ("null", 0)])
def test_grad_req_decides_what_each_backward_does(configure, mode, grad_req, expected):
    configure(mode=mode)
    x, other = leaf([1], grad_req), leaf([5])
    grad, y = x.grad, recorded(lambda: x * x + other)
    y.backward()
    y.backward()
    assert x.grad is grad
    assert_holds(grad, [expected])
    assert_holds(other.grad, [1])


def test_a_leaf_that_backward_does_not_reach_keeps_its_gradient():
    x, other = leaf(), leaf()
    squared(other).backward()
    squared(x).backward()
    assert_holds(other.grad, [2, 4, 6])


def test_attach_grad_starts_afresh():
    x = leaf()
    h = squared(x)
    assert h.grad is None
    h.attach_grad()
    squared(h).backward()
    assert_holds(h.grad, [2, 8, 18])
    assert_holds(x.grad, [0, 0, 0])


def test_wrong_arguments_are_refused_at_the_call():
    x = leaf()
    with pytest.raises(ValueError, match='"write", "add" or "null"'):
        x.attach_grad("sum")
    with pytest.raises(TypeError, match="only an array of floats"):
        ops.array([1]).attach_grad()
    with pytest.raises(ValueError, match=r"shape \(2,\), not \(3,\)"):
        squared(x).backward(ops.ones(2))
    with pytest.raises(ValueError, match="2 gradients for 1 results"):
        autograd.backward([squared(x)], [None, None])
    with pytest.raises(TypeError, match="takes an NDArray"):
        autograd.backward([1.0])
    with autograd.record():
        with pytest.raises(ValueError, match="add"):
            x + ops.ones(2)
        assert autograd.is_recording()


@pytest.mark.parametrize(
    "start",
    [
        lambda y: y.backward(2),
        lambda y: y.backward([2, 2, 2]),
        lambda y: y.backward(ops.array([2, 2, 2], device=engine.cpu(1))),
        lambda y: autograd.backward(y, np.full(3, 2.0)),
        lambda y: autograd.backward(y, [ops.array([2, 2, 2])]),
        lambda y: autograd.backward([y], ops.array([2, 2, 2])),
        lambda y: autograd.backward([y, y]),
        lambda y: autograd.backward((y, recorded(ops.sum, y)), [None, 1]),
        lambda y: recorded(ops.sum, y).backward(ops.array([2.0])),
    ],
)
def test_the_ways_to_give_the_gradient_of_a_result(start):
    x = leaf()
    start(squared(x))
    assert_holds(x.grad, [4, 8, 12])


@pytest.mark.parametrize("given", [0, 1])
def test_out_grad_may_be_a_grad_that_the_same_pass_changes(given):
    pair = leaf([1], "add"), leaf([1], "add")
    pair[given].grad[:] = 1
    recorded(ops.add, *pair).backward(pair[given].grad)
    assert (pair[given].grad.item(), pair[1 - given].grad.item()) == (2, 1)


def test_what_was_not_recorded_has_no_history():
    x = leaf()
    for result in (x * x, recorded(lambda: ops.ones(3) * 2), squared(x).detach()):
        assert_refused(result, x, "no history")


def test_paused_and_detached_values_are_constants():
    x = leaf()
    with autograd.record():
        with autograd.pause():
            constant = x + 0
        y = x * constant + x * x.detach()[::-1].T
    y.backward()
    assert_holds(x.grad, [4, 4, 4])


def test_modes_nest_and_end_with_their_blocks():
    def modes():
        return autograd.is_recording(), autograd.is_training()

    with autograd.record():
        with pytest.raises(KeyError), autograd.pause():
            assert modes() == (False, False)
            with autograd.record(train_mode=False):
                assert modes() == (True, False)
            raise KeyError
        assert modes() == (True, True)
    assert modes() == (False, False)


def test_backward_inside_the_block_is_not_recorded():
    x = leaf()
    with autograd.record():
        (x * x).backward()
        assert autograd.is_recording()
    assert_holds(x.grad, [2, 4, 6])
    assert_refused(x.grad, x, "no history")


def test_threads_record_on_their_own_and_add_to_one_gradient():
    x, barrier = leaf(grad_req="add"), threading.Barrier(5, timeout=TIMEOUT)

    def train():
        with autograd.record():
            barrier.wait()
            barrier.wait()
            for _ in range(25):
                (x * x).backward()

    threads = [in_thread(train) for _ in range(4)]
    barrier.wait()
    assert not autograd.is_recording()
    barrier.wait()
    for each in threads:
        each.result(TIMEOUT)
    assert_holds(x.grad, [200, 400, 600])


def test_tasks_record_on_their_own():
    async def main():
        barrier = asyncio.Barrier(2)

        async def is_recording_in(block):
            with block:
                await barrier.wait()
                return autograd.is_recording()

        return await asyncio.gather(*map(is_recording_in, [autograd.record(), autograd.pause()]))

    assert asyncio.run(main()) == [True, False]


def test_a_training_loop_converges():
    w, target = leaf([0, 0, 0]), ops.array([1, 2, 3], "float64")
    for _ in range(60):
        with autograd.record():
            loss = ops.square(w - target).sum()
        loss.backward()
        w -= 0.25 * w.grad
    np.testing.assert_allclose(w.asnumpy(), [1, 2, 3])


def test_a_captured_step_trains_at_each_replay():
    x = leaf([4, 8])
    with engine.capture() as graph:
        squared(x).backward()
        x -= 0.25 * x.grad
    graph.replay()
    graph.replay()
    assert_holds(x, [1, 2])


def test_backward_waits_for_nothing():
    x = leaf()
    gate = Gate(engine, writes=[x])

    def step():
        with autograd.record():
            h = x * x
            h[x > 2] = 0
            loss = h[[0, 1, 1, 2]].sum() + x.max()
        loss.backward()

    in_thread(step).result(TIMEOUT)
    assert not engine.vars_of(x.grad)[0].ready
    gate.open()
    assert_holds(x.grad, [2, 8, 1])


def test_a_failure_poisons_only_the_gradients_that_depend_on_it():
    x, other, factor = leaf(), leaf(), ops.ones(3, "float64")
    engine.push(fail, writes=[factor], name="load")
    with autograd.record():
        results = [x * factor, other * other]
    autograd.backward(results)
    x -= x.grad
    assert raised_by(engine.wait, other.grad) is None
    assert reported_by(engine.wait, x.grad) == ["load"]
    assert_holds(x, [1, 2, 3])
    assert_holds(other.grad, [2, 4, 6])
    squared(x).backward()
    assert_holds(x.grad, [2, 4, 6])


def test_a_deep_chain_needs_no_recursion_to_walk_or_to_free():
    x = leaf([1])
    with autograd.record():
        y = x
        for _ in range(10_000):
            y = y + x
    y.backward()
    del y
    assert_holds(x.grad, [10_001])


def test_a_value_that_is_used_twice_is_differentiated_once():
    x = leaf([1])
    with autograd.record():
        y = x
        for _ in range(50):
            y = y + y
    y.backward()
    assert_holds(x.grad, [2**50])


def test_only_what_a_gradient_needs_is_kept_and_only_while_the_result_lasts():
    def arrays_alive():
        ops.waitall()
        return round((ops.memory_stats()["used"] - before) / x.nbytes)

    x = leaf(np.ones(2**16))
    ops.waitall()
    gc.collect()
    before = ops.memory_stats()["used"]
    gc.disable()
    try:
        with autograd.record():
            h = x + x + x
            h *= x
            h[0] = 0
            loss = ops.exp(h).sum()
        del h
        assert arrays_alive() == 2  # The factor that was overwritten, and the result of exp.
        loss.backward()
        del loss
        assert arrays_alive() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("form", [lambda function: function, ops.compile])
def test_an_array_made_of_a_list_of_recorded_ones_has_their_history(form):
    x = leaf()
    y = recorded(form(lambda x: ops.array([[x[0] * x[1], 1.0], [x[2], x[0]]])), x)
    y.backward(retain_graph=True)
    assert y.tolist() == [[2, 1], [3, 1]]
    assert x.grad.tolist() == [3, 1, 1]


def test_a_comparison_into_floats_has_a_gradient_of_zero():
    x = leaf()
    with autograd.record():
        mask = ops.greater(x, 1, out=ops.empty(3, "float64"))
        y = mask * x
    y.backward()
    assert x.grad.tolist() == [0, 1, 1]
