"""`weftline tune`: from what size a parallel loop pays on this machine.

The tuner learns only from real launches. So this makes some, of a cheap loop and of a costly one,
and shows what the tuner made of them.
"""

import argparse
import math
import statistics
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from weftline import engine, jit
from weftline.engine import options
from weftline.tools import output

Vector = npt.NDArray[np.float64]

# The tuner weighs its choice only between 2 and 250 microseconds. These leave room for a bad aim.
_SERIAL_TIMES = (3e-6, 9e-6, 27e-6, 81e-6)
_PROBE_SIZE = 1024
_BACK_TO_BACK, _AFTER_A_PAUSE = 200, 30  # Launches.
_PAUSE = 1e-3  # Seconds, and many times as long as an idle worker spins before it parks.


@jit.kernel
def cheap(x: Vector, y: Vector) -> None:
    for i in jit.prange(len(y)):
        y[i] = 2.0 * x[i] + 1.0


@jit.kernel
def costly(x: Vector, y: Vector) -> None:
    for i in jit.prange(len(y)):
        y[i] = math.sin(x[i]) * math.cos(3.0 * x[i])


_BODIES = {"cheap: 2x + 1": cheap, "costly: sin(x) cos(3x)": costly}


class Measurement(NamedTuple):
    """Of one loop at one size, in seconds. The cost is for one iteration."""

    size: int
    cost: float
    awake: float | None
    parked: float | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """There are none."""


def run(arguments: argparse.Namespace) -> int:
    settings = options.resolve()
    obstacle = why_serial(settings)
    threads = 1 if obstacle else min(settings.workers, settings.cores, settings.thread_limit)
    with engine.Engine(workers=threads) as runner:
        results = {name: [*_sweep(runner, body, threads > 1)] for name, body in _BODIES.items()}
    if obstacle:
        output.say(f"{obstacle}, so there is no parallel overhead and no break-even size to show.")
        _show_costs(results)
    else:
        _show_overheads(results, threads)
        _show_break_even(results)
    output.say("Nothing is saved: each process's tuner learns from its own launches.")
    return 0


def why_serial(settings: options.Options) -> str | None:
    """What keeps every loop on one thread, if anything does."""
    if settings.mode != "threaded":
        return f"In {settings.mode} mode every loop runs on one thread"
    if settings.cores == 1:
        return "There is only one usable core"
    if settings.workers == 1:
        return "There is only one worker"
    if settings.thread_limit == 1:
        return "OMP_NUM_THREADS allows a kernel only one thread"
    return None


def break_even(overhead: float, cost: float) -> int:
    """The size at which a second thread, by taking half of the work, saves what it costs."""
    return math.ceil(2 * overhead / cost)


def _sweep(runner: engine.Engine, body: jit.Kernel, parallel: bool) -> Iterator[Measurement]:
    latest, least = _measure(runner, body, _PROBE_SIZE, parallel=False), 2
    for seconds in _SERIAL_TIMES:
        # Aim with the latest cost, which grows as the arrays outgrow each level of the cache.
        latest = _measure(runner, body, max(round(seconds / latest.cost), least), parallel)
        least = 2 * latest.size  # The tuner has one record for each power of two.
        yield latest


def _measure(runner: engine.Engine, body: jit.Kernel, size: int, parallel: bool) -> Measurement:
    call = body.bind(np.linspace(0.0, 10.0, size), np.zeros(size))

    def launch(choice: str, times: int) -> None:
        with engine.tuner.force(choice):
            for _ in range(times):
                runner.push(call)
        runner.waitall()

    # Serial first: the overhead is what a parallel launch takes beyond its share of this cost.
    launch("serial", _BACK_TO_BACK)
    cost = _record(body, size)["cost"]
    if parallel:
        launch("parallel", _BACK_TO_BACK)
        for _ in range(_AFTER_A_PAUSE):
            time.sleep(_PAUSE)
            launch("parallel", 1)
    return Measurement(size, cost, **_record(body, size)["overhead"])


def _record(body: jit.Kernel, size: int) -> dict[str, Any]:
    loops: list[dict[str, Any]] = engine.tuner.report()["loops"]
    return next(loop for loop in loops if (loop["kernel"], loop["work"]) == (body.__name__, size))


def _median(values: Iterable[float | None]) -> float | None:
    measured = [value for value in values if value is not None]
    return statistics.median(measured) if measured else None


def _show_costs(results: dict[str, list[Measurement]]) -> None:
    output.table(
        ("loop body", "cost per iteration"),
        [(name, output.duration(_median(m.cost for m in rows))) for name, rows in results.items()],
    )


def _show_overheads(results: dict[str, list[Measurement]], threads: int) -> None:
    output.say(
        f"The overhead of a launch on {threads} threads is what it takes beyond its share of the "
        "serial time. Helpers are awake when launches come back to back, and parked after a pause."
    )
    output.table(
        ("loop body", "iterations", "serial time", "overhead, awake", "overhead, parked"),
        [
            (name, f"{size:,}", *map(output.duration, (size * cost, awake, parked)))
            for name, rows in results.items()
            for size, cost, awake, parked in rows
        ],
    )


def _show_break_even(results: dict[str, list[Measurement]]) -> None:
    everything = [row for rows in results.values() for row in rows]
    overheads = _median(row.awake for row in everything), _median(row.parked for row in everything)
    awake, parked = map(output.duration, overheads)
    output.say(
        f"Median overhead: {awake} awake, {parked} parked. A second thread pays once half of the "
        "serial time exceeds that, which is from this many iterations:"
    )
    lines = []
    for name, rows in results.items():
        cost = statistics.median(row.cost for row in rows)
        sizes = [f"{break_even(each, cost):,}" if each else "unmeasured" for each in overheads]
        lines.append((name, output.duration(cost), *sizes))
    output.table(
        ("loop body", "cost per iteration", "break-even, awake", "break-even, parked"), lines
    )
    output.say("Other busy processes raise the overheads, since helpers then wait for a core.")
