"""Takes MXNet's rounds: one for each line of input. It runs where Weftline is not installed.

Each round gives its time, and how many operators its result shows to have run.
"""

import sys
import time

import mxnet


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


if __name__ == "__main__":
    print("reply", mxnet.__version__, flush=True)
    for line in sys.stdin:
        work, size, operators = line.split()
        take_round = into_new if work in ("sums", "broadcasts") else in_place
        print("reply", *take_round(work, int(size), int(operators)), flush=True)
