"""Rows for the operators of `ops`. They run on the default engine, since `ops` has no other."""

import dataclasses
import functools
import operator
import time
from typing import Any

import numpy as np

from weftline.tools.bench import expressions
from weftline.tools.bench.expressions import NUMPY, OURS, OURS_WAITED, Expression, Library
from weftline.tools.bench.harness import Case, Missing, Peer, Round, check
from weftline.tools.bench.results import Goal, faster, within
from weftline.tools.bench.rig import Cases, Rig


def _rounds(
    rig: Rig, expression: Expression, library: Library | Missing, *, waits: bool = False
) -> Round | Missing:
    if isinstance(library, Missing):
        return library
    return expression.rounds(library, rig.size(0.015, quick=0.0001), waits=waits)


def _case(rig: Rig, expression: Expression, peers: list[Peer], *, waits: bool = True) -> Case:
    ours = _rounds(rig, expression, OURS_WAITED if waits else OURS, waits=waits)
    assert not isinstance(ours, Missing)
    return Case(expression.label, ours, peers, rounds=21)


def _better_peer(rig: Rig, expression: Expression, goal: Goal) -> Peer:
    in_numpy, in_torch = (_rounds(rig, expression, library) for library in (NUMPY, rig.torch))
    if isinstance(in_numpy, Missing) or isinstance(in_torch, Missing):
        return Peer("NumPy, PyTorch", in_torch, goal)
    return Peer("NumPy, PyTorch", {"NumPy": in_numpy, "PyTorch": in_torch}, goal)


def broadcast(rig: Rig) -> Cases:
    """(2**20,) + (1,), waited for each time."""
    size = rig.size(2**20, quick=2**10)
    expression = Expression("waited for", ((size,), (1,)), expressions.named("add"))
    peers = [
        Peer("MXNet", rig.mxnet.broadcasts(size, rig.size(20, quick=2)), faster(10)),
        Peer("PyTorch", _rounds(rig, expression, rig.torch), within(1.1)),
        Peer("NumPy", _rounds(rig, expression, NUMPY)),
    ]
    yield _case(rig, expression, peers)


def argmax(rig: Rig) -> Cases:
    """argmax of 1,024 x 1,024, waited for each time."""
    side = rig.size(1024, quick=32)
    for label, axis, factor in (("axis 1", 1, 1.5), ("whole array", None, 1.3), ("axis 0", 0, 20)):
        expression = Expression(label, ((side, side),), expressions.along("argmax", axis))
        if axis == 0:
            peer = _better_peer(rig, expression, faster(factor))
        else:
            peer = Peer("NumPy", _rounds(rig, expression, NUMPY), faster(factor))
        yield _case(rig, expression, [peer])


def library(rig: Rig) -> Cases:
    """Broadcasts, math, reductions and softmax on 1e4, 1e6 and 1e7 elements.

    A round makes its calls one after another, and lasts until they have all finished.
    """
    for power in rig.size((4, 6, 7), quick=(2,)):
        for expression in expressions.library(10**power):
            case = _case(rig, expression, [_better_peer(rig, expression, faster(0.8))], waits=False)
            yield dataclasses.replace(case, label=f"{case.label}, 1e{power}", rounds=7)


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
        Peer("PyTorch", _rounds(rig, expression, rig.torch), within(2)),
    ]
    yield _case(rig, expression, peers, waits=False)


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
    peer = Peer("NumPy", _rounds(rig, expression, NUMPY), within(1.1))
    yield _case(rig, expression, [peer])
