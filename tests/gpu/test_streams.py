"""Streams are ordered by events, and the host waits only where it must."""

import threading

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT
from weftline import engine, ops, profiler
from weftline.engine.core.gpu.transfers import CHUNK


def ready(*arrays):
    engine.waitall()
    return arrays


def test_operators_are_launched_while_those_before_them_have_not_run(card, double):
    (x,) = ready(ops.ones(100, device=card))
    double.reset_counts()
    with double.hold("kernel"):
        for _ in range(10):
            x = x * 2
        double.await_calls("cuLaunchKernel", 10)
        with pytest.raises(TimeoutError):
            engine.wait(x, timeout=0)
    assert x.tolist() == [1024] * 100
    assert double.calls["cuStreamSynchronize"] == double.calls["cuCtxSynchronize"] == 0


@pytest.mark.parametrize("ignores_waits", [False, True])
def test_only_an_event_keeps_a_kernel_behind_the_upload_that_it_reads(card, double, ignores_waits):
    x, y = ready(ops.zeros(4, device=card), ops.zeros(4, device=card))
    double.reset_counts()
    double.ignores_waits = ignores_waits
    with double.hold("upload"):
        ops.ones(4).copyto(x)
        ops.add(x, 1, out=y)
        double.await_calls("cuLaunchKernel", 1)
        if ignores_waits:
            double.await_executed("kernel", 1)
    assert y.tolist() == [1 if ignores_waits else 2] * 4


def test_a_copy_and_a_kernel_overlap(card, double):
    x, y = ready(ops.ones(4, device=card), ops.ones(4, device=card))
    with double.hold("kernel"):
        x += 1
        double.await_held()
        assert y.to(engine.cpu(0)).tolist() == [1] * 4
    with double.hold("upload"):
        ops.zeros(4).copyto(y)
        double.await_held()
        engine.wait(x * 2, timeout=TIMEOUT)


def test_an_operator_of_the_host_waits_for_the_real_end(card, double):
    (x,), ran = ready(ops.ones(4, device=card)), threading.Event()
    with double.hold("kernel"):
        x += 1
        engine.push(ran.set, reads=[x])
        double.await_held()
        assert [each.state for each in engine.pending()] == ["running", "waiting"]
    assert ran.wait(TIMEOUT)


@pytest.mark.parametrize("nbytes", [0, 1, CHUNK, 3 * CHUNK + 5])
def test_an_array_of_any_size_goes_to_every_card_and_back(nbytes):
    values = np.random.default_rng(0).integers(256, size=nbytes, dtype="uint8")
    x = ops.array(values)
    for device in engine.devices()[::-1]:
        x = x.to(device)
    np.testing.assert_array_equal(x.asnumpy(), values)


def test_each_worker_owns_a_stream_and_a_callable_gets_the_cards_array(card):
    x, handles = ops.ones(4, "int32", device=card), set()

    def note():
        handles.add(engine.current_worker().state.handle)
        all_have_come.wait(TIMEOUT)

    all_have_come = threading.Barrier(4)
    for lane in ("compute", "copy") * 2:
        engine.push(note, device=card, lane=lane)
    facts = engine.submit(lambda a: a.__cuda_array_interface__, [x], args=[x], device=card).result()
    engine.waitall()
    assert len(handles) == 4
    assert (facts["shape"], facts["typestr"], facts["version"]) == ((4,), "<i4", 3)


def test_a_captured_graph_is_replayed(card):
    x = ops.zeros(4, device=card)
    with engine.capture() as graph:
        x += ops.ones(4).to(card)
        total = x.sum().to(engine.cpu(0))
    for _ in range(50):
        graph.replay()
    assert total.item() == 200


@pytest.mark.parametrize("mode", ["naive", "shuffle"])
def test_the_other_modes_give_the_same(card, configure, mode):
    configure(mode=mode)
    x = ops.arange(5.0).to(card)
    assert ((x * x).sum() + x.max()).item() == 34


def test_kernels_and_copies_are_in_the_profile(card):
    with profiler.profile() as run:
        ops.exp(ops.ones(8).to(card)).asnumpy()
    seen = [(x.name, x.lane) for x in run.events if str(x.device) == str(card)]
    assert seen == [("copy", "copy"), ("exp", "compute"), ("copy", "copy")]
