"""Rows for what one operator costs when it does next to nothing. Pushing is always timed."""

import contextlib
import functools
import time
from collections.abc import Callable

import numpy as np

from weftline import jit, profiler
from weftline.engine import Executor, Var
from weftline.tools.bench import kernels, loops
from weftline.tools.bench.gate import gate
from weftline.tools.bench.harness import Case, Peer, Round, check
from weftline.tools.bench.peers import threads
from weftline.tools.bench.results import NO_SLOWER, faster, within
from weftline.tools.bench.rig import Cases, Rig

_SHAPES = {"1 chain": 1, "64 chains": 64}
_READERS = 1000
_GRAPH_SIZE = 1000


def _operators(rig: Rig) -> int:
    return rig.size(50_000, quick=1280)


def _slow_peer_operators(rig: Rig) -> int:
    """Fewer, for peers that take tens of microseconds for each."""
    return rig.size(3200, quick=64)


def _chains(
    rig: Rig, fn: Callable[[], object], chains: int, operators: int, *, is_gated: bool = False
) -> Round:
    """Operators go to the chains in turn. Each chain is the writers of one variable."""
    engine, steps = rig.engine, -(-operators // chains)
    variables = [Var() for _ in range(chains)]
    order = [[var] for var in variables] * steps

    def take_round() -> float:
        push, expected = engine.push, {var.version + steps + is_gated for var in variables}
        with gate(engine, variables) if is_gated else contextlib.nullcontext():
            started = time.perf_counter()
            for writes in order:
                push(fn, writes=writes)
            if is_gated:
                check("operators held back", engine.stats()["pending"], len(order) + 1)
        engine.waitall()
        seconds = time.perf_counter() - started
        check("versions", {var.version for var in variables}, expected)
        return seconds / len(order)

    return take_round


def _readers(rig: Rig, fn: Callable[[], object], operators: int) -> Round:
    """One writer and then its readers, over and over."""
    engine, shared, batches = rig.engine, [Var()], operators // _READERS
    total = batches * (1 + _READERS)

    def take_round() -> float:
        push, before = engine.push, engine.stats()["completed"]
        started = time.perf_counter()
        for _ in range(batches):
            push(fn, writes=shared)
            for _ in range(_READERS):
                push(fn, reads=shared)
        engine.waitall()
        seconds = time.perf_counter() - started
        check("operators run", engine.stats()["completed"] - before, total)
        return seconds / total

    return take_round


def empty_kernel(rig: Rig) -> Cases:
    """An empty bound kernel pushed from Python; time for each."""
    for label, chains in _SHAPES.items():
        peers = [
            Peer("MXNet", rig.mxnet.chains(chains, _slow_peer_operators(rig)), faster(30)),
            Peer("OpenMP from C", rig.openmp.chains(chains, _operators(rig)), NO_SLOWER),
        ]
        yield Case(label, _chains(rig, kernels.empty.bind(), chains, _operators(rig)), peers)


def gated(rig: Rig) -> Cases:
    """50,000 empty kernels queued behind a gate before any may run; time for each."""
    fn, count = kernels.empty.bind(), _operators(rig)
    for label, chains in _SHAPES.items():
        free = Peer("no gate", _chains(rig, fn, chains, count), within(1.5))
        yield Case(label, _chains(rig, fn, chains, count, is_gated=True), [free])


def scaling(rig: Rig) -> Cases:
    """Empty kernels with 10 times the operators or variables, or 1,000 readers; time for each."""
    fn, count = kernels.empty.bind(), _operators(rig)
    one, many = (
        [Peer(label, _chains(rig, fn, chains, count), within(1.5))]
        for label, chains in _SHAPES.items()
    )
    yield Case("10x ops, 1 chain", _chains(rig, fn, 1, 10 * count), one)
    yield Case("10x ops, 64 chains", _chains(rig, fn, 64, 10 * count), many)
    yield Case("640 chains", _chains(rig, fn, 640, count), many)
    yield Case(f"{_READERS:,} readers", _readers(rig, fn, count), one)


def inferred(rig: Rig) -> Cases:
    """push(saxpy, args=(a, x, y)) on one element, with inferred dependencies; time for each."""
    engine, count, kernel = rig.engine, _operators(rig), jit.kernel(loops.saxpy)
    compiled = None if rig.numba.missing else rig.numba.compile(loops.saxpy)

    def pushes(x: kernels.Array, y: kernels.Array) -> None:
        push = engine.push
        for _ in range(count):
            push(kernel, args=(2.0, x, y))
        engine.waitall()

    def calls(x: kernels.Array, y: kernels.Array) -> None:
        assert compiled is not None
        for _ in range(count):
            compiled(2.0, x, y)

    def timed(work: Callable[[kernels.Array, kernels.Array], None]) -> float:
        x, y = np.ones(1, np.float32), np.zeros(1, np.float32)
        started = time.perf_counter()
        work(x, y)
        seconds = time.perf_counter() - started
        check("the sum", y[0], 2 * count)
        return seconds / count

    peer = Peer("Numba", rig.numba.missing or (lambda: timed(calls)), within(5))
    yield Case("push with args", lambda: timed(pushes), [peer])


def empty_callable(rig: Rig) -> Cases:
    """An empty Python callable; time for each."""
    fewer = _slow_peer_operators(rig)
    for label, chains in _SHAPES.items():
        peers = [
            Peer(
                "ThreadPoolExecutor",
                threads.standard_executor(threads.in_order, rig.workers, fewer),
                faster(15),
            ),
            Peer("Dask", threads.dask_chains(rig.workers, chains, rig.size(640, quick=64))),
        ]
        yield Case(label, _chains(rig, threads.nothing, chains, _operators(rig)), peers)


def executor(rig: Rig) -> Cases:
    """An empty call through `Executor`, and its result; time for each."""
    make, calls = functools.partial(Executor, engine=rig.engine), _slow_peer_operators(rig)
    for work in (threads.in_order, threads.as_they_end, threads.one_by_one):
        ours = functools.partial(threads.executor_round, work, make, rig.workers, calls)
        peer = Peer("ThreadPoolExecutor", threads.standard_executor(work, rig.workers, calls))
        yield Case(work.__name__.replace("_", " "), ours, [peer])


def replay(rig: Rig) -> Cases:
    """Replay a captured graph of 1,000 empty kernels; time for each kernel."""
    for label, chains in _SHAPES.items():
        replaying, pushing = _graph_rounds(rig, chains)
        yield Case(label, replaying, [Peer("pushing them", pushing, faster(3))])


def _graph_rounds(rig: Rig, chains: int) -> tuple[Round, Round]:
    """Both queue the same operators over and over, and wait once. Capturing is not timed."""
    engine, fn, repeats = rig.engine, kernels.empty.bind(), rig.size(50, quick=2)
    variables = [Var() for _ in range(chains)]
    order = [[variables[at % chains]] for at in range(_GRAPH_SIZE)]

    def push_all() -> None:
        push = engine.push
        for writes in order:
            push(fn, writes=writes)

    def timed(queue_all: Callable[[], None]) -> float:
        expected = [var.version + repeats * order.count([var]) for var in variables]
        started = time.perf_counter()
        for _ in range(repeats):
            queue_all()
        engine.waitall()
        seconds = time.perf_counter() - started
        check("versions", [var.version for var in variables], expected)
        return seconds / (repeats * len(order))

    with engine.capture() as graph:
        push_all()
    return lambda: timed(graph.replay), lambda: timed(push_all)


def round_trip(rig: Rig) -> Cases:
    """Push an empty kernel and wait for it; time for each."""
    fn, count, fewer = kernels.empty.bind(), rig.size(10_000, quick=50), rig.size(1000, quick=50)

    def take_round() -> float:
        push, wait, var = rig.engine.push, rig.engine.wait, Var()
        writes = [var]
        started = time.perf_counter()
        for _ in range(count):
            push(fn, writes=writes)
            wait(var)
        seconds = time.perf_counter() - started
        check("the version", var.version, count)
        return seconds / count

    peers = [
        Peer(
            "ThreadPoolExecutor",
            threads.standard_executor(threads.one_by_one, rig.workers, fewer),
            faster(20),
        ),
        Peer("MXNet", rig.mxnet.round_trips(fewer)),
    ]
    yield Case("push, then wait", take_round, peers)


def profiling(rig: Rig) -> Cases:
    """What a running profile adds to the cost of an empty kernel. Reading it is not timed."""
    for label, chains in _SHAPES.items():
        operators = _operators(rig) // chains * chains
        plain = _chains(rig, kernels.empty.bind(), chains, operators)
        added = functools.partial(_added_by_profile, plain, operators)
        yield Case(f"added, {label}", added, limit=100e-9, rounds=21)


def _added_by_profile(plain: Round, operators: int) -> float:
    """Between two rounds without, so that a drift in the machine's speed cancels out."""
    before = plain()
    with profiler.profile() as profile:
        cost = plain()
    after = plain()
    check("operators recorded", len(profile.events), operators)
    return max(cost - (before + after) / 2, 1e-9)
