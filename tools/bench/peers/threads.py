"""The peers that run Python callables on threads: `ThreadPoolExecutor` and Dask."""

import functools
import importlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from weftline.tools.bench.harness import Entry, Missing, check


def nothing() -> None:
    pass


def executor_batch(workers: int, calls: int) -> Entry:
    """Submit them all, then wait. It has no dependencies to honour."""

    def work(pool: ThreadPoolExecutor) -> list[None]:
        futures = [pool.submit(nothing) for _ in range(calls)]
        futures[-1].result()  # Sleep once, instead of being woken for each.
        return [future.result() for future in futures]

    return _executor(work, workers, calls)


def executor_round_trips(workers: int, calls: int) -> Entry:
    return _executor(
        lambda pool: [pool.submit(nothing).result() for _ in range(calls)], workers, calls
    )


def _executor(work: Callable[[ThreadPoolExecutor], list[None]], workers: int, calls: int) -> Entry:
    def take_round(threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(time.sleep, [0.001] * threads))  # Starts the threads.
            started = time.perf_counter()
            results = work(pool)
            seconds = time.perf_counter() - started
        check("calls finished", len(results), calls)
        return seconds / calls

    # Threads that only contend for the GIL can be slower than one.
    return {f"max_workers={n}": functools.partial(take_round, n) for n in sorted({1, workers})}


def _successor(count: int) -> int:
    return count + 1


def dask_chains(workers: int, chains: int, tasks: int) -> Entry:
    """The threaded scheduler alone: the graph is built beforehand, and is not optimised."""
    try:
        get = importlib.import_module("dask.threaded").get
    except ImportError as error:
        return Missing(f"{error}; the extra weftline[bench] installs it")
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
