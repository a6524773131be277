"""Rows that need a fresh process for every round: memory, start-up and first compiles."""

import functools
import shutil
import sys
import time

from weftline.tools.bench import loops
from weftline.tools.bench.children import output_of, run_program
from weftline.tools.bench.harness import Case, Peer, WrongResult, check
from weftline.tools.bench.results import faster, within
from weftline.tools.bench.rig import Cases, Rig

_IMPORTS = "import time, numpy, llvmlite.binding; print(time.clock_gettime(time.CLOCK_MONOTONIC))"


def _empty_caches(rig: Rig) -> dict[str, str]:
    return {name: str(rig.new_folder()) for name in ("WEFTLINE_CACHE_DIR", "NUMBA_CACHE_DIR")}


def memory(rig: Rig) -> Cases:
    """Resident memory for each operator with two variables that is queued behind a gate."""

    def take_round(kind: str) -> float:
        size, lost = run_program("queued_memory", kind, rig.size(50_000, quick=2000)).split()
        check("operators that did not run", int(lost), 0)
        return float(size)

    # Compiling leaves freed memory that would hide growth, so the warm-up round fills the cache.
    for label, kind in (("bound kernel", "kernel"), ("callable", "callable")):
        yield Case(label, functools.partial(take_round, kind), limit=300, unit="B", rounds=3)


def start_up(rig: Rig) -> Cases:
    """A fresh interpreter imports Weftline, pushes one small kernel and waits for it.

    Each child reads the system's clock when it is done, so leaving the interpreter is not timed.
    Python's bytecode is cached on both sides, as it is after an install; only machine code is cold.
    """
    bytecode = {"PYTHONPYCACHEPREFIX": str(rig.new_folder()), "PYTHONDONTWRITEBYTECODE": ""}

    def first_result(*, is_cold: bool = False) -> float:
        env = bytecode | (_empty_caches(rig) if is_cold else {})
        started = time.clock_gettime(time.CLOCK_MONOTONIC)
        ended, total = map(float, run_program("first_result", env=env).split())
        check("the sum", total, 300)
        return ended - started

    def imports() -> float:
        started = time.clock_gettime(time.CLOCK_MONOTONIC)
        return float(output_of(sys.executable, "-P", "-c", _IMPORTS, env=bytecode)) - started

    peer = Peer("numpy + llvmlite", imports, within(2))
    yield Case("warm cache", first_result, [peer], rounds=21)
    yield Case("cold cache", lambda: first_result(is_cold=True), limit=3, rounds=3, warms_up=False)


def first_compile(rig: Rig) -> Cases:
    """Compile a prange kernel with an empty cache, after one unrelated kernel."""

    def take_round(side: str, name: str) -> float:
        reply = run_program("first_compile", side, name, rig.workers, env=_empty_caches(rig))
        outcome, _, detail = reply.strip().partition(" ")
        if outcome != "seconds":
            raise WrongResult(detail)
        return float(detail)

    for name in loops.USER_LOOPS:
        ours, theirs = (functools.partial(take_round, x, name) for x in ("weftline", "numba"))
        peer = Peer("Numba", rig.numba.missing or theirs, faster(3))
        yield Case(name, ours, [peer], rounds=3, warms_up=False)


def first_call(rig: Rig) -> Cases:
    """The first call of an operator whose kernel is in no cache, after one unrelated operator."""

    def take_round(call: str) -> float:
        cache = shutil.copytree(base, rig.new_folder(), dirs_exist_ok=True)
        reply = run_program("first_call", *call.split(), env={"WEFTLINE_CACHE_DIR": str(cache)})
        seconds, is_right = reply.split()
        check("the result is NumPy's", is_right, "True")
        return float(seconds)

    base = rig.new_folder()  # It has the scheduler, and the compiled part of `ops`.
    run_program("first_call", "negative", env={"WEFTLINE_CACHE_DIR": str(base)})
    calls = ("add", "exp", "sum 1", "sum 0", "argmax 1", "argmax 0", "softmax 1")
    for call in rig.size(calls, quick=calls[:1]):
        rounds = functools.partial(take_round, call)
        yield Case(call.replace(" ", ", axis "), rounds, limit=0.1, rounds=7, warms_up=False)
