"""Prints the seconds from a loop's decoration to its first result, or why that result is wrong.

Arguments: "weftline" or "numba", the loop's name, and the number of threads.
"""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

from weftline import jit
from weftline.tools.bench import loops
from weftline.tools.bench.harness import WrongResult
from weftline.tools.bench.peers.numba import Numba


def time_first_call(compiler: Callable[[Any], Any], problem: loops.Problem) -> float:
    started = time.perf_counter()
    compiler(problem.loop)(*problem.args)
    seconds = time.perf_counter() - started
    problem.check_and_reset(1)
    return seconds


def main(side: str, name: str, threads: int) -> None:
    compiler: Callable[[Any], Any] = jit.kernel
    if side == "numba":
        compiler = functools.partial(Numba(threads, {}).compile, parallel=True)
    try:
        time_first_call(compiler, loops.cheap_problem(64))  # Each compiler loads itself on need.
        print("seconds", time_first_call(compiler, loops.USER_LOOPS[name](64)))
    except WrongResult as error:
        print("wrong", error)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
