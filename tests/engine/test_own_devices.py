"""`Device` and `current_worker`."""

import copy
import pickle
import threading

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import (
    TIMEOUT,
    Blocker,
    as_native,
    fail,
    in_thread,
    nothing,
    on_both_queues,
    raised_by,
)
from tests.engine.machine_code import increment
from tests.engine.outcomes import error_of, in_every_mode, is_held_back
from weftline.engine import Device, Var, cpu, current_worker, devices


@on_both_queues
@pytest.mark.parametrize(("lane", "size"), [("compute", 3), ("copy", 2)])
def test_a_device_has_the_workers_that_it_asks_for(open_engine, wrap, lane, size):
    engine, device = open_engine(workers=1), Device("disk", workers=3, copy_workers=2)
    blockers = [Blocker(engine, wrap, device=device, lane=lane) for _ in range(size)]
    extra = engine.submit(wrap(nothing), device=device, lane=lane)
    assert is_held_back(lambda: extra.result(TIMEOUT), blockers[0].open)


def test_a_busy_device_delays_no_other_pool_even_of_the_same_name(open_engine):
    engine, busy, twin = open_engine(workers=1), Device("disk"), Device("disk")
    Blocker(engine, device=busy)
    places = [(twin, "compute"), (busy, "copy"), (busy, "priority"), (cpu(), "compute")]
    for device, lane in places:
        worker = engine.submit(current_worker, device=device, lane=lane).result(TIMEOUT)
        assert (worker.device, worker.lane) == (device, lane)
    assert busy != twin


def test_a_device_has_a_kind_and_an_index_and_is_not_hardware():
    device = Device("disk", np.int64(2))
    assert (str(device), device.kind, device.index) == ("disk(2)", "disk", 2)
    assert device not in devices()
    with pytest.raises(AttributeError):
        device.index = 3


@in_every_mode
@pytest.mark.parametrize("lane", ["compute", "copy", "priority"])
def test_every_operator_that_can_ask_learns_its_device_lane_and_state(open_engine, mode, lane):
    engine, seen = open_engine(mode=mode, workers=1), []

    def look():
        worker = current_worker()
        seen.append((worker.device, worker.lane, worker.state))

    own = Device("disk", initializer=lambda: "connection")
    for device, state in ((None, None), (cpu(3), None), (own, "connection")):
        engine.push(look, device=device, lane=lane)
        engine.push(as_native(look), device=device, lane=lane)
        engine.push_async(lambda done: (look(), done()), device=device, lane=lane)
        engine.waitall(TIMEOUT)
        assert seen == [(device or cpu(0), lane, state)] * 3
        seen.clear()
    assert current_worker() is None


def test_only_the_operators_own_thread_has_a_current_worker(engine):
    assert engine.submit(lambda: in_thread(current_worker).result(TIMEOUT)).result(TIMEOUT) is None


def test_a_naive_child_does_not_change_its_parents_worker(naive):
    def parent():
        child = naive.submit(current_worker, device=cpu(2), lane="copy").result(0)
        return child.device, current_worker().device

    assert naive.submit(parent, device=cpu(1)).result(0) == (cpu(2), cpu(1))


def test_the_initializer_runs_once_on_each_thread_and_only_on_first_need(engine):
    calls, everyone = [], threading.Barrier(3, timeout=TIMEOUT)

    def initializer():
        calls.append(threading.current_thread())
        return threading.current_thread()

    def has_own_state():
        everyone.wait()
        return current_worker().state is threading.current_thread()

    device = Device("disk", workers=3, initializer=initializer)
    assert engine.submit(lambda: len(calls)).result(TIMEOUT) == 0
    futures = [engine.submit(has_own_state, device=device) for _ in range(12)]
    assert all(future.result(TIMEOUT) for future in futures)
    assert len(calls) == len(set(calls)) == 3


def test_a_stand_in_is_initialized_too(engine):
    device = Device("disk", initializer=threading.current_thread)

    def descend(depth):
        below = depth == 0 or engine.submit(descend, args=[depth - 1], device=device).result(
            TIMEOUT
        )
        return below and current_worker().state is threading.current_thread()

    assert engine.submit(descend, args=[3], device=device).result(TIMEOUT)


@in_every_mode
@pytest.mark.parametrize("kind", [OSError, SystemExit])
def test_an_initializer_that_raises_fails_the_devices_operators(open_engine, mode, kind):
    engine, x, ran = open_engine(mode=mode, workers=1), np.zeros(1), []

    def initializer():
        raise kind("no driver")

    device = Device("broken", initializer=initializer)
    pushes = [
        lambda: engine.push(ran.append, args=[1], device=device, always=True),
        lambda: engine.push_async(ran.append, device=device),
        lambda: engine.push(increment, args=[x], device=device),
        lambda: engine.push(as_native(lambda: ran.append(1)), device=device, lane="copy"),
    ]
    for push in pushes * 2:
        error = error_of(push) or raised_by(engine.waitall)
        assert (error.device, type(error.__cause__), error.others) == (device, kind, [])
        assert "no driver" in str(error) and "in initializer" in str(error)
    assert (ran, x[0], engine.submit(int).result(TIMEOUT)) == ([], 0, 0)


def test_each_future_on_a_broken_device_has_only_its_own_note(engine):
    device = Device("broken", initializer=fail)
    for name in ("first", "second", "third"):
        (note,) = engine.submit(int, device=device, name=name).exception(TIMEOUT).__notes__
        assert repr(name) in note


@in_every_mode
def test_an_initializer_may_use_the_engine(open_engine, mode):
    engine = open_engine(mode=mode, workers=1)
    device = Device("disk", initializer=lambda: engine.submit(int, args=["4"]).result(TIMEOUT))
    assert engine.submit(current_worker, device=device).result(2 * TIMEOUT).state == 4


def test_one_device_serves_several_engines_and_survives_configure(engine, open_engine):
    device, other = Device("disk", initializer=object), open_engine(workers=1)
    Blocker(other, device=device)
    first = engine.submit(current_worker, device=device).result(TIMEOUT)
    engine.configure(workers=3)
    second = engine.submit(current_worker, device=device).result(TIMEOUT)
    assert first.device is second.device is device
    assert None not in (first.state, second.state)


def test_order_holds_across_devices(engine):
    places, v, log = [Device("disk", workers=2), cpu(), Device("net")], Var(), []
    for index in range(90):
        engine.push(log.append, writes=[v], args=[index], device=places[index % 3])
    engine.waitall(TIMEOUT)
    assert log == list(range(90))


def test_a_device_is_itself_after_pickling_and_copying(engine):
    device = Device("disk", 1, initializer=lambda: None)
    engine.push(fail, device=device)
    error = pickle.loads(pickle.dumps(raised_by(engine.waitall)))
    assert error.device is copy.copy(device) is copy.deepcopy(device) is device
    assert "failed on disk(1)" in str(error)


def test_a_pickled_device_works_in_another_process():
    data = pickle.dumps(Device("disk", 1, workers=2, initializer=lambda: None))
    child = run_script(f"""
        import pickle
        from weftline import engine

        device = pickle.loads({data!r})
        worker = engine.submit(engine.current_worker, device=device).result(20)
        print(worker.device, worker.device is pickle.loads({data!r}))
    """)
    assert child.stdout == "disk(1) True\n"


@pytest.mark.parametrize(
    ("arguments", "kind", "named"),
    [
        ({"kind": 3}, TypeError, "kind"),
        ({"kind": ""}, ValueError, "kind"),
        ({"kind": "cpu"}, ValueError, r"engine\.cpu"),
        ({"kind": "gpu"}, ValueError, r"engine\.gpu"),
        ({"index": -1}, ValueError, "index"),
        ({"index": 1.0}, TypeError, "index"),
        ({"workers": 0}, ValueError, "workers"),
        ({"workers": None}, TypeError, "workers"),
        ({"workers": 10**9}, ValueError, "workers"),
        ({"copy_workers": 0}, ValueError, "copy_workers"),
        ({"initializer": 3}, TypeError, "initializer"),
    ],
)
def test_a_bad_device_is_refused_and_the_argument_named(arguments, kind, named):
    with pytest.raises(kind, match=named):
        Device(**{"kind": "disk"} | arguments)
