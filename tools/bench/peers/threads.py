"""The peers that run Python callables on threads: `ThreadPoolExecutor` and Dask."""

import gc
import importlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from functools import partial

from weftline.tools.bench.harness import Entry, Missing, check
from weftline.tools.cholesky import Step

Work = Callable[[Executor, int], list[None]]


def nothing() -> None:
    pass


def in_order(pool: Executor, calls: int) -> list[None]:
    """Submit them all, then wait. It has no dependencies to honour."""
    futures = [pool.submit(nothing) for _ in range(calls)]
    futures[-1].result()  # Sleep once, instead of being woken for each.
    return [future.result() for future in futures]


def as_they_end(pool: Executor, calls: int) -> list[None]:
    futures = [pool.submit(nothing) for _ in range(calls)]
    return [future.result() for future in as_completed(futures)]


def one_by_one(pool: Executor, calls: int) -> list[None]:
    return [pool.submit(nothing).result() for _ in range(calls)]


def executor_round(work: Work, make: Callable[[], Executor], threads: int, calls: int) -> float:
    with make() as pool:
        list(pool.map(time.sleep, [0.001] * threads))  # Starts the threads.
        gc.collect()  # Or a full collection would fall in either side's round by chance.
        started = time.perf_counter()
        results = work(pool, calls)
        seconds = time.perf_counter() - started
    check("calls finished", len(results), calls)
    return seconds / calls


def standard_executor(work: Work, workers: int, calls: int) -> Entry:
    """With one thread too, since threads that only contend for the GIL can be slower."""
    return {
        f"max_workers={n}": partial(executor_round, work, partial(ThreadPoolExecutor, n), n, calls)
        for n in sorted({1, workers})
    }


def _successor(count: int) -> int:
    return count + 1


def dask_chains(workers: int, chains: int, tasks: int) -> Entry:
    """The threaded scheduler alone: the graph is built beforehand, and is not optimised."""
    try:
        get = importlib.import_module("dask.threaded").get
    except ImportError as error:
        return Missing.package(error)
    steps = tasks // chains
    graph = {
        ("link", chain, step): (_successor, ("link", chain, step - 1) if step else 0)
        for chain in range(chains)
        for step in range(steps)
    }
    ends = [("link", chain, steps - 1) for chain in range(chains)]

    def take_round() -> float:
        started = time.perf_counter()
        counts = get(graph, ends, num_workers=workers)
        seconds = time.perf_counter() - started
        check("tasks run", sum(counts), len(graph))
        return seconds / len(graph)

    return take_round


def dask_steps(workers: int) -> Callable[[Sequence[Step]], Callable[[], object]] | Missing:
    """Turns steps into a call of the threaded scheduler, on a graph that is already built.

    The tasks work in place, as ours do. Each waits for the last one that changed a view which it
    uses. That is enough only because no step changes what an earlier one had as a source.
    """
    try:
        get = importlib.import_module("dask.threaded").get
        spec = importlib.import_module("dask.task_spec")
    except ImportError as error:
        return Missing.package(error)

    def prepare(steps: Sequence[Step]) -> Callable[[], object]:
        graph, writers = {}, dict[int, tuple[str, int]]()
        for number, (_, function, target, sources) in enumerate(steps):
            key, views = ("step", number), (target, *sources)
            earlier = [spec.TaskRef(writers[at]) for at in {*map(id, views)} if at in writers]
            graph[key] = spec.Task(key, _call, partial(function, *views), *earlier)
            writers[id(target)] = key
        return partial(get, graph, [*writers.values()], num_workers=workers)

    return prepare


def _call(function: Callable[[], object], *earlier: None) -> None:
    function()
