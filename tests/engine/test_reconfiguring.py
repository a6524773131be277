"""Pools are replaced, and pushers stand in for workers, while other work is in flight."""

import queue
import threading

from tests.children import run_script
from weftline import engine

TIMEOUT = 20


class Configuring(threading.Thread):
    """A `configure` that has replaced the pools, and holds before it waits for the old ones."""

    def __init__(self, e, **options):
        super().__init__(target=e.configure, kwargs=options, daemon=True)
        self.sealed, self.may_go_on = threading.Event(), threading.Event()
        self.start()
        assert self.sealed.wait(TIMEOUT)

    def finish(self):
        self.may_go_on.set()
        self.join(TIMEOUT)
        assert not self.is_alive()


class PausingEngine(engine.Engine):
    """Stands for pushes that come just after the `waitall` with which `configure` starts."""

    def waitall(self, timeout=None):
        pass

    def _drain(self, timeout):
        thread = threading.current_thread()
        if not isinstance(thread, Configuring):
            return super()._drain(timeout)
        is_idle = self.stats()["pending"] == 0
        thread.sealed.set()
        assert thread.may_go_on.wait(TIMEOUT)
        return 0 if is_idle else super()._drain(timeout)


def test_a_configure_leaves_alone_the_pools_that_a_later_one_is_draining():
    var, dones = engine.Var(), queue.Queue()
    with PausingEngine(workers=1) as e:
        first = Configuring(e, workers=2)
        e.push_async(dones.put, writes=[var])
        e.push(int, writes=[var])
        second = Configuring(e, workers=2)
        first.finish()
        dones.get(timeout=TIMEOUT)()
        second.finish()
        assert var.version == 2


def test_the_child_of_an_operator_that_outlives_threaded_mode_still_runs():
    var, may_push = engine.Var(), threading.Event()
    with PausingEngine(workers=1) as e:
        e.push(lambda: may_push.wait(TIMEOUT) and e.push(int, writes=[var]), writes=[var])
        configuring = Configuring(e, mode="naive")
        may_push.set()
        configuring.finish()
        assert var.version == 2


def test_naive_siblings_run_one_after_another_and_not_inside_one_another():
    var, ran = engine.Var(), []
    with engine.Engine(mode="naive") as e:

        def parent():
            for number in range(1000):
                e.push(lambda number=number: e.push(ran.append, args=(number,)), reads=[var])

        e.push(parent, writes=[var])
        assert ran == list(range(1000))


def test_exit_abandons_an_uncalled_done_after_pools_were_replaced():
    script = """
        from weftline import engine

        kept = []
        engine.push(int)
        engine.configure(workers=1)
        engine.push_async(kept.append)
    """
    assert "abandoning 1 operator" in run_script(script).stderr


def test_a_push_through_another_engines_operator_is_still_the_outer_operators_child():
    var, order = engine.Var(), []
    with engine.Engine(mode="naive") as outer, engine.Engine(mode="naive") as inner:

        def parent():
            inner.push(lambda: outer.push(order.append, writes=[var], args=("child",)))
            order.append("parent")

        outer.push(parent, writes=[var])
        assert order == ["parent", "child"]
