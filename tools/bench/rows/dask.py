"""Rows for `weftline.engine.dask.get`, against Dask's threaded scheduler with as many threads."""

import functools
import gc
import importlib
import math
import time
import tracemalloc
from collections.abc import Callable

from threadpoolctl import threadpool_limits

from weftline.tools.bench import dask_graphs
from weftline.tools.bench.dask_graphs import Get, Graph
from weftline.tools.bench.harness import Case, Missing, Peer, check
from weftline.tools.bench.results import NO_SLOWER, Goal, faster, within
from weftline.tools.bench.rig import Cases, Rig


def tiny_tasks(rig: Rig) -> Cases:
    """Dask graphs of 20,000 tiny tasks: the scheduler's whole call, for each task."""

    def take_round(graph: Graph, get: Get) -> float:
        gc.collect()  # So that neither side pays for the other's garbage.
        started = time.perf_counter()
        results = get(graph.tasks, graph.keys, num_workers=rig.workers)
        seconds = time.perf_counter() - started
        check("the results are a plain loop's", results == graph.expected, True)
        return seconds / len(graph.tasks)

    def prepare(shape: str) -> Callable[[Get], float]:
        return functools.partial(take_round, dask_graphs.SHAPES[shape](rig.size(20_000, quick=200)))

    yield from _cases(rig, [*dask_graphs.SHAPES], prepare, faster(4))


def large_chunks(rig: Rig) -> Cases:
    """`dask.compute` of arrays in chunks of 8 MB, with one BLAS thread for each task."""

    def timed(run: Callable[[Get], None], get: Get) -> float:
        started = time.perf_counter()
        run(get)
        return time.perf_counter() - started

    yield from _array_cases(rig, timed, NO_SLOWER, "s")


def peak_memory(rig: Rig) -> Cases:
    """The most memory that the same computations hold at once, as `tracemalloc` counts it."""

    def traced(run: Callable[[Get], None], get: Get) -> float:
        tracemalloc.start()
        try:
            run(get)
            return tracemalloc.get_traced_memory()[1] / 1e6
        finally:
            tracemalloc.stop()

    yield from _array_cases(rig, traced, within(1.2), "MB")


def _array_cases(
    rig: Rig, cost: Callable[[Callable[[Get], None], Get], float], goal: Goal, unit: str
) -> Cases:
    def prepare(name: str) -> Callable[[Get], float]:
        arrays = dask_graphs.ARRAYS[name](rig.size(1000, quick=8))
        return functools.partial(cost, dask_graphs.computation(arrays, rig.workers))

    with threadpool_limits(1, user_api="blas"):
        yield from _cases(rig, [*dask_graphs.ARRAYS], prepare, goal, unit)


def _cases(
    rig: Rig,
    labels: list[str],
    prepare: Callable[[str], Callable[[Get], float]],
    goal: Goal,
    unit: str = "s",
) -> Cases:
    try:
        theirs = importlib.import_module("dask.threaded").get
    except ImportError as error:
        missing = Missing.package(error)
        yield Case("without Dask", lambda: math.inf, [Peer("Dask", missing, goal)], rounds=1)
        return
    from weftline.engine.dask import get

    ours = functools.partial(get, engine=rig.engine)
    for label in labels:
        take_round = prepare(label)
        peer = Peer("Dask", functools.partial(take_round, theirs), goal)
        yield Case(label, functools.partial(take_round, ours), [peer], unit=unit, rounds=7)
