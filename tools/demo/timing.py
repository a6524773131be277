"""How the examples time a call: the first run apart, then the median of those that follow."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from weftline.tools.output import duration

HEADERS = ("warm-up", "median", "runs")
_PATIENCE = 2.0  # Seconds, after which no further run starts.


class Timing(NamedTuple):
    warm_up: float
    median: float
    runs: int

    def cells(self) -> tuple[str, str, str]:
        return duration(self.warm_up), duration(self.median), f"{self.runs:,}"


def once(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def repeatedly(call: Callable[[], object], runs: int) -> Timing:
    warm_up = once(call)
    deadline = time.perf_counter() + _PATIENCE
    times = [once(call)]
    while len(times) < runs and time.perf_counter() < deadline:
        times.append(once(call))
    return Timing(warm_up, statistics.median(times), len(times))
