"""The two ways to time a call: by the clock around it, and by a profile of its operators."""

import bisect
import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from weftline import engine, profiler
from weftline.ops import NDArray, autograd
from weftline.ops.autograd import tape

Record: TypeAlias = dict[str, Any]

PERCENTILES = (50, 90, 99)


class Passes(NamedTuple):
    forward: Callable[[], Any]
    backward: Callable[[Any], None] | None = None  # It takes what `forward` gave.

    @staticmethod
    def both(call: functools.partial[Any]) -> "Passes":
        """Each array of floats gets its gradient, from whichever results have a history."""
        for each in (x for argument in call.args for x in _items(argument)):
            if isinstance(each, NDArray) and each.dtype.kind == "f":
                each.attach_grad()

        def forward() -> Any:
            with autograd.record():
                return call()

        return Passes(
            forward, lambda given: autograd.backward([*filter(tape.link_of, _items(given))])
        )

    def run(self) -> None:
        results = self.forward()
        if self.backward is not None:
            self.backward(results)
        engine.waitall()


def by_clock(name: str, call: Callable[[], object], warmup: int, runs: int) -> Record:
    times = []
    for _ in range(warmup + runs):
        started = time.perf_counter()
        call()
        times.append((time.perf_counter() - started) * 1e3)
    del times[:warmup]
    percentiles = {f"p{p}_time_{name}": float(np.percentile(times, p)) for p in PERCENTILES}
    return {f"avg_time_{name}": float(np.mean(times)), **percentiles}


def by_profile(name: str, passes: Passes, device: engine.Device, warmup: int, runs: int) -> Record:
    for _ in range(warmup):
        passes.run()
    turns = []  # When each forward pass had ended, and each backward one.
    with profiler.profile(max_events=sys.maxsize >> 16) as profile:
        for _ in range(runs):
            results = passes.forward()
            engine.waitall()
            turns.append(time.monotonic())
            if passes.backward is not None:
                passes.backward(results)
            del results
            engine.waitall()
            turns.append(time.monotonic())
    totals = [0.0, 0.0]
    for event in profile.events:
        totals[bisect.bisect(turns, event.pushed) % 2] += event.running * 1e3 / runs
    record = {f"avg_time_forward_{name}": totals[0]}
    if passes.backward is not None:
        record[f"avg_time_backward_{name}"] = totals[1]
    peak = profile.peak_memory().get(device)
    return record | {
        f"max_storage_mem_alloc_{device.kind}/{device.index}": peak.nbytes / 1e3 if peak else 0.0
    }


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
