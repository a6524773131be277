"""Every operator's gradient, against finite differences."""

import numpy as np
import pytest

from tests.ops.gradients import check_gradient, values
from tests.ops.reference import assert_holds
from weftline import engine, ops
from weftline.ops import autograd, declaration

A, B, C = values(2, 3), values(2, 3, seed=1), values(2, 3, seed=2)
SIGNED, CUBE, ROW, COLUMN, NUMBER = (
    values(2, 3, low=-2, high=2),
    values(2, 3, 2),
    values(3),
    values(2, 1),
    values(),
)
MASK = np.array([[True, False, True], [False, False, True]])

UNARY = ["negative", "positive", "abs", "square", "exp", "expm1", "sin", "cos", "tanh", "sigmoid"]
STEPS = ["sign", "floor", "ceil", "rint", "round", "zeros_like", "ones_like"]
BINARY = ["add", "subtract", "multiply", "divide", "floor_divide", "mod", "maximum", "minimum"]
REDUCTIONS = ["sum", "prod", "mean", "var", "std", "max", "min", "softmax", "log_softmax"]


def call(name, *inputs, **keywords):
    return lambda *arrays: getattr(ops, name)(*arrays, **keywords), *inputs


CASES = {
    **{name: [call(name, SIGNED)] for name in [*UNARY, *STEPS, "relu", "copy"]},
    **{name: [call(name, A)] for name in ["sqrt", "log", "log1p"]},
    **{name: [call(name, A, B)] for name in BINARY},
    **{
        name: [call(name, SIGNED, axis=axis) for axis in (None, 0, -1)]
        for name in [*REDUCTIONS, "cumsum"]
    },
    "tan": [call("tan", A / 2)],
    "power": [
        call("power", A, SIGNED),
        (lambda x: [x**n for n in (0, 1, 2, 3, -1)], SIGNED),
        (lambda x: [x**0.5, x**1.7, 2**x, 0**x], A),
        (lambda x: x ** ops.array([0, 1, 2], "uint8"), np.array([0.0, 0.0, -2.0])),
    ],
    "where": [(lambda x, y: ops.where(MASK, x, y), A, ROW), call("where", A, B, C)],
    "clip": [
        call("clip", SIGNED, -A, B),
        call("clip", A, B, C),  # Some of these bounds cross.
        (lambda x, y: [ops.clip(x, y), ops.clip(x, None, y), ops.clip(x)], A, B),
        call("clip", SIGNED, min=-1, max=1),
    ],
    "astype": [call("astype", A, dtype=">f8"), (lambda x: x * x.astype("int64"), 3 * A)],
    "reshape": [call("reshape", A, shape=(3, -1)), (lambda x: x.T.reshape(6), A)],
    "ravel": [call("ravel", A), (lambda x: x.T.ravel(), A)],
    "transpose": [call("transpose", A), call("transpose", CUBE, axes=(1, -1, 0))],
    "broadcast_to": [call("broadcast_to", COLUMN, shape=(2, 2, 3))],
    "expand_dims": [call("expand_dims", A, axis=(0, -1))],
    "squeeze": [call("squeeze", COLUMN)],
    "take": [
        call("take", A, indices=[[5, 0], [-1, 2]]),
        call("take", A, indices=[2, 2, 0], axis=-1),
        call("take", A, indices=1, axis=0),
        call("take", A, indices=[], axis=1),
    ],
    "concatenate": [
        (lambda x, y: ops.concatenate([x, y, x], -1), A, COLUMN),
        (lambda x, y: ops.concatenate(arrays=(x, B, y), axis=None), A, ROW),
        call("concatenate", CUBE),
    ],
    "stack": [
        (lambda x, y: ops.stack([x, y, x], -1), A, B),
        (lambda x: ops.stack(each for each in (x, 2.0)), NUMBER),
    ],
    "full": [(lambda x: ops.full((2, 3), x), ROW), (lambda x: ops.full(3, x[None]), ROW)],
    "full_like": [call("full_like", A, COLUMN)],
    "matmul": [call("matmul", values(2, 1, 2, 3), values(3, 3, 2))],
    "dot": [call("dot", A, B.T)],
    "tensordot": [
        call("tensordot", ROW, A, axes=0),
        call("tensordot", CUBE, values(3, 2, 4)),
        call("tensordot", CUBE, values(3, 4, 2), axes=([2, 1], [-1, 0])),
        call("tensordot", A, CUBE, axes=(0, 2)),
        call("tensordot", A, B.T, axes=([1, 0], [0, 1])),
        call("tensordot", NUMBER, A, axes=0),
    ],
}

GIVES_NO_FLOATS = {
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf", "isfinite"),
    *("any", "all", "argmax", "argmin"),
}
TAKES_NO_FLOAT_ARRAYS = {
    *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
    *("empty", "zeros", "ones", "eye", "random.randint"),
}
HAS_NO_VALUES = {"empty_like"}
REFUSES = {
    "random.uniform": lambda x: ops.random.uniform(x, 5),
    "random.normal": lambda x: ops.random.normal(0, x),
    "arange": lambda x: ops.arange(x, 5),
    "linspace": lambda x: ops.linspace(0, x, 3),
}


def gradient_of(function, given):
    x = ops.array(given, "float64")
    x.attach_grad()
    x.grad[...] = np.nan
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad


def test_every_operator_has_a_case_or_a_reason():
    excused = GIVES_NO_FLOATS | TAKES_NO_FLOAT_ARRAYS | HAS_NO_VALUES | set(REFUSES)
    assert set(CASES) == set(declaration.operators) - excused
    assert excused <= set(declaration.operators)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough
def test_an_operator_has_the_gradient_of_its_differences(name):
    for case in CASES[name]:
        check_gradient(*case)


def test_the_check_notices_a_gradient_that_is_wrong_or_missing():
    with pytest.raises(AssertionError):
        check_gradient(lambda x: x * x.detach(), A)
    with pytest.raises(AssertionError):
        check_gradient(lambda x, y: x * x, A, B)


@pytest.mark.parametrize("name", sorted(GIVES_NO_FLOATS))
def test_the_gradient_through_an_integer_or_a_bool_is_zero(name):
    count = declaration.operators[name].arity
    assert_holds(gradient_of(lambda x: getattr(ops, name)(*[x] * count), A), np.zeros((2, 3)))


@pytest.mark.parametrize("name", REFUSES)
def test_an_operator_with_no_gradient_says_so_at_backward(name):
    with pytest.raises(engine.EngineError, match=f"{name} has no gradient"):
        gradient_of(lambda x: REFUSES[name](x).sum() + x, 1.0)
    assert_holds(gradient_of(lambda x: REFUSES[name](x.detach()).sum() + x, 1.0), 1)


@pytest.mark.parametrize("name", ["subtract", "multiply", "divide", "maximum"])
def test_broadcast_operands_and_numbers(name):
    function = getattr(ops, name)
    check_gradient(function, COLUMN, ROW)
    check_gradient(function, NUMBER, A)
    check_gradient(lambda x: [function(x, 1.0), function(1, x), function(x, x)], A)
    check_gradient(lambda x: [function(x, B), function(B.tolist(), x)], A)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_over_several_axes_or_none(name):
    keywords = {} if "softmax" in name else {"keepdims": True}
    check_gradient(*call(name, CUBE, axis=(2, 0), **keywords))
    check_gradient(*call(name, A, axis=()))
    check_gradient(*call(name, NUMBER))


def test_ddof_and_products_with_zeros():
    check_gradient(lambda x: [x.var(1, ddof=1), x.std(ddof=1.5)], A)
    check_gradient(lambda x: x.prod(1), np.array([[0.0, 2, 3], [0, 0, 3], [1, 2, 3]]))


@pytest.mark.parametrize("first", [(), (3,), (2, 3), (2, 2, 3)], ids=str)
@pytest.mark.parametrize("second", [(), (3,), (3, 2), (2, 3, 2)], ids=str)
def test_products_of_every_rank(first, second):
    for product in [ops.dot, ops.matmul] if first and second else [ops.dot]:
        check_gradient(product, values(*first), values(*second, seed=1))


@pytest.mark.parametrize(
    "case",
    [
        (ops.multiply, values(0, 3), ROW),
        (ops.matmul, values(2, 0), values(0, 3)),
        (ops.matmul, values(0, 2), A),
        (lambda x, y: ops.concatenate([x, y]), values(0, 3), A),
        (lambda x: [x.sum(0), x.prod(0), x.max(1), x.mean(1), x.cumsum(0), x.T], values(0, 3)),
        (lambda x: x[1:1], A),
    ],
)
def test_empty_arrays(case):
    check_gradient(*case)


@pytest.mark.parametrize(
    ("function", "given", "expected"),
    [
        (lambda x: ops.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: ops.minimum(x, x), [1], [1]),
        (ops.max, [2, 1, 2], [0.5, 0, 0.5]),
        (ops.min, [2, np.nan, 1], [0, 1, 0]),
        (ops.relu, [-1, 0, 1], [0, 0, 1]),
        (ops.abs, [-1, 0, 1], [-1, 0, 1]),
        (ops.std, [2, 2], [0, 0]),
        (lambda x: ops.clip(x, 0, 1), [0, 1, 2], [1, 1, 0]),
        (lambda x: ops.clip(x[0], x[1], x[2]), [1, 1, 2], [1, 0, 0]),
    ],
)
def test_corners_have_the_documented_gradient(function, given, expected):
    assert_holds(gradient_of(function, given), expected)


@pytest.mark.parametrize(
    "hold",
    [
        lambda a: ops.array(a.T).T,
        lambda a: ops.array(a[::-1])[::-1],
        lambda a: ops.from_numpy(a.astype(">f8")),
        lambda a: ops.array(a, "float32"),
        lambda a: ops.array(a, device=engine.cpu(1)),
    ],
    ids=["transposed", "reversed", "big-endian", "float32", "another device"],
)
def test_inputs_of_any_layout(hold):
    check_gradient(lambda x, y: [x * y, x @ y.T, x.reshape(6), x[[1, 1]]], A, B, hold=hold)


def test_each_of_mixed_dtypes_gets_its_own():
    check_gradient(ops.multiply, A.astype("float32"), B)
    check_gradient(lambda x: x * ops.array([1, 2, 3]), A)
    assert_holds(gradient_of(lambda x: x.astype("float32") * 2, [1, 2]), [2, 2])


def test_a_gradient_comes_back_from_another_device():
    there = engine.cpu(1)

    def scattered(x):
        target = ops.zeros((2, 3), "float64", device=there)
        target[[1, 0]] = x
        return [target, x.to(there) * x.copyto(there), ops.array(x, device=there)]

    check_gradient(scattered, A)
    check_gradient(lambda x: x.copyto(ops.zeros((2, 3), "float64", device=there)), ROW)


KEYS = [
    *(1, (1, -1), (), ..., (None, 0), np.s_[:, ::-2], np.s_[..., 1:], True),
    *([1, 1, 0], ([0, 1, 0], [2, 0, 2]), np.s_[:, [[2], [2]]], (0, [1, 1]), []),
    *(MASK, np.s_[:, MASK[0]]),
]


def with_our_arrays(key):
    if isinstance(key, tuple):
        return tuple(map(with_our_arrays, key))
    return ops.array(key) if isinstance(key, list | np.ndarray) and len(key) else key


@pytest.mark.parametrize("key", KEYS, ids=lambda key: " ".join(str(key).split()))
def test_indexing_and_assignment(key):
    def both(x, whole, number):
        results = []
        for spelling in (key, with_our_arrays(key)):
            results.append(x[spelling])
            for value in (whole, number, 2.0):
                results.append(x.copy())
                results[-1][spelling] = value
        return [*results, x + whole.sum() + number]

    check_gradient(both, A, values(*A[key].shape, seed=1), NUMBER)


def test_a_constant_takes_the_history_of_what_is_assigned_to_it():
    def filled(x, y):
        target = ops.zeros((3, 3), "float64")
        target[0], target[1:] = x[None], x
        target[[2, 2], :2] = y
        return target

    check_gradient(filled, ROW, COLUMN)


def test_iteration_gives_recorded_rows():
    check_gradient(lambda x: sum(row * row for row in x), A)


def test_recorded_arrays_inside_a_list_keep_their_history():
    def listed(x, y):
        target = ops.zeros((2, 3), "float64")
        target[:] = [x, y]
        nested = ops.multiply(x1=[[x[0], 1.5], (y[1], x[0])], x2=2)
        return [target, nested, ops.sum([x, y]), ops.full(2, [x[0], y[0]]), ops.stack([[x], [y]])]

    check_gradient(listed, ROW, B[0])


@pytest.mark.parametrize(
    "write",
    [
        lambda h, y: h.__iadd__(y),
        lambda h, y: h.__imul__(y),
        lambda h, y: h.__imul__(h),
        lambda h, y: h.__itruediv__(y),
        lambda h, y: ops.exp(h, out=h),
        lambda h, y: ops.multiply(y, y, out=h),
        lambda h, y: ops.exp(y[0], out=h),
        lambda h, y: ops.cumsum(h, 1, out=h),
        lambda h, y: ops.dot(h, y.T @ y, h),
        lambda h, y: ops.stack([y[1], y[0]], out=h),
        lambda h, y: ops.ones((2, 3), out=h),
    ],
)
def test_out_takes_the_new_history(write):
    def function(x, y):
        h = x.copy()
        assert write(h, y) is h
        return h + x + y

    check_gradient(function, A, B)


def test_an_out_that_rounds_the_result_leaves_the_gradient_alone():
    given = [1.1, 2.2, 3.3]
    assert_holds(gradient_of(lambda x: ops.max(x, out=ops.zeros(())), given), [0, 0, 1])
    assert_holds(gradient_of(lambda x: ops.clip(x, 0, 3, out=ops.zeros(3)), given), [1, 1, 0])


def test_a_network_of_two_layers():
    def loss(first, bias, second):
        hidden = ops.tanh(A @ first + bias)
        return -ops.log_softmax(hidden @ second)[[0, 1], [2, 0]].mean()

    check_gradient(loss, values(3, 2, low=-1), values(2), SIGNED)
