"""Takes MXNet's rounds: one for each line of input. It runs where Weftline is not installed.

The operator is an addition in place on one element, the smallest whose result counts its runs.
"""

import sys
import time

import mxnet


def take_round(work: str, chains: int, operators: int) -> "tuple[float, int]":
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


if __name__ == "__main__":
    print("reply", mxnet.__version__, flush=True)
    for line in sys.stdin:
        work, chains, operators = line.split()
        print("reply", *take_round(work, int(chains), int(operators)), flush=True)
