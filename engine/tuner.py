"""The tuner decides how many threads each `prange` launch gets. See docs/tuner.md."""

import contextlib
import contextvars
import struct
from collections.abc import Iterator
from typing import Any

from weftline.engine import compiled
from weftline.engine.core.tuning import SIZE_CLASSES, SizeClass
from weftline.engine.options import TUNINGS, check_choice
from weftline.jit.lowlevel import sizeof, view
from weftline.jit.variant import ParallelLoop, parallel_loops

__all__ = ["force", "report"]

_forced: contextvars.ContextVar[int] = contextvars.ContextVar("weftline.tuner.force")


def force(choice: str) -> contextlib.AbstractContextManager[None]:
    """Make kernels pushed in the `with` block run "serial", or "parallel" on all workers."""
    return _forcing(TUNINGS.index(check_choice("the choice", choice, TUNINGS[1:])))


@contextlib.contextmanager
def _forcing(tuning: int) -> Iterator[None]:
    token = _forced.set(tuning)
    try:
        yield
    finally:
        _forced.reset(token)


def report() -> dict[str, Any]:
    """What the tuner has measured and decided so far. Times are seconds, or None if unmeasured.

    `"overhead"` is the cost of a parallel launch with helpers `"awake"` and `"parked"`. `"loops"`
    has a dict for each `prange` at each size that it has run at.
    """
    loops = [row for loop in parallel_loops() for row in _rows(loop)]
    loops.sort(key=lambda row: (row["kernel"], row["signature"], row["line"], row["work"]))
    return {"overhead": _overhead(compiled.runtime.overhead), "loops": loops}


def _overhead(measured: Any) -> dict[str, float | None]:
    return {"awake": measured.awake / 1e9 or None, "parked": measured.parked / 1e9 or None}


def _rows(loop: ParallelLoop) -> Iterator[dict[str, Any]]:
    for size_class in range(SIZE_CLASSES):
        known = view(SizeClass, loop.notes + size_class * sizeof(SizeClass))
        if known.last_threads:
            (cost,) = struct.unpack("d", struct.pack("q", known.cost))
            yield {
                "kernel": loop.variant.name,
                "signature": loop.variant.signature,
                "line": loop.location.line,
                "work": known.last_work,
                "cost": cost / 1e9 or None,
                "overhead": _overhead(known.overhead),
                "threads": known.last_threads,
                "serial_launches": known.serial_launches,
                "parallel_launches": known.parallel_launches,
            }
