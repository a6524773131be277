"""Pools are replaced, and pushers stand in for workers, while other work is in flight."""

import queue
import threading

from tests.children import run_script
from weftline import engine

TIMEOUT = 20


def pause_configure_before_it_seals(e, monkeypatch):
    """Gives a function that starts a `configure`, and one that lets that go on to its drain."""
    waited, proceed, sealed = (threading.Semaphore(0) for _ in range(3))
    outwait = e._outwait

    def pause():
        waited.release()
        assert proceed.acquire(timeout=TIMEOUT)

    def announce():
        sealed.release()
        outwait()

    monkeypatch.setattr(e, "waitall", pause)
    monkeypatch.setattr(e, "_outwait", announce)

    def start(**options):
        thread = threading.Thread(target=e.configure, kwargs=options, daemon=True)
        thread.start()
        assert waited.acquire(timeout=TIMEOUT)
        return thread

    def let_seal():
        proceed.release()
        assert sealed.acquire(timeout=TIMEOUT)

    return start, let_seal


def test_a_configure_leaves_alone_the_pools_that_a_later_one_is_draining(monkeypatch):
    e, var, dones = engine.Engine(workers=1), engine.Var(), queue.Queue()
    start, let_seal = pause_configure_before_it_seals(e, monkeypatch)
    e.push_async(dones.put)
    first_done, drain, draining = dones.get(timeout=TIMEOUT), e._drain, threading.Event()

    def drain_in_one_step(timeout):
        result = drain(0)
        if not draining.is_set():  # The first configure covers only what was pushed before now.
            draining.set()
            assert finish_first.wait(TIMEOUT)
            return 0
        return result

    finish_first = threading.Event()
    monkeypatch.setattr(e, "_drain", drain_in_one_step)
    first = start(workers=2)
    let_seal()
    assert draining.wait(TIMEOUT)
    first_done()
    e.push_async(dones.put, writes=[var])
    e.push(int, writes=[var])
    second = start(workers=2)
    let_seal()
    finish_first.set()
    first.join(TIMEOUT)
    dones.get(timeout=TIMEOUT)()
    e.wait(var, timeout=TIMEOUT)
    second.join(TIMEOUT)
    assert (var.version, first.is_alive(), second.is_alive()) == (2, False, False)
    monkeypatch.undo()
    e.close()


def test_the_child_of_an_operator_that_outlives_threaded_mode_still_runs(monkeypatch):
    e, var, may_push = engine.Engine(workers=1), engine.Var(), threading.Event()
    start, let_seal = pause_configure_before_it_seals(e, monkeypatch)
    e.push(lambda: may_push.wait(TIMEOUT) and e.push(int, writes=[var]), writes=[var])
    configuring = start(mode="naive")
    let_seal()
    may_push.set()
    configuring.join(TIMEOUT)
    assert (var.version, configuring.is_alive()) == (2, False)
    monkeypatch.undo()
    e.close()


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
