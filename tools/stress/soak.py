"""The soak: one engine runs lap after lap, while memory and the thread count must stay flat.

Every lap is the same checked work, so whatever grows with the laps is a leak. Caches and pools
fill early, and a backlog comes and goes. So the first half is not judged, and after that only a
rise in the lowest reading counts.
"""

import array
import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from weftline.engine import Engine, compiled
from weftline.tools.stress import driver, flood, generator, watchdog
from weftline.tools.stress.history import Violation

_LEAST_LAPS = 12
_PROGRAMS, _PROGRAM_LENGTH, _FLOOD_LENGTH = 3, 100, 20_000  # In one lap.
_BACKLOG = 4000  # More than a program has, so that no push blocks under the lock of its driver.


@dataclass(frozen=True)
class Soak:
    """It runs a dozen laps, and more until `seconds` have passed."""

    seed: int
    seconds: float = 0
    workers: int = 1
    devices: int = 1


class Reading(NamedTuple):
    python_blocks: int
    heap_bytes: int
    resident_bytes: int
    threads: int


# A block for each Python operator, or a byte for each operator in a long soak, goes past these.
# Threads may start late to stand in for operators that wait (L1).
ALLOWANCE = Reading(python_blocks=400, heap_bytes=2**20, resident_bytes=2**25, threads=8)


class _HeapInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)  # glibc's `struct mallinfo2`.


def read() -> Reading:
    """What cannot be measured on this system reads as 0."""
    heap = 0
    if mallinfo := getattr(ctypes.pythonapi, "mallinfo2", None):
        mallinfo.restype = _HeapInfo
        counts = mallinfo().counts
        heap = counts[4] + counts[7]  # Mapped, and in use.
    return Reading(sys.getallocatedblocks(), heap, resident_bytes(), _thread_count())


def resident_bytes() -> int:
    try:
        with open("/proc/self/statm") as figures:
            return int(figures.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


def _thread_count() -> int:
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return threading.active_count()


def check_flat(columns: Sequence[Sequence[int]]) -> None:
    """There is a column for each field of a `Reading`, with one item for each lap."""
    for name, allowance, column in zip(Reading._fields, ALLOWANCE, columns, strict=True):
        quarter = len(column) // 4
        before, after = min(column[-2 * quarter : -quarter]), min(column[-quarter:])
        if after - before > allowance:
            what = name.replace("_", " ")
            raise Violation(f"{what} grew from {before} to {after} in {quarter} laps")


def run(soak: Soak) -> int:
    sizes = generator.Sizes(soak.workers, soak.devices)
    seeds = range(soak.seed, soak.seed + _PROGRAMS)
    programs = [generator.generate(seed, sizes, length=_PROGRAM_LENGTH) for seed in seeds]
    bulk = flood.generate(soak.seed, soak.workers, soak.devices, _FLOOD_LENGTH)
    columns = [array.array("q") for _ in Reading._fields]  # These hold no Python objects.
    operators, deadline = 0, time.monotonic() + soak.seconds

    with watchdog.watching(Engine(workers=soak.workers, max_pending=_BACKLOG)) as engine:
        while len(columns[0]) < _LEAST_LAPS or time.monotonic() < deadline:
            operators += sum(driver.run_on(engine, program) for program in programs)
            operators += flood.run_on(engine, bulk)
            operators += driver.run(programs[0])  # On an engine that opens and closes.
            gc.collect()
            # How much it has spare depends on how far the pushes got ahead. If an operator has
            # leaked, none of it goes.
            compiled.trim(engine._address, 0)
            for column, figure in zip(columns, read(), strict=True):
                column.append(figure)
    check_flat(columns)
    return operators
