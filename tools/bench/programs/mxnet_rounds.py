"""Takes MXNet's rounds: one for each line of input. It runs where Weftline is not installed.

Each round gives its time, and how many operators its result shows to have run.
"""

import sys
import time

import mxnet
import numpy as np


def in_place(work: str, chains: int, operators: int) -> "tuple[float, int]":
    """An addition on one element, the smallest operator whose result counts its runs."""
    add, one = mxnet.nd.elemwise_add, mxnet.nd.ones(1)
    arrays = [mxnet.nd.zeros(1) for _ in range(chains)]
    order = arrays * (operators // chains)
    mxnet.nd.waitall()
    started = time.perf_counter()
    if work == "chains":
        for array in order:
            add(array, one, out=array)
        mxnet.nd.waitall()
    else:
        for array in order:
            add(array, one, out=array)
            array.wait_to_read()
    seconds = time.perf_counter() - started
    return seconds, sum(int(array.asscalar()) for array in arrays)


def into_new(work: str, size: int, operators: int) -> "tuple[float, int]":
    """The results do not depend on each other, so a right last one stands for them all."""
    left, right = mxnet.nd.ones(size), mxnet.nd.ones(1)
    mxnet.nd.waitall()
    started = time.perf_counter()
    for _ in range(operators):
        result = left + right
        if work == "broadcasts":
            result.wait_to_read()
    mxnet.nd.waitall()
    seconds = time.perf_counter() - started
    return seconds, operators if (result.asnumpy() == 2).all() else 0


def bound(work: str, size: int, operators: int) -> "tuple[float, int]":
    total = mxnet.sym.broadcast_add(mxnet.sym.var("a"), mxnet.sym.var("b"))
    executor = total.bind(mxnet.cpu(), {"a": mxnet.nd.ones(size), "b": mxnet.nd.ones(1)})
    executor.forward()[0][:] = 0
    mxnet.nd.waitall()
    started = time.perf_counter()
    for _ in range(operators):
        executor.forward()[0].wait_to_read()
    seconds = time.perf_counter() - started
    return seconds, operators if (executor.outputs[0].asnumpy() == 2).all() else 0


def training(work: str, path: str, steps: int) -> "tuple[float, int]":
    """A bound graph of layers with an update in place, which is MXNet's quickest way."""
    problem, sym = np.load(path), mxnet.sym
    names, rate = ("w1", "b1", "w2", "b2"), float(problem["rate"])
    w1, b1, w2, b2 = map(sym.var, names)
    args = {name: mxnet.nd.array(problem[f"arr_{at}"].T) for at, name in enumerate(names)}
    grads = {name: mxnet.nd.zeros_like(args[name]) for name in names}
    hidden = sym.relu(sym.FullyConnected(sym.var("x"), w1, b1, num_hidden=args["b1"].size))
    scores = sym.FullyConnected(hidden, w2, b2, num_hidden=args["b2"].size)
    loss = sym.SoftmaxOutput(scores, sym.var("labels"), normalization="batch")
    batch = {name: mxnet.nd.array(problem[name]) for name in ("x", "labels")}
    executor = loss.bind(mxnet.cpu(), {**args, **batch}, grads)
    mxnet.nd.waitall()
    started = time.perf_counter()
    for _ in range(steps):
        (output,) = executor.forward(is_train=True)
        executor.backward()
        for name in names:
            mxnet.nd.sgd_update(args[name], grads[name], lr=rate, out=args[name])
        if work == "waited-training":
            output.wait_to_read()
    mxnet.nd.waitall()
    seconds = time.perf_counter() - started
    return seconds, steps if np.allclose(args["w1"].asnumpy().T, problem["last"], atol=1e-3) else 0


def take_round(work: str, operators: str, subject: str) -> "tuple[float, int]":
    if work.endswith("training"):
        return training(work, subject, int(operators))
    kinds = {"sums": into_new, "broadcasts": into_new, "bound": bound}
    return kinds.get(work, in_place)(work, int(subject), int(operators))


if __name__ == "__main__":
    print("reply", mxnet.__version__, flush=True)
    for line in sys.stdin:
        print("reply", *take_round(*line.rstrip("\n").split(maxsplit=2)), flush=True)
