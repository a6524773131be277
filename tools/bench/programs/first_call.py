"""Prints the seconds that an operator's first call takes, and whether its result is right.

Arguments: the operator's name, and an axis if it is a reduction.
"""

import sys
import time

import numpy as np

from weftline import ops


def main(name: str, axes: list[int]) -> None:
    values = np.linspace(1, 2, 10_000, dtype=np.float32).reshape(100, 100)
    array, function = ops.array(values), getattr(ops, name)
    (-array).wait_to_read()  # The compiler loads itself on need.
    count = function.__self__.arity
    started = time.perf_counter()
    result = function(*[array] * count, *axes)
    seconds = time.perf_counter() - started
    expected = function.__self__.reference(*[values] * count, *axes)
    print(seconds, np.allclose(result.asnumpy(), expected, rtol=1e-4))


if __name__ == "__main__":
    main(sys.argv[1], [*map(int, sys.argv[2:])])
