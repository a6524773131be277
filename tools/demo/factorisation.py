"""Example 1: the tiled factorisation of `weftline.tools.cholesky` on two devices, beside NumPy."""

import numpy as np
from threadpoolctl import threadpool_limits

from weftline import engine, profiler
from weftline.tools import cholesky, output
from weftline.tools.demo import timing
from weftline.tools.demo.checks import check

TILES_PER_SIDE = 10
RUNS = 5
TOLERANCE = 1e-12  # Of the factor's largest entry.


def show(order: int, report: str | None) -> None:
    matrix = cholesky.example_matrix(order)
    tile_size = -(-order // TILES_PER_SIDE)
    devices = [engine.cpu(0), engine.cpu(1)]
    output.heading(
        f"1. Cholesky factorisation of {order:,} x {order:,} float64, "
        f"in tiles of {tile_size:,} x {tile_size:,}"
    )
    tile = np.zeros((tile_size, tile_size))
    compiling = timing.once(
        lambda: cholesky.invert_lower.bind(tile, matrix[:tile_size, :tile_size])
    )
    output.say(f"Compiled the tile kernel in {output.duration(compiling)}.")

    # Each device has workers of its own, and these two share one processor: give each a half.
    workers = engine.stats()["workers"]
    engine.configure(workers=max(workers // len(devices), 1))
    try:
        before = engine.stats()["completed"]
        tiled = timing.repeatedly(lambda: cholesky.factorise(matrix, tile_size, devices), RUNS)
        operators = (engine.stats()["completed"] - before) // (1 + tiled.runs)
        with profiler.profile() as profile:
            factor = cholesky.factorise(matrix, tile_size, devices)
    finally:
        engine.configure(workers=workers)

    looped = timing.repeatedly(lambda: cholesky.factorise_serially(matrix, tile_size), RUNS)
    with threadpool_limits(1, user_api="blas"):
        single = timing.repeatedly(lambda: np.linalg.cholesky(matrix), RUNS)
        expected = np.linalg.cholesky(matrix)
    # Last, because BLAS's threads spin for a while after a call, and would slow whatever came next.
    threaded = timing.repeatedly(lambda: np.linalg.cholesky(matrix), RUNS)

    output.table(
        ("", *timing.HEADERS),
        [
            (f"{operators} operators on {devices[0]} and {devices[1]}", *tiled.cells()),
            ("the same steps in a plain loop", *looped.cells()),
            ("np.linalg.cholesky, one BLAS thread", *single.cells()),
            ("np.linalg.cholesky, default BLAS threads", *threaded.cells()),
        ],
    )
    output.say(
        f"The engine ran at {looped.median / tiled.median:.2f}x the speed of the plain loop, and "
        f"{min(single.median, threaded.median) / tiled.median:.2f}x that of NumPy's faster row. "
        "Each operator uses one BLAS thread. NumPy's times include its copies to and from "
        "LAPACK's layout, as ours include filling the tiles. The rows that use several threads "
        "gain only from cores that are otherwise idle."
    )
    summary = profile.summary()
    output.say(
        f"In one profiled run the dependencies allowed a parallelism of {summary.available:.1f}, "
        f"and it reached {summary.achieved:.1f}."
    )
    if report is not None:
        profile.save_html(report)
        output.say(f"Open {report} in a browser to see that run.")
    error = np.abs(factor - expected).max() / np.abs(expected).max()
    check(error < TOLERANCE, f"the factor matches NumPy's (relative error {error:.1e})")
