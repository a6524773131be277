"""Example 2: a broadcast as a `prange` kernel, for which the tuner chooses the threads."""

import numpy as np
import numpy.typing as npt

from weftline import engine, jit
from weftline.tools import output
from weftline.tools.demo import timing
from weftline.tools.demo.checks import check

Vector = npt.NDArray[np.float32]

SMALL, LARGE = 2**10, 2**20
RUNS = 1000


@jit.kernel
def broadcast_add(left: Vector, right: Vector, out: Vector) -> None:
    """Shapes (n,) and (1,). There is no index arithmetic in the loop, so it vectorises."""
    addend = right[0]
    for i in jit.prange(len(out)):
        out[i] = left[i] + addend


def show() -> None:
    output.heading("2. Broadcast: float32 of shape (n,) plus shape (1,)")
    sample = np.zeros(SMALL, np.float32)
    compiling = timing.once(lambda: broadcast_add.bind(sample, sample[:1], sample.copy()))
    output.say(f"Compiled the kernel in {output.duration(compiling)}.")
    for size in (SMALL, LARGE):
        compare(size)


def compare(size: int) -> None:
    left = np.random.default_rng(0).random(size, np.float32)
    right = np.array([0.5], np.float32)
    expected, called, pushed = (np.zeros_like(left) for _ in range(3))

    def push_and_wait() -> None:
        # The kernel's body tells the engine that this reads `left` and `right` and writes `pushed`.
        engine.push(broadcast_add, args=(left, right, pushed))
        engine.wait(pushed)

    calls = {
        "np.add with out=": lambda: np.add(left, right, out=expected),
        "kernel, called on this thread": lambda: broadcast_add(left, right, called),
        "kernel, pushed and waited for": push_and_wait,
    }
    output.table(
        (f"n = {size:,}", *timing.HEADERS),
        [(name, *timing.repeatedly(call, RUNS).cells()) for name, call in calls.items()],
    )
    output.say(tuner_choice(size))
    check(
        np.array_equal(called, expected) and np.array_equal(pushed, expected),
        f"the sums equal NumPy's for n = {size:,}",
    )


def tuner_choice(size: int) -> str:
    for loop in engine.tuner.report()["loops"]:
        if loop["kernel"] == broadcast_add.__name__ and loop["work"] == size:
            # The latest launch may have been a trial of the other choice, so go by the counts.
            serial, parallel = loop["serial_launches"], loop["parallel_launches"]
            return (
                f"The tuner chose {'parallel' if parallel > serial else 'serial'} for "
                f"{max(serial, parallel):,} of {serial + parallel:,} launches, "
                f"of about {output.duration(loop['cost'] and loop['cost'] * size)} of work each."
            )
    return "The tuner had no choice to make: every launch ran on the thread that pushed it."
