"""Rows for the operators of `ops`. They run on the default engine, since `ops` has no other."""

import functools
import operator
import time
from typing import Any

import numpy as np

from weftline.tools.bench import expressions
from weftline.tools.bench.expressions import NUMPY, OURS, OURS_WAITED, Expression, Library
from weftline.tools.bench.harness import Case, Entry, Missing, Peer, Round, check
from weftline.tools.bench.results import faster, within
from weftline.tools.bench.rig import Cases, Rig

_ELEMENTS_IN_A_ROUND = 2 * 10**7


def _torch(rig: Rig, expression: Expression, calls: int) -> Entry:
    return rig.torch if isinstance(rig.torch, Missing) else expression.rounds(rig.torch, calls)


def _both(rig: Rig, expression: Expression, calls: int) -> Entry:
    if isinstance(rig.torch, Missing):
        return rig.torch
    peers = {"NumPy": NUMPY, "PyTorch": rig.torch}
    return {name: expression.rounds(library, calls) for name, library in peers.items()}


def broadcast(rig: Rig) -> Cases:
    """(2**20,) + (1,), waited for each time."""
    size, calls = rig.size(2**20, quick=2**10), rig.size(200, quick=2)
    expression = Expression("waited for", ((size,), (1,)), expressions.named("add"))
    peers = [
        Peer("MXNet", rig.mxnet.broadcasts(size, rig.size(20, quick=2)), faster(10)),
        Peer("PyTorch", _torch(rig, expression, calls), within(1.1)),
        Peer("NumPy", expression.rounds(NUMPY, calls)),
    ]
    yield Case(expression.label, expression.rounds(OURS_WAITED, calls, waits=True), peers)


def argmax(rig: Rig) -> Cases:
    """argmax of 1,024 x 1,024, waited for each time."""
    side, calls = rig.size(1024, quick=32), rig.size(200, quick=2)
    for label, axis, factor in (("axis 1", 1, 1.5), ("whole array", None, 1.3), ("axis 0", 0, 20)):
        expression = Expression(label, ((side, side),), expressions.along("argmax", axis))
        if axis == 0:
            peer = Peer("NumPy, PyTorch", _both(rig, expression, 8), faster(factor))
        else:
            peer = Peer("NumPy", expression.rounds(NUMPY, calls), faster(factor))
        yield Case(label, expression.rounds(OURS_WAITED, calls, waits=True), [peer])


def library(rig: Rig) -> Cases:
    """Broadcasts, math, reductions and softmax on 1e4, 1e6 and 1e7 elements.

    A round makes its calls one after another, and lasts until they have all finished.
    """
    for power in rig.size((4, 6, 7), quick=(2,)):
        calls = rig.size(min(max(_ELEMENTS_IN_A_ROUND // 10**power // 2, 2), 500), quick=2)
        for expression in expressions.library(10**power):
            peer = Peer("NumPy, PyTorch", _both(rig, expression, calls), faster(0.8))
            label = f"{expression.label}, 1e{power}"
            yield Case(label, expression.rounds(OURS, calls), [peer], rounds=5)


def one_element(rig: Rig) -> Cases:
    """An addition of one element, in place and into a new array; time for each."""
    calls, fewer = rig.size(20_000, quick=50), rig.size(2000, quick=50)
    rounds = functools.partial(_in_place, calls=calls)
    torch = rig.torch if isinstance(rig.torch, Missing) else rounds(rig.torch)
    peers = [
        Peer("MXNet", rig.mxnet.chains(1, fewer), faster(10)),
        Peer("PyTorch", torch, within(2)),
    ]
    yield Case("add(a, b, out=a)", rounds(OURS), peers)
    expression = Expression("a + b", ((1,), (1,)), lambda _: operator.add)
    peers = [
        Peer("MXNet", rig.mxnet.sums(fewer), faster(10)),
        Peer("PyTorch", _torch(rig, expression, calls), within(2)),
    ]
    yield Case(expression.label, expression.rounds(OURS, calls), peers)


def _in_place(library: Library, calls: int) -> Round:
    add: Any = library.module.add

    def take_round() -> float:
        a, b = (library.convert(np.full(1, value, np.float32)) for value in (0, 1))
        started = time.perf_counter()
        for _ in range(calls):
            add(a, b, out=a)
        library.finish(a)
        seconds = time.perf_counter() - started
        check("the sum", a.item(), calls)
        return seconds / calls

    return take_round


def matmul(rig: Rig) -> Cases:
    """The product of two matrices of 1,024 x 1,024, waited for each time."""
    square = (rig.size(1024, quick=32),) * 2
    expression = Expression("waited for", (square, square), expressions.named("matmul"))
    peer = Peer("NumPy", expression.rounds(NUMPY, 4), within(1.1))
    yield Case(expression.label, expression.rounds(OURS_WAITED, 4, waits=True), [peer])
