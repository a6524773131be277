"""L9: no misuse from Python crashes the interpreter. Any ordinary exception will do."""

import textwrap

import pytest

from tests.children import run_script

PRELUDE = """
import contextlib, copy, faulthandler, gc, itertools, random
import numpy as np
from weftline import engine as api, jit
from weftline.engine import Engine, Var, cpu

def attempt(fn, /, *args, **kwargs):
    with contextlib.suppress(Exception):
        return fn(*args, **kwargs)

def fail(*args):
    raise ValueError

faulthandler.enable()
faulthandler.dump_traceback_later(20, exit=True)
engine = Engine(workers=2)
"""
EPILOGUE = """
gc.collect()
attempt(engine.waitall, 20)
engine.push(print, args=["still working"])
engine.close()
"""

MISUSES = {
    "junk in every position": """
        class Liar:
            __class__ = Var

        class Holder:
            __engine_var__ = (Liar(),)

        class Endless(tuple):
            def __len__(self):
                return 10**6

        def junk():
            return [
                None, True, -1, 2**70, 0.0, "copy", "\\ud800", b"", (), [None], {}, Endless([1]),
                object(), Liar(), [Liar()], Holder(), [Holder()], Var, Var(), [Var()], cpu, cpu(1),
                int, fail, np.zeros(2), [np.zeros((0, 2))], np.array(None), api.Native, Engine,
            ]

        names = "fn reads writes args device lane priority name always infer".split()
        for push, name in itertools.product((engine.push, engine.push_async), names):
            for value in junk():
                attempt(push, **{"fn": fail, name: value})
        rng = random.Random(0)
        for _ in range(2000):
            chosen = dict(zip(rng.sample(names, 3), rng.sample(junk(), 3)))
            attempt(engine.push, **{"fn": fail} | chosen)
        verbs = (engine.wait, engine.waitall, engine.delete, api.vars_of, api.tuner.force, Var, cpu)
        for verb in verbs:
            for value in junk():
                attempt(verb, value)
                attempt(verb, Var(), value)
                attempt(verb, timeout=value)
        for method in (Engine.push, Engine.push_async, Engine.wait, Engine.stats, Engine.close):
            for value in junk():
                attempt(method, value, int)
                attempt(method, value)
    """,
    "objects that skipped or repeated their constructors": """
        for kind in (Var, Engine, api.Device, jit.Kernel, jit.BoundKernel, api.OperatorError):
            for make in (kind.__new__, object.__new__):
                for use in (repr, copy.copy, engine.push, engine.wait, lambda it: it.push(int)):
                    attempt(use, attempt(make, kind))
                attempt(engine.push, fail, device=attempt(make, kind))
        v = Var()
        engine.push(fail, writes=[v])
        attempt(v.__init__, "again")
        attempt(engine.__init__, workers=1)
        attempt(setattr, v, "__class__", Engine)
        attempt(engine.wait, v, timeout=20)
    """,
    "arguments that change during the push": """
        class Shrinks:
            def __init__(self, victim):
                self.victim = victim

            @property
            def __engine_var__(self):
                self.victim.clear()
                gc.collect(0)
                return Var()

            def __index__(self):
                engine.push(fail)
                return len(self.victim)

        for name in ("reads", "writes", "args"):
            victim = []
            victim += [Shrinks(victim), *(Var() for _ in range(40))]
            attempt(engine.push, fail, priority=Shrinks([]), **{name: victim})

        class Deletes:
            @property
            def __engine_var__(self):
                engine.delete(v)
                return ()

        for use in (lambda: engine.push(int, [v], [Deletes()]), lambda: engine.wait(v, Deletes())):
            v = Var()
            attempt(use)
    """,
    "an object that passes for a device": """
        class Impostor:
            def __hash__(self):
                return hash(cpu(0))

            def __eq__(self, other):
                return other is cpu(0)

        engine.push(int, device=cpu(0))
        for _ in range(100):
            attempt(engine.push, fail, device=Impostor())
        try:
            engine.waitall(20)
        except api.OperatorError as error:
            assert all(each.device == cpu(0) for each in (error, *error.others))
    """,
    "an array that changes under a queued kernel": """
        import queue

        @jit.kernel
        def fill(x):
            for i in range(x.shape[0]):
                x[i] = 1

        dones = queue.SimpleQueue()
        for change in (
            lambda x: x.resize(1, refcheck=False),
            lambda x: setattr(x, "shape", (2, -1)),
            lambda x: setattr(x, "dtype", np.int8),
        ):
            x = np.zeros(5_000_000)
            engine.push_async(dones.put, writes=[x])
            engine.push(fill, args=[x])
            attempt(change, x)
            del x
            dones.get(timeout=20)()
    """,
    "engines dropped unclosed, and what outlives them": """
        survivors = []
        for mode in ("threaded", "naive") * 5:
            other, v = Engine(mode=mode, workers=1), Var(empty=True)
            attempt(other.push_async, lambda done: (survivors.append(done), fail()), writes=[v])
            attempt(other.waitall, 20)
            if len(survivors) % 3:
                other.close()
            del other
            gc.collect(1)
            attempt(survivors[-1])
            attempt(engine.wait, v, timeout=20)
            attempt(engine.push, int, [v])
    """,
    "recursion without end": """
        naive = Engine(mode="naive")

        def deeper():
            attempt(naive.push, deeper)

        class Circular:
            @property
            def __engine_var__(self):
                engine.push(int, [self])

        attempt(naive.push, deeper)
        attempt(engine.push, int, [Circular()])
        attempt(naive.close)
    """,
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_the_interpreter_and_the_engine_survive(misuse):
    source = PRELUDE + textwrap.dedent(MISUSES[misuse]) + EPILOGUE
    # The debug allocator overwrites what is freed, so that using it afterwards shows.
    child = run_script(source, env={"PYTHONMALLOC": "debug"})
    assert child.stdout == "still working\n"
