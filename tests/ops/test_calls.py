"""A wrong call is refused at once, and no call is mistaken for an earlier one."""

import inspect
import operator
import re

import numpy as np
import pytest

from tests.children import run_script
from tests.ops.operands import Held
from tests.ops.reference import assert_holds, check
from weftline import engine, ops
from weftline.ops import typed_syntax

VALUES = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.parametrize(
    ("call", "kind", "named"),
    [
        (lambda x: x + x.T, ValueError, ["add", "(2, 3)", "(3, 2)"]),
        (lambda x: x & x, TypeError, ["bitwise_and", "float32"]),
        (lambda x: ops.add(x, x, out=x[0]), ValueError, ["add", "(2, 3)", "(3,)"]),
        (lambda x: ops.add(x, x, out=ops.array(VALUES, int)), TypeError, ["add", "int64"]),
        (lambda x: ops.add(x, x, out=VALUES), TypeError, ["add", "ndarray"]),
        (lambda x: ops.add(x, 1, out=ops.broadcast_to(x, (2, 3))), ValueError, ["read-only"]),
        (lambda x: ops.add(x, None), TypeError, ["add", "None"]),
        (lambda x: ops.add(x), TypeError, ["add", "x2"]),
        (lambda x: ops.add(x, x, colour=1), TypeError, ["add", "colour"]),
        (lambda x: ops.array([1], "int8") + 300, OverflowError, ["add", "300", "int8"]),
        (lambda x: x + ops.array(1, device=engine.cpu(1)), ValueError, ["cpu(0)", "cpu(1)"]),
        (lambda x: x.reshape(4), ValueError, ["reshape", "(2, 3)", "(4,)"]),
        (lambda x: ops.reshape(x.T, 6, out=x), ValueError, ["reshape", "(6,)"]),
        (lambda x: x.sum(2), np.exceptions.AxisError, ["sum", "(2, 3)"]),
        (lambda x: x.sum((0, 0)), ValueError, ["sum", "(2, 3)"]),
        (lambda x: x[:0].max(), ValueError, ["max", "(0, 3)"]),
        (lambda x: x.T.take([0.5]), TypeError, ["take", "(3, 2)"]),
        (lambda x: x @ x, ValueError, ["matmul", "(2, 3)"]),
        (lambda x: ops.concatenate([x, x.T]), ValueError, ["concatenate", "(2, 3)", "(3, 2)"]),
        (lambda x: ops.stack([x, x, x[0]]), ValueError, ["stack", "(2, 3)", "(3,)"]),
        (lambda x: ops.stack(x, x), TypeError, ["stack([a, b])"]),
        (lambda x: ops.concatenate([]), ValueError, ["concatenate"]),
        (lambda x: x.__setitem__([0, 1], x.T), ValueError, ["(2, 3)", "(3, 2)"]),
        (lambda x: x.copyto(x.T), ValueError, ["(2, 3)", "(3, 2)"]),
        (lambda x: x.to("cpu"), TypeError, ["device"]),
        (lambda x: x.to(engine.gpu(99)), engine.EngineError, ["gpu(99)"]),
    ],
)
def test_a_wrong_call_raises_at_once_says_why_and_queues_nothing(call, kind, named):
    x = ops.array(VALUES)
    pushed = engine.stats()["pushed"]
    for _ in range(2):
        with pytest.raises(kind) as caught:
            call(x)
        assert [text for text in named if text not in str(caught.value)] == []
    assert engine.stats()["pushed"] == pushed
    assert_holds(x, VALUES)


def test_every_spelling_of_a_call_keeps_its_meaning_when_repeated():
    x, y, out = ops.array(VALUES), ops.array(VALUES * 3), ops.array(VALUES)
    made_up = "".join(["o", "ut"])  # Equal to the literal, but another object.
    for _ in range(3):
        for result in (
            ops.subtract(y, x),
            ops.subtract(y, x, out=None),
            ops.subtract(y, x2=x),
            ops.subtract(x2=x, x1=y),
            ops.subtract(y, x, **{made_up: None}),
        ):
            assert result is not out
            assert_holds(result, VALUES * 2)
        assert ops.subtract(y, x, **{made_up: out}) is out
        assert ops.subtract(y, out=out, x2=x) is out
        assert ops.subtract(y, x, out=out) is out
        assert ops.sum(x, keepdims=1, axis=0).shape == (1, 3)
        assert ops.sum(x, axis=1, keepdims=0).shape == (2,)


def test_arrays_of_one_shape_are_told_apart_by_all_else():
    square = np.arange(9, dtype="float32").reshape(3, 3)
    for _ in range(2):
        for form in ("own", "transposed", "reversed", "big-endian", "sliced"):
            check(ops.negative, np.negative, Held(square, form))
        check(ops.negative, np.negative, Held(square.astype("int32")))
        assert (-ops.array(square, device=engine.cpu(1))).device is engine.cpu(1)


@pytest.mark.parametrize(
    ("call", "first", "second"),
    [
        (lambda xp, x, value: xp.reshape(x, value), (3, 2), (3.0, 2.0)),
        (lambda xp, x, value: xp.sum(x, value), 1, 1.0),
        (lambda xp, x, value: xp.take(x, [0], axis=value), 1, 1.0),
        (lambda xp, x, value: xp.full_like(x, value), 0.0, -0.0),
        (lambda xp, x, value: xp.full((2,), value), 1, True),
        (lambda xp, x, value: xp.full((2,), value, "float32"), 0.0, -0.0),
        (lambda xp, x, value: xp.arange(value).astype("float32") * x[0], 3, np.int8(3)),
    ],
)
def test_arguments_that_are_equal_but_not_the_same_are_told_apart(call, first, second):
    for value in (first, second, first):
        check(lambda x, v: call(ops, x, v), lambda x, v: call(np, x, v), Held(VALUES), value)


def test_a_float_bound_is_not_taken_for_the_integer_that_it_equals():
    assert [ops.arange(stop).dtype for stop in (3, 3.0, 3)] == ["int64", "float32", "int64"]


def test_an_argument_that_has_changed_since_the_last_call_is_read_again():
    x = ops.array(VALUES)
    for shape in ([3, 2], np.array([3, 2]), ops.array([3, 2])):
        assert x.reshape(shape).shape == (3, 2)
        shape[:] = [1, 6]
        assert x.reshape(shape).shape == (1, 6)


def test_subclasses_of_numbers_are_numbers():
    x = ops.array([1, 2])
    for _ in range(2):
        assert (x + re.IGNORECASE).tolist() == [3, 4]
        assert (x + type("Real", (float,), {})(0.5)).tolist() == [1.5, 2.5]


def test_pending_work_outlives_the_caches_that_planned_it():
    run_script(
        """
        import gc, threading
        from weftline import engine, ops
        from weftline.ops import declaration

        x, opened = ops.array([1] * 5000), threading.Event()
        engine.push(opened.wait, writes=[x])
        results = [x[:length] + 1 for length in range(2, declaration._MOST_RUNNERS // 2 + 50)]
        for length in range(5000):  # The layouts are forgotten too.
            x[length:]
        gc.collect()
        opened.set()
        assert all(y.asnumpy().sum() == 2 * len(y) for y in results)
        """
    )


def test_no_misuse_crashes_the_interpreter():
    run_script(
        """
        import contextlib, itertools, warnings
        import numpy as np
        from weftline import engine, ops

        warnings.simplefilter("ignore")
        x, deleted = ops.array([[1.0, 2.0]]), ops.array([1.0])
        engine.delete(deleted)
        loop = []
        loop.append(loop)
        blank = []
        for maker, kind in itertools.product(ops.NDArray.__mro__, ops.NDArray.__mro__[:2]):
            with contextlib.suppress(TypeError):
                blank.append(maker.__new__(kind))
        assert not blank
        odd = [None, "a", 1j, ..., ops.NDArray, int, loop, (None,)]
        names = "add negative clip sum take reshape astype stack matmul full zeros_like arange"
        functions = [*map(vars(ops).get, names.split()), ops.random.uniform]
        functions += [ops.array, ops.from_numpy, ops.from_dlpack, ops.memory_stats, ops.empty_pool]
        methods = [f for f in vars(ops.NDArray).values() if callable(f)]
        # Most methods would compile a kernel for these, which tests nothing new.
        calls = [*itertools.product(functions, [2**200, deleted])]
        for function, value in [*calls, *itertools.product(functions + methods, odd)]:
            for args in [(), (value,), (value, x), (x, value), (x, x, value), (x,) * 12]:
                for options in ({}, {"out": value}):
                    with contextlib.suppress(Exception):
                        function(*args, **options)
        for name in ("shape", "dtype", "_layout", "_holder", "__class__"):
            with contextlib.suppress(AttributeError, TypeError):
                setattr(x, name, ops.NDArray.__base__)
            with contextlib.suppress(AttributeError, TypeError):
                delattr(x, name)
        with contextlib.suppress(engine.OperatorError):
            ops.waitall()
        assert x.shape == (1, 2) and (ops.array(1.0) + 1).item() == 2
        """,
    )


@pytest.mark.parametrize("kind", [ops.NDArray, ops.sym.Symbol])
def test_type_checkers_are_told_of_exactly_the_python_operators_that_there_are(kind):
    declared = set(re.findall(r"__\w+__", inspect.getsource(typed_syntax)))
    in_place = {f"__i{name[2:]}" for name in declared}
    containers = {"__getitem__", "__setitem__", "__delitem__", "__contains__", "__index__"}
    known = [*vars(operator), "__round__"]
    forward = {x for x in known if callable(vars(kind).get(x)) and x.startswith("__")}
    reflected = {f"__r{name[2:]}" for name in forward} & set(vars(kind))
    assert declared == (forward | reflected) - in_place - containers


def test_a_run_of_one_call_does_not_capture_the_next():
    x = ops.array(VALUES)
    for axis in (0, 0, 0, 1, 1, 1, 0, (0, 1), (0, 1), (0, 1), -1):
        assert x.sum(axis).tolist() == VALUES.sum(axis).tolist()
    with pytest.raises(TypeError, match="too many positional arguments"):
        ops.sum(x, *range(1000))
