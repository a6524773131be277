"""A card's pool."""

import csv

import pytest

from tests.engine.harness import raised_by
from weftline import engine, ops, profiler
from weftline.engine.core.gpu.driver import CUDA_ERROR_OUT_OF_MEMORY

MIB = 2**20


def block(card, mebibytes, value=1):
    return ops.full(mebibytes * MIB // 8, value, "int64", device=card)


@pytest.fixture
def leave_room(card, double):
    def leave(nbytes):
        engine.waitall()
        double.memory_limit = 0
        block(card, 1024)  # Failing empties the pool.
        assert raised_by(engine.waitall)
        double.memory_limit = double.bytes_in_use() + nbytes

    return leave


def test_a_loop_that_waits_asks_the_driver_for_no_more(card, double):
    x = ops.zeros(1000, device=card)
    for _ in range(50):
        (x := x + 1).wait_to_read()
    assert x[0].item() == 50
    assert double.calls["cuMemAlloc_v2"] < 10


def test_memory_is_not_reused_while_a_stream_still_needs_it(card, double):
    x = ops.full(5000, 7, device=card)
    engine.waitall()
    double.reset_counts()
    with double.hold("kernel"):
        y = x * 2
        del x
        double.await_held()
        others = [ops.array([9] * 5000, device=card) for _ in range(4)]
        engine.wait(*others)
    assert y.tolist() == [14] * 5000


def test_spares_are_given_up_when_the_driver_runs_out(card, leave_room):
    leave_room(5 * MIB)
    for mebibytes in (4, 3, 2, 4):
        assert block(card, mebibytes, mebibytes)[-1].item() == mebibytes
        engine.waitall()


def test_a_loop_that_never_waits_fits_in_a_small_card(card, leave_room):
    leave_room(6 * MIB)
    x = block(card, 1)
    for _ in range(40):
        x = x + 1
    assert x[-1].item() == 41


def test_running_out_fails_one_operator(card, leave_room):
    leave_room(3 * MIB)
    kept, lost = block(card, 1), block(card, 4)
    assert isinstance(raised_by(engine.wait, lost).__cause__, MemoryError)
    assert (kept + 1)[0].item() == 2


def test_it_is_in_the_memory_profile(card, tmp_path):
    with profiler.profile() as run, profiler.scope("init"):
        x = block(card, 1)
        x.wait_to_read()
    run.save_memory(tmp_path / "memory.csv")
    (row,) = csv.DictReader((tmp_path / "memory.csv").read_text().splitlines())
    assert (row["Attribute Name"], row["Requested Size"]) == ("init:full", str(MIB))
    assert {str(device): x.nbytes for device, x in run.peak_memory().items()} == {"gpu(0)": MIB}


@pytest.mark.parametrize("call", ["cuMemAlloc_v2", "cuModuleLoadData"])
def test_spares_are_given_up_for_what_a_launch_needs(run_child, call):
    script = f"""
        from weftline import engine, ops

        x = ops.array([1.0], device=engine.gpu(0))  # A copy launches nothing.
        ops.array([1.0] * 1000, device=x.device)
        engine.waitall()
        had_spares = ops.memory_stats(x.device)["spare"] > 0
        double.fail("{call}", {CUDA_ERROR_OUT_OF_MEMORY})
        x += 1
        print(had_spares, x.item(), ops.memory_stats(x.device)["spare"])
    """
    assert run_child(script, capabilities=[80]).stdout == "True 2.0 0\n"
