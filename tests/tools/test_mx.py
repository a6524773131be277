"""Scripts as an MXNet user would write them, with only their imports changed."""

import numpy as np
import pytest

import weftline.tools.mx as mx
from weftline.tools.mx import autograd, nd
from weftline.tools.opperf import run_performance_test

ARGMAX_INPUTS = [
    {"data": (1024, 1024), "axis": 1},
    {"data": (1024, 1024), "axis": 0},
    {"data": (1024, 1024)},
]


class RowArgmax(mx.operator.CustomOp):
    def __init__(self, axis):
        self.axis = axis

    def forward(self, is_train, req, in_data, out_data, aux):
        if self.axis is None:
            raise ValueError("Global reduction not supported yet")
        self.assign(out_data[0], req[0], nd.argmax(in_data[0], axis=self.axis))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], 0)


@mx.operator.register("row_argmax")
class RowArgmaxProp(mx.operator.CustomOpProp):
    def __init__(self, axis):
        super().__init__(need_top_grad=False)
        self.axis = axis

    def infer_shape(self, in_shape):
        return in_shape, [(1 if self.axis is None else in_shape[0][1 - self.axis],)], []

    def create_operator(self, ctx, shapes, dtypes):
        return RowArgmax(self.axis)


class Softmax(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        powers = np.exp(in_data[0].asnumpy())
        self.assign(out_data[0], req[0], mx.nd.array(powers / powers.sum(1, keepdims=True)))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        labels, shares = in_data[1].asnumpy().astype(int), out_data[0].asnumpy()
        shares[np.arange(len(labels)), labels] -= 1
        self.assign(in_grad[0], req[0], mx.nd.array(shares))


@mx.operator.register("softmax_loss")
class SoftmaxProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["data", "label"]

    def infer_shape(self, in_shape):
        return [in_shape[0], (in_shape[0][0],)], [in_shape[0]], []

    def create_operator(self, ctx, shapes, dtypes):
        return Softmax()


def benchmark(function):
    return run_performance_test(
        function,
        run_backward=True,
        dtype="float32",
        ctx=mx.cpu(),
        inputs=ARGMAX_INPUTS,
        warmup=10,
        runs=25,
        profiler="python",
    )


def test_argmax_is_benchmarked_along_each_axis_and_over_the_whole_array():
    ((name, records),) = benchmark(nd.argmax)[0].items()
    assert name == "argmax"
    assert [each["inputs"] for each in records] == ARGMAX_INPUTS
    keys = {"inputs", *(f"{kind}_time_argmax" for kind in ("avg", "p50", "p90", "p99"))}
    assert all(set(each) == keys for each in records)


def test_a_refusal_on_a_worker_reaches_the_user_of_the_benchmark():
    returned = []

    def row_argmax(data, axis=None):
        result = nd.Custom(data, op_type="row_argmax", axis=axis)
        returned.append(axis)
        return result

    with pytest.raises(mx.MXNetError) as caught:
        benchmark(row_argmax)
    assert returned == [1] * 35 + [0] * 35 + [None]
    assert type(caught.value.__cause__) is ValueError
    fault, _, pushed_at = str(caught.value).partition("Pushed at:")
    caught.match(r"^\[\d\d:\d\d:\d\d\] .*test_mx.py:\d+: ValueError: Global reduction not supp")
    assert "in forward" in fault and "worker weftline-cpu0-compute" in fault
    assert "test_mx.py" in pushed_at and "in row_argmax" in pushed_at
    nd.waitall()


def test_a_bound_broadcast_runs_again_and_again():
    a, b = mx.sym.Variable("a"), mx.sym.Variable("b")
    total = mx.sym.broadcast_add(a, b)
    args = {"a": mx.nd.random.uniform(shape=(2**20,), ctx=mx.cpu()), "b": mx.nd.ones((1,))}
    executor = total.bind(ctx=mx.cpu(), args=args)
    for _ in range(1000):
        executor.forward()[0].wait_to_read()
    np.testing.assert_array_equal(executor.outputs[0].asnumpy(), args["a"].asnumpy() + 1)


def test_a_custom_loss_works_with_autograd_and_as_a_symbol():
    data, label = nd.zeros((2, 2)), nd.array([0, 1])
    data.attach_grad()
    with autograd.record():
        shares = nd.Custom(data=data, label=label, op_type="softmax_loss")
    shares.backward()
    symbol = mx.symbol.Custom(data=mx.symbol.Variable("data"), name="loss", op_type="softmax_loss")
    executor = symbol.simple_bind(ctx=mx.cpu(), grad_req={"data": "write"}, data=(2, 2))
    executor.forward(is_train=True, loss_label=label)
    executor.backward()
    assert data.grad.tolist() == executor.grad_dict["data"].tolist() == [[-0.5, 0.5], [0.5, -0.5]]


@pytest.mark.parametrize(
    "make",
    [
        lambda ctx: nd.zeros((2,), ctx, "int32"),
        lambda ctx: nd.ones(shape=(2,), ctx=ctx, dtype=np.int32),
        lambda ctx: nd.array([1, 2], ctx, "int32"),
        lambda ctx: nd.random.randint(0, 5, (2,), dtype="int32", ctx=ctx),
    ],
)
def test_a_context_goes_by_name_or_by_position(make):
    x = make(mx.cpu(1))
    assert (x.shape, x.dtype, x.device) == ((2,), np.int32, mx.cpu(1))
    assert isinstance(x, nd.NDArray) and isinstance(x.device, mx.Context)


def test_array_gives_float32_unless_it_copies_an_ndarray():
    assert nd.array([1, 2]).dtype == nd.array(np.zeros(2)).dtype == np.float32
    assert nd.array(nd.array([1], dtype="int64")).dtype == np.int64


def test_operands_go_by_mxnets_names():
    five, two = nd.array([5]), nd.array([2])
    assert nd.broadcast_sub(rhs=two, lhs=five).item() == nd.subtract(five, rhs=two).item() == 3
    assert nd.sum(data=five, axis=0).item() == 5


def test_every_symbol_that_derives_from_mxnets_takes_ctx():
    x = mx.sym.Variable("x")
    group = mx.sym.Group([(2 * x).T, mx.sym.sum(data=x), x[0]])
    for symbol in (group, group[0], *group):
        assert symbol.simple_bind(ctx=mx.cpu(1), x=(2,)).outputs[0].device == mx.cpu(1)


def test_a_seed_repeats_the_numbers():
    def draw():
        mx.random.seed(1)
        return mx.random.uniform(-1, 1, shape=(3,)).tolist()

    assert draw() == draw()
