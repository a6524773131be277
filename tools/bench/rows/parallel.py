"""Rows for `prange` kernels: the tuner's choices, and a user's loops against Numba's."""

import contextlib
import functools
import time
from collections.abc import Callable

from weftline import jit
from weftline.engine import tuner, vars_of
from weftline.tools.bench import loops
from weftline.tools.bench.harness import Case, Peer, Round, check
from weftline.tools.bench.loops import Problem
from weftline.tools.bench.results import NO_SLOWER, within
from weftline.tools.bench.rig import Cases, Rig

PARKING_PAUSE = 300e-6  # Several times as long as an idle worker spins.
TRIAL_PERIOD = 128  # Launches in which the tuner tries parallel once, if it has chosen serial.
_FORCED = ("serial", "parallel")


def _launches_for(problem: Problem, kernel: jit.Kernel, is_parked: bool) -> int:
    """Whole periods where they are affordable, so that every round pays for the tuner's trials."""
    call, seconds = kernel.bind(*problem.args), []
    for _ in range(3):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    problem.check_and_reset(len(seconds))
    each = min(seconds)
    if each > 500e-6:
        return max(round(0.015 / each), 3)
    return TRIAL_PERIOD * (1 if is_parked else max(round(0.005 / each / TRIAL_PERIOD), 1))


def _tuned(
    rig: Rig, problem: Problem, choice: str | None, launches: int, *, is_parked: bool
) -> Round:
    # A kernel of its own, or the tuner would learn from launches that were forced.
    call, engine = jit.kernel(problem.loop).bind(*problem.args), rig.engine
    (out,) = vars_of(problem.args[-1])

    def in_a_run() -> float:
        started = time.perf_counter()
        for _ in range(launches):
            engine.push(call)
        engine.wait(out)
        return time.perf_counter() - started

    def one_by_one() -> float:
        seconds = 0.0
        for _ in range(launches):
            time.sleep(PARKING_PAUSE)
            started = time.perf_counter()
            engine.push(call)
            engine.wait(out)
            seconds += time.perf_counter() - started
        return seconds

    def take_round() -> float:
        before = out.version
        with tuner.force(choice) if choice else contextlib.nullcontext():
            engine.push(call)  # Wakes the workers, and brings the data to their caches.
            engine.wait(out)
            seconds = one_by_one() if is_parked else in_a_run()
        check("launches", out.version - before, 1 + launches)
        problem.check_and_reset(1 + launches)
        return seconds / launches

    return take_round


def tuning(rig: Rig) -> Cases:
    """The tuner against the better forced choice, from 100 to 10 million elements.

    With workers awake, launches are pushed back to back and waited for once. With workers parked,
    each is pushed and waited for after a pause, which is not timed.
    """
    for body, build in (("cheap", loops.cheap_problem), ("costly", loops.costly_problem)):
        for power in rig.size(range(2, 8), quick=range(2, 4)):
            problem = build(10**power)
            for state, is_parked in (("awake", False), ("parked", True)):
                launches = 4
                if not rig.quick:
                    launches = _launches_for(problem, jit.kernel(problem.loop), is_parked)
                tuned = functools.partial(
                    _tuned, rig, problem, launches=launches, is_parked=is_parked
                )
                peer = Peer("better forced", {x: tuned(x) for x in _FORCED}, within(1.1))
                yield Case(f"{body}, 1e{power}, {state}", tuned(None), [peer], rounds=31)


def _launched(problem: Problem, launch: Callable[..., object], span: float) -> Round:
    """A round lasts for `span` seconds, however slow the contender is."""

    def take_round() -> float:
        launch(*problem.args)  # Wakes the threads, and brings the data to their caches.
        launches, started = 0, time.perf_counter()
        while (seconds := time.perf_counter() - started) < span or not launches:
            launch(*problem.args)
            launches += 1
        problem.check_and_reset(1 + launches)
        return seconds / launches

    return take_round


def user_loops(rig: Rig) -> Cases:
    """A user's prange kernels on 2**20 elements, with bounds checks, against Numba without.

    A Numba call returns when it is done, so each of our launches is waited for too.
    """

    def push_and_wait(kernel: jit.Kernel, *args: object) -> None:
        rig.engine.push(kernel, args=args)
        rig.engine.wait(args[-1])

    numba, span = rig.numba, rig.size(0.04, quick=0.001)
    for name, build in loops.USER_LOOPS.items():
        problem = build(rig.size(2**20, quick=2**10))
        theirs = numba.missing or {
            setup: _launched(
                problem, numba.compile(problem.loop, parallel=True, fastmath=fastmath), span
            )
            for setup, fastmath in (("default", False), ("fastmath", True))
        }
        ours = functools.partial(push_and_wait, jit.kernel(problem.loop))
        peer = Peer("Numba", theirs, NO_SLOWER)
        yield Case(name, _launched(problem, ours, span), [peer], rounds=21)
