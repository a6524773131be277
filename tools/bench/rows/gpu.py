"""Rows for `ops` on `gpu(0)`."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from weftline.tools.bench.harness import Case, Missing, Peer, Round, check
from weftline.tools.bench.peers import cuda
from weftline.tools.bench.peers.cuda import OnGpu
from weftline.tools.bench.results import AHEAD, Goal
from weftline.tools.bench.rig import Cases, Rig

_SHARE_OF_COPY = Goal("85% of it", 1 / 0.85)


class _Work(NamedTuple):
    call: Callable[[OnGpu, Any, Any, Any], Any]  # Of `a`, `b` and `out`. It gives the result.
    arrays: int  # That it reads or writes.
    expected: float


def _copy(library: OnGpu, a: Any, b: Any, out: Any) -> Any:
    library.copy(out, a)
    return out


_COPY = _Work(_copy, 2, 1)
_WORK = {
    "add(a, b, out=c)": _Work(lambda x, a, b, out: x.module.add(a, b, out=out), 3, 2),
    "a + b": _Work(lambda x, a, b, out: a + b, 3, 2),
    "exp(a, out=c)": _Work(lambda x, a, b, out: x.module.exp(a, out=out), 2, math.e),
}


def _rounds(library: OnGpu, work: _Work, size: int, calls: int, scale: float = 1) -> Round:
    a, b, out = (library.ones(size) for _ in range(3))

    def take_round() -> float:
        out[...] = 0
        library.finish()
        started = time.perf_counter()
        for _ in range(calls):
            result = work.call(library, a, b, out)
        library.finish()
        seconds = time.perf_counter() - started
        ends = [round(float(result[at]), 4) for at in (0, -1)]
        check("the first and last elements", ends, [round(work.expected, 4)] * 2)
        return scale * seconds / calls

    return take_round


def _peers() -> dict[str, OnGpu | Missing]:
    return {"PyTorch": cuda.torch(), "CuPy": cuda.cupy()}


def bandwidth(rig: Rig) -> Cases:
    """Elementwise operators on 2**26 elements, beside the best copy of as many bytes."""
    size, calls, peers = rig.size(2**26, quick=2**10), rig.size(50, quick=2), _peers()
    present = {name: x for name, x in peers.items() if not isinstance(x, Missing)}
    for label, work in _WORK.items():
        scale = work.arrays / _COPY.arrays
        copies = {name: _rounds(x, _COPY, size, calls, scale) for name, x in present.items()}
        against = [Peer("a copy", copies or Missing("it needs PyTorch or CuPy"), _SHARE_OF_COPY)]
        against += [Peer(name, _rounds(x, work, size, calls)) for name, x in present.items()]
        yield Case(label, _rounds(cuda.ours(), work, size, calls), against)


def launch(rig: Rig) -> Cases:
    """Operators on one element, one after another; time for each."""
    calls = rig.size(10_000, quick=10)
    for label, work in _WORK.items():
        against = [
            Peer(name, x if isinstance(x, Missing) else _rounds(x, work, 1, calls), AHEAD)
            for name, x in _peers().items()
        ]
        yield Case(label, _rounds(cuda.ours(), work, 1, calls), against)
