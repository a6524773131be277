"""Rows for bound symbols and compiled functions. They run on the default engine."""

import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from weftline import engine, ops
from weftline.ops import sym
from weftline.tools.bench.expressions import NUMPY, OURS_WAITED, Expression
from weftline.tools.bench.harness import Case, Missing, Peer, Round, check
from weftline.tools.bench.perceptron import Problem
from weftline.tools.bench.results import faster
from weftline.tools.bench.rig import Cases, Rig

# Eight operators each. The numbers have names so that numexpr can be given them as float32.
_CHAINS = {
    "arithmetic": "((x * a + y) * x - b) * y + x / a - y",
    "with sqrt and exp": "sqrt(abs(x * y - a)) * b + exp(-x)",
}
_NUMBERS = {"a": 8.0, "b": -0.5}


def bound_broadcast(rig: Rig) -> Cases:
    """Two symbols joined by broadcast_add, bound to (2**20,) and (1,), and waited for each time."""
    size, runs = rig.size(2**20, quick=2**10), rig.size(200, quick=2)
    total = sym.broadcast_add(sym.var("a"), sym.var("b"))
    executor = total.bind(engine.cpu(0), {"a": ops.ones(size), "b": ops.ones(1)})

    def take_round() -> float:
        executor.outputs[0][...] = 0
        ops.waitall()
        started = time.perf_counter()
        for _ in range(runs):
            executor.forward()[0].wait_to_read()
        seconds = time.perf_counter() - started
        check("every sum is 2", (executor.outputs[0].asnumpy() == 2).all(), True)
        return seconds / runs

    peer = Peer("MXNet", rig.mxnet.bound_broadcasts(size, rig.size(20, quick=2)), faster(10))
    yield Case("waited for", take_round, [peer])


def fused_chain(rig: Rig) -> Cases:
    """A compiled chain of 8 elementwise operators on 1e7 elements, into a new array."""
    shape, seconds = (rig.size(10**7, quick=100),), rig.size(0.05, quick=0.0001)
    numexpr = _load_numexpr(rig.workers)
    for label, text in _CHAINS.items():
        chain = Expression(label, (shape, shape), _spelling(text))
        libraries: dict[str, Any] = {"NumPy": NUMPY, "numexpr": numexpr, "PyTorch": rig.torch}
        missing = next((x for x in libraries.values() if isinstance(x, Missing)), None)
        peers = missing or {name: chain.rounds(x, seconds) for name, x in libraries.items()}
        ours = chain.rounds(OURS_WAITED, seconds, waits=True)
        yield Case(label, ours, [Peer("NumPy, numexpr, PyTorch", peers, faster(3))], rounds=7)


def _spelling(text: str) -> Callable[[Any], Callable[..., Any]]:
    def spell(module: Any) -> Any:
        if module.__name__ == "numexpr":
            numbers = {name: np.float32(value) for name, value in _NUMBERS.items()}
            return lambda x, y: module.evaluate(text, {"x": x, "y": y, **numbers})
        names = {name: getattr(module, name) for name in ("abs", "exp", "sqrt")}
        function = eval(f"lambda x, y: {text}", names | _NUMBERS)
        return ops.compile(function) if module is ops else function

    return spell


def _load_numexpr(threads: int) -> Any:
    try:
        numexpr = importlib.import_module("numexpr")
    except ImportError as error:
        return Missing.package(error)
    numexpr.set_num_threads(threads)
    return NUMPY._replace(module=numexpr)


def training_step(rig: Rig) -> Cases:
    """A compiled step of a 64-128-10 perceptron, batch 32: forward, backward and update."""
    problem = Problem(rig.size(200, quick=3))
    path = problem.save(rig.new_folder() / "perceptron.npz")
    for label, waits in (("in a loop", False), ("reading each loss", True)):
        torch: Round | Missing = (
            rig.torch
            if isinstance(rig.torch, Missing)
            else problem.in_torch(rig.torch, waits=waits)
        )
        mxnet = rig.mxnet.training(path, problem.steps, waits=waits)
        peers = [Peer("PyTorch", torch, faster(3)), Peer("MXNet", mxnet, faster(3))]
        yield Case(label, problem.ours(waits=waits), peers)
