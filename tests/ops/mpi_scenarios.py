"""What every rank does in `test_mpi.py`. One job runs them all, since starting a job is slow."""

import os
import sys
import threading
import time
import traceback

import numpy as np
from mpi4py import MPI

from weftline import engine, ops
from weftline.ops import autograd, mpi

TIMEOUT = 20
RANK, SIZE = mpi.rank(), mpi.size()
IS_LAST = RANK == SIZE - 1
TOTAL = SIZE * (SIZE + 1) // 2  # Of `own()` over the ranks.
DTYPES = [*"?bBhHiIlLfd", ">i4", ">f8"]

scenarios = []


def scenario(function):
    scenarios.append(function)
    return function


def own(shape=2, dtype="int64"):
    return ops.array(np.full(shape, RANK + 1, dtype))


def error_of(call, *args, kind=engine.OperatorError):
    try:
        call(*args)
    except kind as error:
        return error
    raise AssertionError(f"{call} did not raise")


def hold(x):
    """Keep `x` unwritten until the function that this gives is called."""
    opened = threading.Event()
    engine.push_async(
        lambda done: threading.Thread(target=lambda: (opened.wait(TIMEOUT), done())).start(),
        writes=[x],
    )
    return opened.set


def lost():
    return ops.take(own(), ops.array([0, 7]))


@scenario
def every_dtype_and_shape_is_summed_and_broadcast():
    for dtype in DTYPES:
        for shape in [(), (0, 3), (2, 3)]:
            values = [np.full(shape, 100 * rank).astype(dtype) for rank in range(SIZE)]
            summed, sent = values[RANK].copy(), values[RANK].copy()
            mpi.allreduce(ops.from_numpy(summed))
            mpi.broadcast(ops.from_numpy(sent), root=SIZE - 1)
            ops.waitall()
            expected = np.add.reduce(values, dtype=summed.dtype.type)
            assert (summed == expected).all() and (sent == values[-1]).all(), (dtype, summed)


@scenario
def a_large_sum_has_the_same_bits_everywhere():
    parts = [np.random.default_rng(rank).random(300_001, np.float32) for rank in range(SIZE)]
    total = mpi.allreduce(ops.array(parts[RANK])).asnumpy()
    assert np.allclose(total, sum(parts))
    assert (mpi.broadcast(ops.array(total)).asnumpy() == total).all()


@scenario
def ranks_may_lay_their_arrays_out_differently():
    values = np.arange(6).reshape(2, 3)
    whole = np.full((4, 6), -1)
    view = [whole[::-2, ::2], whole[:3, :2].T, whole.reshape(-1)[:6].reshape(2, 3)][RANK % 3]
    view[...] = values
    assert (mpi.allreduce(ops.from_numpy(view)).asnumpy() == SIZE * values).all()
    assert (whole == -1).sum() == 18


@scenario
def collectives_start_in_push_order_whichever_input_is_ready():
    first, second = own(), ops.array([100, 100])
    release = hold(first if IS_LAST else second)
    mpi.allreduce(first)
    mpi.allreduce(second)
    release()
    assert (first.tolist(), second.tolist()) == ([TOTAL] * 2, [100 * SIZE] * 2)


@scenario
def compute_goes_on_with_one_worker_while_a_rank_is_late():
    engine.configure(workers=1)
    x = own()
    release = hold(x) if IS_LAST else int
    result = mpi.allreduce(x) + 1
    assert (own() + 1).tolist() == [RANK + 2] * 2
    assert not engine.vars_of(x)[0].ready
    MPI.COMM_WORLD.Barrier()
    release()
    assert result.tolist() == [TOTAL + 1] * 2


@scenario
def a_rank_sleeps_while_it_waits():
    napping, sleep = threading.Event(), time.sleep
    time.sleep = lambda seconds: (seconds > 0.001 and napping.set(), sleep(seconds))
    try:
        x = own()
        if not IS_LAST:
            mpi.allreduce(x)
            assert napping.wait(TIMEOUT)
        MPI.COMM_WORLD.Barrier()
        assert (mpi.allreduce(x) if IS_LAST else x).tolist() == [TOTAL] * 2
    finally:
        time.sleep = sleep


@scenario
def a_poisoned_input_is_one_failure_on_every_rank():
    for collective in (mpi.allreduce, mpi.broadcast):
        x, unrelated = own(), own()
        if IS_LAST:
            engine.push(lambda: 1 / 0, writes=[x])
        dependent = collective(x) + 1
        mpi.allreduce(unrelated)
        expected = "ZeroDivisionError" if IS_LAST else f"no input on rank {SIZE - 1}"
        assert expected in str(error_of(dependent.wait_to_read))
        assert (x.tolist(), unrelated.tolist()) == ([RANK + 1] * 2, [TOTAL] * 2)
        assert mpi.allreduce(x).tolist() == [TOTAL] * 2
        ops.waitall()


@scenario
def an_array_without_a_value_fails_each_time_and_gains_none():
    x = lost() if IS_LAST else own()
    for _ in range(2):
        mpi.allreduce(x)
        assert error_of(ops.waitall).others == []
    assert not IS_LAST or isinstance(error_of(x.asnumpy).__cause__, IndexError)


@scenario
def a_new_array_can_receive_a_broadcast():
    x = own(100_000) if RANK == 0 else ops.empty(100_000, "int64")
    assert (mpi.broadcast(x).asnumpy() == 1).all()


@scenario
def a_cancelled_collective_fails_on_the_other_ranks():
    x = own()
    release = hold(x)
    mpi.allreduce(x)
    if IS_LAST:
        engine.cancel()
    release()
    error = error_of(ops.waitall, kind=engine.CancelledError if IS_LAST else engine.OperatorError)
    assert IS_LAST or "cancelled" in str(error)


@scenario
def a_group_raises_the_failure_on_every_rank():
    def in_group():
        with engine.Group():
            mpi.allreduce(lost() if IS_LAST else own())

    assert error_of(in_group).name == ("take" if IS_LAST else "allreduce")


@scenario
def ranks_that_disagree_all_fail_and_keep_their_values():
    cases = {
        "allreduce(int64 (2, 1))": (own((2, 1)), mpi.allreduce, mpi.allreduce),
        "allreduce(float64 (2,))": (own(2, "float64"), mpi.allreduce, mpi.allreduce),
        "broadcast(int64 (2,), root=0)": (own(), mpi.broadcast, mpi.allreduce),
        "broadcast(int64 (2,), root=1)": (own(), lambda x: mpi.broadcast(x, 1), mpi.broadcast),
    }
    for described, (odd, odd_call, call) in cases.items() if SIZE > 1 else ():
        x = odd_call(odd) if IS_LAST else call(own())
        assert f"rank {SIZE - 1} called {described}" in str(error_of(x.wait_to_read))
        assert (x.asnumpy() == RANK + 1).all()


@scenario
def a_wrong_argument_raises_at_the_call_and_queues_nothing():
    x, read_only = own(), ops.broadcast_to(own(), (2, 2))
    with engine.capture():
        never_replayed = x + 1
    pushed = engine.stats()["pushed"]
    error_of(mpi.allreduce, np.ones(2), kind=TypeError)
    error_of(mpi.allreduce, read_only, kind=ValueError)
    error_of(mpi.allreduce, never_replayed, kind=engine.EngineError)
    error_of(mpi.broadcast, x, SIZE, kind=ValueError)
    error_of(mpi.broadcast, x, -1, kind=ValueError)
    error_of(mpi.broadcast, x, 0.0, kind=TypeError)
    assert "outside" in str(error_of(ops.compile(mpi.allreduce), x, kind=engine.EngineError))
    assert engine.stats()["pushed"] == pushed


@scenario
def each_replay_of_a_capture_is_a_collective():
    x = own()
    with engine.capture() as graph:
        mpi.allreduce(x)
    graph.replay()
    graph.replay()
    if IS_LAST:
        engine.push(lambda: 1 / 0, writes=[x])
    graph.replay()
    error_of(ops.waitall)
    assert x.tolist() == [TOTAL * SIZE] * 2


@scenario
def no_gradient_goes_through_a_collective():
    w = own(2, "float32")
    w.attach_grad()
    with autograd.record():
        constant = mpi.allreduce(own(2, "float32"))
        right, wrong = w * constant, mpi.allreduce(w * constant)
    assert "allreduce has no gradient" in str(error_of(wrong.backward, kind=engine.EngineError))
    right.backward()
    assert mpi.allreduce(w.grad).tolist() == [TOTAL * SIZE] * 2


@scenario
def the_debugging_modes_give_the_same_results_and_failures():
    for mode in ("naive", "shuffle"):
        x = lost() if IS_LAST else own()
        if IS_LAST:
            error_of(ops.waitall)
        engine.configure(mode=mode, check=True)
        error_of(lambda x=x: mpi.allreduce(x).wait_to_read())
        assert mpi.broadcast(mpi.allreduce(own())).tolist() == [TOTAL] * 2
        engine.configure(mode="threaded", check=False)


@scenario
def a_forked_child_is_no_rank():
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = "forked" not in str(error_of(mpi.allreduce, own(), kind=engine.EngineError))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def main():
    for each in scenarios:
        try:
            each()
            ops.waitall()
            assert mpi.allreduce(own()).tolist() == [TOTAL] * 2
        except BaseException:
            print(f"rank {RANK}: {traceback.format_exc()}", file=sys.stderr, flush=True)
            time.sleep(1)  # Or the abort could overtake the traceback.
            MPI.COMM_WORLD.Abort(1)
    sys.stdout.write(f"{RANK} of {SIZE} passed\n")


if __name__ == "__main__":
    main()
