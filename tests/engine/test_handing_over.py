"""What one thread made and another drops is freed soon, though its maker runs no more code.

That takes an effort only without the GIL. See `engine/core/leftovers.py`.
"""

import functools
import gc
import weakref

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, eventually, in_thread, nothing
from weftline.engine import OperatorError, Var

PUSHES = {
    "argument": lambda push, x: push(nothing, args=[x]),
    "view": lambda push, x: push(nothing, args=[x[1:]]),
    "containers": lambda push, x: push(nothing, args=[{"key": [(x,)]}]),
    "partial": lambda push, x: push(functools.partial(nothing, x)),
    "closure": lambda push, x: push(lambda: x),
}


@pytest.fixture(autouse=True)
def no_cycle_collector():
    gc.disable()
    yield
    gc.enable()


def is_parked(engine):
    return not any(crew.awake for crew in engine._pools.crews())


@pytest.mark.parametrize("kind", PUSHES)
def test_what_an_operator_pushed_is_released_while_its_worker_is_parked(engine, kind):
    def parent():
        x = np.zeros(3)
        PUSHES[kind](functools.partial(engine.push, writes=[v], lane="copy"), x)
        return weakref.ref(x)

    v = Var()
    gate = Gate(engine, writes=[v])
    alive = engine.submit(parent).result(TIMEOUT)
    assert eventually(lambda: is_parked(engine))
    assert alive() is not None
    gate.open()
    engine.waitall(TIMEOUT)
    assert eventually(lambda: alive() is None)


def test_a_done_dropped_with_what_its_worker_wrapped_it_in_fails(engine):
    jobs = []
    engine.push_async(lambda done: jobs.append((done, object())))
    assert eventually(lambda: jobs and is_parked(engine))
    jobs.clear()
    with pytest.raises(OperatorError, match="dropped"):
        engine.waitall(TIMEOUT)


def test_what_the_waiter_made_is_gone_before_it_runs_its_next_line(engine):
    class Holder:
        def __call__(self):
            pass

    v, holder = Var(), Holder()
    holder.x = np.zeros(3)
    alive, gate = weakref.ref(holder.x), Gate(engine, writes=[v])
    engine.push(holder, writes=[v])
    del holder
    engine.push(gate.open)
    engine.wait(v, timeout=TIMEOUT)
    assert alive() is None


def test_a_done_dropped_elsewhere_fails_a_blocked_naive_push(naive):
    dones = []
    dropper = in_thread(lambda: eventually(lambda: dones) and dones.clear())
    with pytest.raises(OperatorError, match="dropped"):
        naive.push_async(dones.append)
    dropper.result(TIMEOUT)
