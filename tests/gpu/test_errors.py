"""A driver's error is a failure like any other, and a card that cannot be used says why."""

import numpy as np
import pytest

from tests.engine.harness import raised_by, reported_by
from weftline import engine, jit, ops
from weftline.engine import EngineError

UNKNOWN = 999


@jit.kernel
def refuse_negatives(x):
    for i in jit.prange(x.shape[0]):
        if x[i] < 0:
            raise ValueError("negative")


def test_a_raise_is_deferred_and_skips_what_follows(card):
    x = ops.array([1.0, -1.0], device=card)
    engine.push(refuse_negatives, writes=[x], args=[x])
    y = x + 1
    error = raised_by(engine.wait, y)
    assert (error.name, repr(error.__cause__)) == ("refuse_negatives", "ValueError('negative')")
    with pytest.raises(EngineError):
        y.asnumpy()


def test_an_index_out_of_range_arrives_at_the_wait(card):
    picked = ops.take(ops.arange(5, device=card), ops.array([0, 7, 9], device=card))
    assert "7" in str(raised_by(engine.wait, picked).__cause__)


def test_a_kernel_refuses_arrays_from_two_places(card):
    with pytest.raises((TypeError, ValueError), match=r"gpu\(0\)"):
        engine.push(jit.kernel(lambda x, y: None), args=[ops.ones(1, device=card), np.ones(1)])


CALLS = """
    cuMemAlloc_v2 cuMemHostAlloc cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemsetD8Async
    cuStreamCreate cuStreamWaitEvent cuEventCreate cuEventRecord cuEventSynchronize
    cuModuleLoadData cuModuleGetFunction cuLaunchKernel
"""


@pytest.mark.parametrize("call", CALLS.split())
@pytest.mark.thorough
def test_any_call_may_fail_and_the_card_still_works_afterwards(run_child, call):
    """In a new process, since most of them are made only once."""
    script = f"""
        from weftline import engine, ops

        def work():
            with double.hold("upload"):
                x = ops.ones(3).to(engine.gpu(0))
                y = x + 1
                if {call == "cuStreamWaitEvent"}:
                    double.await_calls("cuStreamWaitEvent", 1)
            values = y.tolist()
            engine.waitall()
            return values

        double.fail("{call}", {UNKNOWN})
        try:
            work()
        except engine.OperatorError as error:
            print(type(error.__cause__).__name__, error.__cause__)
        print(work())
    """
    said, values = run_child(script, capabilities=[80]).stdout.splitlines()
    assert said.startswith(f"EngineError {call} gave CUDA_ERROR_UNKNOWN")
    assert values == "[2.0, 2.0, 2.0]"


def test_a_dead_context_fails_all_that_is_in_flight_and_spares_the_other_devices(card, double):
    x, elsewhere = ops.ones(4, device=card), ops.ones(4, device=engine.gpu(1))
    engine.waitall()
    double.reset_counts()
    double.kill_at_launch()
    with double.hold("kernel"):
        y = ops.exp(x)
        z = ops.tanh(y)
        double.await_calls("cuLaunchKernel", 2)
    assert reported_by(engine.waitall) == ["exp", "tanh"]
    for lost in (y, z):
        with pytest.raises(EngineError):
            lost.asnumpy()
    assert "killed the GPU's context" in str(raised_by(engine.wait, x + 1).__cause__)
    assert (elsewhere + 1).tolist() == [2] * 4


def test_a_forked_child_is_told_that_it_cannot_use_cuda(run_child):
    script = """
        import os
        from weftline import engine, ops

        x = ops.ones(3, device=engine.gpu(0))
        y = x + 1
        if os.fork() == 0:
            for use in (lambda: (x + 1).asnumpy(), x.asnumpy, lambda: ops.ones(3).to(x.device)):
                try:
                    use()
                except (engine.EngineError, engine.OperatorError) as error:
                    print("before this process forked" in str(error))
            del x, y
            print(engine.devices(), ops.ones(2).sum().item(), flush=True)
            os._exit(0)
        print(os.wait()[1], y.tolist())
    """
    lines = run_child(script).stdout.splitlines()
    assert lines == [*["True"] * 3, "[cpu(0)] 2.0", "0 [2.0, 2.0, 2.0]"]


@pytest.mark.parametrize(
    ("capabilities", "reason"), [([], "finds no GPU"), ([61], "compute capability 6.1")]
)
def test_a_card_that_is_absent_or_too_old_is_not_listed(run_child, capabilities, reason):
    script = """
        from weftline import engine

        print(engine.devices())
        try:
            engine.push(int, device=engine.gpu(0))
        except engine.EngineError as error:
            print(error)
    """
    listed, said = run_child(script, capabilities=capabilities).stdout.splitlines()
    assert listed == "[cpu(0)]"
    assert said.startswith("gpu(0) is not available") and reason in said


def test_a_program_may_exit_with_work_in_flight(run_child):
    script = """
        from weftline import engine, ops

        x = ops.ones(1000, device=engine.gpu(0))
        for _ in range(200):
            x = x + 1
        engine.push(lambda: print("ran"), reads=[x])
    """
    child = run_child(script)
    assert (child.stdout, child.stderr) == ("ran\n", "")
