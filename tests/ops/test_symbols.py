"""Symbols: their names, binding them, and running and differentiating what is bound."""

import inspect
import operator
import re

import numpy as np
import pytest

from tests.engine.harness import Gate, raised_by, reported_by
from tests.ops.graphs import assert_linear, pushed_by
from tests.ops.reference import assert_holds, same_bits
from weftline import engine, ops
from weftline.ops import autograd, declaration, sym

CPU = engine.cpu(0)
a, b = sym.var("a"), sym.var("b")

_SMALL_ARGUMENTS = {
    "broadcast_to": {"shape": (2, 2, 2)},
    "take": {"indices": [1, 0]},
    "eye": {"N": 2},
    "arange": {"start": 3},
    "linspace": {"start": 0, "stop": 1, "num": 3},
}


def call_of(declared, module, operand):
    """With the declaration's sample, made small."""
    keywords = {key: value for key, value in declared.sample.items() if key != "arrays"}
    keywords = _SMALL_ARGUMENTS.get(declared.name, keywords)
    if keywords.get("shape") == (1024, 1024):
        keywords["shape"] = (2, 2)
    operands = [operand for name in declared.operand_names if name not in keywords]
    function = operator.attrgetter(declared.name)(module)
    return function(*([operands * 2] if declared.takes_sequence else operands), **keywords)


def product(**options):
    executor = (a * b).simple_bind(CPU, a=2, b=2, **options)
    executor.forward(a=[1, 2], b=[3, 4])
    return executor


@pytest.mark.parametrize("name", declaration.operators)
@pytest.mark.thorough
def test_every_operator_is_a_symbol(name):
    declared, takes_integers = declaration.operators[name], re.search("bitwise|invert|shift", name)
    x = ops.array([[1, 2], [3, 4]], "int64" if takes_integers else "float32")
    executor = sym.Group([call_of(declared, sym, a), a]).bind(CPU, [x])
    ops.random.seed(0)
    expected = call_of(declared, ops, x)
    ops.random.seed(0)
    got = executor.forward()[0]
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    if not name.startswith("empty"):
        same_bits(got.asnumpy(), expected.asnumpy())


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: 2 - -x,
        lambda x: np.float32(2) * x + ops.ones(2),
        lambda x: ops.ones(2) + x,
        lambda x: 2 < x,  # noqa: SIM300
        lambda x: x.T.reshape(4)[1:],
        lambda x: x[0, ::-1],
    ],
)
def test_a_symbol_has_an_arrays_syntax(expression):
    x = ops.array([[1.0, 2.0], [3.0, 4.0]])
    assert_holds(expression(a).bind(CPU, [x]).forward()[0], expression(x).asnumpy())


def test_a_symbol_has_the_users_name_or_a_counted_one():
    first, named, second = sym.dot(a, b), sym.dot(a, b, name="mine"), sym.dot(a, b)
    assert second.name == f"dot{int(first.name.removeprefix('dot')) + 1}"
    assert (named.name, named.list_outputs(), a.list_outputs()) == ("mine", ["mine_output"], ["a"])
    assert (b * a + sym.var("b")).list_arguments() == ["b", "a"]


@pytest.mark.parametrize("request_", ["write", "add"])
def test_operators_carry_the_names_of_their_symbols_even_while_recording(request_):
    symbol = sym.multiply(sym.dot(a, b, name="layer"), 2, name="scale")
    with autograd.record():
        executor = symbol.simple_bind(CPU, request_, a=(2, 2), b=(2, 2))
        assert pushed_by(executor.forward) == ["layer", "scale"]
    executor.backward()
    additions = ["a_backward", "b_backward"] * (request_ == "add")
    expected = ["scale_backward", "layer_backward", "layer_backward", *additions]
    assert sorted(pushed_by(executor.backward)) == sorted(expected)


def test_no_symbol_is_counted_twice():
    executor = sym.sum(a, name="total").simple_bind(CPU, a=2)
    assert pushed_by(executor.forward) == ["total", "total_output"]
    executor = sym.multiply(a, b, name="both").simple_bind(CPU, a=2, b=2)
    assert pushed_by(executor.forward) == ["both"]
    executor.backward()
    assert pushed_by(executor.backward) == ["both_backward"] * 2


def test_a_group_gives_its_outputs_by_position_or_name():
    group = sym.Group([sym.add(a, 1, name="more"), a, a])
    assert [each.name for each in (*group, group[-1], group["more_output"])] == [
        *("more", "a", "a", "a", "more")
    ]
    assert sym.Group([a])[0].name == "a"
    executor = group.simple_bind(CPU, a=2)
    assert [each.tolist() for each in executor.forward(a=[1, 2])] == [[2, 3], [1, 2], [1, 2]]
    executor.backward([None, 2, ops.array([10.0, 20.0])])
    assert_holds(executor.grad_dict["a"], [13, 23])


@pytest.mark.parametrize("collect", [list, lambda arrays: dict(zip("ab", arrays, strict=True))])
def test_bind_shares_the_arrays_that_it_is_given(collect):
    x, y, grad = ops.array([1.0, 2.0]), ops.array([3.0, 4.0]), ops.zeros(2)
    executor = (a * b).bind(CPU, collect([x, y]), collect([grad, None]))
    assert_holds(executor.outputs[0], [0, 0])
    (first,) = executor.forward()
    y += 1
    assert executor.forward()[0] is first is executor.outputs[0]
    executor.backward()
    assert_holds(first, [4, 10])
    assert_holds(grad, [4, 5])
    assert [*executor.grad_dict] == ["a"]


def test_simple_bind_takes_shapes_and_dtypes_from_the_call_or_the_variable():
    symbol = sym.var("x", (2,), "float64") + sym.var("n", (9,)) + a + sym.ones(2)
    executor = symbol.simple_bind(engine.cpu(1), type_dict={"n": "int64"}, a=(), n=(2,))
    found = {name: (x.shape, x.dtype.name) for name, x in executor.arg_dict.items()}
    assert found == {"x": ((2,), "float64"), "n": ((2,), "int64"), "a": ((), "float32")}
    assert [*executor.grad_dict] == ["x", "a"]
    assert executor.forward()[0].device is engine.cpu(1)
    assert_holds(executor.outputs[0], [1, 1])


@pytest.mark.parametrize(
    ("grad_req", "expected"),
    [
        ("write", {"a": [3, 4], "b": [1, 2]}),
        ("add", {"a": [6, 8], "b": [2, 4]}),
        ({"b": "add"}, {"b": [2, 4]}),
        (["write", "null"], {"a": [3, 4]}),
    ],
)
def test_grad_req_says_what_backward_does(grad_req, expected):
    executor = product(grad_req=grad_req)
    executor.backward()
    executor.backward()
    assert {name: x.tolist() for name, x in executor.grad_dict.items()} == expected


@pytest.mark.parametrize("name", ["a", "b"])
def test_out_grads_may_be_a_gradient_that_backward_writes(name):
    executor = product()
    executor.grad_dict[name][:] = 2
    executor.backward(executor.grad_dict[name])
    assert [x.tolist() for x in executor.grad_dict.values()] == [[6, 8], [2, 4]]


def test_two_arguments_may_share_an_array_and_a_gradient():
    x, grad = ops.array([1.0, 2.0]), ops.zeros(2)
    executor = (a * b).bind(CPU, [x, x], [grad, grad], "add")
    executor.forward()
    executor.backward()
    assert_holds(grad, [2, 4])


def test_the_gradient_through_an_integer_is_zero():
    executor = sym.argmax(a).simple_bind(CPU, a=2)
    executor.grad_dict["a"][:] = 1
    executor.forward(is_train=True)
    executor.backward()
    assert_holds(executor.grad_dict["a"], [0, 0])


def test_an_argument_can_be_updated_in_its_dict_but_not_replaced():
    executor = product()
    executor.backward()
    executor.arg_dict["a"] -= executor.grad_dict["a"]
    assert_holds(executor.forward()[0], [-6, -8])
    with pytest.raises(TypeError, match="write into one"):
        executor.arg_dict["a"] = ops.ones(2)
    with pytest.raises(TypeError, match="write into one"):
        executor.arg_dict.update(a=ops.ones(2))


def test_forward_and_backward_return_while_an_argument_is_pending():
    executor = product()
    gate = Gate(engine, writes=[executor.arg_dict["b"]])
    (output,) = executor.forward()
    executor.backward()
    assert not any(engine.vars_of(x)[0].ready for x in (output, executor.grad_dict["a"]))
    gate.open()


def test_backward_needs_gradients_and_a_forward_on_the_present_arguments():
    with pytest.raises(engine.EngineError, match="no argument has a gradient"):
        product(grad_req="null").backward()
    with pytest.raises(engine.EngineError, match="no forward"):
        (a + 1).simple_bind(CPU, a=2).backward()
    executor = product()
    executor.arg_dict["a"][0] = 5
    with pytest.raises(engine.EngineError, match="changed in place"):
        executor.backward()


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: sym.var(""), TypeError, "needs a name"),
        (lambda: sym.exp(a, name=1), TypeError, "name is a string"),
        (lambda: sym.exp(a, out=b), TypeError, r"sym\.exp\(\)"),
        (lambda: sym.Group([]), TypeError, "one or more symbols"),
        (lambda: sym.Group([a, b]) + 1, ValueError, "pick one"),
        (lambda: a["other"], KeyError, "not among the outputs"),
        (lambda: bool(a > 0), TypeError, "no value to branch on"),
        (lambda: ops.exp(a), TypeError, "a symbol has no values"),
        (lambda: (a + b).bind(CPU, {"a": ops.ones(2)}), ValueError, r"no array for \['b'\]"),
        (lambda: (a + b).bind(CPU, [ops.ones(2)]), ValueError, "has 1 items"),
        (lambda: a.bind(CPU, ops.ones(2)), TypeError, "a dict or a list"),
        (lambda: a.bind(engine.cpu(1), [ops.ones(2)]), ValueError, "move it"),
        (lambda: a.bind(CPU, [ops.ones(2)], [ops.ones(3)]), ValueError, "has shape"),
        (lambda: a.bind(CPU, [ops.ones(2)], [ops.ones(2, int)]), TypeError, "must hold floats"),
        (lambda: (a + b).simple_bind(CPU, a=2), ValueError, "shape of 'b' is not known"),
        (lambda: a.simple_bind(CPU, a=2, c=2), ValueError, r"names \['c'\]"),
        (lambda: a.simple_bind(CPU, "sum", a=2), ValueError, "grad_req is"),
        (lambda: sym.linspace(0, 1, retstep=True).bind(CPU, []), TypeError, "one array"),
        (lambda: product().forward(c=1), TypeError, "not among the arguments"),
        (lambda: product().forward(a=[1]), ValueError, "has shape"),
        (lambda: product().backward([1, 1]), ValueError, "2 gradients for 1 outputs"),
        (lambda: product().backward(ops.ones(3)), ValueError, "has shape"),
    ],
)
def test_a_mistake_is_refused_at_the_call(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_a_wrong_shape_names_its_node_and_the_line_that_made_it():
    line, symbol = inspect.currentframe().f_lineno, sym.dot(a, b, name="layer")
    with pytest.raises(ValueError, match=rf"'layer', made at .*test_symbols.py:{line}\b"):
        (symbol + 1).simple_bind(CPU, a=(2, 3), b=(2, 3))


def test_a_failure_names_its_node_and_leaves_no_output_until_a_forward_succeeds():
    line, symbol = inspect.currentframe().f_lineno, sym.take(a, b, name="lookup")
    executor = (symbol + 1).simple_bind(CPU, type_dict={"b": "int64"}, a=2, b=1)
    (output,) = executor.forward(b=[2])
    error = raised_by(engine.waitall)
    assert (error.name, type(error.__cause__)) == ("lookup", IndexError)
    assert f"test_symbols.py:{line} " in str(error).partition("Made at:")[2]
    assert reported_by(engine.wait, output) == ["lookup"]
    assert_holds(executor.forward(b=[1])[0], [1])


def chain(size):
    symbol = a
    for _ in range(size):
        symbol = symbol + 1
    return symbol.simple_bind(CPU, a=2)


def many_outputs(size):
    return sym.Group([a + n for n in range(size)]).simple_bind(CPU, a=2)


def many_variables(size):
    return sym.stack([sym.var(f"x{n}", 2) for n in range(size)]).simple_bind(CPU)


def doubling(size):
    """It has `2 ** size` paths."""
    symbol = a
    for _ in range(size):
        symbol = symbol + symbol
    return symbol.simple_bind(CPU, "null", a=2)


@pytest.mark.parametrize("build", [chain, many_outputs, many_variables, doubling])
@pytest.mark.thorough
def test_binding_takes_linear_time(build):
    assert_linear(build)


@pytest.mark.thorough
def test_a_chain_of_ten_thousand_nodes_needs_no_recursion():
    executor = chain(10_000)
    assert_holds(executor.forward()[0], [10_000] * 2)
    executor.backward()
    assert_holds(executor.grad_dict["a"], [1, 1])


@pytest.mark.thorough
def test_a_value_may_have_ten_thousand_readers():
    executor = sym.stack([a + n for n in range(10_000)]).simple_bind(CPU, "null", a=2)
    assert_holds(executor.forward()[0][:, 0], np.arange(10_000))
