"""Custom operators: called, compiled and as symbols, with any number of workers."""

import threading

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, fail, raised_by, reported_by
from tests.engine.outcomes import in_every_mode, notes_of
from tests.ops.gradients import check_gradient, values
from tests.ops.reference import assert_holds
from weftline import engine, ops
from weftline.ops import autograd, sym


class Refused(Exception):
    pass


class Scripted(ops.CustomOp):
    """`forward(*inputs, *states)` and `backward(*out_grads, *inputs)` give what is assigned."""

    def __init__(self, forward, backward):
        self._forward, self._backward = forward, backward

    def forward(self, is_train, req, in_data, out_data, aux):
        self._assign_all(out_data, req, self._forward(*in_data, *aux))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self._assign_all(in_grad, req, self._backward(*out_grad, *in_data))

    def _assign_all(self, targets, requests, given):
        given = given if isinstance(given, tuple) else (given,)
        for target, request, value in zip(targets, requests, given, strict=True):
            if value is not None:
                self.assign(target, request, value)


@ops.register("scripted")
class ScriptedProp(ops.CustomOpProp):
    """Each letter of `inputs`, `outputs` and `states` names one."""

    def __init__(self, forward=None, backward=None, inputs="x", outputs="y", states="", **members):
        super().__init__()
        self.list_arguments, self.list_outputs = lambda: inputs, lambda: outputs
        self.list_auxiliary_states = lambda: states
        self.create_operator = lambda *_: Scripted(forward, backward)
        vars(self).update(members)


def custom(forward=None, backward=None, **params):
    def call(*inputs, **more):
        function = sym.Custom if inputs and isinstance(inputs[0], sym.Symbol) else ops.Custom
        return function(
            *inputs, op_type="scripted", forward=forward, backward=backward, **params, **more
        )

    return call


def as_symbol(function):
    def run(x):
        return function(sym.var("x")).bind(x.device, {"x": x}).forward()[0]

    return run


def called(function):
    return function


def refuse(*arrays):
    raise Refused("no")


def array(given=(1, 2, 3)):
    return ops.array(given, "float64")


def gradient_of(function):
    x = array()
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad


square = custom(lambda x: x.asnumpy() ** 2, lambda g, x: (2 * g * x).asnumpy())
cube = custom(lambda x: square(x) * x, lambda g, x: 3 * g * square(x).asnumpy())
sum_and_product = custom(
    lambda a, b: (a + b, a * b),
    lambda g, h, a, b: (g + h * b, g + h * a),
    inputs="ab",
    outputs="sp",
)

in_every_form = pytest.mark.parametrize("form", [called, ops.compile, as_symbol])
with_and_without_compile = pytest.mark.parametrize("form", [called, ops.compile])


@with_and_without_compile
def test_gradients_agree_with_differences(form):
    a, b = values(3), values(3, seed=1)
    check_gradient(form(lambda x: cube(x * 2) + x), a)
    check_gradient(form(sum_and_product), a, b)
    check_gradient(form(lambda x, y: sum_and_product(x, b=y)[1]), a, b)
    check_gradient(form(lambda x: sum_and_product(x, x[::-1])), a)
    check_gradient(form(square), values())
    check_gradient(form(square), values(0, 3))


def test_a_list_of_recorded_arrays_keeps_their_history():
    check_gradient(lambda x: square([x[2], x[0]]), values(3))


@pytest.mark.parametrize(("grad_req", "times"), [("write", 1), ("add", 2)])
def test_a_symbol_runs_forward_and_backward(grad_req, times):
    total, product = sum_and_product(sym.var("x"), name="both")
    executor = (total + cube(product)).simple_bind(engine.cpu(0), grad_req, x=(2,))
    for _ in range(2):
        (output,) = executor.forward(x=[1, 2], both_b=[2, 1])
        executor.backward()
    assert_holds(output, [11, 11])
    assert_holds(executor.grad_dict["x"], [25 * times, 13 * times])
    assert_holds(executor.grad_dict["both_b"], [13 * times, 25 * times])


@in_every_mode
@in_every_form
def test_nested_bodies_call_operators_and_wait_with_one_worker(configure, mode, form):
    configure(mode=mode, workers=1)
    ninth = custom(lambda x: cube(cube(x)).asnumpy())
    results = [form(ninth)(array([n, 1, 1])) for n in range(3)]
    assert [each.tolist()[0] for each in results] == [0, 1, 512]
    assert_holds(gradient_of(cube), [3, 12, 27])


def test_a_nested_body_goes_before_outer_ones_that_would_each_keep_a_thread(configure):
    configure(workers=1)
    x, started = array(), []
    inner = custom(lambda x: started.append("inner") or x)

    def outer(x):
        started.append("outer")
        return inner(x)

    gate = Gate(engine, writes=[x])
    results = [custom(outer)(x) for _ in range(5)]
    gate.open()
    engine.wait(*results, timeout=TIMEOUT)
    assert started == ["outer", "inner"] * 5


def test_a_backlog_at_its_limit_does_not_block_a_body(configure):
    configure(workers=1, max_pending=2)
    x = array([1, -1, 0])
    for _ in range(20):
        x = cube(x)
    assert_holds(x, [1, -1, 0])


@in_every_form
def test_a_call_returns_at_once_and_keeps_its_place_in_the_order(form):
    x = array()
    gate = Gate(engine, writes=[x])
    x += 1
    y = form(square)(x)
    x += 1
    gate.open()
    assert_holds(y, [4, 9, 16])


def test_a_slow_body_holds_up_no_built_in_operator(configure):
    configure(workers=1)
    started, released = threading.Event(), threading.Event()

    def slow(x):
        started.set()
        assert released.wait(TIMEOUT)
        return x

    x, matrix = array(), ops.ones((200, 200), "float64")
    y = custom(slow)(x)
    assert started.wait(TIMEOUT)
    engine.wait(x + x, (matrix @ matrix).sum(), x.to(engine.cpu(1)), timeout=TIMEOUT)
    released.set()
    assert_holds(y, [1, 2, 3])


def test_it_ends_only_when_all_that_its_body_pushed_has_ended():
    factor, pushed = array(), threading.Event()

    class Lazy(ops.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            ops.multiply(in_data[0], factor, out=out_data[0])
            pushed.set()

    gate = Gate(engine, writes=[factor])
    y = custom(create_operator=lambda *_: Lazy())(array())
    assert pushed.wait(TIMEOUT)
    assert not engine.vars_of(y)[0].ready
    gate.open()
    assert_holds(y, [1, 4, 9])


@with_and_without_compile
def test_auxiliary_state_is_updated_in_order(form):
    count, x = array([0, 0, 0]), array()
    counted = form(custom(lambda x, n: x * n.__iadd__(1), states="n"))
    results = [counted(x, count), counted(x, n=count), count + 0]
    assert [each.tolist() for each in results] == [[1, 2, 3], [2, 4, 6], [2, 2, 2]]


def test_an_executor_keeps_auxiliary_state():
    symbol = custom(lambda x, n: n.__iadd__(x), states="n")(sym.var("x"), name="total")
    assert (symbol.list_arguments(), symbol.list_auxiliary_states()) == (["x"], ["total_n"])
    executor = symbol.bind(engine.cpu(0), [array()])
    for _ in range(3):
        executor.forward()
    assert_holds(executor.aux_dict["total_n"], [3, 6, 9])


@with_and_without_compile
def test_backward_gets_the_instance_the_outputs_and_the_state_of_its_own_forward(form):
    class Remembering(ops.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.seen = in_data[0] + 0
            self.assign(out_data[0], req[0], in_data[0] * 10)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            aux[0] += 1
            self.assign(in_grad[0], req[0], self.seen + out_data[0])

    count = array([0, 0, 0])
    function = form(
        lambda x: custom(create_operator=lambda *_: Remembering(), states="n")(x, count)
    )
    assert_holds(gradient_of(lambda x: function(x) + function(x + 1)), [33, 55, 77])
    assert_holds(count, [2, 2, 2])


@with_and_without_compile
def test_a_body_is_told_the_mode_and_is_not_recorded(form):
    class Telling(ops.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            modes = [is_train, autograd.is_training(), autograd.is_recording()]
            self.assign(out_data[0], req[0], modes)

    function = custom(create_operator=lambda *_: Telling())
    formed, executor = form(function), function(sym.var("x")).bind(engine.cpu(0), [array()])
    assert_holds(formed(array()), [0, 0, 0])
    for mode in (True, False):
        with autograd.record(train_mode=mode):
            assert_holds(formed(array()), [mode, mode, 0])
        assert_holds(executor.forward(is_train=mode)[0], [mode, mode, 0])


def test_a_body_may_use_autograd_for_its_own_gradient():
    def backward(g, x):
        x.attach_grad()
        with autograd.record():
            y = x * square(x)
        y.backward(g)
        return x.grad

    check_gradient(custom(cube, backward), values(3))


def test_a_loss_gets_no_out_grad_and_need_not_assign_a_gradient_that_nobody_wants():
    loss = custom(
        lambda x, label: x, lambda x, label: (x - label, None), inputs="xl", need_top_grad=False
    )
    assert_holds(gradient_of(lambda x: loss(x, array([1, 1, 1]))), [0, 1, 2])


def test_shapes_types_device_and_parameters_are_the_authors():
    seen = []

    def create(*given):
        seen.append(given)
        return Scripted(lambda x: x.asnumpy().argmax(1), None)

    locate = custom(
        create_operator=create,
        infer_shape=lambda shapes: (shapes, [shapes[0][:1]]),
        infer_type=lambda dtypes: (dtypes, [np.int32]),
    )
    y = locate(ops.array([[1.0, 2.0], [4.0, 3.0]], device=engine.cpu(1)))
    assert (y.tolist(), y.dtype, y.device) == ([1, 0], np.int32, engine.cpu(1))
    assert seen == [(engine.cpu(1), [[2, 2]], [np.float32])]


def test_an_operator_may_have_no_inputs():
    y = custom(lambda: 7, inputs="", infer_shape=lambda _: ([], [(2,)]))()
    assert (y.tolist(), y.dtype) == ([7, 7], np.float32)


def test_assign_follows_req():
    for request, expected in {"null": 1, "write": 5, "inplace": 5, "add": 6}.items():
        ops.CustomOp().assign(target := array([1]), request, np.array([5.0]))
        assert_holds(target, [expected])
    with pytest.raises(ValueError, match="got 'sum'"):
        ops.CustomOp().assign(target, "sum", 1)


def failing_inside(x):
    return x[ops.array([0, 1, 3])]


def fail_unseen(x):
    engine.push(refuse)
    return x


@in_every_form
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (refuse, Refused),
        (custom(refuse), Refused),
        (lambda x: custom(custom(refuse))(x).asnumpy(), Refused),
        (fail_unseen, Refused),
        (failing_inside, IndexError),
        (lambda x: x.__iadd__(1), ValueError),
        (lambda x: ops.ones(2), ValueError),
        (lambda x: ops.waitall(), engine.DeadlockError),
    ],
)
def test_an_exception_reaches_its_own_waiter_alone_with_its_own_type(form, body, cause):
    x = array()
    bad, good = form(custom(body))(x), square(x)
    assert_holds(good, [1, 4, 9])
    assert_holds(x, [1, 2, 3])
    assert type(raised_by(engine.wait, bad + 1).__cause__) is cause
    assert raised_by(engine.waitall) is None


def test_bodies_that_fail_together_keep_their_own_exceptions(configure):
    configure(workers=2)
    barrier = threading.Barrier(2, timeout=TIMEOUT)

    def fail_with(body):
        def forward(x):
            result = body(x)
            barrier.wait()
            return result.asnumpy()

        return custom(forward)(array())

    results = fail_with(custom(refuse)), fail_with(failing_inside)
    assert [type(raised_by(engine.wait, x).__cause__) for x in results] == [Refused, IndexError]


@in_every_mode
def test_a_nested_failure_names_both_operators_in_every_mode(configure, mode):
    configure(mode=mode, workers=1)
    with pytest.raises(engine.OperatorError, match="'outer' failed") as caught:
        custom(custom(refuse, name="inner"), name="outer")(array()).wait_to_read()
    assert type(caught.value.__cause__) is Refused
    assert "'inner' failed" in notes_of(caught.value.__cause__)
    assert "test_custom.py" in str(caught.value).partition("Pushed at:")[2]


def test_a_body_may_catch_a_failure_and_go_on():
    def forward(x):
        with pytest.raises(engine.OperatorError):
            custom(refuse)(x).wait_to_read()
        return x

    assert_holds(custom(forward)(array()), [1, 2, 3])


def test_a_failed_output_never_has_values():
    y = custom(refuse)(array())
    for _ in range(2):
        assert type(raised_by(engine.wait, y).__cause__) is Refused


def test_a_body_is_skipped_after_a_failure_of_its_input():
    x, calls = array(), []
    engine.push(fail, writes=[x], name="load")
    assert reported_by(engine.wait, custom(calls.append)(x)) == ["load"]
    assert calls == []


@with_and_without_compile
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (custom(lambda x: x, refuse), Refused),
        (custom(refuse, lambda g, x: g), Refused),
        (custom(lambda x: x, lambda g, x: None), engine.EngineError),
    ],
)
def test_a_failure_of_either_pass_reaches_the_waiter_for_the_gradient(form, function, cause):
    assert type(raised_by(engine.wait, gradient_of(form(function))).__cause__) is cause


@in_every_form
def test_an_output_that_is_not_assigned_is_an_error(form):
    forgetful = custom(lambda x: (x, None), outputs="ab")
    error = raised_by(engine.wait, form(lambda x: forgetful(x)[0])(array()))
    assert "did not assign out_data[1], 'b'" in str(error)


def test_replacing_an_output_in_the_list_is_an_error_and_a_part_leaves_zeros():
    class Writing(ops.CustomOp):
        def __init__(self, write):
            self.forward = lambda is_train, req, in_data, out_data, aux: write(out_data)

    def run(write):
        return custom(create_operator=lambda *_: Writing(write))(array())

    replaced = run(lambda outputs: outputs.__setitem__(0, array()))
    assert "did not assign" in str(raised_by(engine.wait, replaced))
    assert_holds(run(lambda outputs: outputs[0].__setitem__(1, 5)), [0, 5, 0])


def test_a_body_that_needs_later_work_fails_and_does_not_hang():
    x, weight = array(), array()
    gate = Gate(engine, writes=[x])
    y = custom(lambda x: x * weight)(x)
    weight += y
    gate.open()
    assert type(raised_by(engine.waitall).__cause__) is engine.DeadlockError


def test_a_change_to_an_input_or_an_output_is_an_error_at_backward():
    x = array()
    x.attach_grad()
    for changed in range(2):
        with autograd.record():
            y = square(x)
            y_and_more = y + 0
        (x, y)[changed][0] = 5
        with pytest.raises(engine.EngineError, match="changed in place after scripted"):
            y_and_more.backward()


def test_a_group_owns_its_failure():
    with pytest.raises(engine.OperatorError) as caught, engine.Group():
        custom(custom(refuse))(array())
    assert type(caught.value.__cause__) is Refused
    assert raised_by(engine.waitall) is None


def test_a_capture_runs_both_bodies_at_each_replay():
    x = array()
    x.attach_grad()
    with engine.capture() as graph:
        with autograd.record():
            y = cube(x)
        y.backward()
    for value in (2, 3):
        x[:] = value
        graph.replay()
        assert_holds(y, [value**3] * 3)
        assert_holds(x.grad, [3 * value**2] * 3)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: ops.Custom(x, op_type="absent"), ValueError, "registered as 'absent'"),
        (lambda x: square(x, x), TypeError, "2 by position"),
        (lambda x: square(x, z=x), TypeError, "1 by position, z"),
        (sum_and_product, TypeError, r"lacks \['b'\]"),
        (lambda x: custom(states="n")(x, np.zeros(3)), TypeError, "must be an NDArray"),
        (lambda x: custom(states="n")(x, x[:2]), ValueError, "wants n as"),
        (lambda x: custom(states="n")(x, ops.zeros(3)), TypeError, "wants n as"),
        (lambda x: custom(states="n")(x, ops.broadcast_to(x, 3)), ValueError, "read-only"),
        (custom(outputs=""), ValueError, "no outputs"),
        (custom(infer_shape=lambda shapes: shapes), ValueError, "infer_shape of 'scripted'"),
        (custom(infer_type=refuse), Refused, "no"),
        (custom(create_operator=lambda *_: None), TypeError, "must give a CustomOp"),
        (lambda x: ops.register(ScriptedProp), TypeError, "takes a name"),
        (lambda x: ops.register("wrong")(Scripted), TypeError, "subclass of CustomOpProp"),
    ],
)
def test_what_is_wrong_at_the_call_raises_there(call, kind, message):
    x = array()
    with pytest.raises(kind, match=message):
        call(x)


def test_a_bodys_random_numbers_follow_from_the_seed_whenever_it_runs():
    noisy = custom(lambda x: x + ops.random.uniform(shape=3))

    def draws(held):
        ops.random.seed(5)
        inputs = [array(), array()]
        gate = Gate(engine, writes=[inputs[held]])
        results = [noisy(inputs[0]), ops.random.uniform(shape=3), noisy(inputs[1])]
        results[2 - 2 * held].wait_to_read()
        gate.open()
        return [each.tolist() for each in results]

    first, _, last = either_order = draws(held=0)
    assert draws(held=1) == either_order
    assert first != last


def test_each_replay_of_a_captured_body_draws_new_numbers():
    x = array()
    with engine.capture() as graph:
        y = custom(lambda x: x + ops.random.uniform(shape=3))(x)
    graph.replay()
    first = y.tolist()
    graph.replay()
    assert y.tolist() != first


def test_a_loss_need_not_assign_the_gradient_of_its_label():
    def backward_of(gradients):
        loss = custom(lambda x, label: x, gradients, inputs="xl", need_top_grad=False)
        executor = loss(sym.var("x"), name="loss").simple_bind(engine.cpu(0), x=(2,))
        executor.forward(x=[3, 4], loss_l=[1, 1])
        executor.backward()
        return [each.tolist() for each in executor.grad_dict.values()]

    assert backward_of(lambda x, label: (x - label, None)) == [[2, 3], [0, 0]]
    with pytest.raises(engine.OperatorError, match=r"did not assign in_grad\[0\]"):
        backward_of(lambda x, label: (None, x))
