"""Rows for how well the cores are kept busy, with kernels that take a calibrated time."""

import functools
import itertools
import math
import time
from collections.abc import Callable

from weftline.engine import vars_of
from weftline.jit import BoundKernel
from weftline.tools.bench.harness import Case, Peer, Round, check
from weftline.tools.bench.kernels import Array, churn, new_cell, read_clock, time_churn
from weftline.tools.bench.results import within
from weftline.tools.bench.rig import Cases, Rig

_SHORTEST, _LONGEST = 0.125e-6, 1e-3


def _seconds_per_turn(time_turns: Callable[[int], float]) -> float:
    """From the fastest try, since a slow one would credit kernels with work that they do not do."""
    turns = 500_000
    return min(time_turns(turns) for _ in range(7)) / turns


def half_busy_duration(efficiency_at: Callable[[float], float], step: float) -> float:
    """The shortest duration whose efficiency is a half, between two rungs of a geometric ladder.

    It climbs, so a disturbed try costs one rung. Gives infinity if no rung is efficient enough.
    """
    duration, below = _SHORTEST, None
    while duration <= _LONGEST:
        efficiency = efficiency_at(duration)
        if efficiency >= 0.5:
            surplus = 0 if below is None else (efficiency - 0.5) / (efficiency - below)
            return duration / math.pow(step, surplus)
        duration, below = duration * step, efficiency
    return math.inf


def _stencil_graph(width: int, steps: int, turns: int) -> tuple[list[BoundKernel], list[Array]]:
    """Its operators in order, and its cells."""
    cells = [new_cell(at) for at in range(2 * width)]
    top, bottom = cells[:width], cells[width:]
    two_steps = [
        churn.bind(source[max(at - 1, 0)], source[at], source[min(at + 1, width - 1)], out, turns)
        for source, target in ((top, bottom), (bottom, top))
        for at, out in enumerate(target)
    ]
    return [*itertools.islice(itertools.cycle(two_steps), width * steps)], cells


def _checksum(cells: list[Array]) -> int:
    return sum(int(cell[0]) for cell in cells) % 2**64


@functools.cache
def _serial_checksum(width: int, steps: int, turns: int) -> int:
    operators, cells = _stencil_graph(width, steps, turns)
    for operator in operators:
        operator()
    return _checksum(cells)


def _search(
    rig: Rig, width: int, per_turn: float, run: Callable[[int, int, int], tuple[float, int]]
) -> Round:
    span, most_operators = rig.size((5e-3, 20_000), quick=(2e-4, 100))

    def efficiency_at(duration: float) -> float:
        turns = max(round(duration / per_turn), 1)
        operators = min(int(span * rig.workers / duration), most_operators)
        steps = max(operators // width, rig.size(16, quick=2))
        seconds, checksum = run(width, steps, turns)
        check("the checksum", checksum, _serial_checksum(width, steps, turns))
        return width * steps * turns * per_turn / (rig.workers * seconds)

    return lambda: half_busy_duration(efficiency_at, rig.size(math.sqrt(2), quick=8))


def stencil(rig: Rig) -> Cases:
    """The shortest operator that keeps all cores half busy, on a stencil graph.

    The graph is two rows of cells, each cell a variable. At every step one operator for each column
    reads that cell and its two neighbours in one row, and writes that cell in the other; then the
    rows swap. With one column for each worker any delay idles a core; with four there is slack.

    Efficiency is the kernels' calibrated time, divided by the workers and by the time from the
    first push to the end of the wait. So pushing is inside the timed span, and binding is not.
    """

    def push_graph(width: int, steps: int, turns: int) -> tuple[float, int]:
        operators, cells = _stencil_graph(width, steps, turns)
        push = rig.engine.push
        # A bound kernel's first push finds its variables. These are the graph's first two steps.
        for operator in operators[: 2 * width]:
            push(operator)
        rig.engine.waitall()
        for at, cell in enumerate(cells):
            cell[0] = at
        started = time.perf_counter()
        for operator in operators:
            push(operator)
        rig.engine.waitall()
        return time.perf_counter() - started, _checksum(cells)

    openmp, ours = rig.openmp, _seconds_per_turn(time_churn)
    theirs = 0 if openmp.missing else _seconds_per_turn(lambda n: openmp.run("churn", n)[0])
    spawn_graph = functools.partial(openmp.run, "stencil")
    for label, width in (
        ("1 column a worker", rig.workers),
        ("4 columns a worker", 4 * rig.workers),
    ):
        peer = Peer("OpenMP from C", openmp.missing or _search(rig, width, theirs, spawn_graph))
        yield Case(label, _search(rig, width, ours, push_graph), [peer], limit=1.5e-6, rounds=5)


def chain(rig: Rig) -> Cases:
    """200 kernels of 100 microseconds in a chain, while the caller runs Python.

    A last kernel reads the clock, so the end is known without the GIL. The ideal is the same
    kernels called one after another with nothing else running.
    """
    length, turns = rig.size(200, quick=10), round(100e-6 / _seconds_per_turn(time_churn))
    cell, ended = new_cell(), new_cell()
    link, stamp = churn.bind(cell, cell, cell, cell, turns), read_clock.bind(ended)
    (finished,) = vars_of(ended)

    def call_directly() -> float:
        cell[0] = 0
        started = time.perf_counter()
        for _ in range(length):
            link()
        return time.perf_counter() - started

    call_directly()
    expected = cell[0]

    def take_round() -> float:
        cell[0] = 0
        started = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        for _ in range(length):
            rig.engine.push(link)
        rig.engine.push(stamp, reads=[cell])
        while not finished.ready:
            total = 0
            for number in range(10_000):
                total += number
        rig.engine.waitall()
        check("the chain's value", cell[0], expected)
        check("the end follows the start", ended[0] > started, True)
        return (int(ended[0]) - started) / 1e9

    yield Case(f"{length} kernels", take_round, [Peer("the ideal", call_directly, within(1.2))])
