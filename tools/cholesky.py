"""A tiled Cholesky factorisation, written as a sequential loop and run in parallel by the engine.

`steps` is the algorithm. `factorise` pushes those steps, and `factorise_serially` calls them in
turn. Nothing here says what may overlap: the factor is partitioned, so the engine finds that from
the views that each step is given.

NumPy has no triangular solve, so a panel is multiplied by the inverse of its diagonal tile. That
loses accuracy if the tile is badly conditioned; this is an example, and no substitute for LAPACK.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from threadpoolctl import threadpool_limits

from weftline import engine, jit

Matrix = npt.NDArray[np.floating[Any]]


class Step(NamedTuple):
    """`function(target, *sources)` changes only `target`, which lies in this row of tiles."""

    row: int
    function: Callable[..., object]
    target: Matrix
    sources: tuple[Matrix, ...] = ()


def factorise(matrix: Matrix, tile_size: int, devices: Sequence[engine.Device]) -> Matrix:
    """The lower triangular L for which `L @ L.T` is `matrix`. Rows of tiles alternate devices.

    A matrix that is not positive definite raises `OperatorError`, caused by `LinAlgError`.
    """
    factor = _blank_factor(matrix, tile_size)
    engine.partition(factor, tile_size)  # `matrix` needs no tiles: it is only read.
    # The engine supplies the parallelism, and BLAS's own threads would only compete with it.
    with threadpool_limits(1, user_api="blas"):
        push_each(steps(matrix, factor, tile_size), engine.push, devices)
        engine.waitall()
    return factor


def push_each(
    steps: Iterable[Step], push: Callable[..., None], devices: Sequence[engine.Device]
) -> None:
    for row, function, target, sources in steps:
        push(
            function,
            reads=sources,
            writes=[target],
            args=(target, *sources),
            device=devices[row % len(devices)],
            priority=-row,  # The top rows hold the next panel, which the rest wait for.
        )


def factorise_serially(matrix: Matrix, tile_size: int) -> Matrix:
    """The same steps on this thread alone, to tell what the engine adds from what tiling does."""
    factor = _blank_factor(matrix, tile_size)
    with threadpool_limits(1, user_api="blas"):
        for step in steps(matrix, factor, tile_size):
            step.function(step.target, *step.sources)
    return factor


def _blank_factor(matrix: Matrix, tile_size: int) -> Matrix:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"expected a square matrix, got shape {matrix.shape}")
    if tile_size < 1:
        raise ValueError(f"tile_size must be 1 or more, got {tile_size}")
    return np.zeros(matrix.shape, np.float32 if matrix.dtype == np.float32 else np.float64)


def steps(matrix: Matrix, factor: Matrix, tile_size: int) -> Iterator[Step]:
    """The steps that fill in `factor`, which starts as zeros, in an order that is correct."""
    spans = [slice(start, start + tile_size) for start in range(0, len(matrix), tile_size)]

    tiles = {}
    for i, rows in enumerate(spans):
        for j, columns in enumerate(spans[: i + 1]):
            tiles[i, j] = factor[rows, columns]
            yield Step(i, load, tiles[i, j], (matrix[rows, columns],))

    for k in range(len(spans)):
        diagonal, below = tiles[k, k], range(k + 1, len(spans))
        yield Step(k, factorise_diagonal, diagonal)
        if below:
            inverse = np.zeros_like(diagonal)
            yield Step(k, invert_lower, inverse, (diagonal,))
        for i in below:
            yield Step(i, solve_panel, tiles[i, k], (inverse,))
            for j in range(k + 1, i + 1):
                yield Step(i, subtract_product, tiles[i, j], (tiles[i, k], tiles[j, k]))


# These four are Python, but they spend their time in NumPy, which releases the GIL.


def load(tile: Matrix, source: Matrix) -> None:
    tile[...] = source


def factorise_diagonal(tile: Matrix) -> None:
    tile[...] = np.linalg.cholesky(tile)


def solve_panel(tile: Matrix, inverse: Matrix) -> None:
    tile[...] = tile @ inverse.T


def subtract_product(tile: Matrix, left: Matrix, right: Matrix) -> None:
    tile -= left @ right.T


@jit.kernel
def invert_lower(inverse: Matrix, lower: Matrix) -> None:
    """Forward substitution into zeros. `np.linalg.inv` would not use that `lower` is triangular."""
    for i in range(len(lower)):
        inverse[i, i] = 1.0
        for k in range(i):
            weight = lower[i, k]
            for j in range(k + 1):
                inverse[i, j] -= weight * inverse[k, j]
        for j in range(i + 1):
            inverse[i, j] /= lower[i, i]


def example_matrix(order: int, seed: int = 0) -> Matrix:
    """Random, symmetric and diagonally dominant, so positive definite and well conditioned."""
    noise = np.random.default_rng(seed).uniform(-0.5, 0.5, (order, order))
    return noise + noise.T + order * np.eye(order)
