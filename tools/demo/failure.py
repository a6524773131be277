"""Example 3: a kernel fails on a worker, the next wait raises that, and the engine carries on."""

import threading

import numpy as np
import numpy.typing as npt

from weftline import engine, jit
from weftline.tools import output
from weftline.tools.demo import timing
from weftline.tools.demo.checks import check

Values = npt.NDArray[np.float32]
Indices = npt.NDArray[np.int64]

SIDE = 1024
RUNS = 25


@jit.function
def index_of_largest(line: Values) -> int:
    """The first, if several are equal. Unlike NumPy, this gives NaN no special treatment."""
    index, largest = 0, line[0]
    for i in range(1, len(line)):
        if line[i] > largest:
            index, largest = i, line[i]
    return index


@jit.kernel
def argmax(data: Values, axis: int | None, out: Indices) -> None:
    if axis is None:
        raise ValueError("Global reduction not supported yet")
    for i in jit.prange(len(out)):
        out[i] = index_of_largest(data[i, :]) if axis == 1 else index_of_largest(data[:, i])


def show() -> None:
    output.heading(f"3. A deferred failure: argmax of {SIDE:,} x {SIDE:,} float32")
    data = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
    out = np.zeros(SIDE, np.int64)
    # An integer and None are different types, so the kernel is compiled once for each.
    compiling = timing.once(lambda: [argmax.bind(data, axis, out) for axis in (0, None)])
    output.say(
        f"Compiled the kernel in {output.duration(compiling)}. It is a plain scalar loop, whereas "
        "NumPy has SIMD code for contiguous rows."
    )

    for axis in (1, 0):
        compare(data, axis, out)
    refuse_whole_array(data, out)

    # The error has been raised, so `out` may be used again.
    push_and_wait(data, 1, out)
    check(np.array_equal(out, data.argmax(1)), "the engine carries on: the next argmax is right")


def push_and_wait(data: Values, axis: int, out: Indices) -> None:
    engine.push(argmax, args=(data, axis, out))
    engine.waitall()


def compare(data: Values, axis: int, out: Indices) -> None:
    calls = {
        "np.argmax": lambda: data.argmax(axis),
        "kernel, pushed and waited for": lambda: push_and_wait(data, axis, out),
    }
    output.table(
        (f"axis={axis}", *timing.HEADERS),
        [(name, *timing.repeatedly(call, RUNS).cells()) for name, call in calls.items()],
    )
    check(np.array_equal(out, data.argmax(axis)), f"argmax on axis {axis} equals NumPy's")


def refuse_whole_array(data: Values, out: Indices) -> None:
    ran: list[str] = []
    labels = engine.Var("labels")
    error, raised_by = None, "push"
    try:
        engine.push(argmax, args=(data, None, out))
        engine.push(lambda: ran.append("label"), reads=[out], writes=[labels])
        engine.push(lambda: ran.append("save"), reads=[labels])
        engine.push(lambda: ran.append("unrelated"), reads=[data])
        raised_by = "waitall"
        engine.waitall()
    except engine.OperatorError as caught:
        error = caught
        output.heading(f"With axis=None the kernel refuses, as it is meant to. {raised_by} raised:")
        output.quote(f"{type(error).__module__}.{type(error).__name__}: {error}")

    check(
        error is not None and isinstance(error.__cause__, ValueError),
        "the kernel's ValueError arrives as the cause of an OperatorError",
    )
    if is_naive():
        check(raised_by == "push", "in naive mode the push itself runs the kernel, and raises")
    else:
        check(raised_by == "waitall", "push returned normally, and waitall raised")
        check(ran == ["unrelated"], "both dependent operators were skipped; an unrelated one ran")


def is_naive() -> bool:
    """Only with WEFTLINE_MODE=naive does a callable run on the thread that pushed it."""
    threads: list[threading.Thread] = []
    engine.push(lambda: threads.append(threading.current_thread()))
    engine.waitall()
    return threads == [threading.current_thread()]
