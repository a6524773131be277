"""Example 2: a broadcast in a bound graph, for which the tuner chooses the threads."""

import numpy as np

from weftline import engine, ops
from weftline.ops import sym
from weftline.tools import output
from weftline.tools.demo import timing
from weftline.tools.demo.checks import check

SMALL, LARGE = 2**10, 2**20
RUNS = 1000


def broadcast_add() -> sym.Symbol:
    return sym.broadcast_add(sym.var("left"), sym.var("right"))


def show() -> None:
    output.heading("2. Broadcast: two symbols, bound to float32 of shapes (n,) and (1,)")
    for size in (SMALL, LARGE):
        compare(size)


def compare(size: int) -> None:
    left = np.random.default_rng(0).random(size, np.float32)
    right, expected = np.array([0.5], np.float32), np.zeros_like(left)
    arrays = {"left": ops.array(left), "right": ops.array(right)}
    executor = broadcast_add().bind(engine.cpu(0), arrays)
    calls = {
        "np.add with out=": lambda: np.add(left, right, out=expected),
        "forward()[0].wait_to_read()": lambda: executor.forward()[0].wait_to_read(),
    }
    output.table(
        (f"n = {size:,}", *timing.HEADERS),
        [(name, *timing.repeatedly(call, RUNS).cells()) for name, call in calls.items()],
    )
    output.say(tuner_choice(size))
    check(
        np.array_equal(executor.outputs[0].asnumpy(), expected),
        f"the sums equal NumPy's for n = {size:,}",
    )


def tuner_choice(size: int) -> str:
    for loop in engine.tuner.report()["loops"]:
        if loop["kernel"] == "fused_loop" and loop["work"] == size:
            # The latest launch may have been a trial of the other choice, so go by the counts.
            serial, parallel = loop["serial_launches"], loop["parallel_launches"]
            return (
                f"The tuner chose {'parallel' if parallel > serial else 'serial'} for "
                f"{max(serial, parallel):,} of {serial + parallel:,} launches, "
                f"of about {output.duration(loop['cost'] and loop['cost'] * size)} of work each."
            )
    return "The tuner had no choice to make: every launch ran on the thread that pushed it."
