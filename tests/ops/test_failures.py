"""A failure arrives at the wait, and a result that was never computed can never be read."""

import inspect
import pickle

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, fail, raised_by, reported_by
from tests.ops.reference import assert_holds
from weftline import engine, jit, ops

with_small_and_large_arrays = pytest.mark.parametrize("size", [4, 5000])


def failing(size=4):
    return ops.take(ops.array([1.0, 2.0]), [2] * size)


def never_computed(size=4):
    result = failing(size)
    assert reported_by(engine.waitall) == ["take"]
    return result


@jit.kernel
def set_first(a):
    a[0] = 1


@jit.kernel
def copy_first(a, out):
    out[0] = a[0]


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, indices: ops.take(x, indices),
        lambda x, indices: x.take(indices, axis=0),
        lambda x, indices: x[indices],
        lambda x, indices: x.__setitem__(indices, 0.0),
    ],
)
@pytest.mark.parametrize("index", [3, -4, np.int64(-(2**63)), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_arrives_at_the_wait_with_the_users_line(pick, index):
    x, line = ops.array([1.0, 2.0, 3.0]), pick.__code__.co_firstlineno
    for _ in range(2):
        pick(x, ops.array([index]))
        error = raised_by(engine.waitall)
        assert isinstance(error.__cause__, IndexError)
        assert "is out of bounds for axis 0 with size 3" in str(error)
        assert f"test_failures.py:{line}" in str(error).partition("Pushed at:")[2]


def test_a_python_operator_is_pushed_at_the_users_line_too():
    x = never_computed()
    line = inspect.currentframe().f_lineno + 1
    x += 1
    assert f"test_failures.py:{line}" in str(raised_by(engine.waitall)).partition("Pushed at:")[2]


def test_a_failure_skips_only_what_depends_on_it():
    x = ops.array([1.0] * 4)
    dependent, independent = (failing() + x).sum(), x + x
    assert_holds(independent, [2] * 4)
    with pytest.raises(engine.OperatorError, match="'take' failed"):
        dependent.item()
    assert_holds(x, [1] * 4)


def _into(compute):
    def read(y):
        out = ops.array(np.zeros(y.shape, y.dtype))
        compute(y, out)
        return out.asnumpy()

    return read


def _after(change):
    def read(y):
        change(y)
        return y.asnumpy()

    return read


READS = {
    "asnumpy": lambda y: y.asnumpy(),
    "wait_to_read": lambda y: y.wait_to_read(),
    "tolist": lambda y: y.tolist(),
    "item": lambda y: y[0].item(),
    "bool": lambda y: bool(y[0]),
    "str": str,
    "format": lambda y: f"{y[0]:f}",
    "np.asarray": np.asarray,
    "dlpack": np.from_dlpack,
    "pickle": pickle.dumps,
    "view": lambda y: y[::-1].reshape(2, -1).T.asnumpy(),
    "from_dlpack": lambda y: ops.from_dlpack(y).asnumpy(),
    "array": lambda y: ops.array(y).asnumpy(),
    "list of arrays": lambda y: ops.array([y]),
    "operator": lambda y: (y + 1).asnumpy(),
    "reduction": lambda y: y.sum().item(),
    "concatenate": lambda y: ops.concatenate([y[:1], ops.array([1.0])]).asnumpy(),
    "matmul": lambda y: (y @ y).item(),
    "mask": lambda y: ops.array([1.0] * len(y))[y > 0],
    "another device": lambda y: y.to(engine.cpu(1)).asnumpy(),
    "out": _into(lambda y, out: ops.add(y, 1, out=out)),
    "copyto": _into(lambda y, out: y.copyto(out)),
    "callable": _into(lambda y, out: engine.push(np.copyto, [y], args=(out, y))),
    "kernel": _into(lambda y, out: engine.push(copy_first, args=(y, out))),
    "update": _after(lambda y: ops.add(y, 1, out=y)),
    "overlapping update": _after(lambda y: ops.add(y[::-1], 1, out=y)),
    "slice written": _after(lambda y: y.__setitem__(slice(1, None), 1.0)),
    "nothing written": _after(lambda y: y.__setitem__(slice(0), 1.0)),
    "every other written": _after(lambda y: ops.add(1.0, 1, out=y[::2])),
    "indices written": _after(lambda y: y.__setitem__([0] * len(y), 1.0)),
    "mask written": _after(lambda y: y.__setitem__(ops.array([False] * len(y)), 1.0)),
    "written by a callable": _after(lambda y: engine.push(lambda a: None, args=(y,))),
    "partly written by a kernel": _after(lambda y: engine.push(set_first, [y], args=(y,))),
    "view written by a kernel": _after(lambda y: engine.push(set_first, [y], args=(y[:1],))),
}


@with_small_and_large_arrays
@pytest.mark.parametrize("route", READS)
def test_a_result_that_was_never_computed_cannot_be_read(route, size):
    y = never_computed(size)
    for _ in range(2):
        with pytest.raises(engine.OperatorError) as caught:
            READS[route](y)
        raised_by(engine.waitall)
        assert isinstance(caught.value.__cause__, IndexError)


@pytest.mark.parametrize(
    "route",
    ["asnumpy", "dlpack", "view", "operator", "matmul", "slice written", "callable", "kernel"],
)
def test_a_result_that_was_captured_but_never_replayed_cannot_be_read(route):
    x = ops.array([1.0] * 4)
    with engine.capture() as graph:
        y = x + 1
    with pytest.raises(engine.EngineError):
        READS[route](y)
    raised_by(engine.waitall)
    graph.replay()
    assert_holds(y, [2] * 4)


@with_small_and_large_arrays
@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.__setitem__(..., 2.0),
        lambda y: ops.add(1.0, 1, out=y[::-1]),
        lambda y: ops.array([2.0]).copyto(y.reshape(2, -1).T),
        lambda y: engine.push(lambda a: a.fill(2), writes=[y], args=(y,)),
    ],
)
def test_writing_all_of_a_lost_result_gives_it_a_value(write, size):
    y = never_computed(size)
    write(y)
    assert_holds(y, [2] * size)


@pytest.mark.parametrize(
    "make",
    [ops.array, lambda v: ops.array(v) + 0, lambda v: ops.from_numpy(np.array(v, "float32"))],
    ids=["copied", "computed", "shared"],
)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x.__setitem__(ops.array([0, 4]), 9.0),
        lambda x: x.__iadd__(failing()),
        lambda x: failing().copyto(x),
        lambda x: engine.push(fail, args=(x,)),
    ],
    ids=["index", "update", "overwrite", "callable"],
)
def test_an_array_keeps_its_value_through_a_failed_write(make, spoil):
    x = make([1.0, 2.0, 3.0, 4.0])
    spoil(x)
    with pytest.raises(engine.OperatorError):
        x.asnumpy()
    assert_holds(x, [1, 2, 3, 4])
    assert_holds(x + 1, [2, 3, 4, 5])


@with_small_and_large_arrays
def test_poison_does_not_pass_to_the_next_user_of_the_memory(size):
    x, results = ops.array([1.0] * size), []
    for _ in range(50):
        spoiled = x + 1
        engine.push(fail, args=(spoiled,))
        spoiled += 1
        del spoiled
        results.append(x + 2)
    for result in results:
        assert_holds(result, [3] * size)
    assert len(reported_by(engine.waitall)) == 50


def test_a_cancelled_result_has_no_value_and_its_inputs_keep_theirs():
    x = ops.array([1.0] * 5000)
    gate = Gate(engine, writes=[x], always=True)
    y = (x + 1) * 2
    engine.cancel()
    gate.open()
    with pytest.raises(engine.CancelledError):
        engine.waitall(TIMEOUT)
    with pytest.raises(engine.EngineError):
        y.asnumpy()
    assert_holds(x + 1, [2] * 5000)


def test_a_group_owns_the_operators_pushed_in_it():
    x, held = ops.array([1.0]), ops.array([1.0])
    Gate(engine, writes=[held])
    held += 1
    with pytest.raises(engine.OperatorError, match="'take' failed"), engine.Group():
        y = x + 1
        failing()
    assert engine.vars_of(y)[0].ready
    assert_holds(y, [2])


def test_in_naive_mode_the_call_itself_raises(configure):
    configure(mode="naive")
    x = ops.array([1.0, 2.0]) + 1
    assert engine.vars_of(x)[0].ready
    with pytest.raises(engine.OperatorError, match="'take' failed"):
        x.take([2])
    assert_holds(x, [2, 3])


def test_a_deleted_array_is_refused_at_the_call():
    x = ops.array([1.0])
    engine.delete(x)
    with pytest.raises(engine.EngineError, match="deleted"):
        x + 1
