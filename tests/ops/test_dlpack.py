"""NumPy and PyTorch share an array's memory, once the engine has finished with it."""

import gc
import weakref

import numpy as np
import pytest

from tests.engine.harness import TIMEOUT, Gate, blocked_in, eventually, fail, raised_by
from tests.ops.operands import DTYPES
from weftline import engine, ops
from weftline.ops import autograd, loans

VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "strided": lambda a: a[1::2, ::3],
    "new axis": lambda a: a[:, None, 2],
    "0-d": lambda a: a[1, 2, ...],
    "empty": lambda a: a[:0],
}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["numpy", "torch"])
def library(request):
    return pytest.importorskip(request.param)


class Producer:
    """A library that is not NumPy."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def counting(dtype="int64"):
    return (np.arange(24).reshape(4, 6) % 5).astype(dtype)


def address_of(array):
    array = array.__engine_array__() if isinstance(array, ops.NDArray) else array
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data_ptr()


def share_a_variable(first, second):
    return not set(engine.vars_of(first)).isdisjoint(engine.vars_of(second))


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_export_has_the_memory_of_any_view(library, dtype):
    for view in VIEWS.values():
        x, expected = view(ops.array(counting(dtype))), view(counting(dtype))
        exported = library.from_dlpack(x)
        np.testing.assert_array_equal(np.asarray(exported), expected, strict=True)
        assert not x.size or address_of(exported) == address_of(x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_import_has_the_memory_of_any_view(library, dtype):
    for view in VIEWS.values():
        source = view(library.asarray(counting(dtype)))
        x = ops.from_dlpack(Producer(source))
        np.testing.assert_array_equal(x.asnumpy(), view(counting(dtype)), strict=True)
        assert not x.size or address_of(x) == address_of(source)


def test_each_side_sees_the_others_writes(library):
    source = library.zeros(3, dtype=library.int64)
    x = ops.from_dlpack(source)
    source[0] = 1
    x += 1
    x.wait_to_read()
    assert source.tolist() == [2, 1, 1]
    y = x + 1
    library.from_dlpack(y)[2] = 9
    assert y.tolist() == [3, 2, 9]


@pytest.mark.parametrize("use", ["reads", "writes"])
def test_an_export_waits_for_every_user(library, use):
    x = ops.array([1, 2])
    gate = Gate(engine, **{use: [x]})
    exporting = blocked_in(library.from_dlpack, x)
    assert not exporting.done()
    gate.open()
    assert exporting.result(TIMEOUT).tolist() == [1, 2]


def test_a_copy_waits_for_writers_only(library):
    x = ops.array([1, 2])
    writer = Gate(engine, writes=[x])
    x += 1
    Gate(engine, reads=[x])
    exporting = blocked_in(library.from_dlpack, x, copy=True)
    assert not exporting.done()
    writer.open()
    copied = exporting.result(TIMEOUT)
    copied[0] = 0
    assert (copied.tolist(), x.tolist()) == ([0, 3], [2, 3])


@pytest.mark.parametrize("copy", [None, False, True])
def test_an_export_raises_the_failure_that_poisoned_the_array(library, copy):
    x = ops.array([1, 2])
    engine.push(fail, writes=[x])
    with pytest.raises(engine.OperatorError, match="boom"):
        library.from_dlpack(x, copy=copy)
    assert library.from_dlpack(x, copy=copy).tolist() == [1, 2]


def test_a_result_that_was_never_computed_is_never_exported(library):
    lost = ops.take(ops.array([1]), ops.array([7]))
    for copy in (None, None, True):
        with pytest.raises(engine.OperatorError, match="out of bounds"):
            library.from_dlpack(lost, copy=copy)


def test_numpy_shares_negative_strides():
    x = ops.array(counting())[::-1, ::-2]
    exported = np.from_dlpack(x)
    assert (exported.tolist(), address_of(exported)) == (x.tolist(), address_of(x))
    assert ops.from_dlpack(Producer(exported)).tolist() == counting()[::-1, ::-2].tolist()


def test_torch_is_refused_negative_strides_rather_than_aborting(torch):
    x = ops.array(counting())
    for convert in (torch.from_dlpack, torch.as_tensor):
        with pytest.raises(BufferError, match="copy=True"):
            convert(x[::-1])
    assert torch.from_dlpack(x[::-1], copy=True).tolist() == counting()[::-1].tolist()
    assert torch.from_dlpack(x[:1][::-1]).tolist() == counting()[:1].tolist()
    assert torch.from_dlpack(x[:, :1][::2, ::-1]).tolist() == counting()[::2, :1].tolist()
    assert torch.from_dlpack(x[:0, ::-1]).shape == (0, 6)


@pytest.mark.parametrize(
    "source", [np.arange(3, dtype=">i4"), np.ones(3, "i1, i4")["f1"]], ids=["swapped", "packed"]
)
def test_what_dlpack_cannot_describe_needs_a_copy(library, source):
    x = ops.from_numpy(source)
    with pytest.raises(BufferError, match="copy=True"):
        library.from_dlpack(x)
    assert library.from_dlpack(x, copy=True).tolist() == source.tolist()


def test_read_only_memory_stays_so():
    x = ops.broadcast_to(ops.array(1), (3,))
    assert not np.from_dlpack(x).flags.writeable
    assert np.from_dlpack(x, copy=True).flags.writeable
    with pytest.raises(BufferError, match="readonly"):
        x.__dlpack__()
    with pytest.raises(ValueError, match="read-only"):
        ops.from_dlpack(Producer(x))[0] = 2


def test_an_expanded_tensor_cannot_be_written(torch):
    x = ops.from_dlpack(torch.ones(1).expand(3))
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 2


@pytest.mark.parametrize(
    ("version", "name"),
    [(None, "dltensor"), ((0, 8), "dltensor"), ((1, 0), "dltensor_versioned")],
)
def test_the_capsule_is_of_a_version_that_the_consumer_knows(version, name):
    x = ops.array([1])
    assert f'"{name}"' in repr(x.__dlpack__(max_version=version, dl_device=x.__dlpack_device__()))


def test_an_impossible_request_is_refused_without_waiting():
    x = ops.array([1])
    Gate(engine, writes=[x])
    with pytest.raises(BufferError, match="host"):
        x.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream"):
        x.__dlpack__(stream=1)


def test_an_export_keeps_its_block_out_of_the_pool_until_it_is_dropped(library):
    device = engine.Device("test")
    exported = library.from_dlpack(ops.array(np.arange(1000), device=device)[500:])
    other = ops.array(np.zeros(1000, int), device=device)
    assert (exported.tolist(), other.size) == ([*range(500, 1000)], 1000)
    del exported, other
    assert ops.memory_stats(device)["used"] == 0


def test_a_capsule_that_nobody_takes_frees_its_block():
    device = engine.Device("test")
    capsule = ops.array(np.arange(1000), device=device).__dlpack__()
    assert ops.memory_stats(device)["used"] >= 8000
    del capsule
    assert ops.memory_stats(device)["used"] == 0


def test_an_import_keeps_its_source_until_its_operators_have_ended(library):
    source = np.arange(1000)
    alive, x = weakref.ref(source), ops.from_dlpack(Producer(library.from_dlpack(source)))
    gate = Gate(engine, writes=[x])
    y = x + 1
    del source, x
    assert alive() is not None
    gate.open()
    assert y.tolist() == [*range(1, 1001)]
    assert eventually(lambda: alive() is None)


def test_two_imports_of_one_tensor_share_variables(library):
    source, other = library.zeros(8), library.zeros(8)
    first, second = ops.from_dlpack(source[:6]), ops.from_dlpack(source[4:])
    assert share_a_variable(first, second)
    assert not share_a_variable(first, ops.from_dlpack(other))


@pytest.mark.parametrize("make", [ops.array, ops.from_numpy])
def test_a_round_trip_is_ordered_with_the_original(library, make):
    x = make(np.zeros(8, "int64"))
    again = ops.from_dlpack(library.from_dlpack(x[2:])[3:])
    gate = Gate(engine, writes=[x])
    x += 1
    again *= 5
    total = x.sum()
    with pytest.raises(TimeoutError):
        engine.wait(again, timeout=0)
    gate.open()
    assert (total.item(), again.tolist()) == (20, [5, 5, 5])


def test_a_round_trip_is_ordered_with_pushes_on_the_export_and_with_a_second_trip():
    x = ops.array([1, 2])
    exported = np.from_dlpack(x)
    again = ops.from_numpy(exported)
    assert share_a_variable(again, exported)
    assert share_a_variable(ops.from_dlpack(np.from_dlpack(again)), x)


def test_poison_and_changes_reach_the_original_through_a_round_trip():
    x = ops.array([1.0, 2.0])
    again = ops.from_dlpack(np.from_dlpack(x))
    x.attach_grad()
    with autograd.record():
        loss = x * x
    engine.push(fail, args=(again,))
    assert raised_by(engine.wait, x) is not None
    with pytest.raises(engine.EngineError, match="changed in place"):
        loss.backward()


def test_a_compiled_function_knows_a_round_trip_for_an_alias():
    @ops.compile
    def bump(target, source):
        target += 1
        return source * 2

    x = ops.array([1, 2])
    assert bump(x, ops.from_dlpack(np.from_dlpack(x))).tolist() == [4, 6]


def test_each_round_trip_finds_its_own_lender_and_ended_loans_leave_nothing():
    gc.collect(0)
    before = len(loans._by_start)
    arrays = [ops.array(np.zeros(size)) for size in range(1, 200)]
    exports = [*map(np.from_dlpack, arrays)][::2]
    for x, exported in zip(arrays[::2], exports, strict=True):
        assert engine.vars_of(ops.from_dlpack(exported[-1:]))[0] is engine.vars_of(x)[0]
    assert len(engine.vars_of(ops.from_numpy(arrays[1].__engine_array__()))) == 1
    del exports, exported
    np.from_dlpack(arrays[0])
    assert len(loans._starts) <= 2 * before + 1


def test_an_operator_may_compute_on_its_own_view_of_an_exported_array():
    x = ops.array([1, 2])
    exported = np.from_dlpack(x)
    total = engine.submit(lambda view: ops.from_numpy(view).sum().item(), args=(x,))
    assert total.result(TIMEOUT) == exported.sum()


def test_an_import_may_be_a_copy_or_on_another_device(library):
    source = library.zeros(2)
    copied = ops.from_dlpack(source, copy=True, device=engine.cpu(1))
    shared = ops.from_dlpack(source, copy=False, device=engine.cpu(1))
    source[0] = 1
    assert (copied.tolist(), shared.tolist()) == ([0, 0], [1, 0])
    assert copied.device is shared.device is ops.from_dlpack(shared).device is engine.cpu(1)
    assert not share_a_variable(shared, ops.from_dlpack(shared, copy=True))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64"])
def test_other_dtypes_are_refused_by_name(torch, dtype):
    with pytest.raises(TypeError, match=f"{dtype} is not supported"):
        ops.from_dlpack(torch.zeros(2, dtype=getattr(torch, dtype)))


def test_tensors_whose_memory_is_not_their_value_are_refused(torch):
    negated = torch.tensor([1 + 2j]).conj().imag
    for tensor in (negated, torch.ones(1, requires_grad=True), torch.ones(1, device="meta")):
        with pytest.raises(BufferError):
            ops.from_dlpack(tensor)
    assert ops.from_dlpack(negated.resolve_neg()).tolist() == [-2]


def test_an_export_is_refused_in_a_trace_and_in_a_capture():
    x = ops.array([1])
    with pytest.raises(engine.EngineError, match="traced"):
        ops.compile(np.from_dlpack)(x)
    with pytest.raises(engine.EngineError, match="capture"), engine.capture():
        np.from_dlpack(x)
