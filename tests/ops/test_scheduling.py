"""Arrays keep the engine's order in every mode, on every device and from every thread."""

import random
import threading

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import (
    TIMEOUT,
    WORKER_COUNTS,
    Blocker,
    Gate,
    as_native,
    in_thread,
    reported_by,
    switch_interval,
)
from tests.ops.reference import assert_holds, same_bits
from weftline import engine, jit, ops


@jit.kernel
def add_into(x, total):
    for i in jit.prange(len(x)):
        total[i] += x[i]


def run_program(xp, seed, side=40):
    """Overwrites, updates and drops arrays at random, so that memory is reused while in demand."""
    rng = random.Random(seed)
    arrays = [xp.array(np.arange(side * side).reshape(side, side) * n) for n in range(4)]
    for _ in range(150):
        at, a, b = rng.randrange(4), rng.choice(arrays), rng.choice(arrays)
        match rng.randrange(7):
            case 0:
                arrays[at] = (a + b) - (b + 1)
            case 1:
                a += b[::-1]
            case 2:
                a[rng.randrange(side)] = b[0]
            case 3:
                a[[1, 3]] = b[[2, 0]]
            case 4:
                arrays[at] = xp.concatenate([a[5:], b[:5]])
            case 5:
                xp.subtract(a, b.sum(axis=0), out=arrays[at])
            case 6:
                arrays[at] = a[::-1]
    return np.array([np.asarray(each) for each in arrays])


@pytest.mark.parametrize(
    "options",
    [
        *({"workers": count} for count in WORKER_COUNTS),
        *({"mode": "shuffle", "seed": seed} for seed in range(3)),
        {"mode": "naive"},
        {"check": True},
        {"max_pending": 2, "max_pending_bytes": 1},
    ],
    ids=str,
)
def test_a_program_gives_what_it_would_give_in_order(configure, options):
    configure(**options)
    for seed, side in enumerate([6, 40, 40, 101]):
        same_bits(run_program(ops, seed, side), run_program(np, seed, side))


@pytest.mark.parametrize("workers", [1, 4])
def test_many_threads_compute_at_once(configure, workers):
    configure(workers=workers)
    total, start = ops.array([0] * 5000), threading.Barrier(6, timeout=TIMEOUT)

    def compute(seed):
        start.wait()
        for length in range(1, 200):  # Each length is planned anew, by several threads at once.
            total[:length] + 1
            ops.add(total, 1, out=total)
        return run_program(ops, seed)

    with switch_interval(1e-5):
        results = [future.result(TIMEOUT) for future in [in_thread(compute, n) for n in range(6)]]
    for seed, result in enumerate(results):
        same_bits(result, run_program(np, seed))
    assert_holds(total, [6 * 199] * 5000)


def test_the_bits_do_not_depend_on_the_workers_or_the_tuner(configure):
    values = np.random.default_rng(0).standard_normal((517, 1031), "float32")

    def compute():
        x = ops.array(values)
        results = [ops.exp(x), ops.tanh(x.T), x.sum(), x.reshape(-1, 11).sum(0), x.var()]
        for axis in (0, 1):
            results += [x.sum(axis), x.mean(axis), x.argmax(axis), (x * 0).max(axis)]
            results += [ops.softmax(x, axis), x.cumsum(axis)]
        return [each.asnumpy().tobytes() for each in results]

    expected = compute()
    for workers in WORKER_COUNTS:
        configure(workers=workers)
        for choice in ("serial", "parallel"):
            with engine.tuner.force(choice):
                assert [at for at, bits in enumerate(compute()) if bits != expected[at]] == []


def test_operators_return_while_their_inputs_are_pending():
    x = ops.array(np.ones((3, 3), "float32"))
    gate = Gate(engine, writes=[x])
    results = [x + 1, x.sum(0), x.T.reshape(9), x[[0]], ops.stack([x, x]), x.to(engine.cpu(1))]
    assert not any(engine.vars_of(each)[0].ready for each in results)
    gate.open()


def test_an_operator_only_reads_its_inputs():
    x = ops.array([1, 2])
    Gate(engine, reads=[x])
    engine.wait(x + 1, x.sum(), x[[0]], x.cumsum(), timeout=TIMEOUT)
    x += 1
    assert not engine.vars_of(x)[0].ready


@pytest.mark.parametrize("size", [4, 5000])
def test_an_array_is_an_argument_of_a_callable_or_a_kernel(size):
    x, total, seen = ops.array([1] * size), ops.array([0] * 2 * size), []
    gate = Gate(engine, writes=[x])
    engine.push(add_into, args=(x + 1, total[::2]))
    engine.push(lambda a: np.negative(a, out=a), args=(total,))
    engine.push(lambda a: seen.append((type(a), a.sum())), [total], args=(total,))
    total += 1
    gate.open()
    assert_holds(total, [-1, 1] * size)
    assert seen == [(np.ndarray, -2 * size)]


def test_a_direct_call_of_a_kernel_refuses_an_array_since_it_would_not_wait():
    x, total = ops.array([1]), np.zeros(1, np.int64)
    bound = add_into.bind(x, total)
    for call in (bound, lambda: add_into(x, total), lambda: add_into(total, x)):
        with pytest.raises(TypeError, match=r"add_into\(\) runs outside the engine.* NDArray"):
            call()
    engine.submit(bound).result(TIMEOUT)
    assert (total[0], x.item()) == (1, 1)


def test_an_array_stands_for_its_variable_in_reads_and_writes():
    x, log = ops.array([1]), []
    gate = Gate(engine, writes=[x[:0]])
    engine.push(lambda: log.append("read"), reads=[x + 1])
    log.append("opened")
    gate.open()
    engine.waitall(TIMEOUT)
    assert log == ["opened", "read"]


def test_a_view_that_a_callable_keeps_stays_valid():
    kept = engine.submit(lambda a: a, args=(ops.array([1] * 5000) + 1,)).result(TIMEOUT)
    engine.waitall(TIMEOUT)
    assert_holds(ops.array([7] * 5000) + 1, [8] * 5000)
    assert (kept == 2).all()


def test_check_mode_sees_a_callable_change_an_array_that_it_only_reads(configure):
    configure(check=True)
    x = ops.array([1]) + 1
    engine.push(lambda a: a.fill(0), reads=[x], args=(x,), name="meddler")
    assert reported_by(engine.waitall) == ["meddler"]


def test_an_operator_may_compute_with_arrays_and_wait_for_them(configure):
    configure(workers=1)
    x = ops.array([1] * 5000)
    assert engine.submit(lambda: (x + 1).sum().item()).result(TIMEOUT) == 10_000


@pytest.mark.parametrize("size", [4, 5000])
@pytest.mark.parametrize("mode", ["threaded", "naive", "shuffle"])
def test_a_graph_keeps_the_temporaries_that_its_caller_dropped(configure, mode, size):
    configure(mode=mode)

    def step(x):
        x += (x + 1) - x[::-1].sum()
        x[[0, 1]] = x[[1, 0]]
        x[1:] = x[:-1]

    x, expected = ops.array(np.arange(size)), np.arange(size)
    with engine.capture() as graph:
        step(x)
        result = x + 1
    assert_holds(x, expected)
    bystanders = []
    for _ in range(4):
        graph.replay()
        step(expected)
        bystanders.append(ops.array([5] * size) + 1)
    del graph
    assert_holds(result, expected + 1)
    for bystander in bystanders:
        assert_holds(bystander, [6] * size)


def test_a_graph_runs_again_after_a_replay_that_failed():
    x, indices = ops.array(np.arange(5000)), ops.array([5000] * 5000)
    with engine.capture() as graph:
        y = x[indices] + 1
    graph.replay()
    assert len(reported_by(engine.waitall)) == 1
    indices[...] = 7
    graph.replay()
    assert_holds(y, [8] * 5000)


def test_a_result_is_on_the_device_of_its_operands():
    far = engine.cpu(1)
    x = ops.array([[1, 2]]).to(far)
    results = [x + 1, np.ones(2, int) + x, x.sum(), x[[0]], x[ops.array([0])], x[x > 1], x.T.copy()]
    results += [ops.stack([x, x]), x.astype("int8"), ops.array(x), x.copyto(far)]
    assert {each.device for each in results} == {far}
    assert x.to(far) is x
    x[0] = ops.array([3, 4])
    x[[0], [0]] = ops.array([5])
    assert_holds(x.to(engine.cpu(0)), [[5, 4]])


def test_a_busy_device_delays_no_other(configure):
    configure(workers=1)
    near, far = ops.array([1]), ops.array([1], device=engine.cpu(1))
    Blocker(engine, device=engine.cpu(1), wrap=as_native)
    delayed = far + 1
    engine.wait(near + 1, near.to(engine.cpu(1)), timeout=TIMEOUT)
    assert not engine.vars_of(delayed)[0].ready


def test_a_forked_child_computes_and_has_no_value_for_what_was_pending():
    run_script(
        """
        import os, threading, warnings
        import numpy as np
        from weftline import engine, ops

        warnings.simplefilter("ignore", DeprecationWarning)
        x, held, opened = ops.array([1] * 5000) + 1, ops.array([1] * 5000), threading.Event()
        x.wait_to_read()
        dones, stop = [], threading.Event()
        engine.push_async(lambda done: dones.append(done) or opened.set(), writes=[held])
        pending = held + 1

        def churn():
            while not stop.is_set():
                (x + 1).wait_to_read()

        def child():
            assert ((x + 1).asnumpy() == 3).all()
            for read in (pending.asnumpy, (pending + 1).asnumpy):
                try:
                    read()
                except engine.OperatorError:
                    continue
                return 1
            return 0

        opened.wait()
        thread = threading.Thread(target=churn)
        thread.start()
        statuses = []
        for _ in range(20):
            if not (pid := os.fork()):
                try:
                    os._exit(child())
                finally:
                    os._exit(2)
            statuses.append(os.waitpid(pid, 0)[1])
        stop.set()
        thread.join()
        dones.pop()()
        assert statuses == [0] * 20, statuses
        assert (pending.asnumpy() == 2).all()
        """
    )


def test_work_that_nobody_waits_for_is_finished_at_exit():
    child = run_script(
        """
        from weftline import engine, ops

        x = ops.array([0] * 5000)
        for _ in range(1000):
            x = x + 1
        engine.push(lambda a: print(a[-1]), args=(x,))
        x.take([5000])
        """
    )
    assert child.stdout == "1000\n"
    assert "index 5000 is out of bounds" in child.stderr
