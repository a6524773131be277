"""Arrays that change between a recorded call and its backward pass."""

import numpy as np
import pytest

from tests.engine.harness import Gate
from tests.ops.reference import assert_holds
from tests.ops.test_autograd import assert_refused, leaf, recorded, squared
from weftline import engine, ops
from weftline.ops import autograd


def replay_a_write(x):
    with engine.capture() as graph:
        x += 1
    return graph.replay


CHANGES = {
    "operator": lambda x: lambda: x.__iadd__(1),
    "assignment": lambda x: lambda: x.__setitem__([0], 5),
    "out": lambda x: lambda: ops.random.uniform(out=x),
    "copyto": lambda x: lambda: ops.ones(3).copyto(x),
    "view": lambda x: lambda: x.reshape(3, 1).T.__setitem__(0, 5),
    "detached view": lambda x: lambda: x.detach().__imul__(2),
    "push": lambda x: lambda: engine.push(lambda a: a.fill(5), args=(x,)),
    "compiled function": lambda x: lambda: ops.compile(lambda a: a.__iadd__(1))(x),
    "replay": replay_a_write,
}


@pytest.mark.parametrize("route", CHANGES)
def test_a_change_to_a_recorded_input_is_an_error_before_it_has_run(route):
    x = leaf()
    change = CHANGES[route](x)
    y = squared(x)
    Gate(engine, reads=[x])
    change()
    assert_refused(y, x, r"float64 \(3,\) was changed in place after multiply")


@pytest.mark.parametrize("tiling", ["none", "before", "after"])
@pytest.mark.parametrize(
    "change",
    [
        lambda a: ops.from_numpy(a[2:]).__iadd__(1),
        lambda a: engine.push(lambda part: part.fill(5), args=(a[2:],)),
    ],
)
def test_a_change_through_shared_memory_is_an_error(change, tiling):
    a = np.ones(4)
    x = ops.from_numpy(a)
    x.attach_grad()
    if tiling == "before":
        engine.partition(a, 2)
    y = squared(x)
    if tiling == "after":
        engine.partition(a, 2)
    change(a)
    assert_refused(y, x, "changed in place")


def test_a_change_to_another_tile_is_harmless():
    a = np.ones(4)
    engine.partition(a, 2)
    x = ops.from_numpy(a[:2])
    x.attach_grad()
    y = squared(x)
    ops.from_numpy(a[2:])[:] = 5
    y.backward()
    assert_holds(x.grad, [2, 2])


def test_reading_is_no_change():
    x = leaf()
    y = squared(x)
    engine.push(np.sum, reads=[x], args=(x,))
    engine.wait(x, y, write=True)
    y.backward()
    assert_holds(x.grad, [2, 4, 6])


def test_a_change_to_a_constant_or_an_index_or_a_needed_result_is_an_error():
    x, constant, index = leaf(), ops.ones(3, "float64"), ops.array([0])
    with autograd.record():
        power = ops.exp(x)
        users = [(constant, x * constant), (index, x[index]), (power, power + 1)]
    for changed, user in users:
        changed[0] = 1
        assert_refused(user, x, "changed in place")


def test_lists_and_numpy_arrays_may_be_changed_after_the_call():
    x, factors, index, axes = leaf([[1, 2], [3, 4]]), np.array([1.0, 2.0]), np.array([0]), [1, 0]
    y = recorded(lambda: ops.transpose(x * factors, axes)[index])
    factors[:], index[:], axes[:] = 0, 1, [0, 1]
    y.backward()
    assert_holds(x.grad, [[1, 0], [1, 0]])


def test_an_array_that_served_as_a_number_cannot_bend_the_gradient():
    x, count, axis = leaf([[1, 2], [3, 4]]), ops.array(1), ops.array(0)
    first, total = recorded(lambda: (x[:count], x.sum(axis)))
    count += 1
    axis += 1
    first.backward()
    assert_holds(x.grad, [[1, 1], [0, 0]])
    assert_refused(total, x, "changed in place")


def test_a_result_that_is_changed_and_then_used_is_an_error():
    x = leaf()
    h = squared(x)
    h[0] = 5
    assert_refused(recorded(ops.add, h, x), x, "recorded result was changed")


def test_a_result_that_has_served_may_be_reused_as_a_constant():
    x = leaf()
    state = squared(x)
    state.backward()
    state[:] = 5
    recorded(ops.multiply, state, x).backward()
    assert_holds(x.grad, [5, 5, 5])


def test_a_mask_may_be_edited_before_it_is_used():
    x = leaf()
    with autograd.record():
        mask = x > 2
        mask[:1] |= x[:1] < 2
        with autograd.pause():
            mask[2] = False
        y = ops.where(mask, x, 0)
    y.backward()
    assert_holds(x.grad, [1, 0, 0])


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[:], lambda x: x[::-1].reshape(3)])
def test_a_view_of_a_parameter_does_not_turn_into_a_constant_by_an_update(view):
    x = leaf()
    tied = recorded(view, x)
    squared(tied).backward()
    x -= x.grad
    assert_refused(recorded(ops.add, tied, x), x, "changed in place")


@pytest.mark.parametrize("then", [autograd.record, autograd.pause])
@pytest.mark.parametrize("fills_the_rest", [False, True])
def test_an_array_is_no_constant_after_a_recorded_write_to_a_view(then, fills_the_rest):
    x, rows = leaf(), ops.zeros((2, 3), "float64")
    with autograd.record():
        rows[0][:] = x
        if fills_the_rest:
            with then():
                rows[1][:] = 0
        y = rows + x
    assert_refused(y, x, "another view of it")


def test_clearing_a_view_does_not_make_the_rest_a_constant():
    x = leaf([[1, 2], [3, 4]])
    h = squared(x)
    h.backward()
    with autograd.record():
        h[0][:] = 0
        y = h + x
    assert_refused(y, x, "another view of it")


def test_a_parameter_that_is_written_while_recording_cannot_be_used():
    x = leaf()
    with autograd.record():
        x *= 2
        y = x * x
    assert_refused(y, x, "update parameters outside")
    x[:] = 1
    squared(x).backward()
    assert_holds(x.grad, [2, 2, 2])


@pytest.mark.parametrize("reset", [autograd.record, autograd.pause])
def test_a_buffer_serves_for_one_step_after_another(reset):
    x, rows = leaf(), ops.zeros((2, 3), "float64")
    for step in range(3):
        with reset():
            rows[:] = 0
        with autograd.record():
            rows[step % 2] = x
            rows += x
            loss = rows.sum()
        loss.backward()
        assert_holds(x.grad, [3, 3, 3])
        x -= x.grad
