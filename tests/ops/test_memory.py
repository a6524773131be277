"""The pool is aligned, bounded and reused, and nothing leaks however an operator ends."""

import gc
import sys
import weakref

import numpy as np
import pytest

from tests.children import run_script
from tests.engine.harness import TIMEOUT, Gate, blocked_in, closed_gates, eventually, raised_by
from tests.ops.reference import assert_holds
from weftline import engine, ops
from weftline.ops import storage
from weftline.ops.graph.listings import Instruction, as_function

MIB = 2**20


@pytest.fixture
def device():
    """One whose pool nobody else uses."""
    own = engine.Device("test", workers=2)
    yield own
    ops.empty_pool(own)


@pytest.fixture(autouse=True)
def cheap_collections():
    gc.freeze()
    yield
    gc.unfreeze()


def ones(size, device):
    return ops.array(np.ones(size, "int8"), device=device)


def address_of(x):
    return np.from_dlpack(x).ctypes.data


def used(device):
    return ops.memory_stats(device)["used"]


def held(device):
    return sum(ops.memory_stats(device).values())


def is_all_returned(device):
    def collected():
        return not used(device) or (gc.collect() and not used(device))

    return eventually(collected)


@pytest.mark.parametrize("size", [0, 1, 63, 64, 65, 257, 512, 513, 4097, 5 * MIB + 1])
def test_memory_is_aligned_and_little_more_than_was_asked_for(device, size):
    x = ones(size, device)
    assert size <= used(device) <= size * 1.25 + 64
    assert not size or address_of(x) % 64 == address_of(x + 1) % 64 == 0


@pytest.mark.parametrize("size", [8, MIB])
def test_memory_is_reused_once_no_view_is_left(device, size):
    x = ones(size, device)
    address, view = x.__engine_array__().ctypes.data, x[1:]
    del x
    assert ops.memory_stats(device) == {"used": max(size, 64), "spare": 0}
    del view
    assert ops.memory_stats(device) == {"used": 0, "spare": max(size, 64)}
    assert address_of(ones(size, device)) == address


@pytest.mark.parametrize("size", [8, MIB])
def test_memory_is_not_reused_while_an_operator_needs_it(device, size):
    x, zero = ones(size, device), ones(1, device) - 1
    gate = Gate(engine, writes=[zero])
    y = x + zero
    del x
    others = [ops.array(np.full(size, 7, "int8"), device=device) for _ in range(3)]
    gate.open()
    assert_holds(y, np.ones(size))
    assert_holds(others[0], np.full(size, 7))


def test_spare_memory_is_bounded_and_can_be_returned(device):
    def untouched(size):
        x = ops.empty(size, "int8", device=device)
        return x.__engine_array__()

    arrays = [untouched(size * MIB) for size in (*range(40, 200, 10), 600)]
    while arrays:
        arrays.pop()
        engine.waitall(TIMEOUT)
        assert ops.memory_stats(device)["spare"] <= storage.MOST_SPARE_BYTES
    ops.empty_pool(device)
    assert ops.memory_stats(device) == {"used": 0, "spare": 0}


def test_a_chain_takes_the_memory_that_it_would_take_in_order(device):
    x = ones(MIB, device)
    gate = Gate(engine, writes=[x])
    for _ in range(100):
        x = x + 1
    gate.open()
    assert x[-1].item() == 101
    assert held(device) <= 3 * MIB + 4096


def test_a_compiled_chain_lets_go_of_each_step_as_it_goes(device):
    @ops.compile
    def chain(x):
        for _ in range(20):
            x = x[::-1] + 1  # A view keeps them from being fused.
        return x

    x = ones(MIB, device)
    assert chain(x)[-1].item() == 21
    assert held(device) <= 3 * MIB + 4096


def test_a_program_lets_go_of_its_constants_with_no_garbage_collection():
    constant = np.ones(2)
    watched, negate = weakref.ref(constant), Instruction(np.negative, (0,), 1)
    function = as_function([negate], [constant, None], 0, [1])
    assert function()[0].tolist() == [-1, -1]
    del constant, function
    assert watched() is None


@pytest.mark.parametrize(
    "turn",
    [
        lambda x, given: x + 1,
        lambda x, given: x.__iadd__(given),
        lambda x, given: x.__iadd__(ops.array(given, device=x.device)),
        lambda x, given: x.__setitem__(..., given) or x,
    ],
    ids=["results", "numpy operands", "copies", "assignments"],
)
def test_a_loop_that_never_waits_is_held_back(configure, device, turn):
    configure(max_pending_bytes=4 * MIB)
    x, given = ones(MIB, device), np.ones(MIB, "int8")
    gate, turns = Gate(engine, writes=[x]), []

    def loop(x):
        for number in range(40):
            x = turn(x, given)
            turns.append(number)

    turn(ones(MIB, device), given).wait_to_read()
    looping = blocked_in(loop, x)
    assert len(turns) < 40
    gate.open()
    looping.result(TIMEOUT)


def _succeeds(x):
    ((x + 1)[::2].sum() + ops.concatenate([x] * 6)).wait_to_read()


def _fails(x):
    y = x.take([len(x)] * len(x)) + x
    x += y
    assert raised_by(engine.waitall)


def _is_refused(x):
    for call in (lambda: x + 300, lambda: x + x[1:], lambda: ops.add(x, "a"), lambda: x[0, 0]):
        with pytest.raises((OverflowError, ValueError, TypeError, IndexError)):
            call()


def _is_refused_by_the_engine(x):
    deleted = x + 1
    engine.delete(deleted)
    with pytest.raises(engine.EngineError):
        x + deleted


def _overlaps(x):
    x += x[::-1]


def _is_cancelled(x):
    gate = Gate(engine, writes=[x], always=True)
    (x + 1) + x
    engine.cancel()
    gate.open()
    with pytest.raises(engine.CancelledError):
        engine.waitall(TIMEOUT)


def _is_captured(x):
    with engine.capture():
        (x + 1) + x


def _is_replayed(x):
    with engine.capture() as graph:
        (x + 1) + x
    graph.replay()
    graph.replay()


def _is_exported(x):
    engine.push(len, args=(x + 1,))
    np.from_dlpack(x + 1)


with_every_ending = pytest.mark.parametrize(
    "use",
    [
        *(_succeeds, _fails, _is_refused, _is_refused_by_the_engine, _overlaps),
        *(_is_cancelled, _is_captured, _is_replayed, _is_exported),
    ],
)


@with_every_ending
@pytest.mark.parametrize("size", [8, 5000])
def test_all_memory_goes_back_to_the_pool(device, use, size):
    use(ones(size, device))
    engine.waitall(TIMEOUT)
    closed_gates.clear()
    assert is_all_returned(device), ops.memory_stats(device)


@with_every_ending
def test_no_reference_is_gained_or_lost(use):
    source = np.ones(777, "int8")
    x = ops.from_numpy(source)

    def counts(repeats):
        for _ in range(repeats):
            use(x)
        engine.waitall(TIMEOUT)
        closed_gates.clear()
        gc.collect()
        watched = (x, x._layout, x._holder, (x + 1)._layout, ops.NDArray, ops.add)
        engine.waitall(TIMEOUT)
        return [sys.getrefcount(each) for each in watched]

    assert counts(2) == counts(20)


def test_a_pending_operator_keeps_shared_memory_alive():
    source, one = np.ones(5000), ops.array(np.float64(1))
    alive, gate = weakref.ref(source), Gate(engine, writes=[one])
    y = ops.from_numpy(source) + one
    del source
    assert alive() is not None
    gate.open()
    assert_holds(y, np.full(5000, 2))
    assert alive() is None


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_many_operators_leave_the_process_as_large_as_it_was():
    run_script(
        """
        import sys
        from weftline import ops

        def resident_after(turns):
            x, large = ops.array([1]), ops.array([1] * 100)
            for turn in range(turns):
                x = x + 1
                ops.add(large + turn, x, out=large)
                if turn % 100 == 0:  # The longest backlog stays resident, and timing decides it.
                    ops.waitall()
            ops.waitall()
            return int(open("/proc/self/statm").read().split()[1]) * 4096

        before, nones = resident_after(5000), sys.getrefcount(None)
        assert resident_after(50_000) - before < 2**20
        assert abs(sys.getrefcount(None) - nones) < 1000
        """
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_running_out_of_memory_is_a_failure_and_does_not_last():
    run_script(
        """
        import resource
        import numpy as np
        import pytest
        from weftline import engine, ops

        MIB = 2**20

        def result(mebibytes, device=None):
            return ops.broadcast_to(ops.array(np.int8(1), device=device), (mebibytes * MIB,)) + 1

        for device in (engine.cpu(0), engine.cpu(1)):
            with engine.tuner.force("parallel"):  # Start the threads while there is room.
                assert result(1, device)[-1].item() == 2
        size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (size + 300 * MIB, -1))

        lost = result(400)
        for array in (lost, lost, lost[:1] + 1):
            with pytest.raises(engine.OperatorError) as caught:
                array.asnumpy()
            assert isinstance(caught.value.__cause__, MemoryError)
        with pytest.raises(MemoryError):
            ops.array(np.broadcast_to(np.int8(1), 400 * MIB))
        del lost, array, caught

        # Each fits only if the spare memory that the one before has left is given up.
        for mebibytes, device in [(160, 0), (224, 0), (192, 0), (192, 1)]:
            assert result(mebibytes, engine.cpu(device))[-1].item() == 2, (mebibytes, device)
            ops.waitall()
        """
    )
