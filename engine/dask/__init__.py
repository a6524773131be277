"""A Dask scheduler, as in `x.compute(scheduler=get)`. See docs/dask.md.

`scheduler.py` has `get`. `nodes.py` reads a graph, `tasks.py` finds the part that is needed,
`ordering.py` puts that in an order that holds little memory, `running.py` pushes it and
`observing.py` serves Dask's callbacks. They use only the engine's public names.
"""

try:
    import dask as _dask  # noqa: F401
except ImportError as _error:
    raise ImportError(
        "weftline.engine.dask needs Dask; install it with: pip install 'weftline[dask]'",
        name="dask",
    ) from _error

from weftline.engine.dask.scheduler import get

__all__ = ["get"]
