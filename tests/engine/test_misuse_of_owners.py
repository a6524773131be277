"""L9 for groups, Futures, graphs, devices and hooks. Any ordinary exception will do."""

import textwrap

import pytest

from tests.children import run_script
from tests.engine.test_misuse import EPILOGUE, PRELUDE

MISUSES = {
    "junk for every argument": """
        junk = [None, -1, 2**70, float("nan"), "\\ud800", [None], object(), Var(), engine, int]
        future = engine.submit(int)
        verbs = [
            api.Group, api.Future, api.Graph, api.Device, engine.submit, engine.capture,
            future.result, future.exception, future.add_done_callback, api.Group.cancel,
            api.Group.__enter__, api.Future.cancel, api.Graph.replay, Engine.pending, Engine.cancel,
            api.hooks.Allocation, api.hooks.name_scope, api.hooks.remove_listener,
        ]
        for verb, value in itertools.product(verbs, junk):
            attempt(verb, value)
        for name, value in itertools.product(("max_pending", "seed", "check"), junk):
            attempt(lambda: Engine(mode="shuffle", **{name: value}).close())
    """,
    "objects that the engine did not make": """
        for kind in (api.Future, api.Graph, api.Device, api.Group):
            bare = attempt(kind.__new__, kind), attempt(object.__new__, kind)
            for made in (*bare, attempt(kind, engine)):
                for name in ("cancel", "done", "running", "replay", "to_dot", "__repr__"):
                    attempt(getattr(made, name, int))
                attempt(getattr(made, "result", int), 0.01)
                attempt(engine.push, int, device=made)
                attempt(engine.wait, made, timeout=0.01)
        attempt(engine.cancel)
    """,
    "a Future that is settled, remade or deleted from outside": """
        import threading
        meddlings = [
            lambda f: f.set_result(1),
            lambda f: f.set_exception(KeyError()),
            lambda f: f.set_running_or_notify_cancel(),
            lambda f: f.__init__(engine),
            lambda f: engine.delete(f),
            lambda f: engine.push(fail, writes=[f]),
        ]
        for meddle, fn in itertools.product(meddlings, (int, fail)):
            v, go = Var(), threading.Event()
            engine.push(go.wait, writes=[v])
            future = engine.submit(fn, [v])
            attempt(meddle, future)
            gc.collect(0)
            go.set()
            attempt(engine.waitall, 20)
            attempt(future.result, 0.01)
            attempt(future.cancel)
    """,
    "groups that are left out of order, twice, elsewhere or never": """
        import threading

        def leave(group):
            attempt(group.__exit__, None, None, None)

        leave(unentered := api.Group())
        attempt(unentered.__enter__)
        engine.push(int)
        leave(unentered)
        for order in itertools.permutations(range(3)):
            groups = []
            for _ in range(3):
                groups.append(api.Group().__enter__())
                engine.push(lambda: engine.push(fail))
            for at in (*order, *order):
                leave(groups[at])
                engine.push(lambda: engine.push(fail))
                groups[at - 1].cancel()
            del groups
            gc.collect(1)

        group = api.Group().__enter__()
        engine.push(fail)
        engine.push(leave, args=[group])
        attempt(engine.waitall, 20)
        leave(group)
        thread = threading.Thread(target=lambda: (api.Group().__enter__(), engine.push(int)))
        thread.start()
        thread.join()
        engine.push(lambda: (api.Group().__enter__(), engine.push(int)))

        def suspended():
            with api.Group():
                engine.push(fail)
                yield

        engine.push(next, args=[generator := suspended()])
        attempt(engine.waitall, 20)
        attempt(next, generator)
        next(suspended())
    """,
    "a context that outlives its group and its operator": """
        import contextvars
        contexts = []

        def operator():
            with api.Group():
                contexts.append(contextvars.copy_context())

        with api.Group():
            engine.push(operator)
            contexts.append(contextvars.copy_context())
        gc.collect()
        for context in [*contexts]:
            context.run(engine.push, fail)
            attempt(context.run, operator)
            engine.push(context.copy().run, args=(engine.submit, fail))
    """,
    "captures that end out of order or never": """
        first, second = engine.capture(), engine.capture()
        graphs = [first.__enter__(), second.__enter__()]
        engine.push(int)
        for capture in (first, second, first):
            attempt(capture.__exit__, None, None, None)
            attempt(engine.push, int)
        for graph in graphs:
            attempt(graph.replay)
            attempt(graph.__init__, engine)
            attempt(graph.replay)
        attempt(first.__enter__)
    """,
    "an array that changes under a graph": """
        @jit.kernel
        def increment(x):
            for i in range(x.shape[0]):
                x[i] += 1

        x = np.zeros(1000)
        with engine.capture() as graph:
            engine.push(increment, args=[x])
        graph.replay()
        engine.waitall(20)
        attempt(x.resize, 1, refcheck=False)
        attempt(setattr, x, "shape", (10, 100))
        attempt(graph.replay)
    """,
    "an engine that is dropped under its Futures, groups and graphs": """
        for mode in ("threaded", "naive", "shuffle"):
            other = Engine(mode=mode, workers=1)
            with other.capture() as graph:
                other.push(int, writes=[Var()])
            with api.Group() as group:
                graph.replay()
                futures = [other.submit(int), other.submit(fail)]
                other.close()
                del other
                gc.collect()
            for call in (graph.replay, group.cancel, futures[0].cancel, futures[1].result):
                attempt(call)
    """,
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_the_interpreter_and_the_engine_survive(misuse):
    source = PRELUDE + textwrap.dedent(MISUSES[misuse]) + EPILOGUE
    child = run_script(source, env={"PYTHONMALLOC": "debug"})
    assert child.stdout == "still working\n"


def test_finalizers_and_signal_handlers_may_submit_cancel_and_replay_anywhere():
    body = """
        import signal
        v, calls = Var(poison=False), itertools.count()
        with engine.capture() as graph:
            engine.push(int, writes=[v])

        def cut_in(*_):
            next(calls)
            engine.submit(int).cancel()
            graph.replay()
            engine.pending()

        class Cycle:
            def __init__(self):
                self.me = self

            __del__ = cut_in

        def tick(*_):
            cut_in()
            signal.setitimer(signal.ITIMER_REAL, 0.001)

        signal.signal(signal.SIGALRM, tick)
        tick()
        gc.set_threshold(20)
        for _ in range(200):
            Cycle()
            with contextlib.suppress(api.EngineError), api.Group():
                engine.submit(fail).exception(20)
                graph.replay()
                engine.submit(Cycle)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        attempt(engine.waitall, 20)
        gc.collect()
        assert next(calls) > 200
    """
    child = run_script(PRELUDE + textwrap.dedent(body) + EPILOGUE, env={"PYTHONMALLOC": "debug"})
    assert child.stdout == "still working\n"
