"""The smallest useful program: push one kernel, wait, and print the result and the time."""

import time
from typing import Any

import numpy as np

from weftline import engine, jit


@jit.kernel
def saxpy(a: float, x: Any, y: Any) -> None:
    for i in jit.prange(x.shape[0]):
        y[i] += a * x[i]


if __name__ == "__main__":
    x, y = np.ones(100, np.float32), np.ones(100, np.float32)
    engine.push(saxpy, args=(2.0, x, y))
    engine.wait(y)
    print(time.clock_gettime(time.CLOCK_MONOTONIC), y.sum())
