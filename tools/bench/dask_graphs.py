"""The Dask graphs that the rows time: tiny tasks in several shapes, and arrays of large chunks."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from weftline.tools.bench.harness import check

Get = Callable[..., Any]
_MODULUS = 1_000_003


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    keys: list[Any]
    expected: tuple[int, ...]


def _mix(seed: int, *inputs: int) -> int:
    return (seed + 3 * sum(inputs)) % _MODULUS


def _graph(inputs_of: Callable[[int], Iterable[int]], size: int, *, legacy: bool = False) -> Graph:
    """Task `i` takes in earlier ones. Those that nothing takes in are the ones asked for."""
    spec = importlib.import_module("dask.task_spec")
    tasks, values, unused = {}, list[int](), dict[int, None]()
    for number in range(size):
        inputs = [*inputs_of(number)]
        key, keys = ("mix", number), [("mix", each) for each in inputs]
        if legacy:
            tasks[key] = (_mix, number, *keys)
        else:
            tasks[key] = spec.Task(key, _mix, number, *map(spec.TaskRef, keys))
        values.append(_mix(number, *(values[each] for each in inputs)))
        unused[number] = None
        for each in inputs:
            unused.pop(each, None)
    return Graph(tasks, [("mix", each) for each in unused], tuple(values[each] for each in unused))


def _independent(size: int) -> Graph:
    return _graph(lambda _: (), size)


def _chains(size: int, *, legacy: bool = False) -> Graph:
    return _graph(lambda number: [number - 64] if number >= 64 else (), size, legacy=legacy)


def _tree(size: int) -> Graph:
    leaves = size // 2 + 1
    return _graph(lambda at: (2 * (at - leaves) + x for x in (0, 1) if at >= leaves), size - 1)


def _fold(size: int) -> Graph:
    return _graph(lambda at: (at - 2, at - 1) if at and at % 2 == 0 else (), size)


def _stencil(size: int) -> Graph:
    def above(number: int) -> Iterable[int]:
        row, column = divmod(number, 50)
        return ((row - 1) * 50 + (column + step) % 50 for step in (-1, 0, 1) if row)

    return _graph(above, size)


SHAPES: dict[str, Callable[[int], Graph]] = {
    "independent": _independent,
    "64 chains": _chains,
    "64 chains of tuples": lambda size: _chains(size, legacy=True),
    "binary tree": _tree,
    "fold": _fold,
    "stencil": _stencil,
}


def _noise(seed: int, blocks: tuple[int, int], side: int) -> Any:
    generator = importlib.import_module("dask.array").random.default_rng(seed)
    return generator.random((blocks[0] * side, blocks[1] * side), chunks=side)


def _transposed(side: int) -> list[Any]:
    x = _noise(0, (6, 6), side)
    return [(x + x.T).sum(axis=0)]


def _anomaly(side: int) -> list[Any]:
    x = _noise(0, (6, 6), side)
    return [(x - x.mean(axis=0)).std(axis=0)]


def _moments(side: int) -> list[Any]:
    u, v = _noise(0, (24, 1), side), _noise(1, (24, 1), side)
    return [(u * u).mean(axis=0), (v * v).mean(axis=0), (u * v).mean(axis=0)]


def _product(side: int) -> list[Any]:
    return [(_noise(0, (3, 3), side) @ _noise(1, (3, 3), side)).sum(axis=0)]


# Each takes the side of a square chunk, and gives arrays that are computed together.
ARRAYS: dict[str, Callable[[int], list[Any]]] = {
    "sum": lambda side: [np.exp(_noise(0, (6, 6), side)).sum(axis=0)],
    "x + x.T": _transposed,
    "anomaly": _anomaly,
    "three means": _moments,
    "matmul": _product,
}


def computation(arrays: list[Any], workers: int) -> Callable[..., None]:
    """Computes them with a scheduler, and checks against Dask's single-threaded one."""
    compute = importlib.import_module("dask").compute
    expected = compute(*arrays, scheduler="synchronous")

    def run(get: Get) -> None:
        results = compute(*arrays, scheduler=get, num_workers=workers)
        pairs = zip(results, expected, strict=True)
        check("arrays that differ", sum(not np.allclose(*pair, rtol=1e-12) for pair in pairs), 0)

    return run
