"""The row for a real task graph: the tiled Cholesky factorisation of `weftline.tools.cholesky`."""

import time
from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from weftline.engine import cpu, partition
from weftline.tools import cholesky
from weftline.tools.bench.harness import Case, Missing, Peer, check
from weftline.tools.bench.peers import threads
from weftline.tools.bench.results import AHEAD, Goal, faster
from weftline.tools.bench.rig import Cases, Rig
from weftline.tools.cholesky import Matrix, Step

_TOLERANCE = 1e-6  # Of the factor's largest entry. About 8 units in the last place.


def tiled_cholesky(rig: Rig) -> Cases:
    """Tiled Cholesky factorisation of 2,048 x 2,048, with one BLAS thread for each task."""
    matrix = cholesky.example_matrix(rig.size(2048, quick=64)).astype(np.float32)
    with threadpool_limits(1, user_api="blas"):
        yield _case(rig, matrix, rig.size(64, quick=8), faster(2))
        yield _case(rig, matrix, rig.size(256, quick=24), AHEAD)


def _case(rig: Rig, matrix: Matrix, tile_size: int, goal: Goal) -> Case:
    """Everyone starts from a list of the steps. Our time includes partitioning and pushing."""
    expected = cholesky.factorise_serially(matrix, tile_size)
    error = np.abs(expected - np.linalg.cholesky(matrix)).max() / expected.max()
    check("the steps give NumPy's factor", bool(error < _TOLERANCE), True)

    def timed(prepare: Callable[[Matrix, Sequence[Step]], Callable[[], object]]) -> float:
        factor = np.zeros_like(matrix)
        work = prepare(factor, [*cholesky.steps(matrix, factor, tile_size)])
        started = time.perf_counter()
        work()
        seconds = time.perf_counter() - started
        # Any correct order does the same arithmetic, and a tolerance could hide one lost update.
        check("entries that differ from a plain loop's", np.count_nonzero(factor != expected), 0)
        return seconds

    def ours(factor: Matrix, steps: Sequence[Step]) -> Callable[[], None]:
        def work() -> None:
            partition(factor, tile_size)
            cholesky.push_each(steps, rig.engine.push, [cpu()])
            rig.engine.waitall()

        return work

    def loop(factor: Matrix, steps: Sequence[Step]) -> Callable[[], object]:
        return lambda: [function(target, *sources) for _, function, target, sources in steps]

    dask = threads.dask_steps(rig.workers)
    theirs = dask if isinstance(dask, Missing) else lambda: timed(lambda _, steps: dask(steps))
    peers = [Peer("Dask", theirs, goal), Peer("a plain loop", lambda: timed(loop))]
    return Case(f"tiles of {tile_size}", lambda: timed(ours), peers)
