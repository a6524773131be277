"""A tiled Cholesky factorisation, written as a sequential loop and run in parallel by the engine.

`steps` is the algorithm. `factorise` pushes those steps, and `factorise_serially` calls them in
turn. Nothing here says what may overlap: the engine finds that from the tiles each step touches.

NumPy has no triangular solve, so a panel is multiplied by the inverse of its diagonal tile. That
loses accuracy if the tile is badly conditioned; this is an example, and no substitute for LAPACK.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from threadpoolctl import threadpool_limits

from weftline import engine, jit

Matrix = npt.NDArray[np.float64]


class Tile:
    """A block of a matrix, with a Var of its own: otherwise all views of one array share a Var."""

    def __init__(self, name: str, view: Matrix) -> None:
        self.view = view
        self.__engine_var__ = engine.Var(name)

    def __engine_array__(self) -> Matrix:
        """What an operator receives when the tile is among its `args`."""
        return self.view


class Step(NamedTuple):
    """`function(target, *sources)` changes only `target`, which lies in this row of tiles."""

    row: int
    function: Callable[..., object]
    target: Tile
    sources: tuple[Tile, ...] = ()


def factorise(matrix: Matrix, tile_size: int, devices: Sequence[engine.Device]) -> Matrix:
    """The lower triangular L for which `L @ L.T` is `matrix`. Rows of tiles alternate devices.

    A matrix that is not positive definite raises `OperatorError`, caused by `LinAlgError`.
    """
    factor = np.zeros(matrix.shape)
    # The engine supplies the parallelism, and BLAS's own threads would only compete with it.
    with threadpool_limits(1, user_api="blas"):
        for step in steps(matrix, factor, tile_size):
            engine.push(
                step.function,
                reads=step.sources,
                writes=[step.target],
                args=(step.target, *step.sources),
                device=devices[step.row % len(devices)],
                priority=-step.row,  # The top rows hold the next panel, which the rest wait for.
            )
        engine.waitall()
    return factor


def factorise_serially(matrix: Matrix, tile_size: int) -> Matrix:
    """The same steps on this thread alone, to tell what the engine adds from what tiling does."""
    factor = np.zeros(matrix.shape)
    with threadpool_limits(1, user_api="blas"):
        for step in steps(matrix, factor, tile_size):
            step.function(step.target.view, *(source.view for source in step.sources))
    return factor


def steps(matrix: Matrix, factor: Matrix, tile_size: int) -> Iterator[Step]:
    """The steps that fill in `factor`, which starts as zeros, in an order that is correct."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"expected a square matrix, got shape {matrix.shape}")
    if tile_size < 1:
        raise ValueError(f"tile_size must be 1 or more, got {tile_size}")
    spans = [slice(start, start + tile_size) for start in range(0, len(matrix), tile_size)]

    tiles = {}
    for i, rows in enumerate(spans):
        for j, columns in enumerate(spans[: i + 1]):
            tiles[i, j] = Tile(f"L[{i},{j}]", factor[rows, columns])
            yield Step(i, load, tiles[i, j], (Tile(f"A[{i},{j}]", matrix[rows, columns]),))

    for k in range(len(spans)):
        diagonal, below = tiles[k, k], range(k + 1, len(spans))
        yield Step(k, factorise_diagonal, diagonal)
        if below:
            inverse = Tile(f"inverse[{k}]", np.zeros(diagonal.view.shape))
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
